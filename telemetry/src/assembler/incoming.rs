//! The direction in which this host receives.

use super::{faults::Windows, outgoing::USUAL_MSS, path::Path};
use crate::{
    budget::Constraint,
    event::{Segment, SocketState},
    units::{Instant, Position, Seq, Span},
};

/// TCP's largest window (RFC 7323). Data beyond it is not this connection's.
const MAX_WINDOW: u64 = 1 << 30;

/// A sender that pauses for this long, plus two round trips, right after a
/// short segment had nothing more to send.
const PAUSE: Span = Span::millis(1);

#[derive(Debug)]
pub(super) struct Incoming {
    /// The end of the bytes that have arrived in order, and of all of them.
    pub received: Position,
    pub highest: Position,
    pub read: Position,
    pub fin: Option<Position>,
    pub arrived_at: Instant,
    pub read_at: Option<Instant>,
    /// Data has arrived since this host's last ACK.
    pub owes_ack: bool,
    window_edge: Option<Position>,
    /// This host's window has been full at some time since the last arrival.
    window_filled: bool,
    last_len: u32,
    pub largest_segment: u32,
    /// The size that the current hole had when it appeared.
    hole_len: u64,
    pub windows: Windows,
}

impl Incoming {
    pub fn new(received: Seq, read: Seq) -> Self {
        let received = Position::first(received);
        Self {
            received,
            highest: received,
            read: received.nearest(read).min(received),
            fin: None,
            arrived_at: Instant::default(),
            read_at: None,
            owes_ack: false,
            window_edge: None,
            window_filled: false,
            last_len: 0,
            largest_segment: 0,
            hole_len: 0,
            windows: Windows::default(),
        }
    }

    /// Places a sequence number, which counts a FIN as a byte, in the data.
    pub fn locate(&self, seq: Seq) -> Position {
        let position = self.highest.nearest(seq);
        self.fin.map_or(position, |fin| position.min(fin))
    }

    /// Whether a segment that ends here brings bytes which are still wanted.
    pub fn wants(&self, end: Position) -> bool {
        end > self.received && end - self.received <= MAX_WINDOW
    }

    pub fn has_hole(&self) -> bool {
        self.received < self.highest
    }

    /// Whether a full segment's worth is missing, and none has ever come.
    pub fn lacks_larger_segment(&self, mss: u32) -> bool {
        self.has_hole() && self.hole_len >= mss.into() && self.largest_segment < mss
    }

    pub fn has_unread(&self) -> bool {
        self.read < self.received
    }

    pub fn arrive(&mut self, start: Position, end: Position, now: Instant) {
        if start <= self.received {
            self.received = end;
        } else if !self.has_hole() {
            self.hole_len = start - self.received;
        }
        self.highest = self.highest.max(end);
        self.arrived_at = now;
        self.owes_ack = true;
        self.last_len = (end - start) as u32;
        self.largest_segment = self.largest_segment.max(self.last_len);
        self.window_filled = self.window_is_full();
    }

    /// The host is known to have everything up to `end`.
    pub fn confirm(&mut self, end: Position) {
        self.received = self.received.max(end);
        self.highest = self.highest.max(end);
    }

    pub fn catch_up(&mut self, state: &SocketState) {
        self.read = self.read.max(self.locate(state.read));
    }

    /// Takes in the window that this host advertises.
    pub fn advertise(&mut self, segment: &Segment) {
        self.window_edge = segment
            .window
            .map(|window| self.locate(segment.ack) + window);
        self.window_filled |= self.window_is_full();
        self.windows.note(segment.window);
    }

    /// Whether the sender may have more, and no room to send it.
    pub fn is_blocked(&self) -> bool {
        self.fin.is_none() && self.window_is_full()
    }

    fn window_is_full(&self) -> bool {
        self.window_edge
            .is_some_and(|edge| edge - self.highest < u64::from(USUAL_MSS))
    }

    /// Why data that starts at `start` did not come sooner. A receiver sees its
    /// own window, losses and pauses, but not what else held the sender.
    pub fn cause_of_gap(&self, start: Position, mss: u32, path: &Path, now: Instant) -> Constraint {
        let round_trip = path.recent(now).unwrap_or_default();
        let paused = now - self.arrived_at > PAUSE + round_trip + round_trip;
        if self.has_hole() || start > self.received {
            Constraint::Loss
        } else if self.window_filled {
            Constraint::LocalHost
        } else if paused && !self.last_len.is_multiple_of(mss) {
            Constraint::RemoteHost
        } else {
            Constraint::Unknown
        }
    }

    /// Whether the last segment was short, as the end of a message nearly always is.
    pub fn ended_short(&self, mss: u32) -> bool {
        !self.last_len.is_multiple_of(mss)
    }
}
