//! How turns end and become rows: at the next request, in silence, at a close,
//! or when recording stops.

use super::{
    connection::{Connection, OVERLAP_SCORE, Output},
    flow::Flow,
    ledger::{Ledger, micros},
    setup,
    turn::{PIECE, QUIET, Turn},
};
use crate::{
    budget::{Budget, Constraint, Phase},
    record::{Flags, Kind, Metrics, Outcome, Record, Role},
    units::{Instant, Position, Seq, Span},
};

/// A connection with nothing in progress is forgotten after this long. The
/// probe describes a connection afresh well before that.
const FORGET_IDLE: Span = Span::secs(120);

/// A turn with no event for this long is given up: its close was probably lost.
const FORGET_STUCK: Span = Span::secs(15 * 60);

/// A client that closes this soon after its last byte expected no answer.
const FAREWELL: Span = Span::millis(100);

/// Who ended the connection, and how.
#[derive(Debug, Default)]
pub(super) struct Closure {
    first_fin: Option<(Role, Instant)>,
    reset_by: Option<Role>,
}

impl Closure {
    pub fn note_reset(&mut self, by: Role) {
        self.reset_by.get_or_insert(by);
    }
}

impl Connection {
    /// The next request, which starts with `next_len` bytes, has seen the
    /// server's stream up to `boundary`. Gives where the next response starts.
    pub(super) fn end_turn(
        &mut self,
        boundary: Position,
        next_len: u64,
        output: &mut Output,
    ) -> Position {
        let Some(flow) = &mut self.flow else {
            return boundary;
        };
        let (request_end, response_end) = flow.ends();
        let unfinished = match flow.role {
            Role::Server => boundary < flow.outgoing.written,
            Role::Client => boundary < response_end,
        };
        if unfinished {
            flow.charge_wait(&self.path, self.now);
        }
        let Some(turn) = &mut flow.turn else {
            return boundary;
        };
        // The kernel acknowledges what the application has yet to read, so that is overlap too.
        let left_unread = turn.responding && flow.socket.is_some() && flow.incoming.has_unread();
        turn.overlapped |= unfinished || left_unread;
        if turn.number == 0 && setup::is_tls_handshake(request_end - turn.request_start, next_len) {
            self.is_tls = !self.endpoints.midstream;
            turn.flags.set(Flags::SETUP, self.is_tls);
        }
        if self.is_tls && turn.number == 1 && setup::is_finished(request_end - turn.request_start) {
            turn.flags |= Flags::SETUP;
            turn.overlapped = false;
        }
        self.overlap_score = match turn.overlapped {
            true => (self.overlap_score + OVERLAP_SCORE).min(8 * OVERLAP_SCORE),
            false => self.overlap_score.saturating_sub(1),
        };
        let next_start = boundary.max(turn.response_start);
        let kind = (!turn.responding).then_some(Kind::Stream);
        self.write_row((request_end, boundary), kind, Outcome::Complete, output);
        let ended = self.flow.as_mut().and_then(|flow| flow.turn.take());
        output.spare_ledger = ended.and_then(|turn| turn.ledger);
        next_start
    }

    /// One end sent its FIN. A server that does so unasked will never answer.
    pub(super) fn finished_by(&mut self, end: Role, output: &mut Output) {
        self.closure.first_fin.get_or_insert((end, self.now));
        if end == Role::Server && self.turn().is_some_and(|turn| !turn.responding) {
            self.conclude(output);
        }
    }

    pub(super) fn closed(&mut self, output: &mut Output) {
        if self.flow.is_none() && self.handshake.established_at.is_none() {
            self.write_failed_connect(output);
        }
        self.conclude(output);
    }

    /// Writes the last turn of a connection that will carry no more.
    fn conclude(&mut self, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        let Some(turn) = &flow.turn else { return };
        let ends = flow.ends();
        let (request_bytes, response_bytes) =
            (ends.0 - turn.request_start, ends.1 - turn.response_start);
        let is_alert = response_bytes <= setup::MAX_ALERT && request_bytes <= setup::MAX_ALERT;
        // A farewell, such as TLS's alert, is no part of the answer before it.
        let is_afterword = is_alert && turn.piece > 0 && turn.responding && flow.outgoing.is_idle();

        let (kind, outcome) = if turn.responding {
            (
                is_afterword.then_some(Kind::Stream),
                self.closure.outcome_of_response(flow),
            )
        } else if turn.is_one_way() || self.closure.is_farewell(turn, self.now) {
            (Some(Kind::Stream), Outcome::Complete)
        } else {
            (None, Outcome::Unanswered)
        };
        if outcome != Outcome::Complete {
            flow.charge_wait(&self.path, self.now);
        }
        if let Some(ledger) = flow.ledger().filter(|_| is_afterword) {
            ledger.restart(ledger.charged_until);
        }
        if let Some(turn) = flow.turn.as_mut().filter(|_| is_alert && self.is_tls) {
            turn.flags |= Flags::SETUP;
        }
        self.write_row(ends, kind, outcome, output);
        self.settle(output);
    }

    /// Says whether the connection is still worth keeping.
    pub(super) fn tick(&mut self, now: Instant, output: &mut Output) -> bool {
        let silence = now - self.now;
        // The kernel may skip the hook that reports a close.
        if silence > QUIET && self.closure.reset_by.is_some() {
            self.closed(output);
            return false;
        }
        let Some(flow) = &mut self.flow else {
            let connecting =
                self.handshake.sent.is_some() && self.handshake.established_at.is_none();
            if connecting && silence > FORGET_IDLE {
                self.write_failed_connect(output);
            }
            return silence <= FORGET_IDLE;
        };
        let Some((start, charged_until)) = flow
            .ledger()
            .map(|ledger| (ledger.start, ledger.charged_until))
        else {
            return silence <= FORGET_IDLE;
        };
        let ends = flow.ends();
        if flow.is_at_rest() && now - charged_until > QUIET {
            self.write_row(ends, None, Outcome::Complete, output);
            self.settle(output);
        } else if now - start > PIECE {
            if !flow.is_at_rest() {
                flow.charge_wait(&self.path, now);
            }
            if flow
                .ledger()
                .is_some_and(|ledger| ledger.charged_until - start > QUIET)
            {
                self.write_row(ends, None, Outcome::Open, output);
            }
        }
        silence <= FORGET_STUCK
    }

    /// Recording has stopped, with the connection still open.
    pub(super) fn stop(&mut self, now: Instant, output: &mut Output) {
        let now = now.max(self.now);
        let Some(flow) = &mut self.flow else { return };
        let mss = flow.outgoing.mss;
        let standing = flow.outgoing.standing();
        let is_complete = match flow.role {
            Role::Client => flow.is_at_rest() && flow.incoming.ended_short(mss),
            // Only the ACK of a short tail may be missing, which the peer is free to delay.
            Role::Server => {
                let awaits_ack = standing.unsent == 0 && !standing.in_qdisc && !standing.recovering;
                flow.is_sending() && awaits_ack && standing.unacked < 2 * u64::from(mss)
            }
        };
        if !flow.is_at_rest() {
            flow.charge_wait(&self.path, now);
        }
        let ends = flow.ends();
        let outcome = if is_complete {
            Outcome::Complete
        } else {
            Outcome::Open
        };
        self.write_row(ends, None, outcome, output);
    }

    /// Frees what a turn that has been written no longer needs.
    fn settle(&mut self, output: &mut Output) {
        if let Some(flow) = &mut self.flow {
            flow.outgoing.flight.shrink();
            if let Some(ledger) = flow.turn.as_mut().and_then(|turn| turn.ledger.take()) {
                output.spare_ledger = Some(ledger);
            }
        }
    }

    /// Writes the current piece, whose request and response run up to `ends`.
    fn write_row(
        &mut self,
        ends: (Position, Position),
        kind: Option<Kind>,
        outcome: Outcome,
        output: &mut Output,
    ) {
        let Some(flow) = &mut self.flow else { return };
        let Some((start, budget, mut metrics)) = flow.measure() else {
            return;
        };
        let congestion_control = flow.socket.map(|socket| socket.congestion_control);
        let Some(turn) = &mut flow.turn else { return };
        let (request_bytes, response_bytes) =
            (ends.0 - turn.request_start, ends.1 - turn.response_start);

        let moving_us = budget.phase_us(Phase::Request) + budget.phase_us(Phase::Response);
        metrics.throughput_bps =
            ((request_bytes + response_bytes) * 8_000_000).checked_div(moving_us);
        metrics.min_rtt_us = metrics.min_rtt_us.or(self.path.own_minimum().map(micros));
        metrics.path_rtt_us = self.path.recent(self.now).map(micros);
        if turn.number == 0 && turn.piece == 0 {
            let is_client = self.endpoints.role == Role::Client;
            metrics.connect_us = self
                .handshake
                .connect_time()
                .filter(|_| is_client)
                .map(micros);
            metrics.accept_wait_us = self
                .handshake
                .accept_wait()
                .filter(|_| !is_client)
                .map(micros);
            let is_greeting = request_bytes == 0 && response_bytes <= setup::MAX_GREETING;
            if is_greeting && !self.endpoints.midstream {
                turn.flags |= Flags::SETUP;
            }
        }
        let kind = match kind.unwrap_or(turn.kind()) {
            Kind::Rpc if self.overlap_score > OVERLAP_SCORE => Kind::Multiplexed,
            kind => kind,
        };
        let (number, piece, weight, flags) = (turn.number, turn.piece, turn.weight, turn.flags);
        let (request_seq, response_seq) = (turn.request_seq, turn.response_seq);
        turn.advance(ends);
        let record = Record {
            turn: number,
            piece,
            request_seq,
            response_seq,
            request_bytes,
            response_bytes,
            kind,
            outcome,
            flags,
            weight,
            congestion_control,
            metrics,
            ..self.bare_record(start, budget, output)
        };
        output.records.push(record);
    }

    fn write_failed_connect(&mut self, output: &mut Output) {
        let opener = match self.endpoints.role {
            Role::Client => self.handshake.sent,
            Role::Server => self.handshake.received,
        };
        let Some(syn) = opener else { return };
        let cause = match (self.closure.reset_by, self.endpoints.role) {
            _ if syn.repeated => Constraint::Loss,
            (Some(Role::Server), Role::Client) => Constraint::RemoteHost,
            (Some(Role::Server), Role::Server) => Constraint::LocalHost,
            _ => Constraint::Unknown,
        };
        let mut ledger = Ledger::default();
        ledger.restart(syn.at);
        ledger.charge(Phase::Request, cause, self.now);
        let record = Record {
            request_seq: syn.data_seq,
            ..self.bare_record(syn.at, ledger.budget(), output)
        };
        output.records.push(record);
    }

    /// A row in which no data moved.
    fn bare_record(&self, start: Instant, budget: Budget, output: &Output) -> Record {
        Record {
            start_us: output.clock_origin_ns.saturating_add_unsigned(start.0) / 1_000,
            endpoints: self.endpoints,
            owner: self.owner.clone(),
            connection: self.id,
            turn: 0,
            piece: 0,
            request_seq: Seq::default(),
            response_seq: Seq::default(),
            request_bytes: 0,
            response_bytes: 0,
            kind: Kind::Rpc,
            outcome: Outcome::ConnectFailed,
            flags: Flags::empty(),
            weight: self.sampling.weight,
            dscp: self.dscp,
            congestion_control: None,
            budget,
            metrics: Metrics::default(),
        }
    }
}

impl Closure {
    /// Whether the client hung up at once, as after a `QUIT` or a one-way transfer.
    /// One that only closed its sending side goes on waiting for the server.
    fn is_farewell(&self, turn: &Turn, now: Instant) -> bool {
        let hung_up_at = match (self.first_fin, self.reset_by) {
            (Some((Role::Client, at)), _) => Some(at),
            (None, Some(Role::Client)) => Some(now),
            _ => None,
        };
        let times = hung_up_at.zip(turn.last_request_at);
        times.is_some_and(|(hung_up_at, last_byte_at)| {
            hung_up_at - last_byte_at < FAREWELL && now - hung_up_at < QUIET
        })
    }

    /// Payload is never read, so only the manner of closing tells a whole
    /// response from a cut one.
    fn outcome_of_response(&self, flow: &Flow) -> Outcome {
        // With neither FIN nor RST from the peer, this host gave up.
        let aborted_by = match (self.first_fin, self.reset_by) {
            (Some((Role::Server, _)), _) => None,
            (Some(_), reset_by) => reset_by,
            (None, reset_by) => reset_by.or(Some(flow.role)),
        };
        let is_whole = match (flow.role, aborted_by) {
            (_, Some(Role::Server)) => false,
            (Role::Server, None) => flow.outgoing.is_idle(),
            (Role::Client, None) => !flow.incoming.has_hole(),
            // Some clients always close with a reset, once they have it all.
            (Role::Server, Some(Role::Client)) => {
                flow.outgoing.is_idle() && flow.outgoing.ended_short
            }
            (Role::Client, Some(Role::Client)) => {
                let left_unread = flow.socket.is_some() && flow.incoming.has_unread();
                !left_unread && flow.incoming.ended_short(flow.outgoing.mss)
            }
        };
        if is_whole {
            Outcome::Complete
        } else {
            Outcome::Reset
        }
    }
}

impl Flow {
    /// Whether the turn has all that it is known to be waiting for.
    fn is_at_rest(&self) -> bool {
        let expects_nothing = self
            .turn
            .as_ref()
            .is_some_and(|turn| turn.responding || turn.is_one_way());
        let delivered = match self.is_sending() {
            true => self.outgoing.is_idle(),
            false => !self.incoming.has_hole() && !self.incoming.is_blocked(),
        };
        expects_nothing && delivered
    }

    /// The start, budget and metrics of the current piece.
    fn measure(&mut self) -> Option<(Instant, Budget, Metrics)> {
        let phase = self.sending_phase();
        let turn = self.turn.as_mut()?;
        let ledger = turn.ledger.as_deref_mut()?;
        let (outgoing, incoming, socket) = (&self.outgoing, &self.incoming, self.socket.as_ref());
        let unseen_bytes =
            socket.map_or(0, |socket| outgoing.acked - outgoing.locate(socket.acked));
        let unseen_packets = unseen_bytes.div_ceil(outgoing.mss.into()) as u32;

        let budget = ledger.budget();
        let mut metrics = ledger.sender_metrics(phase, socket, outgoing.mss, unseen_packets);
        let has_request = turn.last_request_at.is_some();
        metrics.request_transfer_us = has_request.then(|| budget.phase_us(Phase::Request));
        metrics.service_time_us = has_request.then(|| budget.phase_us(Phase::Service));
        metrics.transfer_latency_us = turn.responding.then(|| budget.phase_us(Phase::Response));
        metrics.min_rtt_us = socket.and_then(|socket| socket.min_rtt).map(micros);
        let was_read = incoming.arrived_at >= turn.began && !incoming.has_unread();
        metrics.receive_queue_latency_us = incoming
            .read_at
            .filter(|&read_at| was_read && read_at >= incoming.arrived_at)
            .map(|read_at| micros(read_at - incoming.arrived_at));
        Some((ledger.start, budget, metrics))
    }
}
