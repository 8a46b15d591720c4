//! Expectation-maximisation from a given start, with weighted rows.

use crate::{
    Gaussian, Sample,
    kernel::{self, Prepared},
};

/// A pass that gains less than this, in nats a row, is the last.
const TOLERANCE: f64 = 2e-4;

/// A component with less than this share of the weight has lost its rows.
const EMPTY: f64 = 1e-9;

#[derive(Clone, Debug)]
pub struct Fit {
    /// Their weights sum to one.
    pub components: Vec<Gaussian>,
    /// The weighted mean over rows, under the components that the last pass started from.
    pub log_likelihood: f64,
}

/// One pass. `floors` are added to each feature's variance.
pub fn pass(sample: &Sample, components: &[Gaussian], floors: &[f64]) -> Fit {
    let (log_likelihood, mut updated) = kernel::step(sample, &Prepared::new(components));
    let total: f64 = updated.iter().map(|gaussian| gaussian.weight).sum();
    updated.retain(|gaussian| gaussian.weight > EMPTY * total);
    let finish = |gaussian: Gaussian| {
        Gaussian {
            weight: gaussian.weight / total,
            ..gaussian
        }
        .floored(floors)
    };
    Fit {
        components: updated.into_iter().map(finish).collect(),
        log_likelihood: log_likelihood / total,
    }
}

/// Passes until they stop helping, and at most `most`. The start's weights may have any sum.
pub fn fit(sample: &Sample, mut start: Vec<Gaussian>, floors: &[f64], most: usize) -> Fit {
    let total: f64 = start.iter().map(|gaussian| gaussian.weight).sum();
    start
        .iter_mut()
        .for_each(|gaussian| gaussian.weight /= total);
    let mut fit = pass(sample, &start, floors);
    for _ in 1..most {
        let next = pass(sample, &fit.components, floors);
        let gain = next.log_likelihood - fit.log_likelihood;
        fit = next;
        if gain < TOLERANCE {
            break;
        }
    }
    fit
}

/// The single Gaussian of all the rows.
pub fn whole(sample: &Sample, floors: &[f64]) -> Fit {
    let features = sample.features();
    let start = Gaussian {
        weight: 1.0,
        mean: ndarray::Array1::zeros(features),
        covariance: ndarray::Array2::eye(features),
    };
    // The first pass finds the mean, the second the spread around it, and the third the likelihood.
    (0..2).fold(pass(sample, &[start], floors), |fit, _| {
        pass(sample, &fit.components, floors)
    })
}
