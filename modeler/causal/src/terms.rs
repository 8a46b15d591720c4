//! The columns from which each metric may be explained.
//!
//! Every metric is offered to every other in a straight line, now and at each lag.
//! Curves, products and smoothed variants are offered only where the trees or DAGMA point.

use std::collections::HashMap;

use ndarray::Array2;
use rayon::prelude::*;

use crate::{
    Feature,
    clean::Cleaned,
    dagma::THRESHOLD,
    statistics::{sorted, standardise},
};

const SMOOTHED_STEPS: usize = 8;

/// A metric whose past explains this share of it is also offered as differences.
const PERSISTENT: f64 = 0.25;

/// A curve is a natural cubic spline with knots at these quantiles, as Harrell advises for six.
const KNOTS: [f64; 6] = [0.05, 0.23, 0.41, 0.59, 0.77, 0.95];
const BENDS: usize = KNOTS.len() - 2;

const CURVED_LAGS: usize = 2;
const MULTIPLIED_CAUSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// So many steps ago.
    Level(usize),
    /// From the step before that.
    Difference(usize),
    /// The mean of the last eight steps, without the present one.
    Smoothed,
}

impl Variant {
    pub const PRESENT: Self = Self::Level(0);

    pub fn lag(self) -> usize {
        match self {
            Self::Level(lag) | Self::Difference(lag) => lag,
            Self::Smoothed => 1,
        }
    }

    pub(crate) fn of(self, values: &[f64], row: usize) -> f64 {
        let ago = |lag: usize| values[row.saturating_sub(lag)];
        match self {
            Self::Level(lag) => ago(lag),
            Self::Difference(lag) => ago(lag) - ago(lag + 1),
            Self::Smoothed => (1..=SMOOTHED_STEPS).map(ago).sum::<f64>() / SMOOTHED_STEPS as f64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Straight,
    /// One of a curve's parts, which are uncorrelated with the straight line and with each other.
    Bend(usize),
    /// Times another metric's present value.
    Times(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub metric: usize,
    pub variant: Variant,
    pub shape: Shape,
}

impl Term {
    pub fn metrics(self) -> impl Iterator<Item = usize> {
        let other = if let Shape::Times(other) = self.shape {
            Some(other)
        } else {
            None
        };
        [self.metric].into_iter().chain(other)
    }

    /// Those whose present value it holds, and which must therefore come before its effect.
    pub fn present_metrics(self) -> impl Iterator<Item = usize> {
        self.metrics().filter(move |_| self.variant.lag() == 0)
    }
}

pub struct Terms {
    /// The first are the metrics themselves.
    pub all: Vec<Term>,
    /// Each term's value in each row, standardised.
    pub columns: Vec<Vec<f64>>,
    /// For each metric, the terms that may explain it.
    pub offered: Vec<Vec<usize>>,
}

impl Terms {
    /// `neighbours` are the pairs that the trees tied in the present, and `weights` are DAGMA's.
    pub fn new(
        cleaned: &Cleaned,
        lags: usize,
        features: &[Vec<Feature>],
        neighbours: &Array2<bool>,
        weights: &Array2<f32>,
    ) -> Self {
        let count = cleaned.metrics.len();
        let mut all: Vec<Term> = (0..count)
            .map(|metric| straight(metric, Variant::PRESENT))
            .collect();
        let mut numbers: HashMap<Term, usize> = all.iter().copied().zip(0..).collect();
        let lines = lines(cleaned, lags);
        let offer = |effect: usize| {
            let mut terms = lines.clone();
            terms.extend((lags > 0).then(|| straight(effect, Variant::Smoothed)));
            terms.extend(
                (0..count)
                    .filter(|&cause| neighbours[(cause, effect)])
                    .flat_map(|cause| curve(cause, Variant::PRESENT)),
            );
            terms.extend(of_the_past(&features[effect]));
            let present = features[effect]
                .iter()
                .filter(|feature| feature.variant == Variant::PRESENT);
            terms.extend(products(present.map(|feature| feature.metric)));
            let mut causes: Vec<usize> = (0..count)
                .filter(|&cause| weights[(cause, effect)] >= THRESHOLD)
                .collect();
            causes.sort_by(|&one, &other| {
                weights[(other, effect)].total_cmp(&weights[(one, effect)])
            });
            terms.extend(products(causes.into_iter()));

            terms.retain(|term| term.present_metrics().all(|metric| metric != effect));
            let may_explain = |metric: usize| {
                metric == effect || cleaned.metrics[metric].may_drive(&cleaned.metrics[effect])
            };
            terms.retain(|term| term.metrics().all(may_explain));
            let mut number = |term: Term| {
                *numbers.entry(term).or_insert_with(|| {
                    all.push(term);
                    all.len() - 1
                })
            };
            let mut offered: Vec<usize> = terms.into_iter().map(&mut number).collect();
            offered.sort_unstable();
            offered.dedup();
            offered
        };
        let offered = (0..count).map(offer).collect();
        let columns = all.par_iter().map(|&term| column(cleaned, term)).collect();
        Self {
            all,
            columns,
            offered,
        }
    }
}

fn straight(metric: usize, variant: Variant) -> Term {
    Term {
        metric,
        variant,
        shape: Shape::Straight,
    }
}

fn curve(metric: usize, variant: Variant) -> impl Iterator<Item = Term> {
    (0..BENDS).map(move |bend| Term {
        metric,
        variant,
        shape: Shape::Bend(bend),
    })
}

fn lines(cleaned: &Cleaned, lags: usize) -> Vec<Term> {
    let mut terms = Vec::new();
    for (index, metric) in cleaned.metrics.iter().enumerate() {
        terms.extend((0..=lags).map(|lag| straight(index, Variant::Level(lag))));
        if metric.memory > PERSISTENT {
            terms.extend((0..=lags).map(|lag| straight(index, Variant::Difference(lag))));
        }
    }
    terms
}

fn of_the_past(features: &[Feature]) -> impl Iterator<Item = Term> {
    let smoothed = features
        .iter()
        .filter(|feature| feature.variant == Variant::Smoothed);
    let lagged = features
        .iter()
        .filter(|feature| matches!(feature.variant, Variant::Level(1..)));
    let curves = lagged
        .take(CURVED_LAGS)
        .flat_map(|feature| curve(feature.metric, feature.variant));
    smoothed
        .map(|feature| straight(feature.metric, feature.variant))
        .chain(curves)
}

/// Of each pair of the first few.
fn products(causes: impl Iterator<Item = usize>) -> Vec<Term> {
    let causes: Vec<usize> = causes.take(MULTIPLIED_CAUSES).collect();
    let pairs = causes
        .iter()
        .flat_map(|&one| causes.iter().map(move |&other| (one, other)));
    let product = |(metric, other)| Term {
        metric,
        variant: Variant::PRESENT,
        shape: Shape::Times(other),
    };
    pairs
        .filter(|(one, other)| one < other)
        .map(product)
        .collect()
}

fn column(
    cleaned: &Cleaned,
    Term {
        metric,
        variant,
        shape,
    }: Term,
) -> Vec<f64> {
    let values = &cleaned.metrics[metric].values;
    let mut column: Vec<f64> = cleaned
        .rows
        .iter()
        .map(|&row| variant.of(values, row))
        .collect();
    standardise(&mut column);
    match shape {
        Shape::Straight => column,
        Shape::Bend(bend) => self::bend(column, bend),
        Shape::Times(other) => {
            let factors = cleaned.lagged(&cleaned.metrics[other].values, 0);
            column
                .iter_mut()
                .zip(factors)
                .for_each(|(value, factor)| *value *= factor);
            standardise(&mut column);
            column
        }
    }
}

/// Zeros, if the values are too few to bend that often.
fn bend(line: Vec<f64>, bend: usize) -> Vec<f64> {
    let in_order = sorted(line.iter().copied());
    let knots = KNOTS.map(|share| in_order[(share * line.len() as f64) as usize]);
    let [.., near_end, end] = knots;
    // The difference of two cubes over that of their knots, in a form that lets the knots meet.
    let ramp = |value: f64, knot: f64| match (value - knot, value - end) {
        (..=0.0, _) => 0.0,
        (past_knot, ..=0.0) => past_knot.powi(3) / (end - knot),
        (past_knot, past_end) => past_knot.powi(2) + past_knot * past_end + past_end.powi(2),
    };
    let mut basis = vec![line.clone()];
    for &knot in &knots[..=bend] {
        let mut part: Vec<f64> = line
            .iter()
            .map(|&value| ramp(value, knot) - ramp(value, near_end))
            .collect();
        standardise(&mut part);
        for earlier in &basis {
            let shared = part
                .iter()
                .zip(earlier)
                .map(|(one, other)| one * other)
                .sum::<f64>()
                / line.len() as f64;
            part.iter_mut()
                .zip(earlier)
                .for_each(|(value, earlier)| *value -= shared * earlier);
        }
        if part.iter().all(|value| value.abs() < 1e-6) {
            part.fill(0.0);
        }
        standardise(&mut part);
        basis.push(part);
    }
    basis.swap_remove(bend + 1)
}
