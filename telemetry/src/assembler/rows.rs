//! From a turn's ledger to its row, and from there to the output.

use super::{
    connection::{Connection, OVERLAP_SCORE, Output},
    flow::Flow,
    ledger::{Ledger, micros},
    opening::{Connect, Row},
    path::Path,
    shape::Sequel,
};
use crate::{
    budget::{Budget, Constraint, Phase},
    cause::{Cause, Causes},
    record::{Flags, Kind, Metrics, Outcome, Record, Role},
    units::{Instant, Position},
};

/// What a row says of how its piece ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ending {
    /// `None` leaves it to the turn.
    pub kind: Option<Kind>,
    pub outcome: Outcome,
    pub flags: Flags,
}

impl Ending {
    pub const COMPLETE: Self = Self::of(Outcome::Complete);
    pub const STREAM: Self = Self {
        kind: Some(Kind::Stream),
        ..Self::COMPLETE
    };

    pub const fn of(outcome: Outcome) -> Self {
        Self {
            kind: None,
            outcome,
            flags: Flags::empty(),
        }
    }

    pub const fn given_up(outcome: Outcome) -> Self {
        Self {
            flags: Flags::GAVE_UP,
            ..Self::of(outcome)
        }
    }
}

impl Output {
    pub(super) fn unix_us(&self, at: Instant) -> i64 {
        self.clock_origin_ns.saturating_add_unsigned(at.0) / 1_000
    }
}

impl Connection {
    /// Writes the current piece, whose request and response run up to `ends`. More may follow.
    pub(super) fn write_row(
        &mut self,
        ends: (Position, Position),
        ending: Ending,
        output: &mut Output,
    ) {
        if let Some(row) = self.make_row(ends, ending, output) {
            self.pass_on(row, output);
        }
    }

    /// The same for a turn that the next request has ended.
    pub(super) fn write_final_row(
        &mut self,
        ends: (Position, Position),
        ending: Ending,
        sequel: Sequel,
        output: &mut Output,
    ) {
        if let Some(row) = self.make_row(ends, ending, output) {
            let row = Row {
                may_continue: false,
                ..row
            };
            self.pass_on(row, output);
        }
        self.write_judged(sequel, self.now, output);
        self.end_rpc(output);
    }

    /// Writes the opening's rows, if it is time.
    pub(super) fn write_judged(&mut self, sequel: Sequel, now: Instant, output: &mut Output) {
        for row in self.opening.release(sequel, now) {
            self.emit(row, output);
        }
    }

    /// Writes all that is held, since no more will be seen.
    pub(super) fn write_held(&mut self, has_closed: bool, output: &mut Output) {
        if has_closed {
            self.write_judged(Sequel::Close, self.now, output);
        }
        self.write_opening(output);
        self.end_rpc(output);
    }

    pub(super) fn write_opening(&mut self, output: &mut Output) {
        for row in self.opening.abandon() {
            self.emit(row, output);
        }
    }

    /// No more pieces of the last RPC will come.
    pub(super) fn end_rpc(&mut self, output: &mut Output) {
        if let Some(whole) = output.whole.as_mut().filter(|_| !self.opening.holds_rows()) {
            self.stitcher.finish(whole);
        }
    }

    fn pass_on(&mut self, row: Row, output: &mut Output) {
        if self.opening.is_over() {
            return self.emit(row, output);
        }
        let connect = || {
            let (start, waits) = self.handshake.waits(self.endpoints.role, &self.path)?;
            Some(Connect {
                start_us: output.unix_us(start),
                waits,
                repeats: self.handshake.cause_of_repeats(self.endpoints.role),
            })
        };
        self.opening.hold(row, connect, self.now);
    }

    fn emit(&mut self, mut row: Row, output: &mut Output) {
        if !self.opening.describe(&mut row.record) {
            return;
        }
        if row.record.is_plain() && row.record.response_bytes > 0 {
            self.opening.note_answer();
        }
        let is_whole = row.record.piece == 0
            && (!row.may_continue || output.is_cutting)
            && row.record.outcome != Outcome::Open;
        let service = self
            .service
            .as_ref()
            .filter(|service| is_whole && service.borrow().wants(&row.record));

        if let Some(service) = service {
            output
                .whole
                .iter_mut()
                .for_each(|whole| self.stitcher.finish(whole));
            match row.may_continue {
                true => self.at_rest = Some(row.record.into()),
                false => service.borrow_mut().hold(row.record),
            }
            return;
        }
        if let Some(whole) = &mut output.whole {
            self.stitcher.add(&row.record, row.may_continue, whole);
        }
        output.records.push(row.record);
    }

    fn make_row(
        &mut self,
        ends: (Position, Position),
        ending: Ending,
        output: &Output,
    ) -> Option<Row> {
        let flow = self.flow.as_mut()?;
        let (start, budget, mut metrics) = flow.measure(ending.outcome, &self.path, self.now)?;
        let (causes, evidence) = flow.causes(&budget, &self.path, self.now);
        let congestion_control = flow.socket.map(|socket| socket.congestion_control);
        let turn = flow.turn.as_mut()?;
        let (request_bytes, response_bytes) =
            (ends.0 - turn.request_start, ends.1 - turn.response_start);

        metrics.throughput_bps = budget.throughput_bps(request_bytes + response_bytes);
        metrics.min_rtt_us = metrics.min_rtt_us.or(self.path.own_minimum().map(micros));
        metrics.path_rtt_us = self.path.recent(self.now).map(micros);
        if turn.number == 0 && turn.piece == 0 {
            match self.endpoints.role {
                Role::Client => metrics.connect_us = self.handshake.connect_time().map(micros),
                Role::Server => metrics.accept_wait_us = self.handshake.accept_wait().map(micros),
            }
        }
        let mut flags = turn.flags | ending.flags;
        if self.handshake.is_cut() {
            flags |= Flags::OPTIONS_CUT;
        }
        // Without its SACK blocks, data that the peer holds would pass for data in flight.
        if turn.flags.contains(Flags::OPTIONS_CUT) {
            metrics.bytes_in_flight = None;
        }
        let kind = match ending.kind.unwrap_or(turn.kind()) {
            Kind::Rpc if self.overlap_score > OVERLAP_SCORE => Kind::Multiplexed,
            kind => kind,
        };
        let may_continue = !turn.detached && turn.last_request_at.is_some();
        let (number, piece, weight) = (turn.number, turn.piece, turn.weight);
        let (request_seq, response_seq, parent) =
            (turn.request_seq, turn.response_seq, turn.parent);
        turn.advance(ends);
        let record = Record {
            turn: number,
            piece,
            request_seq,
            response_seq,
            request_bytes,
            response_bytes,
            kind,
            outcome: ending.outcome,
            flags,
            weight,
            congestion_control,
            causes,
            evidence,
            parent,
            metrics,
            ..self.bare_record(start, budget, output)
        };
        Some(Row {
            record,
            may_continue,
        })
    }

    /// Writes a handshake that failed, or is still `open`.
    pub(super) fn write_connect(&mut self, outcome: Outcome, output: &mut Output) {
        let Some(syn) = self.handshake.first_syn(self.endpoints.role) else {
            return;
        };
        let cause = match (self.closure.reset_by, self.endpoints.role) {
            _ if syn.is_repeated() => Constraint::Loss,
            (Some(Role::Server), Role::Client) => Constraint::RemoteHost,
            (Some(Role::Server), Role::Server) => Constraint::LocalHost,
            _ => Constraint::Unknown,
        };
        let mut ledger = Ledger::default();
        ledger.restart(syn.at);
        ledger.charge(Phase::Request, cause, self.now);
        let gave_up = outcome != Outcome::Open && self.closure.reset_by != Some(Role::Server);
        let budget = ledger.budget();
        let evidence = Some(self.handshake.cause_of_repeats(self.endpoints.role))
            .filter(|_| syn.is_repeated());
        let cause = evidence.map_or(Cause::Unknown, |evidence| evidence.cause);
        let record = Record {
            causes: Causes::only(cause, budget.duration_us()),
            evidence,
            request_seq: syn.data_seq,
            outcome,
            flags: if gave_up {
                Flags::GAVE_UP
            } else {
                Flags::empty()
            },
            ..self.bare_record(syn.at, budget, output)
        };
        let may_continue = false;
        self.emit(
            Row {
                record,
                may_continue,
            },
            output,
        );
    }

    /// A row in which no data moved.
    fn bare_record(&self, start: Instant, budget: Budget, output: &Output) -> Record {
        Record {
            owner: self.owner.clone(),
            weight: self.sampling.row_weight(),
            dscp: self.dscp,
            budget,
            parent: self.parent,
            ..Record::bare(self.id, self.endpoints, output.unix_us(start))
        }
    }
}

impl Flow {
    /// The start, budget and metrics of the current piece.
    fn measure(
        &mut self,
        outcome: Outcome,
        path: &Path,
        now: Instant,
    ) -> Option<(Instant, Budget, Metrics)> {
        let phase = self.sending_phase();
        let queue_is_proven = self.outgoing.has_seen_queue(path, now);
        let ends_with_ack = self.is_sending() && outcome == Outcome::Complete;
        let turn = self.turn.as_mut()?;
        let ledger = turn.ledger.as_deref_mut()?;
        let round_trip = path.minimum().unwrap_or_default();
        if !queue_is_proven {
            ledger.doubt_queue(phase, round_trip, ends_with_ack);
        }
        if outcome == Outcome::Complete {
            ledger.unblock(phase, round_trip);
        }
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
