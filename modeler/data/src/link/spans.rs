//! The requests that each process served and the calls that it made, as spans of its host's clock.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::FixedState};
use narrows_telemetry::{
    budget::{Constraint, Phase},
    record::{Flags, Kind, Link, Role},
    schema,
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{LATENCY, Sorts},
    table::Cells,
};

/// Times are rounded to microseconds, and added up from parts.
const ROUNDING_US: i64 = 5;

/// A request or a call. Times are microseconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// In the batch that is being linked. `None` in its neighbours.
    pub row: Option<usize>,
    pub host: u64,
    /// In a capture, an address stands for a process.
    pub process: Option<u64>,
    pub connection: i64,
    pub turn: i64,
    pub server_port: i64,
    pub start: i64,
    pub end: i64,
    /// When the process read this request, or the answer to this call.
    pub read: i64,
    /// When the process last wrote to this request's reply, or when this call's answer began to arrive.
    pub answered: i64,
    pub sizes: [i64; 2],
    /// No RPC was being left out, so all that could be its parent or its calls are there too.
    pub is_unsampled: bool,
    pub has_failed: bool,
    /// Others may be open on its connection at the same time.
    pub is_shared: bool,
    /// The connection that a call's thread was working for.
    pub hint: Option<(i64, Link)>,
}

impl Span {
    /// Whether this request could have waited for that call.
    pub fn holds(&self, call: &Self) -> bool {
        self.read <= call.start + ROUNDING_US && call.answered <= self.answered + ROUNDING_US
    }

    /// Its `read` is when a request could first have led to a call.
    fn add_piece(&mut self, piece: &Self, is_call: bool) {
        if !is_call || self.sizes[1] == 0 {
            self.answered = piece.answered;
        }
        if is_call {
            self.read = piece.read;
        }
        (self.end, self.has_failed) = (piece.end, piece.has_failed);
        self.sizes = [0, 1].map(|index| self.sizes[index].saturating_add(piece.sizes[index]));
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spans {
    pub requests: Vec<Span>,
    pub calls: Vec<Span>,
}

impl Spans {
    /// Of those `rows` that are plain RPCs as one end recorded them, and have not been linked before.
    pub fn of(table: &DataFrame, rows: impl Iterator<Item = usize>) -> Self {
        let columns = Columns::of(table);
        let mut spans = Self::default();
        let mut unfinished = HashMap::<_, usize>::default();
        for row in rows {
            let Some((role, span)) = columns.span(row) else {
                continue;
            };
            let is_call = role == Role::Client;
            let list = match is_call {
                true => &mut spans.calls,
                false => &mut spans.requests,
            };
            let key = (
                span.host,
                span.connection,
                is_call,
                span.is_shared.then_some(span.turn),
            );
            if columns.piece.int(row) <= Some(0) {
                unfinished.insert(key, list.len());
                list.push(span);
            } else if let Some(&first) = unfinished.get(&key)
                && list[first].turn == span.turn
            {
                list[first].add_piece(&span, is_call);
            }
        }
        spans
    }

    /// Adds a neighbouring batch's.
    pub fn add_context(&mut self, other: &Self) {
        let foreign = |span: &Span| Span { row: None, ..*span };
        self.requests.extend(other.requests.iter().map(foreign));
        self.calls.extend(other.calls.iter().map(foreign));
    }
}

struct Columns<'a> {
    sorts: Sorts<'a>,
    piece: Cells<'a>,
    stream: Cells<'a>,
    words: [Cells<'a>; 6],
    keys: [Cells<'a>; 7],
    times: [Cells<'a>; 8],
    sizes: [Cells<'a>; 2],
}

impl<'a> Columns<'a> {
    #[rustfmt::skip]
    fn of(table: &'a DataFrame) -> Self {
        let cells = |name: &str| Cells::of(table, name);
        let pauses = Constraint::Application.phase_column(Phase::Response);
        Self {
            sorts: Sorts::of(table),
            piece: cells("piece"),
            stream: cells(schema::STREAM),
            words: ["role", "kind", "host", "local_addr", schema::LINK, schema::SERVER_PORT].map(cells),
            keys: ["connection", "turn", "pid", "netns", "remote_port", "weight", schema::PARENT_CONNECTION].map(cells),
            times: [
                "start", "duration_us", LATENCY, "connect_us", "request_transfer_us", "service_time_us", "receive_queue_latency_us", &pauses,
            ].map(cells),
            sizes: ["request_bytes", "response_bytes"].map(cells),
        }
    }

    fn span(&self, row: usize) -> Option<(Role, Span)> {
        let [role, kind, host, address, link, prepared] = &self.words;
        let [connection, turn, pid, netns, port, weight, parent] = &self.keys;
        let role = role.text(row)?;
        let role = [Role::Server, Role::Client]
            .into_iter()
            .find(|own| own.name() == role)?;
        let is_plain = kind.text(row) == Some(Kind::Rpc.name())
            && !self.sorts.flags(row).contains(Flags::SETUP);
        (is_plain && prepared.int(row).is_none()).then_some(())?;

        // Far below where a sum of them could overflow.
        let [
            start,
            duration,
            latency,
            connect,
            request,
            service,
            unread,
            pauses,
        ] = self
            .times
            .each_ref()
            .map(|cells| cells.int(row).map(|micros| micros.clamp(0, 1 << 58)));
        let (start, duration) = (start?, duration?);
        let [request, service, unread, pauses] =
            [request, service, unread, pauses].map(Option::unwrap_or_default);
        let (end, replied) = (start + duration, start + request + service);
        let setup = latency
            .map(|latency| latency - duration)
            .or(connect)
            .unwrap_or_default();
        let (start, read, answered) = match role {
            Role::Client => (start - setup, end + unread, replied.min(end)),
            // A request that comes in parts may be passed on before it is whole.
            Role::Server => (
                start,
                start + if request > 0 { 0 } else { unread },
                replied + pauses,
            ),
        };
        let hasher = FixedState::default();
        let host = hasher.hash_one(host.text(row)?);
        let process = match (pid.int(row), netns.int(row)) {
            (Some(pid), _) => Some(hasher.hash_one((host, pid))),
            (None, None) => Some(hasher.hash_one((host, address.text(row)))),
            (None, Some(_)) => None,
        };
        let by_thread = link.text(row) == Some(Link::Thread.name());
        let span = Span {
            row: Some(row),
            host,
            process,
            connection: connection.int(row)?,
            turn: turn.int(row)?,
            server_port: port.int(row).unwrap_or_default(),
            start,
            end,
            read,
            answered,
            sizes: self
                .sizes
                .each_ref()
                .map(|cells| cells.int(row).unwrap_or_default().max(0)),
            is_unsampled: weight.number(row).is_none_or(|weight| weight == 1.0),
            has_failed: self.sorts.has_failed(row),
            is_shared: self.stream.int(row).is_some(),
            hint: parent
                .int(row)
                .map(|parent| (parent, if by_thread { Link::Thread } else { Link::Order })),
        };
        Some((role, span))
    }
}
