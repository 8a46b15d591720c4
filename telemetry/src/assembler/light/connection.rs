//! From one connection's timed turns to its light rows.

use std::sync::Arc;

use super::{
    SharedService,
    buckets::Bucket,
    pool::Entry,
    timing::{Context, Detail, Occasion, Timing},
};
use crate::{
    assembler::{
        Waiting,
        connection::{OVERLAP_SCORE, Output, overlap_score},
        ending::FORGET_IDLE,
        farewell::{AT_ONCE, AT_ONCE_IF_ANSWERED, MAX_LAST_WORDS},
        ledger::micros,
        opening::{Connect, Opening, Row},
        rows::Ending,
        shape::{Security, Sequel},
        turn::{PIECE, QUIET},
    },
    budget::{Constraint, Phase, Waits},
    cause::{Cause, Causes, Evidence},
    event::{Endpoints, Owner},
    record::{Flags, Kind, Metrics, Outcome, Record, Role, SizeClass, Tier},
    stitch::Stitcher,
    units::{Instant, Seq, Span},
};

/// A sweep tells of a waiting turn every second. After this long, it has ended unseen.
const STILL_WAITING: Span = Span::millis(2_500);

/// How much of a turn is in rows already.
#[derive(Clone, Copy, Debug)]
pub(in crate::assembler) struct Written {
    /// As its source counts, and then as its rows do, with their `request_seq`.
    pub turn: u32,
    pub row_key: (u32, Seq),
    pub pieces: u32,
    pub until: Instant,
    /// Of the request and of the response.
    pub bytes: (u64, u64),
    pub is_open: bool,
    /// It was counted while still open, and may have no row for more pieces to join.
    pub is_pooled: bool,
}

#[derive(Debug)]
pub(in crate::assembler) struct Connection {
    pub endpoints: Endpoints,
    pub owner: Option<Arc<Owner>>,
    pub service: SharedService,
    pub opening: Opening,
    pub stitcher: Stitcher,
    pub written: Option<Written>,
    /// A busy service's RPC that seems whole. It is pooled unless its reply has only paused.
    at_rest: Option<Box<Record>>,
    pub overlap_score: u8,
    pub heard_at: Instant,
    /// The last turn that the opening was told of.
    opened: Option<u32>,
    /// When the RPC in progress began, and its weight.
    waiting: Option<(Instant, u32)>,
}

/// A row, short of building it.
struct Piece {
    row_key: (u32, Seq),
    number: u32,
    start: Instant,
    end: Instant,
    bytes: (u64, u64),
    kind: Kind,
    ending: Ending,
}

impl Connection {
    pub fn new(
        endpoints: Endpoints,
        service: SharedService,
        opening: Opening,
        now: Instant,
    ) -> Self {
        Self {
            endpoints,
            owner: None,
            service,
            opening,
            stitcher: Stitcher::default(),
            written: None,
            at_rest: None,
            overlap_score: 0,
            heard_at: now,
            opened: None,
            waiting: None,
        }
    }

    pub fn take(&mut self, timing: &Timing, output: &mut Output) {
        (self.heard_at, self.waiting) = (timing.at, None);
        if let Some(findings) = &self.opening.findings {
            let mut findings = findings.borrow_mut();
            (findings.min_rtt, findings.ended) = (timing.min_rtt, findings.ended.or(timing.ended));
            if findings.has_calls {
                return;
            }
        }
        if self
            .written
            .take_if(|written| written.turn != timing.turn)
            .is_some()
        {
            self.end_rpc(output);
        }
        if timing.detail != Detail::None
            && !self.opening.is_over()
            && (timing.detail == Detail::Whole || self.written.is_some())
        {
            self.write_opening(Sequel::NothingYet, output);
        }
        if timing.detail == Detail::Whole {
            let latency = timing.delivered_at(self.endpoints.role) - timing.began;
            return self.service.borrow_mut().note_detailed(latency.as_micros());
        }
        let mut timing = *timing;
        if !self.opening.is_over() && !timing.is_connecting && !self.open_turn(&mut timing, output)
        {
            return;
        }
        if let Some(piece) = self.next_piece(&timing) {
            self.write(&timing, &piece, output);
        }
        if let Occasion::NextRequest(len) = timing.occasion {
            self.release(Sequel::Request(len), timing.at, output);
            self.pool_rested();
        }
    }

    /// Tells the opening of a turn, and takes a TLS 1.3 Finished off the front of its request. Says whether any is left.
    fn open_turn(&mut self, timing: &mut Timing, output: &mut Output) -> bool {
        let is_new = self.opened.replace(timing.turn) != Some(timing.turn);
        let flight = timing.first_segment.min(timing.request_bytes);
        if is_new {
            self.opening.open_turn(timing.turn);
            self.opening.note_request(flight, false);
        }
        // Tickets may cross the first request.
        timing.overlapped &= self.opening.security() == Security::Plain;
        let rest = timing.request_bytes - flight;
        if !self.opening.is_at_client_flight() || !self.opening.is_at_finished() {
            if is_new && rest > 0 {
                self.opening.note_request(rest, true);
            }
            return true;
        }
        if rest == 0 {
            return !timing.is_in_progress();
        }
        let finished = Piece {
            row_key: (timing.turn, timing.request_seq),
            number: 0,
            start: timing.began,
            end: timing.began,
            bytes: (flight, 0),
            kind: Kind::Stream,
            ending: Ending::STREAM,
        };
        self.write(
            &Timing {
                weight: 0,
                ..*timing
            },
            &finished,
            output,
        );
        self.release(Sequel::Request(rest), timing.at, output);
        self.opening.open_turn(timing.turn);
        self.opening.note_request(rest, true);
        (timing.began, timing.request_bytes) = (timing.asked, rest);
        timing.request_seq = timing.request_seq + flight as u32;
        self.written = Some(Written {
            turn: timing.turn,
            row_key: (timing.turn, timing.request_seq),
            pieces: 0,
            until: timing.asked,
            bytes: (0, 0),
            is_open: true,
            is_pooled: false,
        });
        true
    }

    /// What there is to write of a turn now.
    fn next_piece(&mut self, timing: &Timing) -> Option<Piece> {
        let (ending, end) = timing.ending(Context {
            role: self.endpoints.role,
            security: self.opening.security(),
            least_wait: if self.opening.port_answers() {
                AT_ONCE_IF_ANSWERED
            } else {
                AT_ONCE
            },
            follows_rpc: timing.turn > 0 || self.endpoints.midstream,
        })?;
        let kind = ending.kind.unwrap_or_else(|| self.kind(timing));
        let fresh = Piece {
            row_key: (timing.turn, timing.request_seq),
            number: timing.follows_silence.into(),
            start: timing.began,
            end,
            bytes: (timing.request_bytes, timing.response_bytes),
            kind,
            ending,
        };
        let piece = match self.written {
            None => fresh,
            Some(written) if timing.follows_silence && written.until < timing.began => Piece {
                number: written.pieces,
                ..fresh
            },
            Some(written) => Piece {
                row_key: written.row_key,
                number: written.pieces,
                start: written.until,
                bytes: (
                    fresh.bytes.0.saturating_sub(written.bytes.0),
                    fresh.bytes.1.saturating_sub(written.bytes.1),
                ),
                kind: if written.is_pooled {
                    Kind::Stream
                } else {
                    kind
                },
                ..fresh
            },
        };
        if timing.is_in_progress() {
            self.note_waiting(timing, kind);
            let is_due = piece.end - piece.start > PIECE || timing.occasion == Occasion::LastLook;
            // A connect has no pieces.
            return (is_due && !timing.is_connecting).then_some(piece);
        }
        let afterword = if timing.ended.is_some() {
            MAX_LAST_WORDS
        } else {
            0
        };
        let is_over = self.written.is_some_and(|written| !written.is_open);
        (!is_over || piece.bytes.0 + piece.bytes.1 > afterword).then_some(piece)
    }

    fn kind(&mut self, timing: &Timing) -> Kind {
        let has_crossed =
            |(answered, _): (Instant, Instant)| timing.asked > answered && self.opening.is_over();
        let overlapped = timing.overlapped || timing.response.is_some_and(has_crossed);
        let was_multiplexed = self.overlap_score > OVERLAP_SCORE || self.opening.is_shared();
        if matches!(timing.occasion, Occasion::NextRequest(_)) {
            self.overlap_score = overlap_score(self.overlap_score, overlapped);
        }
        match timing.request_bytes == 0 || timing.is_one_way() {
            _ if timing.is_connecting => Kind::Rpc,
            true => Kind::Stream,
            false if (overlapped && timing.ended.is_none()) || was_multiplexed => Kind::Multiplexed,
            false => Kind::Rpc,
        }
    }

    fn note_waiting(&mut self, timing: &Timing, kind: Kind) {
        let waited = timing.at - timing.began;
        if kind == Kind::Rpc && waited > QUIET {
            self.waiting = Some((timing.began, timing.weight));
            // A service that is stuck ends no RPCs, and has turned slow all the same.
            if waited < QUIET + QUIET {
                self.service
                    .borrow_mut()
                    .latencies
                    .add(Bucket::of(waited.as_micros()), 1);
            }
        }
    }

    fn write(&mut self, timing: &Timing, piece: &Piece, output: &mut Output) {
        let may_continue = !matches!(timing.occasion, Occasion::NextRequest(_) | Occasion::Close);
        self.written = may_continue.then_some(Written {
            turn: timing.turn,
            row_key: piece.row_key,
            pieces: piece.number + 1,
            until: piece.end.max(piece.start),
            bytes: (timing.request_bytes, timing.response_bytes),
            is_open: piece.ending.outcome == Outcome::Open,
            is_pooled: self.written.is_some_and(|written| written.is_pooled),
        });
        if !self.opening.is_over() && !timing.is_connecting {
            let record = self.record(timing, piece, output);
            let connect = timing.connect.map(|connect| {
                let mut waits = Waits::default();
                waits.add(Constraint::Unknown, connect.as_micros());
                Connect {
                    start_us: record.start_us - connect.as_micros() as i64,
                    waits,
                    repeats: Evidence::at(Role::Client, Cause::SynLoss),
                }
            });
            return self.opening.hold(
                Row {
                    record,
                    may_continue,
                },
                || connect,
                timing.at,
            );
        }
        let size = SizeClass::of(piece.bytes.0, piece.bytes.1);
        let sort = (piece.kind, piece.ending.outcome, piece.ending.flags);
        let entry = Entry::new(
            (piece.end - piece.start).as_micros(),
            size,
            sort,
            timing.weight,
            timing.request_seq.0,
        );
        let entry = self.opening.findings().map_or(entry, |findings| {
            entry.named(&findings.names_of(piece.row_key.1))
        });
        if timing.weight == 0 {
            return;
        }
        let is_for_pool = self.is_for_pool(&entry, piece.number);
        if is_for_pool && !may_continue {
            let row = || self.record(timing, piece, output).into();
            return self.service.borrow_mut().pool(entry, row);
        }
        let row = Row {
            record: self.record(timing, piece, output),
            may_continue,
        };
        match is_for_pool {
            true => self.pool(row),
            false => self.emit(row, output),
        }
    }

    fn is_for_pool(&self, entry: &Entry, piece: u32) -> bool {
        piece == 0 && self.service.borrow_mut().admit(entry) && entry.latency_us < PIECE.as_micros()
    }

    fn pool(&mut self, row: Row) {
        let is_open = row.record.outcome == Outcome::Open;
        if row.may_continue && !is_open {
            return self.rest(row.record.into());
        }
        if let Some(written) = &mut self.written {
            written.is_pooled |= is_open;
        }
        self.service.borrow_mut().pool_row(row.record.into());
    }

    pub fn rest(&mut self, record: Box<Record>) {
        if let Some(earlier) = self.at_rest.replace(record) {
            self.service.borrow_mut().pool_row(earlier);
        }
    }

    fn pool_rested(&mut self) {
        if let Some(record) = self.at_rest.take_if(|_| !self.opening.holds_rows()) {
            self.service.borrow_mut().pool_row(record);
        }
    }

    fn emit(&mut self, row: Row, output: &mut Output) {
        let goes_on = |first: &mut Box<Record>| {
            first.turn == row.record.turn && row.record.kind != Kind::Stream
        };
        if let Some(first) = self.at_rest.take_if(goes_on) {
            self.emit(
                Row {
                    record: *first,
                    may_continue: true,
                },
                output,
            );
        }
        if row.record.is_plain() && row.record.response_bytes > 0 {
            self.opening.note_answer();
        }
        if let Some(whole) = &mut output.whole {
            self.stitcher.add(&row.record, row.may_continue, whole);
        }
        output.records.push(row.record);
    }

    fn release(&mut self, sequel: Sequel, now: Instant, output: &mut Output) {
        if !self.opening.is_over() {
            let rows = self.opening.release(sequel, now);
            self.pass_on(rows, output);
        }
    }

    /// Set-up gets no rows here. Its time is in its first RPC's.
    fn pass_on(&mut self, rows: Vec<Row>, output: &mut Output) {
        for mut row in rows {
            if !self.opening.describe(&mut row.record)
                || row.record.weight == 0
                || row.record.flags.contains(Flags::SETUP)
            {
                continue;
            }
            let entry = Entry::of(&row.record);
            if self.is_for_pool(&entry, row.record.piece) {
                self.pool(row);
            } else {
                self.emit(row, output);
            }
        }
    }

    fn write_opening(&mut self, sequel: Sequel, output: &mut Output) {
        if sequel == Sequel::Close {
            self.release(sequel, self.heard_at, output);
        }
        let rows = self.opening.abandon();
        self.pass_on(rows, output);
    }

    fn end_rpc(&mut self, output: &mut Output) {
        self.pool_rested();
        if let Some(whole) = output.whole.as_mut().filter(|_| !self.opening.holds_rows()) {
            self.stitcher.finish(whole);
        }
    }

    /// No more will be heard of it.
    pub fn finish(&mut self, sequel: Sequel, output: &mut Output) {
        self.write_opening(sequel, output);
        self.end_rpc(output);
    }

    /// Whether time alone would change nothing, short of its being forgotten.
    pub fn is_settled(&self) -> bool {
        !self.opening.holds_rows()
            && self.stitcher.is_empty()
            && self.at_rest.is_none()
            && self.waiting.is_none()
    }

    /// Says whether the connection is still worth keeping.
    pub fn tick(&mut self, now: Instant, output: &mut Output) -> bool {
        let silence = now - self.heard_at;
        // By then a sweep has told of any turn that followed the held ones.
        if self.opening.holds_rows() && (silence > STILL_WAITING || self.written.is_some()) {
            self.release(Sequel::NothingYet, now, output);
        }
        if silence > PIECE {
            self.end_rpc(output);
        }
        if silence > FORGET_IDLE {
            self.finish(Sequel::NothingYet, output);
        }
        silence <= FORGET_IDLE
    }

    pub fn waiting(&self, connection: u64, now: Instant) -> Option<Waiting<'_>> {
        let (since, weight) = self
            .waiting
            .filter(|_| now - self.heard_at < STILL_WAITING)?;
        Some(Waiting {
            endpoints: &self.endpoints,
            owner: self.owner.as_ref(),
            endpoint: None,
            connection,
            weight,
            waited: now - since,
        })
    }

    fn record(&self, timing: &Timing, piece: &Piece, output: &Output) -> Record {
        let (start, role) = (piece.start, self.endpoints.role);
        let stuck_since = timing.stuck_since(role, piece.end);
        let (mut claims, mut evidence) = (Causes::default(), None);
        let lost = match stuck_since {
            Some(since) => {
                let stuck = piece.end - since.max(start);
                claims[Cause::Mtu] = stuck.as_micros();
                evidence = Some(Evidence::at(role.other(), Cause::Mtu));
                stuck
            }
            // An earlier piece may have had the loss.
            None if piece.kind == Kind::Rpc && piece.number == 0 => timing.lost(role),
            None => Span::ZERO,
        };
        let budget = timing.budget(start, piece.end.max(start), lost);
        let has_request = timing.request_bytes > 0;
        let is_first = timing.turn == 0 && piece.number == 0 && role == Role::Client;
        let mut flags = piece.ending.flags;
        flags.set(
            Flags::MIDSTREAM,
            self.endpoints.midstream && timing.turn == 0,
        );
        flags.set(Flags::ROLE_GUESSED, self.endpoints.role_guessed);
        let mut record = Record {
            owner: self.owner.clone(),
            turn: piece.row_key.0,
            piece: piece.number,
            request_seq: piece.row_key.1,
            response_seq: timing.response_seq,
            request_bytes: piece.bytes.0,
            response_bytes: piece.bytes.1,
            kind: piece.kind,
            outcome: piece.ending.outcome,
            flags,
            weight: timing.weight,
            tier: Tier::Light,
            budget,
            causes: Causes::of_budget(budget.waits(), &mut claims),
            evidence,
            metrics: Metrics {
                request_transfer_us: has_request.then(|| budget.phase_us(Phase::Request)),
                service_time_us: has_request.then(|| budget.phase_us(Phase::Service)),
                transfer_latency_us: timing.response.map(|_| budget.phase_us(Phase::Response)),
                throughput_bps: budget.throughput_bps(piece.bytes.0 + piece.bytes.1),
                min_rtt_us: timing.min_rtt.map(micros),
                connect_us: timing.connect.filter(|_| is_first).map(micros),
                ..Metrics::default()
            },
            ..Record::bare(timing.connection, self.endpoints, output.unix_us(start))
        };
        // An opening's rows are described once they have been judged.
        if self.opening.is_over() {
            self.opening.describe(&mut record);
        }
        record
    }
}
