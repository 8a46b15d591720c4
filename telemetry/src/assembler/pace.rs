//! What a sender's pacing rate stands for.
//!
//! BBR paces at its estimate of the path, with next to no queue. That estimate is
//! the path's limit only if the sender has pushed against the path.

use super::wait::{FILLS_WINDOW, MEMORY};
use crate::{
    event::SocketState,
    units::{Instant, Span},
};

/// BBR tries a higher rate once in this many round trips.
const PROBING_ROUND_TRIPS: u64 = 8;

/// A rate this many times below the connection's fastest has collapsed.
const COLLAPSE: u64 = 10;

/// A path that is merely full loses fewer of BBR's packets than one in this many.
const HEAVY_LOSS_ONE_IN: u32 = 50;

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
    /// The send buffer's size, and when the sender last waited for room in it.
    pub send_buffer: Option<u32>,
    pub buffer_filled_at: Option<Instant>,
    saw_start_up: bool,
    /// The highest rate since start-up, and when it was last near that.
    fastest: (u64, Instant),
}

impl Pace {
    /// `len` bytes were sent.
    pub fn note(&mut self, len: u32, state: &SocketState, now: Instant) {
        let gap = (u64::from(len) * 1_000_000_000).checked_div(state.pacing_rate);
        self.held_until = now + Span(gap.unwrap_or_default());
        self.rate = Some(state.pacing_rate);
        self.saw_start_up |= state.starting_up;
        let (fastest, at) = self.fastest;
        if !state.starting_up && (state.pacing_rate > fastest / 2 || now - at > MEMORY) {
            self.fastest = (state.pacing_rate, now);
        }
    }

    /// Whether BBR has already replaced the rate that holds the next segment with a far higher one.
    pub fn is_disowned(&self, socket: &SocketState) -> bool {
        socket.is_bbr()
            && self
                .rate
                .is_some_and(|rate| rate < socket.pacing_rate / COLLAPSE)
    }

    /// The same, or that rate is far below one that it lately had.
    pub fn has_collapsed(&self, socket: &SocketState) -> bool {
        self.is_disowned(socket)
            || (socket.is_bbr()
                && self
                    .rate
                    .is_some_and(|rate| rate < self.fastest.0 / COLLAPSE))
    }

    /// BBR paces at the rate that it has achieved. If that empties the send buffer once a round trip, the buffer set it.
    pub fn is_set_by_buffer(
        &self,
        socket: &SocketState,
        round_trip: Option<Span>,
        now: Instant,
    ) -> bool {
        self.buffer_filled_at.is_some_and(|at| now - at < MEMORY)
            && self
                .send_buffer
                .zip(round_trip)
                .is_some_and(|(buffer, round_trip)| {
                    socket.pacing_rate as f64 * round_trip.as_secs()
                        >= FILLS_WINDOW * f64::from(buffer)
                })
    }

    /// Whether the kernel's counts are all that is known of how the rate came about, and they show heavy loss.
    pub fn follows_unseen_loss(&self, socket: &SocketState) -> bool {
        !self.saw_start_up
            && !self.has_met_queue
            && socket.retransmitted > socket.delivered / HEAVY_LOSS_ONE_IN
    }

    /// Whether the rate, at `now`, is what the path can carry.
    pub fn is_plateau(&self, rate: u64, round_trip: Span, now: Instant) -> bool {
        let probing = Span(round_trip.0.saturating_mul(PROBING_ROUND_TRIPS));
        let has_probed = now - self.backlog_since > probing.max(super::outgoing::STANDING);
        rate >= self.fastest.0 / COLLAPSE
            && (self.has_met_queue || has_probed || !self.saw_start_up)
    }
}
