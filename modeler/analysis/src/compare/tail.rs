//! What accounts for a change in p99: the slowest 1% of each side, by constraint, by cause and by host.

use std::collections::BTreeMap;

use narrows_data::{
    rows::{Budgets, CauseTimes},
    table::Cells,
};
use narrows_telemetry::{budget::Constraint, cause::Cause};
use serde::Serialize;

use crate::dataset::Dataset;

/// Parts of the change under this share are left out.
const NOTABLE: f64 = 0.1;

/// Shares of the change in p99, largest first.
#[derive(Debug, Default, Serialize)]
pub struct Attribution {
    pub constraints: Vec<(String, f64)>,
    pub causes: Vec<(String, f64)>,
    pub hosts: Vec<(String, f64)>,
}

/// Each RPC of a tail is scaled to its side's p99, so that one very long RPC counts for no more than another.
pub fn attribute(data: &Dataset<'_>, latency: &str, sides: &[Vec<usize>; 2]) -> Attribution {
    let (budgets, times) = (Budgets::of(data.table), CauseTimes::of(data.table));
    let [host, cells] = ["host", latency].map(|name| Cells::of(data.table, name));
    let p99s = sides.each_ref().map(|rows| {
        data.values(latency, rows)
            .map_or(0.0, |values| values.quantile(0.99))
    });
    let change = p99s[1] - p99s[0];
    let [mut constraints, mut causes, mut hosts] = [(); 3].map(|()| BTreeMap::<&str, f64>::new());
    for ((rows, p99), sign) in sides.iter().zip(p99s).zip([-1.0, 1.0]) {
        let tail = rows
            .iter()
            .filter_map(|&row| Some((row, cells.number(row).filter(|&value| value >= p99)?)));
        let weight: f64 = tail.clone().map(|(row, _)| data.weights[row]).sum();
        for (row, value) in tail {
            let share = data.weights[row] / weight;
            let scale = sign * share * if value > 0.0 { p99 / value } else { 0.0 };
            for (constraint, part) in Constraint::ALL.into_iter().zip(budgets.with_setup(row)) {
                *constraints.entry(constraint.name()).or_default() += scale * part;
            }
            for (cause, part) in Cause::ALL.into_iter().zip(times.parts(row)) {
                *causes.entry(cause.name()).or_default() += scale * part;
            }
            // Each host owns its rows' part of the slower tail.
            if let Some(host) = host.text(row).filter(|_| sign * change > 0.0) {
                *hosts.entry(host).or_default() += share;
            }
        }
    }
    Attribution {
        constraints: ranked(constraints, change),
        causes: ranked(causes, change),
        hosts: ranked(hosts, 1.0),
    }
}

/// How many microseconds each cause added to the mean latency, where that is a notable part of its change.
pub fn by_cause(data: &Dataset<'_>, sides: &[Vec<usize>; 2]) -> Vec<(String, f64)> {
    let shifts = shifts(data, sides);
    let change: f64 = shifts.values().sum();
    let shares = ranked(shifts, change).into_iter();
    shares
        .map(|(cause, share)| (cause, share * change))
        .collect()
}

/// Each cause's mean in the later rows, less its mean in the earlier.
fn shifts(data: &Dataset<'_>, sides: &[Vec<usize>; 2]) -> BTreeMap<&'static str, f64> {
    let [before, after] = sides.each_ref().map(|rows| {
        let weight: f64 = rows.iter().map(|&row| data.weights[row]).sum();
        let shares = rows.iter().map(|&row| (row, data.weights[row] / weight));
        CauseTimes::of(data.table).sums(&Vec::from_iter(shares))
    });
    let shift = |cause: Cause| (cause.name(), after[cause as usize] - before[cause as usize]);
    Cause::ALL.map(shift).into()
}

fn ranked(parts: BTreeMap<&str, f64>, whole: f64) -> Vec<(String, f64)> {
    let shares = parts
        .into_iter()
        .map(|(name, part)| (name.to_owned(), part / whole));
    let mut shares: Vec<(String, f64)> = shares
        .filter(|&(_, share)| share >= NOTABLE && share.is_finite())
        .collect();
    shares.sort_by(|one, other| other.1.total_cmp(&one.1));
    shares
}
