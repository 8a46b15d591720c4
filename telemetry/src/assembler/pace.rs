//! What a sender's pacing rate stands for.
//!
//! BBR paces at its estimate of the path, with next to no queue. That estimate is
//! the path's limit only if the sender has pushed against the path.

use crate::{
    event::SocketState,
    units::{Instant, Span},
};

/// BBR tries a higher rate once in this many round trips.
const PROBING_ROUND_TRIPS: u64 = 8;

/// A rate this many times below the connection's fastest has collapsed.
const COLLAPSE: u64 = 10;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// When pacing will let the next segment go.
    pub held_until: Instant,
    /// The rate that set that time. The socket's may have changed a thousandfold since.
    pub rate: Option<u64>,
    /// When the application last wrote to an empty send queue.
    pub backlog_since: Instant,
    /// The connection has stood in a queue at some time.
    pub has_met_queue: bool,
    saw_start_up: bool,
    /// The highest rate since start-up, and when it was last near that.
    fastest: (u64, Instant),
}

impl Pace {
    /// `len` bytes were sent. A faster rate is forgotten after `memory`.
    pub fn note(&mut self, len: u32, state: &SocketState, memory: Span, now: Instant) {
        let gap = (u64::from(len) * 1_000_000_000).checked_div(state.pacing_rate);
        self.held_until = now + Span(gap.unwrap_or_default());
        self.rate = Some(state.pacing_rate);
        self.saw_start_up |= state.starting_up;
        let (fastest, at) = self.fastest;
        if !state.starting_up && (state.pacing_rate > fastest / 2 || now - at > memory) {
            self.fastest = (state.pacing_rate, now);
        }
    }

    /// Whether the rate, at `now`, is what the path can carry.
    pub fn is_plateau(&self, rate: u64, round_trip: Span, now: Instant) -> bool {
        let probing = Span(round_trip.0.saturating_mul(PROBING_ROUND_TRIPS));
        let has_probed = now - self.backlog_since > probing.max(super::outgoing::STANDING);
        rate >= self.fastest.0 / COLLAPSE
            && (self.has_met_queue || has_probed || !self.saw_start_up)
    }
}
