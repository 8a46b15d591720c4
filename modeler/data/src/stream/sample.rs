//! A sample that keeps rare groups.
//!
//! Rows fall into strata by their sort, their constraint and their latency's power of
//! ten. All are drawn at one rate, except that a small stratum is drawn at whatever rate
//! gives it a fair part of the sample. `weight` undoes the sampling, for description.
//! [`BOOST`] lets the fit see a rare group at its size in the sample, or it would be lost
//! among the rest. `narrows sql sample` draws the same way.

use foldhash::HashMap;
use narrows_telemetry::budget::Constraint;
use polars_core::prelude::{Column, DataFrame};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;

use super::batches::Batches;
use crate::{
    class::{Side, Sort, Sorter},
    columns,
    error::Result,
    rows::{self, BOOST},
    table::{self, Cells, Type},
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
    // Sorting a row reads its words, and its latency, which is known by the budget beside it.
    let is_read = |column: &&Column| {
        let name = column.name().as_str();
        let is_latency =
            Some(name) == latency || rows::is_own_latency(name) || name.starts_with("budget_");
        is_latency || Cells::new(column).holds() == Some(Type::Text)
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
