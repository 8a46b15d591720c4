//! A connection's first turns: which are set-up, and how long the caller waited for them.
//!
//! A turn's nature shows only in the next, so rows are held here until it does, or
//! for a second at most. The first RPC then takes the connect and the set-up as its own.

use std::{
    cell::{Cell, Ref},
    rc::Rc,
};

use super::{
    calls::{Findings, SharedFindings},
    shape::{self, Exchange, Hints, Judgement, Security, Sequel},
    turn::QUIET,
};
use crate::{
    budget::{Constraint, Waits},
    cause::{Cause, Causes, Evidence},
    inspect::Sealing,
    record::{Flags, Outcome, Record, Role},
    units::{Instant, LEAST_MSS, Seq, Span},
};

/// A greeting, two requests for TLS, two hellos, a flight in two parts, and an RPC.
const MAX_TURNS: usize = 8;

/// A TLS record starts with a header of this length.
const RECORD_HEADER: u64 = 5;

/// A handshake that is cut off after this long has kept its caller waiting.
const STUCK_US: u64 = 500_000;

/// What a server says unasked after this long is news, and no greeting that the client waited for.
const LATEST_GREETING: Span = Span::secs(30);

/// Ports that IANA lists for TLS from the first byte, and those of Kubernetes's API and of most proxies.
const TLS_PORTS: [u16; 11] = [443, 465, 636, 853, 993, 995, 2376, 5061, 5671, 6443, 8443];

/// What the connections to one server's port have shown of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    /// Openings that were evidently TLS, less those that were evidently not.
    votes: i8,
    /// The bytes of session tickets that follow a TLS 1.3 handshake.
    tickets: u64,
    /// It has answered an RPC, so its clients do not only send.
    answers: bool,
}

impl Port {
    /// This many openings outvote all that came before.
    const MOST_VOTES: i8 = 4;

    pub fn numbered(number: u16) -> Self {
        Self {
            votes: TLS_PORTS.contains(&number).into(),
            tickets: 0,
            answers: false,
        }
    }

    fn security(self) -> Security {
        match self.votes {
            1.. => Security::Tls,
            0 => Security::Unsure,
            _ => Security::Plain,
        }
    }
}

/// A row that is ready to be written.
#[derive(Debug)]
pub(super) struct Row {
    pub record: Record,
    /// Another piece of its RPC may follow.
    pub may_continue: bool,
}

/// The handshake: when it started, what it waited for, and why it was repeated if it was.
pub(super) struct Connect {
    pub start_us: i64,
    pub waits: Waits,
    pub repeats: Evidence,
}

impl Connect {
    pub fn claim(&self) -> Causes {
        // A full listen queue drops the handshake's last ACK too, which looks like a long round trip.
        let micros = match self.repeats.cause {
            Cause::AcceptQueue => self.waits.total_us(),
            _ => self.waits[Constraint::Loss],
        };
        Causes::only(self.repeats.cause, micros)
    }
}

#[derive(Debug)]
pub(super) struct Opening {
    port: Rc<Cell<Port>>,
    judgement: Judgement,
    /// With `--inspect`, once any payload has been read.
    pub findings: Option<SharedFindings>,
    /// `None` once the first RPC is out, and if the connection's start was not seen.
    turns: Option<Box<Turns>>,
}

#[derive(Debug, Default)]
struct Turns {
    exchanges: Vec<Exchange>,
    /// For each exchange that has a row, where its request ends.
    request_ends: Vec<Seq>,
    /// For each exchange that has a row: when it started, and what it waited for.
    times: Vec<(i64, Waits)>,
    /// When the connect started, and what it waited for.
    connect: Option<(i64, Waits)>,
    /// The causes of the connect, and then of each exchange, with the evidence of the largest.
    causes: Vec<(Causes, Option<Evidence>)>,
    is_mid_write: bool,
    has_read: bool,
    reads_records: bool,
    /// Each with its exchange.
    held: Vec<(usize, Row)>,
    held_since: Instant,
}

impl Opening {
    pub fn new(port: Rc<Cell<Port>>, is_midstream: bool) -> Self {
        Self {
            port,
            judgement: Judgement::default(),
            findings: None,
            turns: (!is_midstream).then(Box::default),
        }
    }

    /// Goes on from what the other tier has found of the same connection.
    pub fn take_security(&mut self, other: &Self) {
        self.judgement.security = other.judgement.security;
        self.findings.clone_from(&other.findings);
    }

    pub fn findings(&self) -> Option<Ref<'_, Findings>> {
        self.findings.as_ref().map(|findings| findings.borrow())
    }

    pub fn has_calls(&self) -> bool {
        self.findings().is_some_and(|findings| findings.has_calls)
    }

    /// Whether calls share the connection, so that a turn is none.
    pub fn is_shared(&self) -> bool {
        self.findings()
            .is_some_and(|findings| findings.has_calls || findings.hides_calls())
    }

    /// Adds to a turn's row what payload has shown. Says whether it is to be written.
    pub fn describe(&self, turn: &mut Record) -> bool {
        self.findings().inspect(|findings| findings.describe(turn));
        !self.has_calls()
    }

    fn sealing(&self) -> Sealing {
        self.findings()
            .map_or(Sealing::Unread, |findings| findings.sealing)
    }

    pub fn is_over(&self) -> bool {
        self.turns.is_none()
    }

    pub fn holds_rows(&self) -> bool {
        self.turns
            .as_ref()
            .is_some_and(|turns| !turns.held.is_empty())
    }

    pub fn security(&self) -> Security {
        match (self.judgement.security, self.port.get().security()) {
            _ if matches!(self.sealing(), Sealing::Tls { .. }) => Security::Tls,
            (Security::Unsure, Security::Tls) => Security::Tls,
            (own, _) => own,
        }
    }

    /// A turn opened, which its source counts as `number`.
    pub fn open_turn(&mut self, number: u32) {
        self.turns
            .take_if(|turns| turns.exchanges.is_empty() && number > 0);
        if let Some(turns) = &mut self.turns {
            turns.exchanges.push(Exchange::default());
            turns.is_mid_write = false;
        }
    }

    /// The current turn's request grew by a segment, which may have ended a write.
    pub fn note_request(&mut self, len: u64, is_pushed: bool) {
        let Some(turns) = &mut self.turns else { return };
        let Some(exchange) = turns.exchanges.last_mut() else {
            return;
        };
        if exchange.request == 0 {
            exchange.first_segment = len;
        }
        exchange.request += len;
        exchange.writes += u32::from(!turns.is_mid_write);
        // A shorter segment ends a write.
        turns.is_mid_write = !is_pushed && len >= LEAST_MSS.into();
    }

    /// The application took this many bytes in one read.
    pub fn note_read(&mut self, len: u64) {
        // PostgreSQL's request for TLS and its answer come first.
        if let Some(turns) = self
            .turns
            .as_mut()
            .filter(|turns| !turns.has_read && len != 1 && len != 8)
        {
            (turns.has_read, turns.reads_records) = (true, len == RECORD_HEADER);
        }
    }

    /// The connection ended with an alert.
    pub fn note_alert(&mut self) {
        if self.judgement.is_final && self.judgement.security == Security::Unsure {
            self.vote(Security::Tls);
        }
    }

    /// Whether the current turn's request could be the last of a TLS handshake.
    pub fn is_at_client_flight(&self) -> bool {
        let turns = self.turns.as_ref();
        turns.is_some_and(|turns| shape::ends_in_client_flight(&turns.exchanges))
    }

    /// Whether it is a TLS 1.3 Finished, which needs no answer.
    pub fn is_at_finished(&self) -> bool {
        let last = self.turns.as_ref().and_then(|turns| turns.exchanges.last());
        let is_likely = |flight: &Exchange| match self.port.get().security() {
            Security::Tls => true,
            Security::Unsure => flight.is_usual_flight(),
            Security::Plain => false,
        };
        last.is_some_and(|last| shape::is_finished_1_3(last) && is_likely(last))
            && self.is_at_client_flight()
    }

    /// Whether the current turn is part of a TLS handshake that has yet to be finished.
    pub fn is_in_handshake(&self) -> bool {
        let turns = self.turns.as_ref();
        self.security() == Security::Tls
            && turns.is_some_and(|turns| shape::ends_before_finished(&turns.exchanges))
    }

    pub fn note_answer(&self) {
        let (port, answers) = (self.port.get(), true);
        self.port.set(Port { answers, ..port });
    }

    pub fn port_answers(&self) -> bool {
        self.port.get().answers
    }

    /// Whether the current turn is the one after that, in which session tickets may yet come.
    pub fn expects_tickets(&self) -> bool {
        let earlier = self
            .turns
            .as_ref()
            .and_then(|turns| turns.exchanges.split_last());
        earlier.is_some_and(|(_, earlier)| {
            earlier.last().is_some_and(shape::is_finished_1_3)
                && shape::ends_in_client_flight(earlier)
        })
    }

    /// Takes the current turn's first `len` bytes of response for the handshake's, if they are
    /// its tickets: by their usual size, or because they were sent before the request came.
    pub fn take_tickets(&mut self, len: u64, came_unasked: bool) -> bool {
        let (expects_tickets, usual) = (self.expects_tickets(), self.port.get().tickets);
        let Some(turns) = self.turns.as_mut().filter(|_| expects_tickets) else {
            return false;
        };
        let index = turns.exchanges.len() - 2;
        let Some((_, row)) = turns.held.iter_mut().rfind(|(own, _)| *own == index) else {
            return false;
        };
        let total = row.record.response_bytes + len;
        let are_tickets = came_unasked || total == usual;
        if are_tickets {
            row.record.response_bytes = total;
            self.note_tickets(total);
        }
        are_tickets
    }

    fn note_tickets(&self, bytes: u64) {
        let port = self.port.get();
        let tickets = port.tickets.max(bytes);
        self.port.set(Port { tickets, ..port });
    }

    /// Holds a row of the current turn.
    pub fn hold(&mut self, row: Row, connect: impl FnOnce() -> Option<Connect>, now: Instant) {
        let Some(turns) = &mut self.turns else { return };
        let index = turns.exchanges.len().saturating_sub(1);
        if let Some(exchange) = turns.exchanges.last_mut() {
            exchange.response += row.record.response_bytes;
        }
        if turns.times.is_empty() {
            let connect = connect();
            turns.connect = connect
                .as_ref()
                .map(|connect| (connect.start_us, connect.waits));
            let causes = connect.map(|connect| (connect.claim(), Some(connect.repeats)));
            turns.causes.push(causes.unwrap_or_default());
        }
        let request_bytes = turns
            .exchanges
            .last()
            .map_or(0, |exchange| exchange.request);
        turns.request_ends.resize(index + 1, row.record.request_seq);
        turns.request_ends[index] = row.record.request_seq + request_bytes as u32;
        turns.causes.resize(index + 2, Default::default());
        let (causes, evidence) = &mut turns.causes[index + 1];
        *causes += &row.record.causes;
        *evidence = evidence.or(row.record.evidence);
        turns
            .times
            .resize(index + 1, (row.record.start_us, Waits::default()));
        turns.times[index].1 += row.record.budget.waits();
        if turns.held.is_empty() {
            turns.held_since = now;
        }
        // A row is large, and most connections hold only one.
        turns.held.reserve_exact(1);
        turns.held.push((index, row));
    }

    /// Gives the rows that can be judged, or have waited long enough.
    pub fn release(&mut self, sequel: Sequel, now: Instant) -> Vec<Row> {
        let sealing = self.sealing();
        let Some(turns) = &mut self.turns else {
            return Vec::new();
        };
        let hints = Hints {
            reads_records: turns.reads_records || matches!(sealing, Sealing::Tls { .. }),
            of_port: self.port.get().security(),
        };
        let is_last = sequel == Sequel::Close || turns.exchanges.len() >= MAX_TURNS;
        let was_final = self.judgement.is_final;
        if !was_final {
            self.judgement = turns
                .judge_by_records(sealing, sequel)
                .unwrap_or_else(|| shape::judge(&turns.exchanges, sequel, hints));
        }
        let judgement = self.judgement;
        let is_overdue = turns
            .held
            .last()
            .is_some_and(|(_, row)| row.may_continue && sequel == Sequel::NothingYet)
            || now - turns.held_since > QUIET;
        let mut rows = Vec::new();
        if judgement.is_final || is_last || is_overdue {
            for (index, mut row) in std::mem::take(&mut turns.held) {
                turns.label(index, &mut row.record, judgement.setup_turns);
                rows.push(row);
            }
        }
        let tickets = judgement
            .setup_turns
            .checked_sub(1)
            .and_then(|last| turns.exchanges.get(last));
        let tickets = tickets
            .filter(|flight| shape::is_finished_1_3(flight))
            .map(|flight| flight.response);
        if is_last || (judgement.is_final && turns.times.len() > judgement.setup_turns) {
            self.turns = None;
        }
        if judgement.is_final && !was_final {
            if judgement.is_evident {
                self.vote(judgement.security);
            }
            if let Some(tickets) = tickets.filter(|_| judgement.security == Security::Tls) {
                self.note_tickets(tickets);
            }
        }
        rows
    }

    /// No more of the connection's turns will be seen in order.
    pub fn abandon(&mut self) -> Vec<Row> {
        let rows = self.release(Sequel::NothingYet, Instant(u64::MAX));
        self.turns = None;
        rows
    }

    fn vote(&self, security: Security) {
        let port = self.port.get();
        let vote = if security == Security::Tls { 1 } else { -1 };
        let votes = (port.votes + vote).clamp(-Port::MOST_VOTES, Port::MOST_VOTES);
        self.port.set(Port { votes, ..port });
    }
}

impl Turns {
    /// With TLS's record headers seen, or seen to be absent, nothing is left to the turns' shape.
    fn judge_by_records(&self, sealing: Sealing, sequel: Sequel) -> Option<Judgement> {
        let (preamble, turns) = (shape::preamble(&self.exchanges), self.request_ends.len());
        let (security, setup_turns, is_final) = match sealing {
            Sealing::None if turns > preamble => (Security::Plain, preamble, true),
            Sealing::Tls {
                is_exact: true,
                data_seq,
                ..
            } => {
                let is_setup =
                    |end: &&Seq| data_seq.is_none_or(|data| end.0.wrapping_sub(data.0) as i32 <= 0);
                let setup_turns = self.request_ends.iter().take_while(is_setup).count();
                // More tickets may come in the first RPC's turn. HTTP/2 may show only in the third, after a preface and a request.
                let is_final = sequel == Sequel::Close || turns > setup_turns + 2;
                (Security::Tls, setup_turns, is_final)
            }
            _ => return None,
        };
        Some(Judgement {
            setup_turns,
            security,
            is_evident: true,
            is_final,
        })
    }

    /// Flags a row as set-up, or gives the first RPC the time that went before it.
    fn label(&self, index: usize, record: &mut Record, setup_turns: usize) {
        // A handshake that fails is the failure of the RPC that it was for.
        let has_failed = match record.outcome {
            Outcome::Complete => false,
            _ if record.budget.duration_us() >= STUCK_US => true,
            Outcome::Open => false,
            _ => !record.flags.contains(Flags::GAVE_UP),
        };
        if index < setup_turns && !has_failed {
            record.flags = (record.flags | Flags::SETUP) - Flags::GAVE_UP;
            if record.outcome != Outcome::Open {
                record.outcome = Outcome::Complete;
            }
        } else if index <= setup_turns && record.piece == 0 && !record.flags.contains(Flags::SETUP)
        {
            record.setup = self.waits_before(index, record.endpoints.role);
            self.add_setup_causes(index, record);
        }
    }

    fn add_setup_causes(&self, index: usize, record: &mut Record) {
        let (earlier, own) = (&self.causes[..=index], (record.causes, record.evidence));
        let mut claims = Causes::default();
        earlier.iter().for_each(|(causes, _)| claims += causes);
        record.causes += &Causes::of_setup(record.setup, &mut claims);
        let leading = record.causes.leading();
        let steps = earlier.iter().chain([&own]);
        let telling = steps
            .filter(|(_, evidence)| evidence.is_some_and(|evidence| evidence.cause == leading));
        let longest = telling.max_by_key(|(causes, _)| causes[leading]);
        record.evidence = longest.and_then(|&(_, evidence)| evidence);
    }

    /// The connect and the turns before `index`, with the client's own work between them.
    fn waits_before(&self, index: usize, role: Role) -> Waits {
        // A server that is slow to greet may not have accepted the connection, or be busy with it.
        let (clients_work, servers_work) = match role {
            Role::Client => (Constraint::Application, Constraint::RemoteHost),
            Role::Server => (Constraint::RemoteHost, Constraint::Unknown),
        };
        let is_greeted = self.connect.is_some()
            && index > 0
            && (self.exchanges.first()).is_some_and(|first| first.request == 0);
        let steps = self.connect.iter().chain(&self.times[..=index]);
        let mut waits = Waits::default();
        for (position, (&(start_us, own), &(next_us, _))) in
            steps.clone().zip(steps.skip(1)).enumerate()
        {
            // A server's turn ends at its ACK, which may come after the next has begun.
            let room_us = u64::try_from(next_us - start_us).unwrap_or_default();
            waits += own.within(room_us);
            // Before its first RPC, or for long, a client may be waiting for nothing.
            let gap_us = room_us.saturating_sub(own.total_us());
            let is_last = position + 1 == index + usize::from(self.connect.is_some());
            if is_greeted && position == 0 && Span::micros(gap_us) < LATEST_GREETING {
                waits.add(servers_work, gap_us);
            } else if !is_last && Span::micros(gap_us) < QUIET {
                waits.add(clients_work, gap_us);
            }
        }
        waits
    }
}
