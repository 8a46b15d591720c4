//! Gives records from before `latency_us` that column, from what they do have.

use narrows_telemetry::{
    budget::{Constraint, is_queue},
    record::Flags,
    table::{Column, Table, Value},
    units::Span,
};

use crate::rows::{Budgets, Cells, LATENCY, Sorts};

/// They have a client's connect, and not the time of any set-up after it.
pub fn add_latency(table: &mut Table) {
    let [latency, duration, connect, min_rtt] =
        [LATENCY, "duration_us", "connect_us", "min_rtt_us"].map(|name| Cells::of(table, name));
    let lacks = |&row: &usize| latency.number(row).is_none();
    let is_old = !latency.is_present() || (0..table.rows()).any(|row| lacks(&row));
    if !duration.is_present() || !Budgets::of(table).is_present() || !is_old {
        return;
    }
    let sorts = Sorts::of(table);
    let derive = |row: usize| {
        let connect_us = connect
            .int(row)
            .filter(|_| !sorts.flags(row).contains(Flags::SETUP));
        let (connect_us, min_rtt_us) = (
            connect_us.unwrap_or_default().max(0),
            min_rtt.int(row).unwrap_or_default(),
        );
        let [took, minimum] =
            [connect_us, min_rtt_us].map(|micros| Span::micros(micros.unsigned_abs()));
        let cause = if is_queue(took - minimum, minimum) {
            Constraint::Unknown
        } else {
            Constraint::Delay
        };
        let latency = match duration.int(row) {
            Some(duration_us) => Value::Int(duration_us.saturating_add(connect_us)),
            None => duration.number(row).map_or(Value::Null, |micros| {
                Value::Float(micros + connect_us as f64)
            }),
        };
        (row, latency, cause, connect_us)
    };
    let derived: Vec<_> = (0..table.rows()).filter(lacks).map(derive).collect();
    let setup = Constraint::ALL.map(Constraint::setup_column);
    let added = setup
        .iter()
        .map(String::as_str)
        .filter(|_| connect.is_present());
    let nulls = Column::Int(std::iter::empty().collect());
    for name in [LATENCY].into_iter().chain(added).collect::<Vec<_>>() {
        if table.column(name).is_none() {
            table.set(name, nulls.nulls(table.rows()));
        }
    }
    if let Some(column) = table.column_mut(LATENCY) {
        derived
            .iter()
            .for_each(|&(row, latency, ..)| column.put(row, latency));
    }
    for (constraint, name) in Constraint::ALL.into_iter().zip(&setup) {
        let Some(column) = table.column_mut(name) else {
            continue;
        };
        for &(row, _, cause, connect_us) in &derived {
            column.put(
                row,
                Value::Int(if cause == constraint { connect_us } else { 0 }),
            );
        }
    }
}
