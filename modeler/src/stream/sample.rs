//! A sample that keeps rare groups.
//!
//! Rows fall into strata by their sort, their constraint and their latency's power of
//! ten. All are drawn at one rate, except that a small stratum is drawn at whatever rate
//! gives it a fair part of the sample. `weight` undoes the sampling, for description.
//! [`BOOST`] lets the fit see a rare group at its size in the sample, or it would be lost
//! among the rest. `narrows sql sample` draws the same way.

use anyhow::Result;
use foldhash::HashMap;
use narrows_telemetry::{
    budget::Constraint,
    table::{Column, Table},
};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;

use super::Rows;
use crate::{
    columns,
    model::{Side, Sort, Sorter},
    rows::{self, Cells},
};

/// The column that says how many times likelier than usual a row was to be drawn.
pub const BOOST: &str = "sample_boost";

pub const USUAL_ROWS: usize = 500_000;

/// A stratum gets at least this share of the sample's size, if it has the rows.
pub const STRATUM_SHARE: f64 = 0.005;

/// Those floors add up to no more than this share.
pub const FLOORS_SHARE: f64 = 0.5;

type Stratum = ((Side, Sort), Option<Constraint>, Option<i32>);

fn strata(table: &Table, latency: Option<&str>) -> impl Iterator<Item = Stratum> {
    let (sorter, constraint) = (Sorter::of(table), Cells::of(table, "constraint"));
    let latency = latency.map(|name| Cells::of(table, name));
    (0..table.rows()).map(move |row| {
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

pub(super) fn draw(rows: &Rows, most: usize, seed: u64) -> Result<Table> {
    let latency = columns::likely_latency(&rows.input.table);
    let count = |table: &Table| {
        let mut sizes = HashMap::<Stratum, usize>::default();
        strata(table, latency).for_each(|stratum| *sizes.entry(stratum).or_default() += 1);
        sizes
    };
    let mut sizes = HashMap::<Stratum, usize>::default();
    rows.for_each(
        |_, table| Ok(count(&table)),
        |own| {
            own.into_iter()
                .for_each(|(stratum, size)| *sizes.entry(stratum).or_default() += size);
            Ok(())
        },
    )?;

    let wanted = most.clamp(1, USUAL_ROWS) as f64;
    let usual = (wanted / rows.count as f64).min(1.0);
    let floor = wanted * STRATUM_SHARE.min(FLOORS_SHARE / sizes.len() as f64);
    rows.gather(|batch, table| {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed ^ (batch as u64) << 32);
        let chances = strata(&table, latency)
            .map(|stratum| (floor / sizes[&stratum] as f64).clamp(usual, 1.0));
        let (drawn, chances): (Vec<usize>, Vec<f64>) = chances
            .enumerate()
            .filter(|&(_, chance)| rng.gen_bool(chance))
            .unzip();
        let (weights, boosts) = (rows::weights(&table)?, Cells::of(&table, BOOST));
        let each = || drawn.iter().zip(&chances);
        let mut sample = table.take(&drawn);
        sample.set(
            "weight",
            Column::Float(each().map(|(&row, chance)| weights[row] / chance).collect()),
        );
        let boost =
            |(&row, chance): (&usize, &f64)| boosts.number(row).unwrap_or(1.0) * chance / usual;
        sample.set(BOOST, Column::Float(each().map(boost).collect()));
        Ok(sample)
    })
}
