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

/// Shares of the change in the slowest RPCs' mean latency, largest first.
#[derive(Debug, Default, Serialize)]
pub struct Attribution {
    pub constraints: Vec<(String, f64)>,
    pub causes: Vec<(String, f64)>,
    pub hosts: Vec<(String, f64)>,
}

pub fn attribute(data: &Dataset<'_>, latency: &str, sides: &[Vec<usize>; 2]) -> Attribution {
    let (budgets, host, cells) = (
        Budgets::of(data.table),
        Cells::of(data.table, "host"),
        Cells::of(data.table, latency),
    );
    let (mut constraints, mut hosts) = (BTreeMap::<&str, f64>::new(), BTreeMap::<&str, f64>::new());
    let mut means = [0.0; 2];
    let tails = sides.each_ref().map(|rows| {
        let p99 = data
            .values(latency, rows)
            .map(|values| values.quantile(0.99));
        let tail: Vec<usize> = rows
            .iter()
            .copied()
            .filter(|&row| cells.number(row) >= p99)
            .collect();
        let weight: f64 = tail.iter().map(|&row| data.weights[row]).sum();
        tail.into_iter().map(move |row| {
            (
                row,
                data.weights[row] / weight,
                cells.number(row).unwrap_or_default(),
            )
        })
    });
    for (side, tail) in tails.iter().enumerate() {
        for (row, share, value) in tail.clone() {
            means[side] += share * value;
            for (constraint, part) in Constraint::ALL.into_iter().zip(budgets.with_setup(row)) {
                *constraints.entry(constraint.name()).or_default() +=
                    share * part * if side == 0 { -1.0 } else { 1.0 };
            }
        }
    }
    // The change is the slower tail's excess over the faster one's mean, and each host owns its rows' part.
    let slower = usize::from(means[1] > means[0]);
    for (row, share, value) in tails[slower].clone() {
        if let Some(host) = host.text(row) {
            *hosts.entry(host).or_default() += share * (value - means[1 - slower]);
        }
    }
    let change = means[1] - means[0];
    Attribution {
        constraints: ranked(constraints, change),
        causes: ranked(
            shifts(
                data,
                tails
                    .map(|tail| tail.map(|(row, ..)| row).collect())
                    .each_ref(),
            ),
            change,
        ),
        hosts: ranked(hosts, change.abs()),
    }
}

/// How many microseconds each cause added to the mean latency, where that is a notable part of its change.
pub fn by_cause(data: &Dataset<'_>, sides: &[Vec<usize>; 2]) -> Vec<(String, f64)> {
    let shifts = shifts(data, sides.each_ref());
    let change: f64 = shifts.values().sum();
    let shares = ranked(shifts, change).into_iter();
    shares
        .map(|(cause, share)| (cause, share * change))
        .collect()
}

/// Each cause's mean in the later rows, less its mean in the earlier.
fn shifts(data: &Dataset<'_>, sides: [&Vec<usize>; 2]) -> BTreeMap<&'static str, f64> {
    let [before, after] = sides.map(|rows| {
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
