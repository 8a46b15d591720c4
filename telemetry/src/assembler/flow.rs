//! Both directions of a connection that is being followed, and the charging of
//! its current turn's time.
//!
//! A sender is judged interval by interval. A receiver has less to go on, and
//! is charged in one go when the next thing arrives.

use super::{
    calls::Timelines,
    faults::History,
    incoming::Incoming,
    ledger::{Counters, Ledger},
    outgoing::{Outgoing, Standing},
    path::{ACK_TIMER, Path},
    repair::Repair,
    thread::Thread,
    turn::Turn,
    wait::{Ending, Holder, Interval, Verdict},
};
use crate::{
    budget::{Constraint, Phase},
    event::{Qdisc, Segment, SocketState},
    record::{Flags, Role},
    units::{Instant, Position, Span},
};

/// A qdisc or a window that held data for less than this is no bottleneck.
const HELD_UP: Span = Span::micros(200);

#[derive(Debug)]
pub(super) struct Flow {
    pub role: Role,
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    /// The latest that the kernel has said. A capture has none.
    pub socket: Option<SocketState>,
    pub turn: Option<Turn>,
    pub history: History,
    pub thread: Thread,
    /// Only if the connection has calls.
    pub timelines: Option<Box<Timelines>>,
    /// An ACK has come since the last new data went out.
    acked_since_send: bool,
}

impl Flow {
    pub fn new(role: Role, outgoing: Outgoing, incoming: Incoming) -> Self {
        Self {
            role,
            outgoing,
            incoming,
            socket: None,
            turn: None,
            history: History::default(),
            thread: Thread::default(),
            timelines: None,
            acked_since_send: false,
        }
    }

    /// How far the request and the response streams have got.
    pub fn ends(&self) -> (Position, Position) {
        match self.role {
            Role::Server => (self.incoming.highest, self.outgoing.sent),
            Role::Client => (self.outgoing.sent, self.incoming.highest),
        }
    }

    /// The bytes of the current piece's request and response.
    pub fn piece_bytes(&self) -> (u64, u64) {
        let (request_end, response_end) = self.ends();
        let bytes = |turn: &Turn| {
            (
                request_end - turn.request_start,
                response_end - turn.response_start,
            )
        };
        self.turn.as_ref().map(bytes).unwrap_or_default()
    }

    /// How much of the server's stream has reached the client in order.
    pub fn delivered(&self) -> Position {
        match self.role {
            Role::Server => self.outgoing.acked,
            Role::Client => self.incoming.received,
        }
    }

    /// The client acknowledged the response up to `ack`. If that is more than when it hung up, it is listening.
    pub fn note_taken(&mut self, ack: Position) {
        if let Some(turn) = &mut self.turn {
            turn.hung_up.take_if(|hang_up| ack > hang_up.delivered);
        }
    }

    /// The phase in which this end sends.
    pub fn sending_phase(&self) -> Phase {
        match self.role {
            Role::Server => Phase::Response,
            Role::Client => Phase::Request,
        }
    }

    /// Whether the current turn is waiting on what this end sends.
    pub fn is_sending(&self) -> bool {
        let sends_now = |turn: &Turn| turn.responding == (self.role == Role::Server);
        self.turn.as_ref().is_some_and(sends_now)
    }

    pub fn ledger(&mut self) -> Option<&mut Ledger> {
        self.turn.as_mut()?.ledger.as_deref_mut()
    }

    /// Charges a sender's wait up to `now`. With `resumes`, the sender has just
    /// shown that it has more, so a pause before that is charged too.
    pub fn charge_sender(
        &mut self,
        before: &Standing,
        ending: Ending,
        resumes: bool,
        path: &Path,
        now: Instant,
    ) {
        if self.timelines.is_some() {
            self.note_sending(before, ending, resumes, path, now);
        }
        let phase = self.sending_phase();
        let is_sending = self.is_sending();
        let turn = self.turn.as_mut().filter(|_| is_sending);
        let Some(ledger) = turn.and_then(|turn| turn.ledger.as_deref_mut()) else {
            return;
        };
        let interval = Interval {
            from: ledger.charged_until,
            to: now,
            before,
            ending,
            outgoing: &self.outgoing,
            path,
            socket: self.socket.as_ref(),
        };
        let verdict = interval.judge();
        let held = verdict
            .first()
            .map(|(constraint, holder)| (constraint, holder, ledger.charged(phase, constraint)));
        let waited = ledger.apply(phase, verdict, now);
        let held = held.map(|(constraint, holder, before)| {
            (
                constraint,
                holder,
                ledger.charged(phase, constraint) - before,
            )
        });
        let mut pause = None;
        if before.unsent > 0 {
            ledger.scalars.in_tcp_queue += waited;
        }
        if let Verdict::Waited(_, Holder::SendBuffer)
        | Verdict::Stalled {
            holder: Holder::SendBuffer,
            ..
        } = verdict
            && before.unsent == 0
            && !before.writing
        {
            ledger.blocked += waited;
        }
        let held_by_qdisc = self.outgoing.on_wire < self.outgoing.sent;
        if resumes && before.unsent == 0 && !before.writing && !held_by_qdisc {
            let has_unread = self.role == Role::Server && self.incoming.has_unread();
            let (constraint, holder) = interval.cause_of_pause(has_unread);
            pause = Some((constraint, holder, ledger.resume(phase, constraint, now)));
        }
        for (constraint, holder, waited) in held.into_iter().chain(pause) {
            self.claim_wait(before, (constraint, holder), waited, path, now);
        }
        if let Verdict::Waited(constraint, Holder::Qdisc | Holder::PeerWindow)
        | Verdict::Overdue {
            then: (constraint, Holder::Qdisc),
            ..
        } = verdict
            && waited > HELD_UP
        {
            self.outgoing.bottleneck = Some((constraint, now));
        }
    }

    /// The application wrote, up to `written` if that is known.
    pub fn write(&mut self, written: Option<Position>, path: &Path, now: Instant) {
        let before = self.outgoing.standing();
        // Less than a segment may have been corked until this write.
        if before.unsent < u64::from(self.outgoing.mss) && !before.writing {
            self.charge_sender(&before, Ending::Other, true, path, now);
        }
        if before.unsent == 0 && !before.writing {
            self.outgoing.pace.backlog_since = now;
        }
        if let Some(timelines) = &mut self.timelines {
            timelines.note_write(written, self.outgoing.sent, now);
        }
        self.outgoing.writing = written.is_none();
        self.outgoing.written = self.outgoing.written.max(written.unwrap_or_default());
    }

    /// TCP sent new data up to `end`.
    pub fn send(&mut self, end: Position, len: u32, path: &Path, now: Instant) {
        let before = self.outgoing.standing();
        self.charge_sender(&before, Ending::Other, true, path, now);
        self.look_at_send(len, now);
        if self.socket.is_none()
            || before
                .window_room
                .is_some_and(|room| room > 2 * u64::from(len))
        {
            self.outgoing.window_filled = false;
        }
        self.outgoing.send(end, len, self.socket.as_ref(), now);

        let in_flight = self.outgoing.bytes_in_flight(end);
        let progress_at = self.outgoing.progress_at;
        let follows_ack = std::mem::take(&mut self.acked_since_send) && self.role == Role::Server;
        let counters = self.socket.as_ref().map(Counters::from);
        let Some(ledger) = self.ledger() else { return };
        // Data behind a qdisc is sampled when it leaves.
        if !before.in_qdisc {
            ledger.bytes_in_flight.add(in_flight);
        }
        if follows_ack && ledger.scalars.has_sent {
            ledger.server_delay.add_span(now - progress_at);
        }
        (ledger.scalars.has_sent, ledger.blocked) = (true, Span::ZERO);
        ledger.scalars.baseline = ledger.scalars.baseline.or(counters);
    }

    pub fn resend(&mut self, start: Position, end: Position, path: &Path, now: Instant) {
        let standing = self.outgoing.standing();
        if !standing.recovering {
            self.outgoing.repair = Some(Repair::new(start, self.outgoing.lost_at, now));
            let phase = self.sending_phase();
            self.ledger()
                .into_iter()
                .for_each(|ledger| ledger.begin_repair(phase));
        }
        self.charge_sender(&standing, Ending::Retransmission, false, path, now);
        self.outgoing.resend(start, end, now);
        let packets = (end - start).div_ceil(self.outgoing.mss.into()) as u32;
        if let Some(ledger) = self.ledger() {
            ledger.scalars.retransmitted = ledger.scalars.retransmitted.saturating_add(packets);
        }
    }

    pub fn dequeue(
        &mut self,
        end: Position,
        due: Instant,
        qdisc: Qdisc,
        path: &Path,
        now: Instant,
    ) {
        // Past a shaper on the way out, the device's own queue sees the same data again.
        let is_past_shaper = matches!(self.outgoing.last_qdisc, Some((Qdisc::Shaper, _)));
        if is_past_shaper && qdisc != Qdisc::Shaper && end <= self.outgoing.on_wire {
            return;
        }
        self.charge_sender(
            &self.outgoing.standing(),
            Ending::Dequeue { due, qdisc },
            false,
            path,
            now,
        );
        self.outgoing.dequeue(end, qdisc, now);
        let in_flight = self.outgoing.bytes_in_flight(self.outgoing.on_wire);
        if let Some(ledger) = self.ledger() {
            ledger.bytes_in_flight.add(in_flight);
        }
    }

    /// Takes in the ACK that a segment from the peer carries.
    pub fn acknowledge(&mut self, segment: &Segment, path: &mut Path, now: Instant) {
        let before = self.outgoing.standing();
        let ack = self.outgoing.acknowledge(segment, path, now);
        if ack.is_some() || segment.len == 0 {
            self.charge_sender(
                &before,
                ack.map_or(Ending::Other, Ending::Ack),
                false,
                path,
                now,
            );
        }
        self.acked_since_send |= ack.is_some();
        if ack.is_some_and(|ack| ack.by_timer) && segment.len == 0 {
            let due_back = before.newest_left_at.zip(path.recent(now));
            self.history.held_ack = due_back.map(|(left_at, rtt)| (now, now - (left_at + rtt)));
        }
        if let Some(repair) = self.outgoing.disprove_repair(segment) {
            self.excuse(repair, path);
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| segment.options.is_cut) {
            turn.flags |= Flags::OPTIONS_CUT;
        }
        let newly_acked = before.unacked - (self.outgoing.sent - self.outgoing.acked);
        let (is_sending, is_idle) = (self.is_sending(), self.outgoing.is_idle());
        let Some(ledger) = self.ledger() else { return };
        if let Some(window) = segment.window {
            let smallest = ledger.scalars.smallest_peer_window.get_or_insert(window);
            *smallest = window.min(*smallest);
        }
        if let Some(ack) = ack.filter(|_| ledger.scalars.has_sent) {
            ledger.scalars.delivered_bytes += newly_acked;
            ack.rtt.into_iter().for_each(|rtt| ledger.rtt.add_span(rtt));
            if is_sending && is_idle {
                ledger.scalars.late_ack = Some(now - ledger.charged_until);
            }
        }
    }

    /// Nothing was lost after all. If all had been sent by then, only the ACK was late.
    fn excuse(&mut self, repair: Repair, path: &Path) {
        let was_tail = self.is_sending()
            && self.outgoing.is_idle()
            && self.outgoing.last_sent_at <= repair.began;
        let phase = self.sending_phase();
        let round_trip = path.minimum().unwrap_or_default();
        if let Some(ledger) = self.ledger() {
            ledger.excuse_repair(phase, was_tail.then_some(round_trip));
        }
    }

    /// This end sent an ACK with no data.
    pub fn sent_bare_ack(&mut self, now: Instant) {
        let waited = now - self.incoming.arrived_at;
        let is_tail = self.incoming.ended_short(self.outgoing.mss) && waited >= ACK_TIMER;
        if is_tail && self.incoming.owes_ack {
            self.history.own_held_ack = Some(now);
        }
        let counts = self.role == Role::Client && self.incoming.owes_ack && !is_tail;
        if let Some(ledger) = self.ledger().filter(|_| counts) {
            ledger.client_delay.add_span(waited);
        }
    }

    /// Charges a receiver's wait for data that starts at `start`.
    pub fn charge_receiver(&mut self, start: Position, path: &Path, now: Instant) {
        let cause = self
            .incoming
            .cause_of_gap(start, self.outgoing.mss, path, now);
        let phase = match self.role {
            Role::Server => Phase::Request,
            Role::Client => Phase::Response,
        };
        let waited = self.ledger().map(|ledger| ledger.charge(phase, cause, now));
        self.claim_gap(cause, waited.unwrap_or_default(), path, now);
    }

    /// Charges the wait for the response to begin, up to `now`.
    pub fn charge_service(&mut self, path: &Path, now: Instant) {
        if self.role == Role::Client {
            self.charge_sender(&self.outgoing.standing(), Ending::Other, false, path, now);
        }
        // A request that is still unread when its answer begins was read in part.
        let unread_until = match (self.socket, self.incoming.read_at) {
            (None, _) => Instant::default(),
            (Some(_), Some(read_at)) if read_at >= self.incoming.arrived_at => read_at,
            (Some(_), _) if self.incoming.has_unread() => now,
            (Some(_), _) => Instant::default(),
        };
        let Some(ledger) = self
            .turn
            .as_mut()
            .and_then(|turn| turn.ledger.as_deref_mut())
        else {
            return;
        };
        if self.role == Role::Client {
            ledger.charge(Phase::Service, Constraint::RemoteHost, now);
            return;
        }
        let unread = ledger.charge(Phase::Service, Constraint::LocalHost, unread_until.min(now));
        let working = ledger.charge(Phase::Service, Constraint::Application, now);
        // A thread that answers with some of the request still unread has been at work on it.
        let read_in_part = match self.thread.unread.as_ref().filter(|_| unread_until >= now) {
            Some(time) => unread - time.total(),
            None => Span::ZERO,
        };
        self.thread
            .claim_unread(unread - read_in_part, &mut ledger.claims);
        self.thread
            .claim_work(working + read_in_part, &mut ledger.claims);
    }

    /// Charges whatever the turn is waiting for, up to `now`.
    pub fn charge_wait(&mut self, path: &Path, now: Instant) {
        let Some(turn) = &self.turn else { return };
        match (self.role, turn.responding) {
            (Role::Server, true) => {
                self.charge_sender(&self.outgoing.standing(), Ending::Other, false, path, now);
            }
            (Role::Client, true) => self.charge_receiver(self.incoming.received, path, now),
            (Role::Server, false) if self.incoming.has_hole() => {
                self.charge_receiver(self.incoming.received, path, now);
            }
            (_, false) => self.charge_service(path, now),
        }
    }
}
