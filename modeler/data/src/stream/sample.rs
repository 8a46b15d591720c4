//! A sample that keeps rare groups.
//!
//! Rows fall into strata by their sort, their constraint and their latency's power of
//! ten. All are drawn at one rate, except that a small stratum is drawn at whatever rate
//! gives it a fair part of the sample. `weight` undoes the sampling, for description.
//! [`BOOST`] lets the fit see a rare group at its size in the sample, or it would be lost
//! among the rest. `narrows sql sample` draws the same way.

use foldhash::HashMap;
use narrows_telemetry::{budget::Constraint, schema};
use polars_core::prelude::{Column, DataFrame};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;

use super::batches::Batches;
use crate::{
    class::{Side, Sort, Sorter},
    columns,
    error::Result,
    rows::{self, BOOST},
    table::{self, Cells},
};

pub const USUAL_ROWS: usize = 500_000;

/// A stratum gets at least this share of the sample's size, if it has the rows.
pub const STRATUM_SHARE: f64 = 0.005;

/// Those floors add up to no more than this share.
pub const FLOORS_SHARE: f64 = 0.5;

type Stratum = ((Side, Sort), Option<Constraint>, Option<i32>);

fn strata(table: &DataFrame, latency: Option<&str>) -> impl Iterator<Item = Stratum> {
    let (sorter, constraint) = (Sorter::of(table), Cells::of(table, "constraint"));
    let latency = latency.map(|name| Cells::of(table, name));
    (0..table.height()).map(move |row| {
        let value = latency
            .and_then(|cells| cells.number(row))
            .filter(|&value| value > 0.0);
        (
            sorter.sort(row),
            constraint.text(row).and_then(Constraint::from_name),
            value.map(|value| value.log10().floor() as i32),
        )
    })
}

pub(super) fn draw(batches: &Batches, rows: usize, seed: u64) -> Result<DataFrame> {
    let latency = columns::likely_latency(&batches.columns);
    let count = |table: &DataFrame| {
        let mut sizes = HashMap::<Stratum, usize>::default();
        strata(table, latency).for_each(|stratum| *sizes.entry(stratum).or_default() += 1);
        sizes
    };
    let mut sizes = HashMap::<Stratum, usize>::default();
    let is_read = |column: &&Column| {
        let name = column.name().as_str();
        Some(name) == latency || name == "constraint" || Sorter::COLUMNS.contains(&name)
    };
    batches.for_each_with(
        &table::from_columns(
            batches.columns.height(),
            batches.columns.columns().iter().filter(is_read).cloned(),
        ),
        "counting the rows of each kind",
        |_, table| Ok(count(&table)),
        |own| -> Result<()> {
            own.into_iter()
                .for_each(|(stratum, size)| *sizes.entry(stratum).or_default() += size);
            Ok(())
        },
    )?;

    let wanted = (batches.most_held / 2).clamp(1, USUAL_ROWS) as f64;
    let usual = (wanted / rows as f64).min(1.0);
    let floor = wanted * STRATUM_SHARE.min(FLOORS_SHARE / sizes.len() as f64);
    batches.gather("sampling", |batch, table| {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed ^ (batch as u64) << 32);
        let chances = strata(&table, latency)
            .map(|stratum| (floor / sizes[&stratum] as f64).clamp(usual, 1.0));
        let (drawn, chances): (Vec<usize>, Vec<f64>) = chances
            .enumerate()
            .filter(|&(_, chance)| rng.gen_bool(chance))
            .unzip();
        let (weights, boosts) = (rows::weights(&table)?, Cells::of(&table, BOOST));
        let each = || drawn.iter().zip(&chances);
        let mut sample = table::take(&table, &drawn);
        let weight = |(&row, chance): (&usize, &f64)| Some(weights[row] / chance);
        table::set(&mut sample, table::floats("weight", each().map(weight)));
        let boost = |(&row, chance): (&usize, &f64)| {
            Some(boosts.number(row).unwrap_or(1.0) * chance / usual)
        };
        table::set(&mut sample, table::floats(BOOST, each().map(boost)));
        Ok(sample)
    })
}

/// A sample by time has at least this many stretches. They are as long as that allows, up to a minute.
const FEWEST_STRETCHES: i64 = 8;
const LONGEST_STRETCH_US: i64 = 60_000_000;

/// Every row of evenly spaced stretches of time, and with no weight the calls of the next quarter of a stretch.
pub(super) fn draw_stretches(
    batches: &Batches,
    rows: usize,
    (first, last): (i64, i64),
) -> Result<DataFrame> {
    let one_in = rows.div_ceil((batches.most_held / 2).clamp(1, USUAL_ROWS)) as i64;
    let stretch_us =
        (last.saturating_sub(first) / (FEWEST_STRETCHES * one_in)).clamp(1, LONGEST_STRETCH_US);
    batches.gather("sampling", |_, table| {
        let [start, parent] = ["start", schema::PARENT].map(|name| Cells::of(&table, name));
        let weights = rows::weights(&table)?;
        let weighted =
            |row: usize| match start.int(row)?.saturating_sub(first) % (stretch_us * one_in) {
                offset if offset < stretch_us => Some((row, Some(weights[row] * one_in as f64))),
                offset if offset < stretch_us + stretch_us / 4 => {
                    parent.text(row).map(|_| (row, Some(0.0)))
                }
                _ => None,
            };
        let (drawn, weights): (Vec<usize>, Vec<_>) =
            (0..table.height()).filter_map(weighted).unzip();
        let mut sample = table::take(&table, &drawn);
        table::set(&mut sample, table::floats("weight", weights));
        Ok(sample)
    })
}
