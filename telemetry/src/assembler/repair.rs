//! Retransmissions that may prove needless.
//!
//! TCP sends its last segment again when an ACK is a few milliseconds late. If the
//! peer then reports that it got those bytes twice (a DSACK, RFC 2883), nothing was
//! lost, and the wait was for the peer's ACK.

use crate::{
    event::Segment,
    units::{Instant, Position},
};

/// The retransmissions since all was last acknowledged, while the peer has reported no hole.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repair {
    pub began: Instant,
    /// What has been sent again lies between these.
    range: (Position, Position),
    /// Bytes sent again, less those reported twice.
    unproven: u64,
    /// When a loss was last seen, before this.
    pub lost_before: Option<Instant>,
}

impl Repair {
    pub fn new(start: Position, lost_before: Option<Instant>, now: Instant) -> Self {
        Self {
            began: now,
            range: (start, start),
            unproven: 0,
            lost_before,
        }
    }

    pub fn resend(&mut self, start: Position, end: Position) {
        self.range = (self.range.0.min(start), self.range.1.max(end));
        self.unproven += end - start;
    }

    /// Takes in a segment from the peer, and says whether every retransmission has now proved needless.
    pub fn is_disproved_by(&mut self, segment: &Segment) -> bool {
        let Some(&(start, end)) = segment.options.sack().first() else {
            return false;
        };
        let [start, end, ack] = [start, end, segment.ack].map(|seq| self.range.0.nearest(seq));
        if end <= ack {
            let twice = end.min(self.range.1) - start.max(self.range.0);
            self.unproven = self.unproven.saturating_sub(twice);
        }
        self.unproven == 0
    }
}
