//! One turn of a connection. It becomes one row, or several pieces under one id.

use super::{ledger::Ledger, shape};
use crate::{
    event::Sampling,
    record::{Flags, Kind, Parent},
    units::{Instant, Position, Seq, Span},
};

/// A turn that has been answered and is then silent for this long is written out.
pub(super) const QUIET: Span = Span::secs(1);

/// A turn is written in pieces of this length, so that a stuck one shows while
/// it is stuck. Data that comes after a longer silence is no longer its answer.
pub(super) const PIECE: Span = Span::secs(10);

/// The client's FIN, until it shows that it is still listening.
#[derive(Clone, Copy, Debug)]
pub(super) struct HangUp {
    pub at: Instant,
    /// How much of the server's stream it had by then.
    pub delivered: Position,
    /// That looked like a whole response.
    pub seemed_whole: bool,
}

#[derive(Debug)]
pub(super) struct Turn {
    pub number: u32,
    pub piece: u32,
    pub weight: u32,
    pub parent: Option<Parent>,
    pub flags: Flags,
    /// The raw numbers at which the whole turn's messages start.
    pub request_seq: Seq,
    pub response_seq: Seq,
    /// Where the current piece's bytes start.
    pub request_start: Position,
    pub response_start: Position,
    /// How much of the server's stream the request had seen.
    pub request_ack: Option<Position>,
    pub began: Instant,
    pub last_request_at: Option<Instant>,
    pub first_segment: u64,
    /// If the request's last bytes could be an alert: how `last_request_at` and `overlapped` stood before them.
    before_alert: Option<(Instant, bool)>,
    pub hung_up: Option<HangUp>,
    pub responding: bool,
    /// A request and a response were on their way at once.
    pub overlapped: bool,
    /// The current piece follows a long silence.
    pub detached: bool,
    /// `None` once written out, until more data comes.
    pub ledger: Option<Box<Ledger>>,
    pub written_until: Instant,
    /// Of the request and of the response, in the pieces so far.
    pub written_bytes: (u64, u64),
}

impl Turn {
    pub fn new(
        sampling: Sampling,
        (request_start, response_start): (Position, Position),
        start: Instant,
        mut ledger: Box<Ledger>,
    ) -> Self {
        ledger.restart(start);
        Self {
            number: sampling.turn,
            piece: 0,
            weight: sampling.row_weight(),
            parent: None,
            flags: Flags::empty(),
            request_seq: request_start.seq(),
            response_seq: response_start.seq(),
            request_start,
            response_start,
            request_ack: None,
            began: start,
            last_request_at: None,
            first_segment: 0,
            before_alert: None,
            hung_up: None,
            responding: false,
            overlapped: false,
            detached: false,
            ledger: Some(ledger),
            written_until: start,
            written_bytes: (0, 0),
        }
    }

    /// The ledger of the current piece, which data at `now` starts if need be.
    pub fn reopen(&mut self, now: Instant) -> &mut Ledger {
        self.ledger.get_or_insert_with(|| {
            self.detached |= now - self.written_until > PIECE;
            let mut ledger = Box::<Ledger>::default();
            ledger.restart(if self.detached {
                now
            } else {
                self.written_until
            });
            ledger
        })
    }

    /// The current piece has been written, and the next starts at these positions.
    pub fn advance(&mut self, (request, response): (Position, Position)) {
        self.piece += 1;
        self.written_bytes.0 += request - self.request_start;
        self.written_bytes.1 += response - self.response_start;
        self.request_start = self.request_start.max(request);
        self.response_start = self.response_start.max(response);
        if let Some(ledger) = &mut self.ledger {
            self.written_until = ledger.charged_until;
            ledger.restart(self.written_until);
        }
    }

    /// The request grew by `len` bytes.
    pub fn extend_request(&mut self, len: u64, now: Instant) {
        self.reopen(now);
        let before = self.last_request_at.map(|at| (at, self.overlapped));
        self.before_alert = before.filter(|_| shape::is_alert(len));
        self.overlapped |= self.responding;
        self.last_request_at = Some(now);
    }

    pub fn ends_in_alert(&self) -> bool {
        self.before_alert.is_some()
    }

    /// The client is hanging up. An alert that it sent `within` this long was no part of its request.
    pub fn discount_alert(&mut self, now: Instant, within: Span) {
        if let Some((at, overlapped)) = self.before_alert.filter(|_| self.waited(now) < within) {
            (self.last_request_at, self.overlapped) = (Some(at), overlapped);
            if let Some(ledger) = self.ledger.as_mut().filter(|_| !self.responding) {
                ledger.pause_was_service();
            }
        }
    }

    /// Whether an earlier piece had some of the response.
    pub fn was_answered(&self) -> bool {
        self.response_start.seq() != self.response_seq
    }

    /// How long the client has waited since the request's last byte.
    pub fn waited(&self, now: Instant) -> Span {
        now - self.last_request_at.unwrap_or(self.began)
    }

    /// Whether it has been written, and silent for too long for more data to be part of it.
    pub fn has_lapsed(&self, now: Instant) -> bool {
        self.ledger.is_none() && now - self.written_until > PIECE
    }

    /// The client has kept sending, and expects nothing back.
    pub fn is_one_way(&self) -> bool {
        !self.responding
            && self
                .last_request_at
                .is_some_and(|at| at - self.began > QUIET)
    }

    pub fn kind(&self) -> Kind {
        if self.detached || self.last_request_at.is_none() || self.is_one_way() {
            Kind::Stream
        } else if self.overlapped {
            Kind::Multiplexed
        } else {
            Kind::Rpc
        }
    }
}
