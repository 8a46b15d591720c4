//! A minimum RTT that follows a change of route, and not a queue.
//!
//! Both lengthen every round trip. On a longer route they are all alike, and in a
//! queue they scatter as it fills and drains.

use crate::{
    budget::{NEW_ROUTE_AFTER, is_alike, is_queue},
    units::{Instant, Span},
};

/// A minimum that nothing has come near for this long is dropped, as the kernel's is.
pub(super) const MINIMUM_FOR: Span = Span::secs(5 * 60);

/// Alike round trips must outnumber the others by this many to be a route, and the others by this many to be a queue.
const STEADY: i8 = 8;
const SCATTERED: i8 = -3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Floor {
    /// With when a round trip last came near it.
    minimum: Option<(Span, Instant)>,
    rise: Option<Rise>,
}

/// The round trips since the last that was near the minimum.
#[derive(Clone, Copy, Debug)]
struct Rise {
    lowest: Span,
    since: Instant,
    latest_at: Instant,
    samples: u8,
    steadiness: i8,
}

impl Floor {
    pub fn minimum(&self) -> Option<Span> {
        self.minimum.map(|(rtt, _)| rtt)
    }

    pub fn is_stale(&self, now: Instant) -> bool {
        self.minimum.is_none_or(|(_, at)| now - at > MINIMUM_FOR)
    }

    /// The minimum is no more than this.
    pub fn bound(&mut self, rtt: Span, now: Instant) {
        if self.minimum().is_none_or(|minimum| rtt <= minimum) {
            *self = Self::at(rtt, now);
        }
    }

    /// Takes in a round trip. One that its own connection's data held up cannot show a route.
    pub fn sample(&mut self, rtt: Span, is_behind_own_data: bool, now: Instant) {
        let minimum = self.minimum().map_or(rtt, |minimum| minimum.min(rtt));
        if !is_queue(rtt - minimum, minimum) {
            return *self = Self::at(minimum, now);
        }
        let is_stale = self.is_stale(now);
        let rise = self.rise.get_or_insert(Rise {
            lowest: rtt,
            since: now,
            latest_at: now,
            samples: 0,
            steadiness: 0,
        });
        if !is_behind_own_data {
            let step = if is_alike(rtt, rise.lowest) { 1 } else { -1 };
            rise.steadiness = (rise.steadiness + step).clamp(-STEADY, STEADY);
        }
        (rise.lowest, rise.latest_at) = (rise.lowest.min(rtt), now);
        rise.samples = rise.samples.saturating_add(1);
        if is_stale || (rise.steadiness == STEADY && now - rise.since > NEW_ROUTE_AFTER) {
            *self = Self::at(rise.lowest, now);
        }
    }

    /// When round trips were last seen to scatter above the minimum.
    pub fn scattered_at(&self) -> Option<Instant> {
        let rise = self.rise.filter(|rise| rise.steadiness <= SCATTERED)?;
        Some(rise.latest_at)
    }

    /// Whether several round trips in turn have been slow, and not one bunch of ACKs.
    pub fn stays_raised(&self) -> bool {
        self.rise.is_some_and(|rise| {
            rise.samples >= 3 && rise.latest_at - rise.since > rise.lowest + rise.lowest
        })
    }

    fn at(minimum: Span, now: Instant) -> Self {
        Self {
            minimum: Some((minimum, now)),
            rise: None,
        }
    }
}
