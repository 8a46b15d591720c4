//! What round trips say about the path to a peer.

use std::{cell::Cell, rc::Rc};

use super::floor::Floor;
use crate::{
    budget::{is_queue, is_queue_in_stream},
    units::{Instant, Span},
};

/// Delayed-ACK timers run 40 ms or more on Linux, Windows and the BSDs, less a tick.
pub(super) const ACK_TIMER: Span = Span::millis(35);

/// A queue comes and goes, so an RTT older than this says nothing about it.
const RECENT_FOR: Span = Span::secs(2);

#[derive(Clone, Copy, Debug)]
struct Reading {
    rtt: Span,
    at: Instant,
}

/// Shared by the connections to one address. A new connection inherits a standing queue,
/// and by itself could not tell that from distance. But one address can be at several
/// distances, as behind a load balancer, so this counts only while it shows a queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Destination {
    floor: Floor,
    recent: Option<Reading>,
    /// When a queue last stood above some connection's own minimum.
    queued_at: Option<Instant>,
}

impl Destination {
    pub fn is_stale(&self, now: Instant) -> bool {
        self.floor.is_stale(now)
    }

    fn has_queue(&self, now: Instant) -> bool {
        let seen_at = self.queued_at.max(self.floor.scattered_at());
        seen_at.is_some_and(|at| now - at < RECENT_FOR)
    }
}

/// How far a round trip can be put down to the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// The peer had to answer at once.
    Prompt,
    /// The same, and later data that was due back too is still out.
    BackedUp {
        /// That has been so for a round trip.
        stands: bool,
    },
    /// The peer was free to hold its ACK, and sent it alone.
    MaybeHeld,
    /// The ACK waited for something else to carry it: only an upper bound.
    Held,
}

#[derive(Debug)]
pub(super) struct Path {
    destination: Rc<Cell<Destination>>,
    floor: Floor,
    /// Its own floor is more than an upper bound.
    is_measured: bool,
    /// The destination showed a queue when this last heard of it.
    shares_queue: bool,
    kernel_minimum: Option<Span>,
    recent: Option<Reading>,
    /// The last two round trips that the peer did not hold, the latest first.
    samples: [Option<Span>; 2],
}

impl Path {
    pub fn new(destination: Rc<Cell<Destination>>, now: Instant) -> Self {
        Self {
            shares_queue: destination.get().has_queue(now),
            destination,
            floor: Floor::default(),
            is_measured: false,
            kernel_minimum: None,
            recent: None,
            samples: [None; 2],
        }
    }

    /// A round trip on the empty path.
    pub fn minimum(&self) -> Option<Span> {
        match self.is_measured && !self.shares_queue {
            true => self.floor.minimum(),
            false => self.destination.get().floor.minimum(),
        }
    }

    pub fn own_minimum(&self) -> Option<Span> {
        self.floor.minimum()
    }

    /// The best guess at a round trip that starts now.
    pub fn recent(&self, now: Instant) -> Option<Span> {
        let fresh = |reading: &Reading| now - reading.at < RECENT_FOR + reading.rtt;
        let shared = || {
            let destination = self.destination.get();
            destination
                .recent
                .filter(|reading| fresh(reading) && destination.has_queue(now))
        };
        let recent = self.recent.filter(fresh).or_else(shared);
        recent.map(|reading| reading.rtt).or(self.minimum())
    }

    /// Whether data that a stream of ACKs has taken this long to reach was in a queue.
    pub fn shows_queue(&self, rtt: Span) -> bool {
        self.minimum()
            .is_some_and(|minimum| is_queue_in_stream(rtt - minimum, minimum))
    }

    pub fn has_queue(&self, now: Instant) -> bool {
        let readings = self.recent(now).zip(self.minimum());
        readings.is_some_and(|(rtt, minimum)| is_queue(rtt - minimum, minimum))
    }

    /// Whether round trip after round trip has been slow, which a busy peer seldom explains.
    pub fn queue_persists(&self, now: Instant) -> bool {
        self.floor.stays_raised() || self.destination.get().has_queue(now)
    }

    /// Whether an ACK this late looks like the work of the peer's timer.
    pub fn is_timer(&self, rtt: Span, now: Instant) -> bool {
        self.recent(now)
            .is_some_and(|recent| rtt >= recent + ACK_TIMER)
    }

    /// Takes in the kernel's own minimum, which leaves out ACKs that may have been held.
    pub fn note_kernel_minimum(&mut self, rtt: Span, now: Instant) {
        if self.kernel_minimum.replace(rtt) != Some(rtt) {
            self.is_measured = true;
            self.bound(rtt, now);
        }
    }

    /// One slow round trip says nothing of the next turn's.
    pub fn forget_lone_sample(&mut self) {
        if let (Some(recent), [_, Some(earlier)]) = (&mut self.recent, self.samples) {
            recent.rtt = recent.rtt.min(earlier);
        }
    }

    fn bound(&mut self, rtt: Span, now: Instant) {
        self.floor.bound(rtt, now);
        let mut destination = self.destination.get();
        destination.floor.bound(rtt, now);
        self.destination.set(destination);
    }

    pub fn sample(&mut self, rtt: Span, trust: Trust, now: Instant) {
        let believed = match trust {
            Trust::Prompt | Trust::BackedUp { .. } => rtt,
            // One slow ACK may be a busy peer. Two in a row are a queue.
            Trust::MaybeHeld => self.samples[0].map_or(rtt, |last| last.min(rtt)),
            Trust::Held if self.recent(now).is_some_and(|recent| rtt < recent) => rtt,
            Trust::Held => return self.bound(rtt, now),
        };
        if trust != Trust::Held {
            self.samples = [Some(rtt), self.samples[0]];
            self.is_measured = true;
        }
        self.recent = Some(Reading {
            rtt: believed,
            at: now,
        });

        let mut destination = self.destination.get();
        let is_backed_up = matches!(trust, Trust::BackedUp { .. });
        self.floor.sample(believed, is_backed_up, now);
        destination.floor.sample(believed, is_backed_up, now);
        destination.recent = self.recent;
        let is_above_own = |own: Span| is_queue(rtt - own, own);
        if trust == (Trust::BackedUp { stands: true })
            && self.floor.minimum().is_some_and(is_above_own)
        {
            destination.queued_at = Some(now);
        }
        self.shares_queue = destination.has_queue(now);
        self.destination.set(destination);
    }
}
