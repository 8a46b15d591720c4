//! One series on the grid, free of its unit.

use super::gaps;
use crate::{
    regress::{Offer, Problem, covariance},
    statistics::{mean, sorted, standardise},
};

/// Past this kurtosis a few spikes would decide every fit. An exponential's is 9.
const HEAVY_TAILS: f64 = 20.0;

/// Values are rounded to this share of their spread, which removes what rounding their unit left.
const GRAIN: f64 = 1.0 / (1 << 24) as f64;

/// A metric is lumpy if two of its rows are equal this often: it has 50 values, or one fills a seventh of the rows.
const LUMPY_TIES: f64 = 0.02;

const MOST_MEMORY: usize = 3;

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    /// Its stage among the outcomes, if it is one.
    pub stage: Option<usize>,
    /// Its values are rates.
    pub is_counter: bool,
    /// Its tails were so heavy that they were drawn in.
    pub is_compressed: bool,
    /// The share of rows in which it had a value.
    pub known: f64,
    /// The share of its variance that its own past explains.
    pub memory: f64,
    /// Standardised, with gaps filled.
    pub values: Vec<f64>,
    /// What its own past does not explain, standardised.
    pub(crate) surprises: Vec<f64>,
    pub(crate) is_known: Vec<bool>,
    /// It keeps to a few values, or rests at one, and so has no density.
    pub(crate) is_lumpy: bool,
}

impl Metric {
    /// `values` vary, and have NaN for gaps.
    pub(super) fn new(name: String, is_counter: bool, mut values: Vec<f64>, known: f64) -> Self {
        let is_known: Vec<bool> = values.iter().map(|value| !value.is_nan()).collect();
        let largest = values
            .iter()
            .fold(0.0, |largest, value| value.abs().max(largest));
        values.iter_mut().for_each(|value| *value /= largest);
        gaps::interpolate(&mut values);
        standardise(&mut values);

        let is_compressed = values.iter().map(|value| value.powi(4)).sum::<f64>()
            > HEAVY_TAILS * values.len() as f64;
        if is_compressed {
            compress(&mut values);
        }
        values
            .iter_mut()
            .for_each(|value| *value = (*value / GRAIN).round() * GRAIN);
        Self {
            name,
            stage: None,
            is_counter,
            is_compressed,
            known,
            memory: 0.0,
            is_lumpy: is_lumpy(&values),
            surprises: values.clone(),
            values,
            is_known,
        }
    }

    pub(crate) fn may_drive(&self, effect: &Self) -> bool {
        self.stage.is_none() || self.stage < effect.stage
    }

    /// Series that wander are correlated by chance, and their surprises are not.
    pub(super) fn find_surprises(&mut self, rows: &[usize], lags: usize) {
        let past = |lag: usize| {
            rows.iter()
                .map(|&row| self.values[row.saturating_sub(lag)])
                .collect()
        };
        let columns: Vec<Vec<f64>> = (0..=lags.min(MOST_MEMORY)).map(past).collect();
        let covariance = covariance(&columns, &(0..rows.len()).collect::<Vec<_>>());
        let cost = 2.0 * (rows.len() as f64).ln() / rows.len() as f64;
        let offers: Vec<Offer> = (1..columns.len())
            .map(|term| Offer { term, cost })
            .collect();
        let fit = Problem {
            covariance: &covariance,
            effect: 0,
        }
        .stepwise(&[], &offers);
        let weights = fit.weights();
        let surprise = |row: usize| {
            let expected = weights
                .iter()
                .map(|&(lag, weight)| weight * self.values[row.saturating_sub(lag)]);
            self.values[row] - expected.sum::<f64>()
        };
        self.surprises = (0..self.values.len()).map(surprise).collect();
        standardise(&mut self.surprises);
        self.memory = (1.0 - fit.variance / covariance[(0, 0)]).max(0.0);
    }
}

/// Straight near the median, and logarithmic far from it.
fn compress(values: &mut [f64]) {
    let median = sorted(values.iter().copied())[values.len() / 2];
    let distances: Vec<f64> = values.iter().map(|value| (value - median).abs()).collect();
    let scale = mean(&distances);
    values
        .iter_mut()
        .for_each(|value| *value = ((*value - median) / scale).asinh());
    standardise(values);
}

fn is_lumpy(values: &[f64]) -> bool {
    let in_order = sorted(values.iter().copied());
    let shares = in_order
        .chunk_by(|one, other| one == other)
        .map(|tied| (tied.len() - 1) as f64 / values.len() as f64);
    shares.map(|share| share * share).sum::<f64>() > LUMPY_TIES
}
