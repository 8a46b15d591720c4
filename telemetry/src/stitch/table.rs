//! Stitches the rows of a table, which may lack any column.

use foldhash::{HashMap, HashSet};

use super::add_flags;
use crate::{
    budget::Constraint,
    cause::Cause,
    record::{Flags, Kind, SizeClass},
    schema::{self, Pieces},
    table::{Column, Table, Value},
};

/// The host, the connection, the turn, and the request's first sequence number.
type Key<Host> = (Option<Host>, [Option<i64>; 3]);

fn keys<'a>(table: &'a Table) -> impl Fn(usize) -> Key<&'a str> {
    let host = table.column("host");
    let numbers = ["connection", "turn", "request_seq"].map(|name| table.column(name));
    move |row| {
        (
            host.and_then(|host| host.text(row)),
            numbers.map(|column| column?.int(row)),
        )
    }
}

fn later_pieces(table: &Table) -> impl Iterator<Item = usize> {
    let piece = table.column("piece");
    let rows = 0..piece.map_or(0, Column::len);
    rows.filter(move |&row| piece.and_then(|piece| piece.int(row)) > Some(0))
}

/// The turns that have several pieces, for a caller that cannot hold all rows at once.
#[derive(Default)]
pub struct Turns(HashSet<Key<String>>);

impl Turns {
    /// All that it reads of a table.
    pub const COLUMNS: [&str; 5] = ["host", "connection", "turn", "request_seq", "piece"];

    pub fn note(&mut self, table: &Table) {
        let key = keys(table);
        let owned = |(host, numbers): Key<&str>| (host.map(str::to_owned), numbers);
        self.0.extend(later_pieces(table).map(key).map(owned));
    }

    /// Of `rows`, those that belong to such a turn, and then the others.
    pub fn partition(
        &self,
        table: &Table,
        rows: impl Iterator<Item = usize>,
    ) -> (Vec<usize>, Vec<usize>) {
        let key = keys(table);
        rows.partition(|&row| {
            let (host, numbers) = key(row);
            !self.0.is_empty() && self.0.contains(&(host.map(str::to_owned), numbers))
        })
    }
}

/// Leaves one row for each RPC. Streams stay in pieces: they may have no end.
pub fn table(table: &mut Table) {
    let split = split_turns(table);
    if split.is_empty() {
        return;
    }
    let mut is_kept = vec![true; table.rows()];
    let mut merged = Vec::new();
    for pieces in split {
        let whole = merge(table, &pieces);
        pieces
            .into_iter()
            .for_each(|row| is_kept[row] = row == whole);
        merged.push(whole);
    }
    rederive(table, &merged);
    table.keep(&Vec::from_iter(
        (0..is_kept.len()).filter(|&row| is_kept[row]),
    ));
}

/// For each turn in several pieces, its rows in order, up to the last that is no stream.
fn split_turns(table: &Table) -> Vec<Vec<usize>> {
    let key = keys(table);
    let mut turns: HashMap<_, Vec<usize>> = later_pieces(table)
        .map(|row| (key(row), Vec::new()))
        .collect();
    if turns.is_empty() {
        return Vec::new();
    }
    for row in 0..table.rows() {
        if let Some(pieces) = turns.get_mut(&key(row)) {
            pieces.push(row);
        }
    }
    let [piece, kind] = ["piece", "kind"].map(|name| table.column(name));
    let piece = |row: usize| piece?.int(row);
    let is_stream = |row: usize| kind.and_then(|kind| kind.text(row)) == Some(Kind::Stream.name());
    let trim = |mut pieces: Vec<usize>| {
        pieces.sort_by_key(|&row| piece(row));
        pieces.truncate(pieces.iter().rposition(|&row| !is_stream(row))? + 1);
        let are_distinct = pieces
            .windows(2)
            .all(|pair| piece(pair[0]) < piece(pair[1]));
        (pieces.len() > 1 && are_distinct).then_some(pieces)
    };
    turns.into_values().filter_map(trim).collect()
}

/// Folds the pieces into the longest, and gives its row.
fn merge(table: &mut Table, pieces: &[usize]) -> usize {
    let (first, last) = (pieces[0], pieces[pieces.len() - 1]);
    let [duration, flags] = ["duration_us", "flags"].map(|name| table.column(name));
    let longest = pieces.iter().copied().max_by_key(|&row| duration?.int(row));
    let whole = longest.unwrap_or(first);
    let flags_of = |&row: &usize| {
        Flags::from_names(flags.and_then(|flags| flags.text(row)).unwrap_or_default())
    };
    let flags = pieces.iter().map(flags_of).fold(Flags::empty(), add_flags);

    for spec in schema::columns() {
        let Some(column) = table.column_mut(&spec.name) else {
            continue;
        };
        let from = match spec.about.pieces {
            Pieces::Longest => continue,
            Pieces::First => first,
            Pieces::Last => last,
            Pieces::Sum => {
                let parts = pieces.iter().filter_map(|&row| column.int(row));
                let sum = parts.reduce(i64::saturating_add);
                column.put(whole, sum.map_or(Value::Null, Value::Int));
                continue;
            }
        };
        let cell = column.take(&[from]);
        column.put(whole, cell.get(0));
    }
    table.put("flags", whole, Value::Text(&flags.to_string()));
    whole
}

/// Recomputes the columns that follow from the sizes and budgets of some rows.
pub fn rederive(table: &mut Table, rows: &[usize]) {
    let measures = Derived::MEASURES.map(|name| table.column(name));
    let budget = Constraint::ALL.map(|constraint| table.column(&constraint.column()));
    let derive = |&row: &usize| {
        let number = |column: Option<&Column>| {
            column
                .and_then(|column| column.number(row))
                .unwrap_or_default()
        };
        Derived::new(measures.map(number), &budget.map(number))
    };
    let derived: Vec<_> = rows.iter().map(derive).collect();
    for (&row, derived) in rows.iter().zip(derived) {
        let throughput = derived.throughput_bps.map_or(Value::Null, Value::Int);
        table.put("throughput_bps", row, throughput);
        table.put("size_class", row, Value::Text(derived.size_class.name()));
        table.put("constraint", row, Value::Text(derived.constraint.name()));
    }
    rederive_cause(table, rows);
}

/// A row keeps its evidence only if it keeps its leading cause.
fn rederive_cause(table: &mut Table, rows: &[usize]) {
    let Some(named) = table.column(schema::CAUSE) else {
        return;
    };
    let columns = Cause::ALL.map(|cause| table.column(&cause.column()));
    let change = |&row: &usize| {
        let leading = Cause::leading(&columns.map(|column| column?.int(row)));
        (named.text(row)? != leading.name()).then_some((row, leading))
    };
    for (row, cause) in Vec::from_iter(rows.iter().filter_map(change)) {
        table.put(schema::CAUSE, row, Value::Text(cause.name()));
        for name in schema::EVIDENCE {
            table.put(name, row, Value::Null);
        }
    }
}

/// What follows from a row's sizes and its budget.
pub struct Derived {
    pub throughput_bps: Option<i64>,
    pub size_class: SizeClass,
    pub constraint: Constraint,
}

impl Derived {
    pub const MEASURES: [&str; 4] = [
        "request_bytes",
        "response_bytes",
        "request_transfer_us",
        "transfer_latency_us",
    ];

    /// From the values of [`Self::MEASURES`].
    pub fn new(measures: [f64; 4], budget: &[f64; Constraint::COUNT]) -> Self {
        let [request, response, request_us, response_us] = measures;
        let moving_us = request_us + response_us;
        Self {
            throughput_bps: (moving_us > 0.0)
                .then(|| (8e6 * (request + response) / moving_us) as i64),
            size_class: SizeClass::of(request as u64, response as u64),
            constraint: Constraint::leading(budget),
        }
    }
}
