//! Has detailed rows stand for the light rows that are like them.
//!
//! A light row has an RPC's times and sizes, and of what it waited for only a lost packet or a black hole. Otherwise, where RPCs of the same
//! service, class and latency were detailed at about that time, its weight moves to them. Counts stay
//! as they were, and latencies within a step. Any other light row stays. It is `unknown`, unless it lies
//! [`between`] two detailed rows that agree.

mod between;
mod class;
mod unpaired;

use foldhash::HashMap;
use narrows_telemetry::{cause::Cause, record::Flags, schema};
use polars_core::prelude::DataFrame;

use self::class::{Class, Classes, PASSES, Pass, WIDEST};
use crate::{
    rows::{CauseTimes, Sorts},
    table::{self, Cells, Texts, Type},
    time::TimeRange,
};

/// What becomes of each row.
struct Fates {
    weights: Vec<i64>,
    /// Whether its weight is a count, rather than an estimate.
    are_counts: Vec<bool>,
    merged: Vec<usize>,
    /// Light rows that stay, each with the detailed row whose causes it takes.
    explained: Vec<(usize, usize)>,
}

/// Rows outside `time` are left alone.
pub fn merge(table: &mut DataFrame, time: TimeRange) {
    let sorts = Sorts::of(table);
    let has_light =
        table::has(table, schema::TIER) && (0..table.height()).any(|row| sorts.is_light(row));
    if !has_light || Cells::of(table, "weight").holds() != Some(Type::Int) {
        return;
    }
    let [start, weight] = ["start", "weight"].map(|name| Cells::of(table, name));
    let takes_part = |&row: &usize| {
        weight.int(row) > Some(0) && start.int(row).is_some_and(|at| time.meets(at, at))
    };
    let unpaired = unpaired::joined_rows(table);
    let (mut light, detailed): (Vec<usize>, Vec<usize>) = (0..table.height())
        .filter(takes_part)
        .partition(|row| sorts.is_light(*row) || unpaired.contains_key(row));
    let causes = CauseTimes::of(table);
    light.retain(|&row| !matches!(causes.leading(row), Cause::PacketLoss | Cause::Mtu));
    let fates = Fates::of(&Classes::new(table, &unpaired), light, &detailed);

    let flags = |row: usize| {
        let mut flags = sorts.flags(row);
        flags.set(
            Flags::POOLED,
            fates.are_counts[row] && fates.weights[row] > 1,
        );
        Some(flags)
    };
    let flags = table::categorical("flags", &Texts::from_keys((0..table.height()).map(flags)));
    table::set(table, flags);
    table::set(
        table,
        table::ints("weight", fates.weights.into_iter().map(Some)),
    );
    between::copy_shares(table, &fates.explained);
    table::remove_rows(table, &fates.merged);
}

/// The weighted time of the light rows that have no cause, and of all rows.
pub fn time_us(table: &DataFrame) -> [f64; 2] {
    let (weight, sorts) = (Cells::of(table, "weight"), Sorts::of(table));
    let (causes, mut sums) = (CauseTimes::of(table), [0.0; 2]);
    for row in 0..table.height() {
        let time_us = weight.number(row).unwrap_or(1.0) * sorts.time_us(row);
        sums[0] +=
            time_us * f64::from(sorts.is_light(row) && causes.leading(row) == Cause::Unknown);
        sums[1] += time_us;
    }
    sums
}

impl Fates {
    fn of(classes: &Classes<'_>, light: Vec<usize>, detailed: &[usize]) -> Self {
        let (rows, weight) = (
            0..classes.table.height(),
            Cells::of(classes.table, "weight"),
        );
        let weights = Vec::from_iter(rows.clone().map(|row| weight.int(row).unwrap_or(1)));
        let mut fates = Self {
            are_counts: rows
                .map(|row| weights[row] == 1 || classes.is_pooled(row))
                .collect(),
            weights,
            merged: Vec::new(),
            explained: Vec::new(),
        };
        let left = PASSES.into_iter().fold(light, |light, pass| {
            fates.merge_alike(classes, pass, light, detailed)
        });
        fates.keep_ends(classes);
        fates.explain(classes, &left, detailed);
        fates
    }

    /// Gives the light rows that no detailed row is like.
    fn merge_alike(
        &mut self,
        classes: &Classes<'_>,
        pass: Pass,
        mut light: Vec<usize>,
        detailed: &[usize],
    ) -> Vec<usize> {
        // The light rows and the detailed ones of each class.
        let mut members = HashMap::<Class<'_>, [Vec<usize>; 2]>::default();
        let may_move =
            |&mut row: &mut usize| pass.1 || classes.is_pooled(row) || classes.is_in_server(row);
        for row in light.extract_if(.., may_move) {
            members.entry(classes.of(row, pass)).or_default()[0].push(row);
        }
        for &row in detailed {
            if let Some([_, alike]) = members.get_mut(&classes.of(row, pass)) {
                alike.push(row);
            }
        }
        for [givers, takers] in members.into_values() {
            match takers.is_empty() {
                true => light.extend(givers),
                false => self.give(&givers, &takers),
            }
        }
        light
    }

    /// A rate is over the time from a service's first row to its last, so those stay, with no weight.
    fn keep_ends(&mut self, classes: &Classes<'_>) {
        let start = Cells::of(classes.table, "start");
        let mut ends = HashMap::<_, [(Option<i64>, usize); 2]>::default();
        for &row in &self.merged {
            let (own, Class { names, port, .. }) = ((start.int(row), row), classes.of(row, WIDEST));
            let [first, last] = ends.entry((names, port)).or_insert([own; 2]);
            (*first, *last) = (own.min(*first), own.max(*last));
        }
        ends.into_values()
            .flatten()
            .for_each(|(_, row)| self.weights[row] = 0);
        self.merged.retain(|&row| self.weights[row] > 0);
    }

    fn explain(&mut self, classes: &Classes<'_>, light: &[usize], detailed: &[usize]) {
        let mut members = HashMap::<_, [Vec<usize>; 2]>::default();
        for &row in light {
            members.entry(classes.of_any_latency(row)).or_default()[0].push(row);
        }
        for &row in detailed {
            if let Some([_, alike]) = members.get_mut(&classes.of_any_latency(row)) {
                alike.push(row);
            }
        }
        for [light, detailed] in members.into_values() {
            self.explained
                .extend(between::pairs(classes.table, &light, detailed));
        }
    }

    fn give(&mut self, givers: &[usize], takers: &[usize]) {
        let total = givers
            .iter()
            .fold(0, |sum: i64, &row| sum.saturating_add(self.weights[row]));
        let is_count = givers.iter().all(|&row| self.are_counts[row]);
        let (each, rest) = (total / takers.len() as i64, total % takers.len() as i64);
        for (index, &row) in (0..).zip(takers) {
            self.weights[row] = self.weights[row].saturating_add(each + i64::from(index < rest));
            self.are_counts[row] &= is_count;
        }
        self.merged.extend(givers);
    }
}
