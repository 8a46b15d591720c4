//! Reads the record's columns out of a table that may lack any of them.

use anyhow::{Result, bail};
use narrows_telemetry::{
    budget::Constraint,
    record::{Flags, Kind, Outcome, Role, SizeClass},
    table::{Column, Table, Value},
};

/// A column, which reads as null if it is absent.
#[derive(Clone, Copy)]
pub struct Cells<'a>(Option<&'a Column>);

impl<'a> Cells<'a> {
    pub fn of(table: &'a Table, name: &str) -> Self {
        Self(table.column(name))
    }

    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn int(self, row: usize) -> Option<i64> {
        self.0?.int(row)
    }

    pub fn number(self, row: usize) -> Option<f64> {
        self.0?.number(row).filter(|value| value.is_finite())
    }

    pub fn text(self, row: usize) -> Option<&'a str> {
        self.0?.text(row)
    }
}

/// The nine columns of the time budget.
#[derive(Clone, Copy)]
pub struct Budgets<'a>([Cells<'a>; Constraint::COUNT]);

impl<'a> Budgets<'a> {
    pub fn of(table: &'a Table) -> Self {
        Self(Constraint::ALL.map(|constraint| Cells::of(table, &constraint.column())))
    }

    pub fn is_present(&self) -> bool {
        self.0.iter().any(|cells| cells.is_present())
    }

    /// In microseconds.
    pub fn parts(&self, row: usize) -> [f64; Constraint::COUNT] {
        self.0
            .map(|cells| cells.number(row).unwrap_or_default().max(0.0))
    }
}

/// Takes some rows out of a table, and keeps the others in order.
pub fn remove(table: &mut Table, rows: &[usize]) {
    if rows.is_empty() {
        return;
    }
    let mut is_kept = vec![true; table.rows()];
    rows.iter().for_each(|&row| is_kept[row] = false);
    let kept: Vec<usize> = (0..table.rows()).filter(|&row| is_kept[row]).collect();
    table.keep(&kept);
}

/// Sets a cell, if the table has that column.
pub fn put(table: &mut Table, name: &str, row: usize, value: Value<'_>) {
    if let Some(column) = table.column_mut(name) {
        column.put(row, value);
    }
}

/// Recomputes the columns that follow from the sizes and budgets of some rows.
pub fn rederive(table: &mut Table, rows: &[usize]) {
    let names = [
        "request_bytes",
        "response_bytes",
        "request_transfer_us",
        "transfer_latency_us",
    ];
    let (cells, budgets) = (names.map(|name| Cells::of(table, name)), Budgets::of(table));
    let derive = |&row: &usize| {
        let [request, response, request_us, response_us] =
            cells.map(|cells| cells.number(row).unwrap_or_default());
        let moving_us = request_us + response_us;
        let throughput = (moving_us > 0.0).then(|| (8e6 * (request + response) / moving_us) as i64);
        (
            throughput,
            SizeClass::of(request as u64, response as u64),
            Constraint::leading(&budgets.parts(row)),
        )
    };
    let derived: Vec<_> = rows.iter().map(derive).collect();
    for (&row, (throughput, size_class, constraint)) in rows.iter().zip(derived) {
        put(
            table,
            "throughput_bps",
            row,
            throughput.map_or(Value::Null, Value::Int),
        );
        put(table, "size_class", row, Value::Text(size_class.name()));
        put(table, "constraint", row, Value::Text(constraint.name()));
    }
}

/// How many RPCs each row stands for. A row without a weight stands for itself.
pub fn weights(table: &Table) -> Result<Vec<f64>> {
    let column = table.column("weight");
    let weight = |row: usize| match column.map_or(Value::Null, |column| column.get(row)) {
        Value::Null => Ok(1.0),
        Value::Int(weight @ 0..) => Ok(weight as f64),
        Value::Float(weight) if weight >= 0.0 && weight.is_finite() => Ok(weight),
        other => bail!(
            "row {} has the weight {other}, and weights are numbers from zero up",
            row + 1
        ),
    };
    (0..table.rows()).map(weight).collect()
}

/// What sort of turn each row is. A table without these columns holds plain, complete RPCs.
#[derive(Clone, Copy)]
pub struct Sorts<'a> {
    role: Cells<'a>,
    kind: Cells<'a>,
    outcome: Cells<'a>,
    flags: Cells<'a>,
}

impl<'a> Sorts<'a> {
    pub fn of(table: &'a Table) -> Self {
        let [role, kind, outcome, flags] =
            ["role", "kind", "outcome", "flags"].map(|name| Cells::of(table, name));
        Self {
            role,
            kind,
            outcome,
            flags,
        }
    }

    /// A joined row is its server's.
    pub fn is_client(&self, row: usize) -> bool {
        self.role.text(row) == Some(Role::Client.name())
    }

    pub fn flags(&self, row: usize) -> Flags {
        self.flags
            .text(row)
            .filter(|names| !names.is_empty())
            .map_or(Flags::empty(), Flags::from_names)
    }

    /// Only plain RPCs feed counts and latency percentiles.
    pub fn is_plain(&self, row: usize) -> bool {
        let is_other = |kind: &str| kind == Kind::Multiplexed.name() || kind == Kind::Stream.name();
        !self.kind.text(row).is_some_and(is_other) && !self.flags(row).contains(Flags::SETUP)
    }

    pub fn has_failed(&self, row: usize) -> bool {
        let failures = [Outcome::Reset, Outcome::Unanswered, Outcome::ConnectFailed];
        self.outcome
            .text(row)
            .is_some_and(|outcome| failures.iter().any(|failure| failure.name() == outcome))
    }
}

/// At most `most` of `rows`, spread over all of them. The golden ratio's steps
/// fall in with no period that the rows may have.
pub fn thin(rows: &[usize], most: usize) -> Vec<usize> {
    if rows.len() <= most {
        return rows.to_vec();
    }
    let stretch = rows.len() as f64 / most as f64;
    let pick = |index: usize| {
        (index as f64 + (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()) * stretch
    };
    (0..most)
        .map(|index| rows[(pick(index) as usize).min(rows.len() - 1)])
        .collect()
}
