//! Counts each RPC once where an end has pooled its rows.
//!
//! A pooled row stands for others that the other end may have rows of, so weights cannot be compared
//! pair by pair. Between two addresses, one end's weights hold and the other's unpaired rows get none.
//! That is the server, unless only it has pooled: then the client is a small part of its load, and has a row for each RPC.

use foldhash::HashMap;
use narrows_telemetry::record::{Flags, Outcome};
use polars_core::prelude::DataFrame;

use super::pairs::Pairs;
use crate::{
    rows::Sorts,
    table::{self, Cells, Type},
};

/// An end has pooled from this long before its first pair, until this long after its last.
const MARGIN_US: i64 = 1_000_000;

/// A row's host, whether it is a client's, its two addresses, and its server's port.
type Edge<'a> = (Option<&'a str>, bool, [Option<&'a str>; 2], Option<i64>);

#[derive(Clone, Copy)]
struct Seen {
    /// In any pair: the server's row, and the client's.
    has_pooled: [bool; 2],
    /// On this end's clock.
    first: i64,
    last: i64,
}

impl Seen {
    /// `None` if neither end has pooled.
    fn client_holds(self) -> Option<bool> {
        self.has_pooled
            .contains(&true)
            .then_some(!self.has_pooled[1])
    }
}

/// Gives both rows of such a pair the weight that holds.
pub fn settle_weights(table: &mut DataFrame, pairs: &Pairs) {
    let sorts = Sorts::of(table);
    let [
        host,
        local,
        remote,
        local_port,
        remote_port,
        start,
        weight,
        outcome,
    ] = [
        "host",
        "local_addr",
        "remote_addr",
        "local_port",
        "remote_port",
        "start",
        "weight",
        "outcome",
    ]
    .map(|name| Cells::of(table, name));
    let both = || {
        pairs
            .servers
            .iter()
            .zip(&pairs.clients)
            .map(|(&server, &client)| [server, client])
    };
    let is_pooled = |row: usize| sorts.flags(row).contains(Flags::POOLED);
    if weight.holds() != Some(Type::Int) || !both().flatten().any(is_pooled) {
        return;
    }
    let edge = |row: usize| -> Edge<'_> {
        let is_client = sorts.is_client(row);
        let port = if is_client { remote_port } else { local_port };
        (
            host.text(row),
            is_client,
            [local.text(row), remote.text(row)],
            port.int(row),
        )
    };
    let at = |row: usize| start.int(row).unwrap_or_default();
    let mut edges = HashMap::<Edge<'_>, Seen>::default();
    for pair in both() {
        for row in pair {
            let seen = edges.entry(edge(row)).or_insert(Seen {
                has_pooled: [false; 2],
                first: at(row),
                last: at(row),
            });
            seen.has_pooled = [0, 1].map(|end| seen.has_pooled[end] || is_pooled(pair[end]));
            (seen.first, seen.last) = (seen.first.min(at(row)), seen.last.max(at(row)));
        }
    }
    let is_counted_elsewhere = |row: usize| {
        edges.get(&edge(row)).is_some_and(|seen| {
            let span = seen.first.saturating_sub(MARGIN_US)..=seen.last.saturating_add(MARGIN_US);
            seen.client_holds() == Some(!sorts.is_client(row))
                && span.contains(&at(row))
                && outcome.text(row) != Some(Outcome::ConnectFailed.name())
        })
    };
    let own = |row: usize| {
        if is_counted_elsewhere(row) {
            Some(0)
        } else {
            weight.int(row)
        }
    };
    let mut weights = Vec::from_iter((0..table.height()).map(own));
    for pair in both() {
        if let Some(client_holds) = edges[&edge(pair[0])].client_holds() {
            let held = weight.int(pair[usize::from(client_holds)]);
            pair.into_iter().for_each(|row| weights[row] = held);
        }
    }
    table::set(table, table::ints("weight", weights));
}
