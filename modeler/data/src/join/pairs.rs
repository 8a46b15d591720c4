//! Finds the rows that are two views of one RPC.

use foldhash::HashMap;
use narrows_telemetry::record::{Kind, Role};
use polars_core::prelude::DataFrame;

use crate::table::Cells;

/// The ends can disagree on where a response starts by what the server sent
/// unasked, such as TLS session tickets.
const RESPONSE_SLACK: u32 = 1 << 14;

/// Real rows rarely share a key. This bounds the work on a table whose numbers were zeroed.
const MAX_ALIKE: usize = 16;

pub struct Pairs {
    /// `servers[pair]` and `clients[pair]` are one RPC.
    pub servers: Vec<usize>,
    pub clients: Vec<usize>,
    pub duplicates: Vec<usize>,
}

#[derive(Clone, Copy)]
struct View {
    row: usize,
    response_seq: u32,
    response_bytes: i64,
    is_paired: bool,
}

pub fn find(table: &DataFrame) -> Pairs {
    let names = [
        "role",
        "host",
        "process",
        "piece",
        "request_seq",
        "response_seq",
        "request_bytes",
        "response_bytes",
        "kind",
    ];
    let [
        role,
        host,
        process,
        piece,
        request_seq,
        response_seq,
        request_bytes,
        response_bytes,
        kind,
    ] = names.map(|name| Cells::of(table, name));
    let mut pairs = Pairs {
        servers: Vec::new(),
        clients: Vec::new(),
        duplicates: Vec::new(),
    };

    // Most rows have no other view, and sorting finds those far faster than hashing would.
    let numbered = (0..table.height()).filter_map(|row| Some((request_seq.int(row)?, row)));
    let mut numbered: Vec<(i64, usize)> = numbered.collect();
    numbered.sort_unstable();
    let shared = numbered
        .chunk_by(|one, other| one.0 == other.0)
        .filter(|rows| rows.len() > 1);
    let mut candidates: Vec<usize> = shared.flatten().map(|&(_, row)| row).collect();
    candidates.sort_unstable();

    let identity = ["start", "connection", "turn"].map(|name| Cells::of(table, name));
    let is_same_row = |one: usize, other: usize| {
        identity
            .iter()
            .all(|cells| cells.int(one).is_some() && cells.int(one) == cells.int(other))
    };

    // By end: the rows under each request's first number, its size, and the piece.
    let mut ends = [Role::Server, Role::Client].map(|end| {
        let mut views = HashMap::<(i64, i64, i64), Vec<View>>::default();
        for &row in candidates
            .iter()
            .filter(|&&row| role.text(row) == Some(end.name()))
        {
            let key = || {
                Some((
                    request_seq.int(row)?,
                    request_bytes.int(row)?,
                    piece.int(row).unwrap_or_default(),
                ))
            };
            let Some((key, (seq, bytes))) =
                key().zip(response_seq.int(row).zip(response_bytes.int(row)))
            else {
                continue;
            };
            let view = View {
                row,
                response_seq: seq as u32,
                response_bytes: bytes,
                is_paired: false,
            };
            let known = views.entry(key).or_default();
            // An agent and a capture at one end see the same RPC, and the agent sees more of it.
            // A recording and its export have the same row.
            let is_same = |other: &&mut View| {
                (other.response_seq, other.response_bytes) == (view.response_seq, bytes)
                    && (host.text(other.row) != host.text(row) || is_same_row(other.row, row))
            };
            match known.iter_mut().take(MAX_ALIKE).find(is_same) {
                Some(other) if process.text(other.row).is_none() && process.text(row).is_some() => {
                    pairs.duplicates.push(std::mem::replace(other, view).row);
                }
                Some(_) => pairs.duplicates.push(row),
                None => known.push(view),
            }
        }
        views
    });

    let [servers, clients] = &mut ends;
    let mut found = Vec::new();
    for (key, servers) in servers.iter() {
        let Some(clients) = clients.get_mut(key) else {
            continue;
        };
        for server in servers {
            // Each end cuts a stream into pieces by its own clock.
            let is_stream = kind.text(server.row) == Some(Kind::Stream.name());
            let fits = |client: &&mut View| {
                let apart =
                    (client.response_seq.wrapping_sub(server.response_seq) as i32).unsigned_abs();
                !client.is_paired
                    && apart <= RESPONSE_SLACK
                    && (!is_stream || client.response_bytes == server.response_bytes)
            };
            if let Some(client) = clients.iter_mut().take(MAX_ALIKE).find(fits) {
                client.is_paired = true;
                found.push((server.row, client.row));
            }
        }
    }
    found.sort_unstable();
    (pairs.servers, pairs.clients) = found.into_iter().unzip();
    pairs
}
