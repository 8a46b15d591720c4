//! Gives records from before `latency_us` that column, from what they do have.

use narrows_telemetry::{
    budget::{Constraint, is_queue},
    record::Flags,
    units::Span,
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{Budgets, LATENCY, Sorts},
    table::{self, Cells},
};

/// They have a client's connect, and not the time of any set-up after it.
pub fn add_latency(table: &mut DataFrame) {
    let [latency, duration, connect, min_rtt] =
        [LATENCY, "duration_us", "connect_us", "min_rtt_us"].map(|name| Cells::of(table, name));
    let lacks = |&row: &usize| latency.number(row).is_none();
    let is_old = !latency.is_present() || (0..table.height()).any(|row| lacks(&row));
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
        (cause, connect_us)
    };
    let rows = || 0..table.height();
    let connects: Vec<(Constraint, i64)> = rows().map(derive).collect();
    let whole = |row: usize| Some(duration.int(row)?.saturating_add(connects[row].1));
    let mut derived = vec![table::ints(LATENCY, rows().map(whole))];
    for constraint in Constraint::ALL {
        let name = constraint.setup_column();
        let part = |&(cause, connect_us): &(Constraint, i64)| {
            Some(if cause == constraint { connect_us } else { 0 })
        };
        if connect.is_present() || table::has(table, &name) {
            derived.push(table::ints(&name, connects.iter().map(part)));
        }
    }
    let are_old: Vec<bool> = rows().map(|row| lacks(&row)).collect();
    for column in derived {
        let filled = table::choose(table, &column, |row| are_old[row]);
        table::set(table, filled);
    }
}
