//! Series from RPC records: how many began in each step, how long they took, and what they waited for.

use std::{collections::BTreeMap, path::PathBuf};

use narrows_causal::{FEWEST_ROWS, Grid, Series};
use narrows_data::{
    DataFrame, ReadOptions, Rows, digests,
    filter::Condition,
    rows::{self, Budgets, Sorts},
    table::{self, Cells},
};
use narrows_telemetry::{budget::Constraint, digest::TDigest, schema};

use super::error::CausalError;
use crate::error::Result;

/// Every series from the records has a name that starts so.
pub const PREFIX: &str = "rpc_";

const LATENCIES: [(&str, f64); 2] = [("latency_p50_us", 0.5), ("latency_p99_us", 0.99)];

/// Each holds a digest of latencies.
const MOST_STEPS: i64 = 500_000;

/// The conditions that apply are those on a record's columns, and those that no table had a column for.
pub fn open(
    paths: &[PathBuf],
    options: &ReadOptions,
    unused: &[Condition],
) -> Result<Rows, CausalError> {
    let is_of_records = |condition: &&Condition| {
        schema::columns()
            .iter()
            .any(|spec| condition.is_on(&spec.name))
    };
    let conditions = options
        .conditions
        .iter()
        .filter(is_of_records)
        .chain(unused)
        .cloned()
        .collect();
    let rows = Rows::open(
        paths,
        &ReadOptions {
            conditions,
            ..options.clone()
        },
    )?;
    if digests::are_in(&rows.table) {
        return Err(CausalError::Digests);
    }
    if !table::has(&rows.table, "duration_us") || rows.span.is_none() {
        return Err(CausalError::NoRpcs(paths[0].clone()));
    }
    Ok(rows)
}

/// The host drives the budget, and that makes up the latency. Left to the data, a series that measures
/// some state of the host more sharply than its own metrics do would pass for their cause.
pub fn outcomes() -> Vec<Vec<String>> {
    vec![
        Constraint::ALL
            .map(|constraint| format!("{PREFIX}{}", constraint.column()))
            .into(),
        LATENCIES.map(|(name, _)| format!("{PREFIX}{name}")).into(),
    ]
}

#[derive(Default)]
struct Interval {
    durations: TDigest,
    budget_us: [f64; Constraint::COUNT],
}

/// By whether the rows are a client's, and by slot.
type Intervals = BTreeMap<(bool, i64), Interval>;

/// Of the RPCs that were served or, if there are none, of those that were made. A step without any is a gap.
pub fn series(records: &Rows, grid: Grid) -> Result<Vec<Series>, CausalError> {
    let (first, last) = records.span.ok_or(CausalError::NoCompleteRpcs)?;
    let (first, last) = (grid.slot(first), grid.slot(last));
    if last - first > MOST_STEPS {
        return Err(CausalError::LongSpan { limit: MOST_STEPS });
    }
    let mut intervals = Intervals::new();
    let merge = |batch: Intervals| {
        for (key, own) in batch {
            let whole = intervals.entry(key).or_default();
            whole.durations.merge(&own.durations);
            whole
                .budget_us
                .iter_mut()
                .zip(own.budget_us)
                .for_each(|(sum, part)| *sum += part);
        }
        Ok(())
    };
    records.for_each(
        "summing up the RPCs",
        |table| intervals_of(&table, grid),
        merge,
    )?;
    let role = intervals
        .keys()
        .next()
        .ok_or(CausalError::NoCompleteRpcs)?
        .0;
    // The recording covers only a part of its first and last steps.
    intervals.retain(|&(own, slot), _| own == role && first < slot && slot < last);
    if intervals.len() < FEWEST_ROWS {
        return Err(CausalError::ShortSpan {
            steps: intervals.len(),
            step_us: grid.step,
        });
    }
    intervals
        .values_mut()
        .for_each(|interval| interval.durations.compress());

    let series = |name: &str, value: &dyn Fn(&Interval) -> Option<f64>| {
        let points = intervals
            .iter()
            .filter_map(|(&(_, slot), interval)| Some((grid.time(slot), value(interval)?)));
        Series {
            name: format!("{PREFIX}{name}"),
            points: points.collect(),
        }
    };
    let mut all = vec![series("per_second", &|interval| {
        Some(interval.durations.weight() * 1e6 / grid.step as f64)
    })];
    all.extend(
        LATENCIES.map(|(name, share)| series(name, &|interval| interval.durations.quantile(share))),
    );
    all.extend(Constraint::ALL.map(|constraint| {
        series(&constraint.column(), &|interval| {
            Some(interval.budget_us[constraint as usize] / interval.durations.weight())
        })
    }));
    Ok(all)
}

fn intervals_of(table: &DataFrame, grid: Grid) -> Result<Intervals, CausalError> {
    let [starts, durations] =
        ["start", rows::latency_column(table)].map(|name| Cells::of(table, name));
    let (sorts, budgets) = (Sorts::of(table), Budgets::of(table));
    let mut intervals = Intervals::new();
    for (row, weight) in rows::weights(table)?.into_iter().enumerate() {
        let counts = weight > 0.0 && sorts.is_timed(row);
        if let (true, Some(start), Some(duration)) =
            (counts, starts.int(row), durations.number(row))
        {
            let interval = intervals
                .entry((sorts.is_client(row), grid.slot(start)))
                .or_default();
            interval.durations.add(duration, weight);
            interval
                .budget_us
                .iter_mut()
                .zip(budgets.with_setup(row))
                .for_each(|(sum, part)| *sum += weight * part);
        }
    }
    Ok(intervals)
}
