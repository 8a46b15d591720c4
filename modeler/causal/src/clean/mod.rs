//! From series as they were read to metrics that can be compared (CloudScape III.C and V.B).

mod counters;
mod gaps;
mod grid;
mod metric;

use std::{collections::BTreeMap, fmt};

use narrows_mixture::thin;
use rand::SeedableRng;
use rayon::prelude::*;

pub use self::{grid::Grid, metric::Metric};
use crate::{Error, Options, Random, correlate, regress::covariance};

pub const FEWEST_ROWS: usize = 30;

/// More rows change no edge that is strong enough to report, so longer series are thinned.
const MOST_ROWS: usize = 20_000;
const MOST_CELLS: usize = 200_000_000;

pub const MOST_LAGS: usize = 30;

/// Nothing looks further back than this, so a longer outage is cut short.
const LONGEST_OUTAGE: i64 = 2 * MOST_LAGS as i64;

/// Relative spreads that are only rounding. A rate has that of its counter and of its clock.
const CONSTANT_LEVEL: f64 = 1e-13;
const CONSTANT_RATE: f64 = 1e-6;
const COPY_CORRELATION: f64 = 1.0 - 1e-10;

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    /// In order of time, with no point for a gap.
    pub points: Vec<(i64, f64)>,
}

/// Why a series is not on the map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Constant,
    Sparse,
    CopyOf(String),
    Crowded,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant => write!(out, "constant, or rising at a constant rate"),
            Self::Sparse => write!(out, "missing from over half of the rows"),
            Self::CopyOf(name) => write!(out, "a copy of {name}"),
            Self::Crowded => write!(
                out,
                "past the limit on metrics, and among the least correlated"
            ),
        }
    }
}

pub struct Cleaned {
    /// In an order that their values alone decide.
    pub metrics: Vec<Metric>,
    /// The positions in each metric's values that are to be explained.
    pub rows: Vec<usize>,
    /// The grid's slot at each position.
    pub slots: Vec<i64>,
    pub left_out: Vec<(String, Reason)>,
}

/// A series' name, whether it is a counter, and its value in each slot that has one.
type Binned = (String, bool, Vec<(i64, f64)>);

pub fn clean(series: Vec<Series>, grid: Grid, options: &Options) -> Result<Cleaned, Error> {
    let bin = |Series { name, mut points }: Series| {
        points.retain(|(_, value)| value.is_finite());
        let rates = counters::rates(&points);
        (
            name,
            rates.is_some(),
            grid.bin(rates.as_ref().unwrap_or(&points)),
        )
    };
    let binned: Vec<Binned> = series.into_par_iter().map(bin).collect();
    let longest = binned
        .iter()
        .map(|(.., points)| points.len())
        .max()
        .unwrap_or_default();
    if longest < FEWEST_ROWS {
        return Err(Error::TooFewRows(longest));
    }
    let (constant, varying): (Vec<Binned>, Vec<Binned>) =
        binned.into_iter().partition(|(_, is_counter, points)| {
            !points.is_empty() && is_constant(points.iter().map(|&(_, value)| value), *is_counter)
        });
    let mut cleaned = lay_out(varying, options.lags)?;
    cleaned.left_out.extend(
        constant
            .into_iter()
            .map(|(name, ..)| (name, Reason::Constant)),
    );
    cleaned.check(options)?;
    for metric in &mut cleaned.metrics {
        metric.stage = options
            .outcomes
            .iter()
            .position(|names| names.contains(&metric.name));
    }
    cleaned.drop_copies(options);
    cleaned.check(options)?;

    cleaned.metrics.sort_by(|one, other| {
        one.values
            .partial_cmp(&other.values)
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    if cleaned.metrics.len() > options.most_metrics {
        cleaned.find_surprises(options.lags);
        cleaned.keep_the_most_correlated(options);
    }
    gaps::impute(
        &mut cleaned.metrics,
        &cleaned.rows,
        &mut Random::seed_from_u64(options.seed),
    );
    cleaned.find_surprises(options.lags);
    cleaned.left_out.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(cleaned)
}

fn is_constant(values: impl Iterator<Item = f64>, is_counter: bool) -> bool {
    let (low, high) = values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
        (low.min(value), high.max(value))
    });
    let tolerance = if is_counter {
        CONSTANT_RATE
    } else {
        CONSTANT_LEVEL
    };
    high - low <= tolerance * low.abs().max(high.abs())
}

/// Rows are the slots in which most series have a value. Between them the monitoring was down.
fn lay_out(series: Vec<Binned>, lags: usize) -> Result<Cleaned, Error> {
    let mut counts = BTreeMap::<i64, usize>::new();
    for &(slot, _) in series.iter().flat_map(|(.., points)| points) {
        *counts.entry(slot).or_default() += 1;
    }
    let fullest = counts.values().copied().max().unwrap_or_default();
    let (mut slots, mut rows) = (Vec::<i64>::new(), Vec::new());
    for (&slot, _) in counts.iter().filter(|&(_, count)| 2 * count > fullest) {
        let next = slots.last().map(|last| last + 1);
        slots.extend(
            next.into_iter()
                .flat_map(|next| next.max(slot - LONGEST_OUTAGE)..slot),
        );
        // The first row after an outage has no past.
        if lags == 0 || next == Some(slot) {
            rows.push(slots.len());
        }
        slots.push(slot);
        if slots.len() * series.len() > MOST_CELLS {
            return Err(Error::TooLarge {
                rows: counts.len(),
                metrics: series.len(),
            });
        }
    }
    let rows = thin(&rows, MOST_ROWS);

    let place = |(name, is_counter, points): Binned| {
        let mut values = vec![f64::NAN; slots.len()];
        for (slot, value) in points {
            if let Ok(position) = slots.binary_search(&slot) {
                values[position] = value;
            }
        }
        let known = || {
            rows.iter()
                .map(|&row| values[row])
                .filter(|value| !value.is_nan())
        };
        let share = known().count() as f64 / rows.len().max(1) as f64;
        match (share < 0.5, is_constant(known(), is_counter)) {
            (true, _) => Err((name, Reason::Sparse)),
            (_, true) => Err((name, Reason::Constant)),
            _ => Ok(Metric::new(name, is_counter, values, share)),
        }
    };
    let has_series = !series.is_empty();
    let (metrics, left_out) = series.into_par_iter().map(place).partition_map(|placed| {
        placed.map_or_else(rayon::iter::Either::Right, rayon::iter::Either::Left)
    });
    match has_series && rows.len() < FEWEST_ROWS {
        true => Err(Error::TooFewRows(rows.len())),
        false => Ok(Cleaned {
            metrics,
            rows,
            slots,
            left_out,
        }),
    }
}

impl Cleaned {
    fn check(&self, options: &Options) -> Result<(), Error> {
        match self
            .left_out
            .iter()
            .find(|(name, _)| Some(name) == options.target.as_ref())
        {
            Some((name, reason)) => Err(Error::Target(name.clone(), reason.clone())),
            None if self.metrics.len() < 2 => Err(Error::TooFewMetrics(self.metrics.len())),
            None => Ok(()),
        }
    }

    fn leave_out(&mut self, reasons: Vec<Option<Reason>>) {
        for (metric, reason) in std::mem::take(&mut self.metrics).into_iter().zip(reasons) {
            match reason {
                Some(reason) => self.left_out.push((metric.name, reason)),
                None => self.metrics.push(metric),
            }
        }
    }

    /// Of one metric in two units, the target stays, or else the first by name.
    fn drop_copies(&mut self, options: &Options) {
        self.metrics.sort_by_key(|metric| {
            (
                Some(&metric.name) != options.target.as_ref(),
                metric.name.clone(),
            )
        });
        let columns: Vec<&[f64]> = self
            .metrics
            .iter()
            .map(|metric| &metric.values[..])
            .collect();
        let products = covariance(&columns, &self.rows);
        let original = |copy: usize| {
            let is_same = |&other: &usize| {
                products[(copy, other)].abs()
                    > COPY_CORRELATION * (products[(copy, copy)] * products[(other, other)]).sqrt()
            };
            (0..copy)
                .find(is_same)
                .map(|other| Reason::CopyOf(self.metrics[other].name.clone()))
        };
        self.leave_out((0..columns.len()).map(original).collect());
    }

    fn find_surprises(&mut self, lags: usize) {
        self.metrics
            .par_iter_mut()
            .for_each(|metric| metric.find_surprises(&self.rows, lags));
    }

    /// With the target, or else with any other metric.
    fn keep_the_most_correlated(&mut self, options: &Options) {
        let target = self.position(options.target.as_deref());
        let by_lag = correlate::spearman(self, options.lags);
        let closeness = |metric: usize| {
            let others = (0..self.metrics.len())
                .filter(|&other| other != metric && target.is_none_or(|target| target == other));
            let pairs = others.flat_map(|other| [(metric, other), (other, metric)]);
            let sizes = pairs.flat_map(|pair| by_lag.iter().map(move |matrix| matrix[pair].abs()));
            sizes.fold(f64::from(target == Some(metric)) * 2.0, f64::max)
        };
        let mut ranked: Vec<(f64, usize)> = (0..self.metrics.len())
            .map(|metric| (closeness(metric), metric))
            .collect();
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut reasons = vec![Some(Reason::Crowded); ranked.len()];
        for &(_, metric) in &ranked[..options.most_metrics] {
            reasons[metric] = None;
        }
        self.leave_out(reasons);
    }

    pub fn position(&self, name: Option<&str>) -> Option<usize> {
        self.metrics
            .iter()
            .position(|metric| Some(metric.name.as_str()) == name)
    }

    /// A series' values so many steps before each row.
    pub fn lagged(&self, values: &[f64], lag: usize) -> Vec<f64> {
        self.rows
            .iter()
            .map(|&row| values[row.saturating_sub(lag)])
            .collect()
    }
}
