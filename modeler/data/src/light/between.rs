//! Explains a light row by the detailed rows on either side of it in latency.
//!
//! Waits for a lock, a CPU or lost packets vary too widely for a few detailed RPCs to cover every step of latency. If the next
//! quicker and the next slower of a service's waited for the same thing, so most likely did this one. It keeps its own times.

use narrows_telemetry::{
    budget::{Constraint, Phase},
    cause::Cause,
    schema,
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{CauseTimes, LATENCY},
    table::{self, Cells},
};

/// Each of the two must be within this factor of it.
const NEAR: f64 = 3.0;

/// For some of the `light` rows, the nearer of the two.
pub fn pairs(table: &DataFrame, light: &[usize], mut detailed: Vec<usize>) -> Vec<(usize, usize)> {
    let (cells, causes) = (Cells::of(table, LATENCY), CauseTimes::of(table));
    let latency = |row: usize| cells.number(row).unwrap_or_default();
    detailed.sort_by(|&one, &other| latency(one).total_cmp(&latency(other)));
    let pair = |&row: &usize| {
        let above = detailed.partition_point(|&other| latency(other) < latency(row));
        let (quicker, slower) = (detailed[above.checked_sub(1)?], *detailed.get(above)?);
        let factors = [
            latency(row) / latency(quicker),
            latency(slower) / latency(row),
        ];
        let cause = causes.leading(quicker);
        let agree = cause != Cause::Unknown && cause == causes.leading(slower);
        let nearer = if factors[0] < factors[1] {
            quicker
        } else {
            slower
        };
        (agree && factors.iter().all(|&factor| factor <= NEAR)).then_some((row, nearer))
    };
    light.iter().filter_map(pair).collect()
}

/// Divides the first row of each pair's times as the second's are divided, and gives it that one's names.
pub fn copy_shares(table: &mut DataFrame, pairs: &[(usize, usize)]) {
    if pairs.is_empty() {
        return;
    }
    let of_phase = |phase: Phase| Constraint::ALL.map(|constraint| constraint.phase_column(phase));
    for parts in Phase::ALL.map(of_phase) {
        divide(table, &parts, pairs);
    }
    divide(table, &Constraint::ALL.map(Constraint::column), pairs);
    divide(table, &Cause::ALL.map(Cause::column), pairs);

    // A light row lacks the last two, which would set it apart for no reason.
    let names = ["constraint", schema::CAUSE, "dscp", "congestion_control"]
        .into_iter()
        .chain(schema::EVIDENCE);
    table::copy_cells(table, names, pairs);
}

/// The sum of `parts` stays as it was in every row.
fn divide(table: &mut DataFrame, parts: &[String], pairs: &[(usize, usize)]) {
    let present = Vec::from_iter(parts.iter().filter(|name| table::has(table, name)));
    let columns = Vec::from_iter(present.iter().map(|name| Cells::of(table, name)));
    let total = |row: usize| {
        columns
            .iter()
            .filter_map(|cells| cells.number(row))
            .sum::<f64>()
    };
    // Running sums are rounded, so that the errors cancel.
    let mut running = Vec::from_iter(
        pairs
            .iter()
            .map(|&(row, like)| (total(row) / total(like), 0.0)),
    );
    for name in present {
        let cells = Cells::of(table, name);
        let mut values = Vec::from_iter(
            (0..cells.len()).map(|row| cells.number(row).map(|micros| micros as i64)),
        );
        for (&(row, like), (scale, sum)) in pairs
            .iter()
            .zip(&mut running)
            .filter(|(_, (scale, _))| scale.is_finite())
        {
            let before: f64 = *sum;
            *sum += *scale * cells.number(like).unwrap_or_default();
            values[row] = Some((sum.round() - before.round()) as i64);
        }
        table::set(table, table::ints(name, values));
    }
}
