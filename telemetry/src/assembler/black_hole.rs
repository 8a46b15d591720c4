//! Tells an MTU black hole from other loss: one large segment is sent again and again, none
//! of its size has ever arrived, and the peer is still there.

use crate::units::{LEAST_MSS, Position};

/// Random loss of 5% takes a given segment this many times more in one case of 160,000.
const FAILED_RESENDS: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct BlackHole {
    largest_passed: u32,
    stuck: Option<Stuck>,
    /// Where a segment was lost though it was small, as in an outage.
    small_loss: Option<Position>,
}

/// The oldest unacknowledged segment, which is larger than any that had passed.
#[derive(Clone, Copy, Debug)]
struct Stuck {
    start: Position,
    len: u32,
    resends: u32,
    is_peer_alive: bool,
}

impl BlackHole {
    /// The oldest unacknowledged data, at `start`, was sent again in a packet of `len` bytes.
    pub fn note_resend(&mut self, start: Position, len: u32, has_later_data_arrived: bool) {
        if len <= self.largest_passed.max(LEAST_MSS) {
            self.small_loss = Some(start);
        }
        if self.small_loss == Some(start) {
            return;
        }
        let first = Stuck {
            start,
            len,
            resends: 0,
            is_peer_alive: has_later_data_arrived,
        };
        let stuck = self
            .stuck
            .filter(|stuck| stuck.start == start)
            .unwrap_or(first);
        self.stuck = Some(Stuck {
            resends: stuck.resends + 1,
            ..stuck
        });
    }

    /// The peer acknowledged up to `ack`. Getting past the stuck segment shows nothing, unless that had been cut smaller.
    pub fn note_peer(&mut self, ack: Position) {
        if let Some(stuck) = &mut self.stuck {
            stuck.is_peer_alive |= ack == stuck.start || self.small_loss == Some(stuck.start);
        }
    }

    /// A packet of `len` bytes arrived.
    pub fn note_passed(&mut self, len: u32) {
        self.largest_passed = self.largest_passed.max(len);
        self.stuck.take_if(|stuck| stuck.len <= len);
    }

    /// A new message begins. If the last got through in smaller segments, later losses are another matter.
    pub fn forget(&mut self) {
        self.stuck = None;
    }

    pub fn is_proven(&self) -> bool {
        self.stuck
            .is_some_and(|stuck| stuck.resends >= FAILED_RESENDS && stuck.is_peer_alive)
    }

    pub fn largest_passed(&self) -> Option<u32> {
        (self.largest_passed > 0).then_some(self.largest_passed)
    }
}
