//! Reads the record's columns out of a table that may lack any of them.

use narrows_telemetry::{
    budget::Constraint,
    record::SizeClass,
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

/// Sets a cell, if the table has that column.
pub fn put(table: &mut Table, name: &str, row: usize, value: Value<'_>) {
    if let Some(column) = table.column_mut(name) {
        column.put(row, value);
    }
}

/// Recomputes the columns that follow from a row's sizes and budget.
pub fn rederive(table: &mut Table, row: usize) {
    let count = |name: &str| Cells::of(table, name).int(row).unwrap_or_default().max(0) as u64;
    let (request, response) = (count("request_bytes"), count("response_bytes"));
    let moving_us = count("request_transfer_us") + count("transfer_latency_us");
    let throughput =
        (moving_us > 0).then(|| (8e6 * (request + response) as f64 / moving_us as f64) as i64);
    let constraint = Constraint::leading(&Budgets::of(table).parts(row));
    put(
        table,
        "throughput_bps",
        row,
        throughput.map_or(Value::Null, Value::Int),
    );
    put(
        table,
        "size_class",
        row,
        Value::Text(SizeClass::of(request, response).name()),
    );
    put(table, "constraint", row, Value::Text(constraint.name()));
}
