//! The direction in which this host sends: how far its bytes have got, and
//! what each ACK says about the path.

use super::{
    black_hole::BlackHole,
    drops::Drops,
    faults::Windows,
    flight::Flight,
    pace::Pace,
    path::{Path, Trust},
    repair::Repair,
    wait::MEMORY,
};
use crate::{
    budget::Constraint,
    event::{Qdisc, Segment, SocketState, TcpFlags},
    units::{Instant, Position, Seq, Span},
};

/// Ethernet's, with timestamps. Used until the kernel or a SYN says otherwise.
pub(super) const USUAL_MSS: u32 = 1_448;

/// A reader that has held up its sender is taken to be slow for this long.
const SQUEEZED_FOR: Span = Span::millis(500);

/// On the shortest path, a queue must last this long to count as standing.
pub(super) const STANDING: Span = Span::millis(1);

/// `acked <= on_wire <= sent <= written` always holds.
#[derive(Debug)]
pub(super) struct Outgoing {
    pub acked: Position,
    pub on_wire: Position,
    pub sent: Position,
    pub written: Position,
    /// A write has begun whose size is not yet known.
    pub writing: bool,
    pub fin: Option<Position>,
    pub window_edge: Option<Position>,
    pub mss: u32,
    pub flight: Flight,
    /// Whether qdisc exits are reported. In a capture or a tunnel they are not.
    sees_qdisc: bool,
    saw_exit: bool,
    /// The qdisc that last held data, and when it let it go.
    pub last_qdisc: Option<(Qdisc, Instant)>,
    /// Loss is being repaired until this much is acknowledged.
    recovery_end: Position,
    pub lost_at: Option<Instant>,
    pub repair: Option<Repair>,
    /// The kernel's count of packets that met a congestion mark, and when it last rose.
    marked: Option<u32>,
    pub marked_at: Option<Instant>,
    /// When a queue last stood.
    queued_at: Option<Instant>,
    /// When new data was last sent.
    pub last_sent_at: Instant,
    pub progress_at: Instant,
    /// The time between the last two ACKs of new data.
    ack_spacing: Span,
    pub pace: Pace,
    /// The last queue or window seen to hold this connection's data, and when.
    pub bottleneck: Option<(Constraint, Instant)>,
    /// Every ACK since then has left data unacknowledged that a clear path would have delivered.
    backed_up_since: Option<Instant>,
    /// The peer's window has filled since this was last cleared.
    pub window_filled: bool,
    /// The last new segment was short, as the end of a write is.
    pub ended_short: bool,
    windows: Windows,
    pub black_hole: BlackHole,
    pub drops: Drops,
}

/// What an ACK of new data showed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ack {
    /// A round trip that belongs in the RPC's RTT statistics.
    pub rtt: Option<Span>,
    /// The peer may have sat on it, so the data may have arrived much earlier.
    pub maybe_held: bool,
    /// It came about one delayed-ACK timer late.
    pub by_timer: bool,
}

/// The sending side as it stood before an event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub unsent: u64,
    pub writing: bool,
    pub in_qdisc: bool,
    pub unacked: u64,
    pub window_room: Option<u64>,
    pub recovering: bool,
    pub oldest_left_at: Option<Instant>,
    pub newest_left_at: Option<Instant>,
    /// When the next ACK is due, if ACKs keep their pace.
    pub next_ack_at: Instant,
    pub windows: Windows,
}

impl Outgoing {
    pub fn new(acked: Seq, sees_qdisc: bool) -> Self {
        let acked = Position::first(acked);
        Self {
            acked,
            on_wire: acked,
            sent: acked,
            written: acked,
            writing: false,
            fin: None,
            window_edge: None,
            mss: USUAL_MSS,
            flight: Flight::default(),
            sees_qdisc,
            saw_exit: false,
            last_qdisc: None,
            recovery_end: acked,
            lost_at: None,
            repair: None,
            marked: None,
            marked_at: None,
            queued_at: None,
            last_sent_at: Instant::default(),
            progress_at: Instant::default(),
            ack_spacing: Span::ZERO,
            pace: Pace::default(),
            bottleneck: None,
            backed_up_since: None,
            window_filled: false,
            ended_short: false,
            windows: Windows::default(),
            black_hole: BlackHole::default(),
            drops: Drops::default(),
        }
    }

    /// Places a sequence number, which counts a FIN as a byte, in the data.
    pub fn locate(&self, seq: Seq) -> Position {
        let position = self.sent.nearest(seq);
        self.fin.map_or(position, |fin| position.min(fin))
    }

    pub fn standing(&self) -> Standing {
        Standing {
            unsent: self.written - self.sent,
            writing: self.writing,
            in_qdisc: self.on_wire < self.sent,
            unacked: self.sent - self.acked,
            window_room: self.window_edge.map(|edge| edge - self.sent),
            recovering: self.recovering(),
            oldest_left_at: self.flight.oldest(),
            newest_left_at: self.flight.newest(),
            next_ack_at: self.progress_at + self.ack_spacing,
            windows: self.windows,
        }
    }

    fn recovering(&self) -> bool {
        self.acked < self.recovery_end || self.flight.has_holes()
    }

    /// Of the bytes before `end`, those that the peer has not said it holds.
    pub fn bytes_in_flight(&self, end: Position) -> u64 {
        (end - self.acked).saturating_sub(self.flight.sacked_bytes())
    }

    /// Whether the peer is short of buffer, and so may hold an ACK until it reads.
    pub fn is_squeezed(&self, now: Instant) -> bool {
        let was_lately = |(cause, at): (Constraint, Instant)| {
            cause == Constraint::RemoteHost && now - at < SQUEEZED_FOR
        };
        self.window_filled || self.bottleneck.is_some_and(was_lately)
    }

    pub fn is_backed_up(&self) -> bool {
        self.backed_up_since.is_some()
    }

    /// Whether a queue has stood for a round trip. One late bunch of ACKs is not that.
    pub fn queue_stands(&self, path: &Path, now: Instant) -> bool {
        let standing = self.backed_up_since.zip(path.minimum());
        standing.is_some_and(|(since, minimum)| now - since > minimum.max(STANDING))
    }

    /// Whether more than late ACKs says that the path has lately been full.
    pub fn has_seen_queue(&self, path: &Path, now: Instant) -> bool {
        let seen_at = self.queued_at.max(self.marked_at);
        seen_at.is_some_and(|at| now - at < MEMORY) || path.queue_persists(now)
    }

    fn trust(&self, path: &Path, now: Instant) -> Trust {
        match self.is_backed_up() {
            true => Trust::BackedUp {
                stands: self.queue_stands(path, now),
            },
            false => Trust::Prompt,
        }
    }

    fn note_queue(&mut self, is_backed_up: bool, path: &Path, now: Instant) {
        self.backed_up_since = is_backed_up.then(|| self.backed_up_since.unwrap_or(now));
        if self.queue_stands(path, now) {
            self.pace.has_met_queue = true;
            self.queued_at = Some(now);
            self.bottleneck = Some((Constraint::Bandwidth, now));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.acked == self.written
    }

    /// Takes in what the kernel knows that no event has told: prompt exits from
    /// the qdisc, and lost ACKs. Sends and writes are left to the caller.
    pub fn catch_up(&mut self, state: &SocketState, now: Instant) {
        self.mss = state.mss.max(1);
        if self
            .marked
            .replace(state.delivered_ce)
            .is_some_and(|before| before != state.delivered_ce)
        {
            self.marked_at = Some(now);
        }
        self.note_prompt_exits(state);
        let acked = self.locate(state.acked).min(self.sent);
        if acked > self.acked {
            self.advance(acked, now);
            self.flight.acknowledge(acked);
        }
        if self.window_edge.is_none() {
            self.window_edge = Some(acked + state.peer_window);
        }
    }

    pub fn note_prompt_exits(&mut self, state: &SocketState) {
        let on_wire = self.locate(state.on_wire).min(self.sent);
        self.saw_exit |= on_wire > self.on_wire;
        self.sees_qdisc |= on_wire > self.on_wire;
        self.on_wire = self.on_wire.max(on_wire);
    }

    /// Accounts for data that was sent unseen.
    pub fn assume_sent(&mut self, end: Position, now: Instant) {
        self.flight.push(end, self.mss, now, false);
        (self.sent, self.on_wire) = (end, end);
        self.written = self.written.max(end);
        self.writing = false;
    }

    pub fn send(&mut self, end: Position, len: u32, state: Option<&SocketState>, now: Instant) {
        if self.acked == self.sent {
            self.backed_up_since = None;
        }
        self.flight.push(end, len.min(self.mss), now, true);
        if self.drops.is_watching() {
            self.drops.note_acked(self.acked, self.mss);
            self.drops.note_sent((self.sent, end), self.mss, now);
        }
        self.last_sent_at = now;
        self.sent = end;
        self.written = self.written.max(end);
        self.writing = false;
        self.ended_short = !len.is_multiple_of(self.mss);
        if !self.sees_qdisc {
            self.on_wire = end;
        }
        self.note_window();
        if let Some(state) = state.filter(|state| state.paced) {
            self.pace.note(len, state, now);
        }
    }

    pub fn resend(&mut self, start: Position, end: Position, now: Instant) {
        let packet_len = (end - start).min(self.mss.into()) as u32;
        if start == self.acked {
            self.black_hole
                .note_resend(start, packet_len, self.flight.has_holes());
        }
        if !self.drops.is_watching() {
            let mut start = self.acked;
            for (end, left_at) in self.flight.segments() {
                self.drops
                    .note_sent((std::mem::replace(&mut start, end), end), self.mss, left_at);
            }
        }
        self.drops.note_resent((start, end), self.mss, now);
        self.flight.resent(start, end, packet_len);
        self.lost_at = Some(now);
        self.repair
            .iter_mut()
            .for_each(|repair| repair.resend(start, end));
        if self.acked >= self.recovery_end {
            self.recovery_end = self.sent;
        }
    }

    /// Gives the repair that this segment from the peer proves needless, and forgets its loss.
    pub fn disprove_repair(&mut self, segment: &Segment) -> Option<Repair> {
        self.repair.take_if(|_| self.flight.has_holes());
        let repair = self
            .repair
            .take_if(|repair| repair.is_disproved_by(segment))?;
        (self.lost_at, self.recovery_end) = (repair.lost_before, self.acked);
        Some(repair)
    }

    pub fn dequeue(&mut self, end: Position, qdisc: Qdisc, now: Instant) {
        (self.sees_qdisc, self.saw_exit) = (true, true);
        self.last_qdisc = Some((qdisc, now));
        if end > self.on_wire {
            self.flight.dequeued(self.on_wire, end.min(self.sent), now);
            self.on_wire = end.min(self.sent);
        }
    }

    /// Takes in the ACK, window and SACK blocks of a segment from the peer.
    pub fn acknowledge(&mut self, segment: &Segment, path: &mut Path, now: Instant) -> Option<Ack> {
        let ack = self.locate(segment.ack);
        if ack < self.acked || ack > self.sent {
            return None;
        }
        let was_recovering = self.recovering();
        let newly_acked = ack - self.acked;
        let squeezed = self.is_squeezed(now);
        self.window_edge = segment.window.map(|window| ack + window);
        self.windows.note(segment.window);
        self.black_hole.note_peer(ack);
        self.note_window();
        for &(start, end) in segment.options.sack() {
            let (start, end) = (self.locate(start).max(ack), self.locate(end).min(self.sent));
            if start >= end {
                continue;
            }
            // A peer reports a hole at once, so these are the round trips of a recovery.
            if let Some(left_at) = self.flight.newly_sacked(end) {
                self.note_queue(path.shows_queue(now - left_at), path, now);
                path.sample(now - left_at, self.trust(path, now), now);
            }
            self.flight.sack(start, end);
        }
        if newly_acked == 0 {
            return None;
        }
        let exit_missed = ack > self.on_wire && self.saw_exit;
        self.advance(ack, now);
        let covered = self.flight.acknowledge(ack).filter(|_| !exit_missed);
        let Some(covered) = covered.filter(|_| !was_recovering && !self.flight.has_holes()) else {
            return Some(Ack {
                rtt: None,
                maybe_held: false,
                by_timer: false,
            });
        };

        // A receiver acknowledges all that it has, however late. So data that
        // is old and still unacknowledged is in the network: proof of a queue.
        let oldest = self.flight.oldest().filter(|_| self.acked < self.on_wire);
        self.note_queue(
            oldest.is_some_and(|left_at| path.shows_queue(now - left_at)),
            path,
            now,
        );

        // RFC 9293 lets a receiver wait for a second full segment, and Linux
        // also waits while it cannot open its window.
        let rtt = now - covered.left_at;
        let maybe_held =
            !self.is_backed_up() && (squeezed || newly_acked < 2 * u64::from(self.mss));
        let by_timer = maybe_held && path.is_timer(rtt, now);
        let carried = segment.len > 0 || segment.flags.intersects(TcpFlags::FIN | TcpFlags::RST);
        let trust = match maybe_held {
            false => self.trust(path, now),
            true if by_timer || carried || squeezed => Trust::Held,
            true => Trust::MaybeHeld,
        };
        path.sample(rtt, trust, now);
        let is_round_trip = covered.whole && !by_timer && !(maybe_held && carried);
        Some(Ack {
            rtt: is_round_trip.then_some(rtt),
            maybe_held,
            by_timer,
        })
    }

    fn advance(&mut self, ack: Position, now: Instant) {
        // The kernel may skip a hook now and then. One that has never fired never will.
        if ack > self.on_wire {
            self.sees_qdisc = self.saw_exit;
            self.on_wire = if self.saw_exit { ack } else { self.sent };
        }
        let in_flight_since = self.flight.oldest().unwrap_or(now);
        self.ack_spacing = if in_flight_since < self.progress_at {
            now - self.progress_at
        } else {
            Span::ZERO
        };
        self.black_hole.note_passed(self.flight.largest_before(ack));
        self.acked = ack;
        self.progress_at = now;
    }

    fn note_window(&mut self) {
        let room = self.window_edge.map(|edge| edge - self.sent);
        self.window_filled |= room.is_some_and(|room| room < u64::from(self.mss));
    }
}
