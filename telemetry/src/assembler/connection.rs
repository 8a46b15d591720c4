//! One connection: routes its events, and cuts its bytes into turns.

use std::sync::Arc;

use super::{
    farewell::Closure,
    flow::Flow,
    handshake::{Handshake, ListenQueue},
    incoming::Incoming,
    ledger::Ledger,
    light::SharedService,
    opening::Opening,
    outgoing::Outgoing,
    path::{Path, Trust},
    shape::{self, Security},
    thread::Thread,
    turn::Turn,
};
use crate::{
    clue::Clue,
    event::{Endpoints, Event, EventKind, Owner, Sampling, Segment, SocketState, TcpFlags},
    record::{Flags, Parent, Record, Role},
    stitch::Stitcher,
    units::{Instant, Position, Seq, Span},
};

/// A connection that has overlapped this much counts as multiplexed even in
/// turns that happen not to. An overlap adds this, and a clean turn takes one off.
pub(super) const OVERLAP_SCORE: u8 = 8;

/// The score after one more turn.
pub(super) fn overlap_score(score: u8, has_overlapped: bool) -> u8 {
    match has_overlapped {
        true => (score + OVERLAP_SCORE).min(8 * OVERLAP_SCORE),
        false => score.saturating_sub(1),
    }
}

/// A response that goes on after less than this has not paused.
const LEAST_REST: Span = Span::millis(1);

#[derive(Default)]
pub(super) struct Output {
    pub records: Vec<Record>,
    /// The same with their pieces put together, if anybody wants that.
    pub whole: Option<Vec<Record>>,
    pub clock_origin_ns: i64,
    /// The detailed tier is writing its last rows.
    pub is_cutting: bool,
    /// The last finished turn's ledger, whose buffers the next turn takes over.
    pub spare_ledger: Option<Box<Ledger>>,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub id: u64,
    pub endpoints: Endpoints,
    pub owner: Option<Arc<Owner>>,
    /// With tiers, where its rows may come to stand for others.
    pub service: Option<SharedService>,
    /// The row that would have gone there when the detailed tier stopped, but may go on in the light one.
    pub at_rest: Option<Box<Record>>,
    pub path: Path,
    pub handshake: Handshake,
    pub opening: Opening,
    pub stitcher: Stitcher,
    /// `None` before the handshake ends, and during unsampled turns.
    pub flow: Option<Flow>,
    pub closure: Closure,
    pub now: Instant,
    pub sampling: Sampling,
    /// Of the next turn.
    pub parent: Option<Parent>,
    pub dscp: Option<u8>,
    pub overlap_score: u8,
    turns_opened: u32,
    /// The segment in hand has the flag that ends a write.
    is_pushed: bool,
    /// When a client began to write the request that has yet to be sent.
    wrote_at: Option<Instant>,
    /// A write that waits for the next event, whose state says whether earlier data had left the qdisc.
    held_write: Option<Instant>,
}

impl Connection {
    pub fn new(id: u64, now: Instant, endpoints: Endpoints, path: Path, opening: Opening) -> Self {
        Self {
            id,
            endpoints,
            owner: None,
            service: None,
            at_rest: None,
            path,
            handshake: Handshake::default(),
            opening,
            stitcher: Stitcher::default(),
            flow: None,
            closure: Closure::default(),
            now,
            sampling: Sampling::EVERY_TURN,
            parent: None,
            dscp: None,
            is_pushed: false,
            overlap_score: 0,
            turns_opened: 0,
            wrote_at: None,
            held_write: None,
        }
    }

    pub fn observe(&mut self, event: &Event<'_>, output: &mut Output) {
        self.release_write(event, output);
        // Two CPUs can stamp events in one order and emit them in the other.
        self.now = self.now.max(event.at);
        self.sampling = event.sampling;
        if event.follows_loss {
            self.flag_loss();
        }
        match event.kind {
            EventKind::Open(_) => {}
            EventKind::Owner(owner) => self.owner = Some(Arc::clone(owner)),
            EventKind::Established(state) => self.established(state),
            EventKind::Wrote
                if self
                    .flow
                    .as_ref()
                    .is_some_and(|flow| flow.outgoing.standing().in_qdisc) =>
            {
                self.held_write = Some(event.at);
            }
            EventKind::Wrote => self.wrote(None, event.at, output),
            EventKind::Read(up_to) => self.read(up_to),
            EventKind::Sent(segment, state) => self.sent(segment, state, output),
            // The probe tells of a listener's SYNs only once they have led to a connection.
            EventKind::Received(segment, _) if segment.flags == TcpFlags::SYN => {
                Handshake::note(&mut self.handshake.received, segment, event.at);
            }
            EventKind::Received(segment, state) => self.received(segment, state, output),
            EventKind::Dequeued { end, due, qdisc } => {
                if let Some(flow) = &mut self.flow {
                    flow.dequeue(flow.outgoing.locate(end), due, qdisc, &self.path, self.now);
                }
            }
            EventKind::Closed(state) => {
                if let Some(state) = state.filter(|_| self.flow.is_some()) {
                    self.catch_up(state, output);
                }
                self.closed(output);
            }
        }
        if event.follows_loss {
            self.flag_loss();
        }
    }

    pub fn consider(&mut self, clue: Clue<'_>) {
        match (clue, &mut self.flow) {
            (Clue::ListenQueue { backlog, was_full }, _) => {
                self.handshake.listen_queue = Some(ListenQueue { backlog, was_full });
            }
            (Clue::Parent(parent), _) => self.parent = parent,
            (_, None) => {}
            (Clue::SendBuffer(bytes), Some(flow)) => flow.outgoing.pace.send_buffer = Some(bytes),
            (Clue::Device(name), Some(flow)) => flow.history.device = Some(name),
            (Clue::Unread(time), Some(flow)) => {
                (flow.thread.unread, flow.thread.worked) = (Some(Box::new(*time)), None);
            }
            (Clue::Worked(time), Some(flow)) => {
                let is_responding = flow.is_sending();
                flow.thread.note_work(time, is_responding);
                if let Some(timelines) = &mut flow.timelines {
                    timelines.worked = Some((self.now, *time));
                }
            }
        }
    }

    fn release_write(&mut self, next: &Event<'_>, output: &mut Output) {
        let Some(at) = self.held_write.take() else {
            return;
        };
        if let EventKind::Sent(_, Some(state)) | EventKind::Received(_, Some(state)) = next.kind
            && let Some(flow) = &mut self.flow
        {
            flow.outgoing.note_prompt_exits(state);
        }
        self.wrote(None, at, output);
    }

    pub fn flag_loss(&mut self) {
        let turn = self.turn().filter(|turn| turn.ledger.is_some());
        if let Some(turn) = turn {
            turn.flags |= Flags::EVENTS_LOST;
        }
    }

    pub fn has_timelines(&self) -> bool {
        self.flow
            .as_ref()
            .is_some_and(|flow| flow.timelines.is_some())
    }

    pub fn turn(&mut self) -> Option<&mut Turn> {
        self.flow.as_mut()?.turn.as_mut()
    }

    fn established(&mut self, state: &SocketState) {
        self.handshake.established_at = Some(self.now);
        if let Some(rtt) = state.min_rtt {
            self.path.sample(rtt, Trust::Prompt, self.now);
        }
        // Data that came with the handshake counts as arriving after it.
        let opening = SocketState {
            received: state.read,
            ..*state
        };
        self.flow
            .get_or_insert_with(|| Self::flow_from_state(self.endpoints.role, &opening, self.now));
    }

    fn flow_from_state(role: Role, state: &SocketState, now: Instant) -> Flow {
        let mut outgoing = Outgoing::new(state.acked, true);
        // What is in flight already was sent at no known time, so its ACK gives no round trip.
        let sent = outgoing.locate(state.sent);
        if sent > outgoing.sent {
            outgoing.assume_sent(sent, now);
        }
        Flow::new(role, outgoing, Incoming::new(state.received, state.read))
    }

    /// Starts to follow the connection at a segment, if that has yet to happen.
    /// Without the kernel's state, the two streams stand at `ours` and `theirs`.
    fn follow(&mut self, ours: Seq, theirs: Seq, state: Option<&SocketState>, output: &mut Output) {
        let role = self.endpoints.role;
        let flow = self.flow.get_or_insert_with(|| match state {
            Some(state) => Self::flow_from_state(role, state, self.now),
            None => {
                let ours = self.handshake.sent.map_or(ours, |syn| syn.data_seq);
                let theirs = self.handshake.received.map_or(theirs, |syn| syn.data_seq);
                let mut outgoing = Outgoing::new(ours, false);
                outgoing.mss = self.handshake.mss();
                Flow::new(role, outgoing, Incoming::new(theirs, theirs))
            }
        });
        flow.outgoing.writing |= self.wrote_at.is_some() && flow.turn.is_none();
        if let Some(state) = state {
            self.catch_up(state, output);
        }
    }

    /// Takes in the kernel's state, and so whatever events were missed.
    fn catch_up(&mut self, state: &SocketState, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        if let Some(min_rtt) = state.min_rtt {
            self.path.note_kernel_minimum(min_rtt, self.now);
        }
        flow.socket = Some(*state);
        self.infer_received(state.received, output);
        self.infer_sent(state.sent, output);
        if let Some(flow) = &mut self.flow {
            flow.incoming.catch_up(state);
            flow.outgoing.catch_up(state, self.now);
        }
    }

    /// This host has received up to `seq`. One unseen byte is a missed FIN.
    fn infer_received(&mut self, seq: Seq, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        let (start, end) = (flow.incoming.highest, flow.incoming.locate(seq));
        if end - start > 1 {
            // The kernel shows the listener any data that comes with the handshake.
            let with_handshake = flow.socket.is_some() && self.turns_opened == 0;
            let ack = flow.outgoing.sent;
            let at = self.handshake.established_at.filter(|_| with_handshake);
            self.data_arrived(start, end, ack, at.unwrap_or(self.now), output);
            if !with_handshake {
                self.flag_loss();
            }
        }
        if let Some(flow) = &mut self.flow {
            flow.incoming.confirm(end.min(flow.incoming.highest));
        }
    }

    /// This host has sent up to `seq`. One unseen byte is a missed FIN.
    fn infer_sent(&mut self, seq: Seq, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        let end = flow.outgoing.locate(seq);
        let (len, ack) = (end - flow.outgoing.sent, flow.incoming.received);
        if len > 1 {
            self.turn_for_sending(len, ack, output);
            self.flag_loss();
            if let Some(flow) = &mut self.flow {
                flow.outgoing.assume_sent(end, self.now);
            }
        }
    }

    /// Takes in any write that the kernel's state shows and no event told of.
    fn infer_written(&mut self, state: Option<&SocketState>, output: &mut Output) {
        let (Some(flow), Some(state)) = (&self.flow, state) else {
            return;
        };
        let written = flow.outgoing.locate(state.written);
        if written > flow.outgoing.written {
            self.wrote(Some(written), self.now, output);
        }
    }

    fn wrote(&mut self, written: Option<Position>, at: Instant, output: &mut Output) {
        match self.endpoints.role {
            Role::Server => self.response_moves(output),
            Role::Client => match &mut self.flow {
                Some(flow) if flow.is_sending() => {
                    flow.turn.as_mut().map(|turn| turn.reopen(self.now));
                }
                _ => self.wrote_at = self.wrote_at.or(Some(at)),
            },
        }
        if let Some(flow) = &mut self.flow {
            flow.write(written, &self.path, self.now);
        }
    }

    fn read(&mut self, up_to: Seq) {
        let Some(flow) = &mut self.flow else { return };
        let up_to = flow.incoming.locate(up_to);
        // A peek moves nothing.
        if up_to > flow.incoming.read {
            self.opening.note_read(up_to - flow.incoming.read);
            flow.incoming.read = up_to;
            flow.incoming.read_at = Some(self.now);
            if let Some(timelines) = &mut flow.timelines {
                timelines.note_read(up_to, flow.outgoing.sent, self.now);
            }
            self.handshake.first_read_at.get_or_insert(self.now);
        }
    }

    fn sent(&mut self, segment: &Segment, state: Option<&SocketState>, output: &mut Output) {
        self.dscp = Some(segment.dscp);
        self.is_pushed = segment.flags.contains(TcpFlags::PSH);
        if segment.flags.contains(TcpFlags::SYN) {
            return Handshake::note(&mut self.handshake.sent, segment, self.now);
        }
        if segment.flags.contains(TcpFlags::RST) {
            return self.closure.note_reset(self.endpoints.role);
        }
        if !segment.flags.contains(TcpFlags::ACK) {
            return;
        }
        self.follow(segment.seq, segment.ack, state, output);
        self.infer_received(segment.ack, output);
        self.infer_sent(segment.seq, output);
        self.infer_written(state, output);
        let Some(flow) = &mut self.flow else { return };
        let start = flow.outgoing.sent.nearest(segment.seq);
        let end = flow.outgoing.locate(segment.seq + segment.len);
        let (sent, ack) = (flow.outgoing.sent, flow.incoming.locate(segment.ack));
        if self.sampling.weight == 0 {
            return self.fall_silent(ack, segment.len, output);
        }

        // TCP offers again, as new, what its own qdisc dropped. A keep-alive
        // may repeat the last byte.
        let refused = state.is_some_and(|state| state.sent == segment.seq);
        let keep_alive = segment.len == 1 && end <= flow.outgoing.acked;
        if segment.len == 0 && !segment.flags.contains(TcpFlags::FIN) {
            flow.sent_bare_ack(self.now);
        } else if start < sent.min(end) && !refused && !keep_alive {
            flow.resend(start, end.min(sent), &self.path, self.now);
        }
        flow.incoming.owes_ack = false;
        flow.incoming.advertise(segment);
        if flow.role == Role::Client {
            flow.note_taken(ack);
        }
        if segment.len > 0 && end > sent {
            self.turn_for_sending(end - sent, ack, output);
            if let Some(flow) = &mut self.flow {
                flow.send(end, segment.len, &self.path, self.now);
            }
            if self.endpoints.role == Role::Server {
                self.set_tickets_aside(false);
            }
        }
        if segment.flags.contains(TcpFlags::FIN) {
            self.flow
                .iter_mut()
                .for_each(|flow| flow.outgoing.fin = Some(flow.outgoing.sent));
            self.finished_by(self.endpoints.role, output);
        }
    }

    fn received(&mut self, segment: &Segment, state: Option<&SocketState>, output: &mut Output) {
        let peer = self.endpoints.role.other();
        self.is_pushed = segment.flags.contains(TcpFlags::PSH);
        if segment.flags.contains(TcpFlags::RST) {
            self.closure.note_reset(peer);
        } else if self.handshake.sent.is_some() && segment.flags.contains(TcpFlags::ACK) {
            self.answer_to_syn();
        }
        if segment.flags.contains(TcpFlags::SYN) {
            return Handshake::note(&mut self.handshake.received, segment, self.now);
        }
        let refused = segment.flags.contains(TcpFlags::RST) && self.flow.is_none();
        if refused || !segment.flags.contains(TcpFlags::ACK) {
            return;
        }
        self.follow(segment.ack, segment.seq, state, output);
        if state.is_none() {
            self.infer_sent(segment.ack, output);
        }
        let Some(flow) = &mut self.flow else { return };
        flow.acknowledge(segment, &mut self.path, self.now);
        let ack = flow.outgoing.locate(segment.ack).min(flow.outgoing.sent);
        if flow.role == Role::Server && !segment.flags.contains(TcpFlags::RST) {
            flow.note_taken(ack);
        }
        let start = flow.incoming.locate(segment.seq);
        let end = flow.incoming.locate(segment.seq + segment.len);
        let is_wanted =
            segment.len > 0 && flow.incoming.wants(end) && !segment.flags.contains(TcpFlags::RST);
        if self.sampling.weight == 0 {
            return self.fall_silent(ack, segment.len, output);
        }

        if is_wanted {
            self.handshake.unaccepted |=
                self.turns_opened == 0 && state.is_some_and(|state| !state.accepted);
            self.data_arrived(start, end, ack, self.now, output);
        }
        self.infer_written(state, output);
        if segment.flags.contains(TcpFlags::FIN) {
            self.flow
                .iter_mut()
                .for_each(|flow| flow.incoming.fin = Some(end.max(flow.incoming.highest)));
            self.finished_by(peer, output);
        }
    }

    /// The first ACK after this host's SYN ends the handshake.
    fn answer_to_syn(&mut self) {
        let Some(syn) = self
            .handshake
            .sent
            .filter(|_| self.handshake.established_at.is_none())
        else {
            return;
        };
        self.handshake.established_at = Some(self.now);
        if !syn.is_repeated() {
            self.path.sample(self.now - syn.at, Trust::Prompt, self.now);
        }
    }

    fn turn_for_sending(&mut self, len: u64, ack: Position, output: &mut Output) {
        match self.endpoints.role {
            Role::Server => self.response_moves(output),
            Role::Client => {
                let start = self.wrote_at.take().unwrap_or(self.now);
                self.request_moves(len, ack, start, output);
            }
        }
    }

    /// The peer's data from `start` to `end` arrived, acknowledging `ack`.
    fn data_arrived(
        &mut self,
        start: Position,
        end: Position,
        ack: Position,
        at: Instant,
        output: &mut Output,
    ) {
        let Some(flow) = &self.flow else { return };
        let new_bytes = end - flow.incoming.highest;
        let request_unseen = ack < flow.outgoing.sent;
        match self.endpoints.role {
            Role::Server if new_bytes > 0 => self.request_moves(new_bytes, ack, at, output),
            Role::Server => {}
            Role::Client => self.response_moves(output),
        }
        let Some(flow) = &mut self.flow else { return };
        if !flow.is_sending() {
            flow.charge_receiver(start, &self.path, at);
        }
        flow.note_receiving(start, &self.path, at);
        flow.incoming.arrive(start, end, at);
        if flow.role == Role::Client && !self.set_tickets_aside(request_unseen) {
            self.turn()
                .into_iter()
                .for_each(|turn| turn.overlapped |= request_unseen);
        }
    }

    /// If the response so far is only a handshake's session tickets, the request is still unanswered.
    fn set_tickets_aside(&mut self, came_unasked: bool) -> bool {
        let Some(flow) = self.flow.as_mut().filter(|_| !self.opening.is_over()) else {
            return false;
        };
        let (_, response_end) = flow.ends();
        let has_more = flow.outgoing.written > flow.outgoing.sent || flow.incoming.has_hole();
        let Some(turn) = flow
            .turn
            .as_mut()
            .filter(|turn| turn.piece == 0 && !has_more)
        else {
            return false;
        };
        let are_tickets = self
            .opening
            .take_tickets(response_end - turn.response_start, came_unasked);
        if are_tickets {
            (turn.response_start, turn.response_seq) = (response_end, response_end.seq());
            turn.responding = false;
        }
        are_tickets
    }

    /// New request bytes, which acknowledge `ack`, open a turn or join the current one.
    fn request_moves(&mut self, len: u64, ack: Position, at: Instant, output: &mut Output) {
        let now = self.now;
        let Some(flow) = &mut self.flow else { return };
        let (request_end, _) = flow.ends();
        // TLS 1.3 sends its first request straight after its Finished.
        let goes_on = flow.turn.as_mut().filter(|turn| {
            turn.request_ack.is_some_and(|seen| ack <= seen) && !self.opening.is_at_client_flight()
        });
        if let Some(turn) = goes_on {
            turn.extend_request(len, now);
            // Until a client gave up, its request had been whole, and the server had it.
            let is_alert = shape::is_alert(len) && self.opening.security() == Security::Tls;
            if is_alert && flow.role == Role::Server && !turn.responding {
                flow.charge_service(&self.path, now);
            }
        } else {
            let handover = self.end_turn(ack, len, output);
            if let Some(turn) = self.open_turn((request_end, handover.response_start), at, output) {
                (turn.request_ack, turn.last_request_at) = (Some(ack), Some(now));
                (turn.first_segment, turn.hung_up) = (len, handover.hung_up);
                (turn.responding, turn.overlapped) = (handover.is_answering, handover.is_answering);
            }
        }
        self.opening.note_request(len, self.is_pushed);
    }

    /// The server wrote or sent, or its data reached the client.
    fn response_moves(&mut self, output: &mut Output) {
        let Some(flow) = &self.flow else { return };
        if flow.turn.is_none() {
            self.open_turn(flow.ends(), self.now, output);
        }
        let Some(flow) = &mut self.flow else { return };
        let (is_at_rest, (_, response_end)) = (flow.is_at_rest(), flow.ends());
        let Some(turn) = &mut flow.turn else { return };
        let is_pause = is_at_rest && turn.responding;
        let ledger = turn.reopen(self.now);
        if is_pause && self.now - ledger.charged_until > LEAST_REST {
            ledger.note_rest(response_end);
        }
        if !turn.responding {
            flow.charge_service(&self.path, self.now);
            flow.turn.iter_mut().for_each(|turn| turn.responding = true);
        }
    }

    fn open_turn(
        &mut self,
        starts: (Position, Position),
        at: Instant,
        output: &mut Output,
    ) -> Option<&mut Turn> {
        let sampling = Sampling {
            turn: self.sampling.turn.max(self.turns_opened),
            ..self.sampling
        };
        let mut turn = Turn::new(
            sampling,
            starts,
            at,
            output.spare_ledger.take().unwrap_or_default(),
        );
        turn.flags.set(
            Flags::MIDSTREAM,
            self.endpoints.midstream && sampling.turn == 0,
        );
        turn.flags
            .set(Flags::ROLE_GUESSED, self.endpoints.role_guessed);
        turn.parent = self.parent;
        self.turns_opened = sampling.turn.saturating_add(1);
        self.opening.open_turn(sampling.turn);
        let flow = self.flow.as_mut()?;
        flow.outgoing.window_filled = false;
        flow.thread = Thread {
            is_unaccepted: self.handshake.unaccepted && sampling.turn == 0,
            ..Thread::default()
        };
        Some(flow.turn.insert(turn))
    }

    /// A request of `len` bytes opened a turn that is not sampled.
    fn fall_silent(&mut self, ack: Position, len: u32, output: &mut Output) {
        self.end_turn(ack, len.into(), output);
        self.write_held(false, output);
        self.flow = None;
        self.wrote_at = None;
    }
}
