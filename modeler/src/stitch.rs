//! Puts an RPC that was written in pieces back together, so that a slow one
//! counts once and at its full length. Streams stay in pieces: they have no end.

use foldhash::HashMap;
use narrows_telemetry::{
    budget::{Constraint, Phase},
    record::{Flags, Kind},
    schema,
    table::{Column, Table, Value},
};

use crate::rows::{self, Cells};

const FROM_FIRST: [&str; 4] = ["start", "piece", "connect_us", "accept_wait_us"];
const FROM_LAST: [&str; 3] = ["kind", "outcome", "late_ack_us"];

pub fn pieces(table: &mut Table) {
    let mut folded = Vec::new();
    for pieces in split_turns(table) {
        let whole = merge(table, &pieces);
        folded.extend(pieces.into_iter().filter(|&row| row != whole));
    }
    rows::remove(table, &folded);
}

/// For each turn in several pieces, its rows in order, up to the last that is no stream.
fn split_turns(table: &Table) -> Vec<Vec<usize>> {
    let [host, connection, seq, piece, kind] =
        ["host", "connection", "request_seq", "piece", "kind"].map(|name| Cells::of(table, name));
    let key = |row: usize| Some((host.text(row)?, connection.int(row)?, seq.int(row)?));
    let later_pieces = (0..table.rows()).filter(|&row| piece.int(row) > Some(0));
    let mut turns: HashMap<_, Vec<usize>> = later_pieces
        .filter_map(key)
        .map(|key| (key, Vec::new()))
        .collect();
    if turns.is_empty() {
        return Vec::new();
    }
    for row in 0..table.rows() {
        if let Some(pieces) = key(row).and_then(|key| turns.get_mut(&key)) {
            pieces.push(row);
        }
    }
    let trim = |mut pieces: Vec<usize>| {
        pieces.sort_by_key(|&row| piece.int(row));
        let last = pieces
            .iter()
            .rposition(|&row| kind.text(row) != Some(Kind::Stream.name()))?;
        pieces.truncate(last + 1);
        let are_distinct = pieces
            .windows(2)
            .all(|pair| piece.int(pair[0]) < piece.int(pair[1]));
        (pieces.len() > 1 && are_distinct).then_some(pieces)
    };
    turns.into_values().filter_map(trim).collect()
}

/// Folds the pieces into the longest, and gives its row.
fn merge(table: &mut Table, pieces: &[usize]) -> usize {
    let duration = Cells::of(table, "duration_us");
    let (first, last) = (pieces[0], pieces[pieces.len() - 1]);
    let whole = pieces
        .iter()
        .copied()
        .max_by_key(|&row| duration.int(row))
        .unwrap_or(first);
    let flags = Cells::of(table, "flags");
    let flags: Flags = pieces
        .iter()
        .map(|&row| Flags::from_names(flags.text(row).unwrap_or_default()))
        .collect();

    let phases = Phase::ALL
        .into_iter()
        .flat_map(|phase| Constraint::ALL.map(|constraint| constraint.phase_column(phase)));
    let additive = schema::ADDITIVE
        .iter()
        .map(|name| (*name).to_owned())
        .chain(Constraint::ALL.map(Constraint::column))
        .chain(phases);
    for name in additive {
        if let Some(column) = table.column_mut(&name) {
            let sum = pieces
                .iter()
                .filter_map(|&row| column.int(row))
                .reduce(i64::saturating_add);
            column.put(whole, sum.map_or(Value::Null, Value::Int));
        }
    }
    for (names, from) in [(&FROM_FIRST[..], first), (&FROM_LAST[..], last)] {
        for name in names {
            if let Some(column) = table.column_mut(name) {
                copy_cell(column, from, whole);
            }
        }
    }
    rows::put(table, "flags", whole, Value::Text(&flags.to_string()));
    rows::rederive(table, &[whole]);
    whole
}

fn copy_cell(column: &mut Column, from: usize, to: usize) {
    match column.get(from) {
        Value::Text(text) => {
            let text = text.to_owned();
            column.put(to, Value::Text(&text));
        }
        Value::Int(value) => column.put(to, Value::Int(value)),
        Value::Time(value) => column.put(to, Value::Time(value)),
        Value::Float(value) => column.put(to, Value::Float(value)),
        Value::Null => column.put(to, Value::Null),
    }
}
