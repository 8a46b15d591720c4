//! How a connection's last turn ends: answered, given up, cut off, or as a farewell.
//!
//! Payload is never read, so only the manner of closing tells these apart. A
//! client's FIN is the moment at which it stopped waiting, unless it only closed
//! its sending side, and then it shows that by taking more of the response.

use super::{
    connection::{Connection, Output},
    flow::Flow,
    ledger::Ledger,
    rows::Ending,
    shape::{self, MAX_ALERT, Security},
    turn::{HangUp, QUIET, Turn},
};
use crate::{
    budget::{Constraint, Phase},
    record::{Flags, Kind, Outcome, Role},
    units::{Instant, Span},
};

/// A client that closes this soon after its last byte expected no answer, or is still listening.
pub(super) const AT_ONCE: Span = Span::millis(100);

/// The same on a port that is known to answer, where a short wait is more likely a short timeout.
pub(super) const AT_ONCE_IF_ANSWERED: Span = Span::millis(10);

/// `QUIT`, MySQL's Quit and PostgreSQL's Terminate.
pub(super) const MAX_GOODBYE: u64 = 8;

/// One of those in a TLS record.
const MAX_SEALED_GOODBYE: u64 = MAX_GOODBYE + MAX_ALERT - 2;

/// That or HTTP/2's GOAWAY, and an alert.
pub(super) const MAX_LAST_WORDS: u64 = 128;

/// Who ended the connection, and how.
#[derive(Debug, Default)]
pub(super) struct Closure {
    first_fin: Option<(Role, Instant)>,
    pub reset_by: Option<Role>,
}

impl Closure {
    pub fn note_reset(&mut self, by: Role) {
        self.reset_by.get_or_insert(by);
    }

    /// Who ended it, and when. A reset is taken to have come `now`.
    pub fn ended(&self, now: Instant) -> Option<(Role, Instant)> {
        self.first_fin.or(self.reset_by.map(|by| (by, now)))
    }

    /// `None` if the connection timed out, or has not ended.
    fn first_to_end(&self) -> Option<Role> {
        self.first_fin.map(|(end, _)| end).or(self.reset_by)
    }

    /// Whether the client hung up at once, as after a one-way transfer.
    /// One that only closed its sending side goes on waiting for the server.
    fn is_prompt(&self, turn: &Turn, least_wait: Span, now: Instant) -> bool {
        let hung_up_at = self.first_fin.map_or(now, |(_, at)| at);
        self.first_to_end() == Some(Role::Client)
            && turn.waited(hung_up_at) < least_wait
            && now - hung_up_at < QUIET
    }

    fn outcome_of_response(&self, flow: &Flow) -> Outcome {
        // With neither FIN nor RST from the peer, this host gave up.
        let aborted_by = match (self.first_fin, self.reset_by) {
            (Some((Role::Server, _)), _) => None,
            (Some(_), reset_by) => reset_by,
            (None, reset_by) => reset_by.or(Some(flow.role)),
        };
        let is_whole = match (flow.role, aborted_by) {
            (_, Some(Role::Server)) => false,
            (Role::Server, None) => flow.is_taken_but_for(MAX_ALERT),
            (Role::Client, None) => !flow.incoming.has_hole(),
            // Some clients always close with a reset, once they have it all.
            (Role::Server, Some(Role::Client)) => {
                flow.is_taken_but_for(MAX_ALERT) && flow.outgoing.ended_short
            }
            (Role::Client, Some(Role::Client)) => {
                flow.is_taken_but_for(MAX_ALERT) && flow.incoming.ended_short(flow.outgoing.mss)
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
    /// Whether the client has the response, less a tail of at most `slack` bytes that follows the rest.
    pub(super) fn is_taken_but_for(&self, slack: u64) -> bool {
        let (taken, end) = match self.role {
            Role::Server => (self.outgoing.acked, self.outgoing.written),
            Role::Client if self.incoming.has_hole() => return false,
            Role::Client if self.socket.is_some() => (self.incoming.read, self.incoming.highest),
            Role::Client => return true,
        };
        let has_some = |turn: &Turn| turn.piece > 0 || taken > turn.response_start;
        taken >= end || (end - taken <= slack && self.turn.as_ref().is_some_and(has_some))
    }
}

impl Connection {
    pub(super) fn finished_by(&mut self, end: Role, output: &mut Output) {
        let is_first = self.closure.first_fin.is_none();
        self.closure.first_fin.get_or_insert((end, self.now));
        match end {
            Role::Client if is_first => self.hang_up(output),
            // A server that closes unasked will never answer.
            Role::Server if self.turn().is_some_and(|turn| !turn.responding) => {
                self.conclude(output)
            }
            Role::Server if is_first => self.dismiss(output),
            _ => {}
        }
    }

    pub(super) fn closed(&mut self, output: &mut Output) {
        if self.flow.is_none() && self.handshake.established_at.is_none() {
            self.write_connect(Outcome::ConnectFailed, output);
        }
        self.conclude(output);
        self.write_held(true, output);
    }

    /// A client that hangs up sooner than this has not given up on anything.
    fn least_wait(&self) -> Span {
        match self.opening.port_answers() {
            true => AT_ONCE_IF_ANSWERED,
            false => AT_ONCE,
        }
    }

    /// Whether the client answered the server's flight with an alert, as when it distrusts the certificate.
    fn refuses_handshake(&self, flow: &Flow) -> bool {
        let (request, response) = flow.piece_bytes();
        let follows_flight = |turn: &Turn| turn.number > 0 && turn.piece == 0;
        shape::is_handshake_alert(request)
            && response <= MAX_ALERT
            && flow.turn.as_ref().is_some_and(follows_flight)
            && self.opening.is_in_handshake()
    }

    /// Whether a request of `len` bytes that cuts a response short is the alert of a client that gives up.
    pub(super) fn is_abandoning(&self, turn: &Turn, len: u64) -> bool {
        // HTTP/2 acknowledges settings in the same length, a round trip after its first request.
        let round_trip = self.path.recent(self.now).unwrap_or_default();
        let may_be_frame =
            len == MAX_ALERT && turn.waited(self.now) < AT_ONCE + round_trip + round_trip;
        self.opening.security() == Security::Tls
            && shape::is_alert(len)
            && self.overlap_score == 0
            && !may_be_frame
    }

    /// Whether the current turn only says that the connection is ending.
    fn is_farewell(&self, flow: &Flow, turn: &Turn) -> bool {
        let (request, response) = flow.piece_bytes();
        let security = self.opening.security();
        let is_sealed_goodbye =
            turn.first_segment <= MAX_SEALED_GOODBYE && request <= MAX_SEALED_GOODBYE + MAX_ALERT;
        let says_goodbye = match security {
            _ if request <= MAX_GOODBYE && response == 0 => true,
            Security::Plain => false,
            Security::Unsure => shape::is_alert(request) && (response == 0 || response == request),
            // Any request can be as long as an alert with nine bytes in it, and be answered.
            Security::Tls if request == MAX_ALERT && response > 0 => {
                response == request || turn.hung_up.is_some()
            }
            Security::Tls if shape::is_alert(request) => true,
            Security::Tls if turn.ends_in_alert() && request <= MAX_LAST_WORDS => true,
            Security::Tls => {
                let is_dismissed =
                    shape::is_alert(response) && self.closure.first_to_end() == Some(Role::Server);
                is_sealed_goodbye && (response == 0 || is_dismissed)
            }
        };
        let ended_at = self.closure.first_fin.map_or(self.now, |(_, at)| at);
        let round_trip = self.path.recent(self.now).unwrap_or_default();
        let patience = match self.closure.first_to_end() {
            Some(Role::Client) if response == 0 => AT_ONCE,
            // Any short request looks like a goodbye if the server dies over it.
            Some(Role::Server) if !shape::is_alert(request) && !turn.ends_in_alert() => {
                AT_ONCE + round_trip + round_trip
            }
            _ => QUIET,
        };
        let follows_rpc = turn.number > 0 || self.endpoints.midstream;
        says_goodbye
            && request > 0
            && follows_rpc
            && turn.piece == 0
            && turn.waited(ended_at) < patience
    }

    /// The client sent its FIN. What is known by now is written, with no time after this moment.
    fn hang_up(&mut self, output: &mut Output) {
        let now = self.now;
        self.turn()
            .into_iter()
            .for_each(|turn| turn.discount_alert(now, AT_ONCE));
        let Some(flow) = &self.flow else { return };
        let Some(turn) = &flow.turn else { return };
        let has_waited = turn.waited(now) >= self.least_wait();
        let is_delivered = match flow.role {
            Role::Server => flow.is_taken_but_for(MAX_LAST_WORDS),
            Role::Client => !flow.incoming.has_hole(),
        };
        let ending = if self.refuses_handshake(flow) {
            Ending::of(Outcome::Reset)
        } else if self.is_farewell(flow, turn) {
            self.farewell()
        } else if turn.ledger.is_none() || (turn.responding && is_delivered) {
            Ending::COMPLETE
        } else if !turn.responding && self.opening.is_at_finished() {
            Ending::STREAM
        } else if !has_waited || turn.is_one_way() {
            return;
        } else if turn.responding {
            Ending::given_up(Outcome::Reset)
        } else {
            Ending::given_up(Outcome::Unanswered)
        };
        self.write_last(ending, output);
        let Some(flow) = &mut self.flow else { return };
        let hang_up = HangUp {
            at: now,
            delivered: flow.delivered(),
            seemed_whole: ending == Ending::COMPLETE,
        };
        flow.turn
            .iter_mut()
            .for_each(|turn| turn.hung_up = Some(hang_up));
    }

    /// The server closed first. An alert before that is no answer, nor any part of one.
    fn dismiss(&mut self, output: &mut Output) {
        let Some(flow) = &self.flow else { return };
        let Some(turn) = &flow.turn else { return };
        let Some(ledger) = &turn.ledger else { return };
        let ((request_end, response_end), (_, response)) = (flow.ends(), flow.piece_bytes());
        let security = self.opening.security();
        if security == Security::Plain || self.is_farewell(flow, turn) {
            return;
        }
        let is_only_alert = shape::is_dismissal(response)
            || (shape::is_handshake_alert(response) && self.opening.is_in_handshake());
        let was_idle = turn.was_answered() || (turn.piece > 0 && self.opening.is_at_finished());
        let rested_at = ledger.rested_at();
        if is_only_alert && was_idle {
            self.write_afterword(output);
        } else if is_only_alert && security == Security::Tls && turn.kind() == Kind::Rpc {
            self.write_last(Ending::of(Outcome::Unanswered), output);
        } else if let Some(end) = rested_at.filter(|&end| shape::is_dismissal(response_end - end)) {
            let ledger = self.flow.as_mut().and_then(Flow::ledger);
            ledger.into_iter().for_each(Ledger::return_to_rest);
            self.write_row((request_end, end), Ending::COMPLETE, output);
            self.write_afterword(output);
        }
    }

    fn farewell(&mut self) -> Ending {
        let request = self.flow.as_ref().map_or(0, |flow| flow.piece_bytes().0);
        if shape::is_alert(request) {
            self.opening.note_alert();
        }
        let is_sealed = request > MAX_GOODBYE;
        Ending {
            flags: if is_sealed {
                Flags::SETUP
            } else {
                Flags::empty()
            },
            ..Ending::STREAM
        }
    }

    /// Writes the last turn of a connection that will carry no more.
    pub(super) fn conclude(&mut self, output: &mut Output) {
        let now = self.now;
        if self.closure.first_to_end() == Some(Role::Client) {
            self.turn()
                .into_iter()
                .for_each(|turn| turn.discount_alert(now, AT_ONCE));
        }
        let Some(flow) = &self.flow else { return };
        let Some(turn) = flow.turn.as_ref().filter(|turn| turn.ledger.is_some()) else {
            return;
        };
        let (request, response) = flow.piece_bytes();
        let failure = |outcome: Outcome| match self.closure.first_to_end() {
            Some(Role::Server) => Ending::of(outcome),
            _ => Ending::given_up(outcome),
        };
        let ending = if self.refuses_handshake(flow) {
            Ending::of(Outcome::Reset)
        } else if self.is_farewell(flow, turn) {
            self.farewell()
        } else if let Some(hang_up) = turn.hung_up {
            return self.conclude_after(hang_up, output);
        } else if turn.responding
            && turn.piece > 0
            && request.max(response) <= MAX_ALERT
            && flow.outgoing.is_idle()
        {
            return self.write_afterword(output);
        } else if turn.responding {
            match self.closure.outcome_of_response(flow) {
                Outcome::Complete => Ending::COMPLETE,
                outcome => failure(outcome),
            }
        } else if turn.is_one_way()
            || self.closure.is_prompt(turn, self.least_wait(), now)
            || self.opening.is_at_finished()
        {
            Ending::STREAM
        } else {
            failure(Outcome::Unanswered)
        };
        self.write_last(ending, output);
    }

    /// The server went on after the client had hung up, and the client took none of it.
    fn conclude_after(&mut self, hang_up: HangUp, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        let (_, response) = flow.piece_bytes();
        let is_detached = flow.turn.as_ref().is_some_and(|turn| turn.detached);
        if response <= MAX_LAST_WORDS && response > 0 {
            return self.write_afterword(output);
        }
        // So the reply had only paused, and the client gave up in the pause.
        let was_cut_short = hang_up.seemed_whole && response > 0 && !is_detached;
        let pause = match flow.role {
            Role::Server => Constraint::Application,
            Role::Client => Constraint::RemoteHost,
        };
        if let Some(ledger) = flow.ledger().filter(|_| was_cut_short) {
            ledger.restart(ledger.start);
            ledger.charge(Phase::Response, pause, hang_up.at);
            let ends = flow.ends();
            self.write_row(ends, Ending::given_up(Outcome::Reset), output);
        }
        self.settle(output);
    }

    /// A few last bytes, such as the server's alert, are no part of the answer before them.
    fn write_afterword(&mut self, output: &mut Output) {
        if let Some(ledger) = self.flow.as_mut().and_then(Flow::ledger) {
            ledger.restart(ledger.charged_until);
        }
        let is_sealed = self.opening.security() == Security::Tls;
        let ending = Ending {
            flags: if is_sealed {
                Flags::SETUP
            } else {
                Flags::empty()
            },
            ..Ending::STREAM
        };
        self.write_last(ending, output);
    }

    fn write_last(&mut self, ending: Ending, output: &mut Output) {
        let Some(flow) = &mut self.flow else { return };
        if ending.outcome != Outcome::Complete {
            flow.charge_wait(&self.path, self.now);
        }
        // Nobody waits for a farewell to be delivered.
        if let Some(ledger) = flow
            .ledger()
            .filter(|_| ending.kind == Some(Kind::Stream) && !ending.flags.is_empty())
        {
            ledger.restart(ledger.start);
        }
        let ends = flow.ends();
        self.write_row(ends, ending, output);
        self.settle(output);
    }
}
