//! When turns become rows while their connection lasts: at the next request, in
//! silence, or when recording stops.

use super::{
    Waiting,
    connection::{Connection, OVERLAP_SCORE, Output, overlap_score},
    flow::Flow,
    light::Written,
    rows::Ending,
    shape::{self, MAX_ALERT, Sequel},
    turn::{HangUp, PIECE, QUIET, Turn},
};
use crate::{
    record::{Kind, Outcome, Role},
    units::{Instant, Position, Span},
};

/// A connection with nothing in progress is forgotten after this long. The
/// probe describes a connection afresh well before that.
pub(super) const FORGET_IDLE: Span = Span::secs(120);

/// A turn with no event for this long is given up: its close was probably lost.
const FORGET_STUCK: Span = Span::secs(15 * 60);

/// What a turn leaves to the next.
pub(super) struct Handover {
    pub response_start: Position,
    /// The server has written more than the client had seen.
    pub is_answering: bool,
    /// The next request is the alert of a client that gave up.
    pub hung_up: Option<HangUp>,
}

impl Connection {
    /// The next request, which starts with `next_len` bytes, has seen the server's stream up to `seen`.
    pub(super) fn end_turn(
        &mut self,
        seen: Position,
        next_len: u64,
        output: &mut Output,
    ) -> Handover {
        let mut handover = Handover {
            response_start: seen,
            is_answering: false,
            hung_up: None,
        };
        let Some(flow) = &self.flow else {
            return handover;
        };
        let (request_end, response_end) = flow.ends();
        // Session tickets come unasked, so the first request may cross them.
        let ends_handshake = self.opening.is_at_client_flight();
        let boundary = if ends_handshake { response_end } else { seen };
        let unseen = match flow.role {
            Role::Server => flow.outgoing.written - boundary,
            Role::Client => response_end - boundary,
        };
        handover.is_answering = flow.role == Role::Server && unseen > 0 && !ends_handshake;
        let Some(turn) = &flow.turn else {
            return handover;
        };
        handover.response_start = boundary.max(turn.response_start);

        // The kernel acknowledges what the application has yet to read, so that is overlap too.
        let unread = match turn.responding && flow.socket.is_some() {
            true => flow.incoming.received - flow.incoming.read,
            false => 0,
        };
        // Two ends that close at once each leave the other's alert behind.
        let slack = if shape::is_alert(next_len) {
            MAX_ALERT
        } else {
            0
        };
        let is_cut_short = unseen.max(unread) > slack && !ends_handshake;
        let gives_up = is_cut_short && self.is_abandoning(turn, next_len);
        let ending = match turn.responding {
            _ if gives_up => Ending::given_up(Outcome::Reset),
            true => Ending::COMPLETE,
            false => Ending::STREAM,
        };
        handover.hung_up = gives_up.then_some(HangUp {
            at: self.now,
            delivered: response_end,
            seemed_whole: false,
        });

        let Some(flow) = &mut self.flow else {
            return handover;
        };
        if gives_up || (is_cut_short && unseen > 0) {
            flow.charge_wait(&self.path, self.now);
        }
        let Some(turn) = &mut flow.turn else {
            return handover;
        };
        turn.overlapped = (turn.overlapped || (is_cut_short && !gives_up)) && !ends_handshake;
        self.overlap_score = overlap_score(self.overlap_score, turn.overlapped);
        self.write_final_row(
            (request_end, boundary),
            ending,
            Sequel::Request(next_len),
            output,
        );
        let ended = self.flow.as_mut().and_then(|flow| flow.turn.take());
        output.spare_ledger = ended.and_then(|turn| turn.ledger);
        self.path.forget_lone_sample();
        handover
    }

    /// Says whether the connection is still worth keeping.
    pub(super) fn tick(&mut self, now: Instant, output: &mut Output) -> bool {
        let silence = now - self.now;
        // The kernel may skip the hook that reports a close.
        if silence > QUIET && self.closure.reset_by.is_some() {
            self.closed(output);
            return false;
        }
        let is_busy = self.write_if_due(now, output);
        if self.opening.holds_rows() {
            self.write_judged(Sequel::NothingYet, now, output);
        }
        if self.turn().is_none_or(|turn| turn.has_lapsed(now)) {
            self.end_rpc(output);
        }
        let is_kept = silence <= if is_busy { FORGET_STUCK } else { FORGET_IDLE };
        if !is_kept {
            if self.is_connecting() {
                self.write_connect(Outcome::ConnectFailed, output);
            }
            self.write_held(false, output);
        }
        is_kept
    }

    /// Writes a turn that has gone quiet or run long. Says whether one was in progress.
    fn write_if_due(&mut self, now: Instant, output: &mut Output) -> bool {
        let Some(flow) = &mut self.flow else {
            return false;
        };
        let Some(turn) = flow.turn.as_ref().filter(|turn| turn.hung_up.is_none()) else {
            return false;
        };
        let Some((start, charged_until)) = turn
            .ledger
            .as_ref()
            .map(|ledger| (ledger.start, ledger.charged_until))
        else {
            return false;
        };
        let needs_no_answer = !turn.responding && self.opening.is_at_finished();
        let (ends, is_at_rest) = (flow.ends(), flow.is_at_rest());
        if (is_at_rest || needs_no_answer) && now - charged_until > QUIET {
            let ending = if needs_no_answer {
                Ending::STREAM
            } else {
                Ending::COMPLETE
            };
            self.write_row(ends, ending, output);
            self.settle(output);
        } else if now - start > PIECE {
            if !is_at_rest {
                flow.charge_wait(&self.path, now);
            }
            if flow
                .ledger()
                .is_some_and(|ledger| ledger.charged_until - start > QUIET)
            {
                self.write_row(ends, Ending::of(Outcome::Open), output);
            }
        }
        true
    }

    /// Recording has stopped, with the connection still open.
    pub(super) fn stop(&mut self, now: Instant, output: &mut Output) {
        self.write_as_it_stands(now, output);
        self.write_held(false, output);
    }

    fn write_as_it_stands(&mut self, now: Instant, output: &mut Output) {
        let now = now.max(self.now);
        if self.is_connecting() {
            self.now = now;
            // One that began only just now would pass for a fast RPC.
            if self.waiting(now).is_some() {
                self.write_connect(Outcome::Open, output);
            }
        } else if self.turn().is_some_and(|turn| turn.hung_up.is_some()) {
            self.conclude(output);
        } else if let Some(flow) = &mut self.flow {
            let needs_no_answer = flow.turn.as_ref().is_some_and(|turn| !turn.responding)
                && self.opening.is_at_finished();
            let ending = match flow.seems_complete() {
                _ if needs_no_answer => Ending::STREAM,
                true => Ending::COMPLETE,
                false => Ending::of(Outcome::Open),
            };
            if !flow.is_at_rest() && !needs_no_answer {
                flow.charge_wait(&self.path, now);
            }
            let ends = flow.ends();
            self.write_row(ends, ending, output);
        }
    }

    /// No more of this connection's events will come. Writes what was seen, for the light tier to go on from.
    pub(super) fn cut(&mut self, now: Instant, output: &mut Output) -> Option<Written> {
        if self.is_connecting() {
            return None;
        }
        let is_open = self.is_in_progress(now);
        self.write_as_it_stands(now, output);
        self.write_opening(output);
        let source_turn = self.sampling.turn;
        let turn = self.turn()?;
        Some(Written {
            turn: source_turn,
            row_key: (turn.number, turn.request_seq),
            pieces: turn.piece,
            until: turn.written_until,
            bytes: turn.written_bytes,
            is_open,
            is_pooled: false,
        })
    }

    /// Whether stopping now would cut an RPC or a handshake short.
    pub(super) fn is_in_progress(&self, now: Instant) -> bool {
        let Some(flow) = &self.flow else {
            return self.is_connecting();
        };
        let is_open = |turn: &Turn| {
            turn.ledger.is_some() && turn.hung_up.is_none() && turn.kind() != Kind::Stream
        };
        let is_setting_up = self.opening.is_in_handshake() && now - self.now < QUIET;
        is_setting_up
            || (flow.turn.as_ref().is_some_and(is_open)
                && !flow.seems_complete()
                && !self.opening.is_at_finished())
    }

    /// The RPC that has been waiting for over a second, if there is one.
    pub(super) fn waiting(&self, now: Instant) -> Option<Waiting<'_>> {
        let (since, weight) = match &self.flow {
            _ if self.opening.is_shared() => return None,
            Some(flow) => {
                let turn = flow.turn.as_ref()?;
                let is_call = turn.kind() == Kind::Rpc && self.overlap_score <= OVERLAP_SCORE;
                let is_open = turn.ledger.is_some() && turn.hung_up.is_none() && !flow.is_at_rest();
                (is_call && is_open).then_some((turn.began, turn.weight))?
            }
            None => {
                let syn = self.handshake.sent.filter(|_| self.is_connecting())?;
                (syn.at, self.sampling.weight)
            }
        };
        (now - since > QUIET).then(|| Waiting {
            endpoints: &self.endpoints,
            owner: self.owner.as_ref(),
            endpoint: None,
            connection: self.id,
            weight,
            waited: now - since,
        })
    }

    fn is_connecting(&self) -> bool {
        self.flow.is_none()
            && self.handshake.sent.is_some()
            && self.handshake.established_at.is_none()
    }

    /// Frees what a turn that has been written no longer needs.
    pub(super) fn settle(&mut self, output: &mut Output) {
        if let Some(flow) = &mut self.flow {
            flow.outgoing.flight.shrink();
            flow.outgoing.drops.settle(flow.outgoing.mss);
            if let Some(ledger) = flow.turn.as_mut().and_then(|turn| turn.ledger.take()) {
                output.spare_ledger = Some(ledger);
            }
        }
    }
}

impl Flow {
    /// Whether the turn has all that it is known to be waiting for.
    pub(super) fn is_at_rest(&self) -> bool {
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

    /// Whether the response looks whole, with no close or next request to say so.
    fn seems_complete(&self) -> bool {
        let (mss, standing) = (self.outgoing.mss, self.outgoing.standing());
        match self.role {
            Role::Client => self.is_at_rest() && self.incoming.ended_short(mss),
            // Only the ACK of a short tail may be missing, which the peer is free to delay.
            Role::Server => {
                let awaits_ack = standing.unsent == 0 && !standing.in_qdisc && !standing.recovering;
                self.is_sending() && awaits_ack && standing.unacked < 2 * u64::from(mss)
            }
        }
    }
}
