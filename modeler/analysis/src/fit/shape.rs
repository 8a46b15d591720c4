//! Whether one metric's distribution suits a Gaussian mixture (thesis, 4.1.1).

use narrows_mixture::{Gaussian, Options, Sample, distance::Empirical, find_blobs};
use statrs::distribution::{ContinuousCDF, Normal};

/// The correlation of a Q-Q plot that looks straight.
const STRAIGHT: f64 = 0.995;

/// A uniform variable's Q-Q plot is this straight against the uniform distribution.
const UNIFORM: f64 = 0.9995;

/// How far a few Gaussians' CDF may stray from a metric's.
const MAX_MISFIT: f64 = 0.1;

const MAX_MODES: usize = 4;
const FITTED_VALUES: usize = 1_500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Normal,
    Multimodal,
    /// One skewed or long-tailed mode, which a few Gaussians cover.
    Skewed,
    Uniform,
    Irregular,
}

/// `values` are centred and scaled, and `floor` is the finest spread that counts.
pub fn of(values: &[f64], floor: f64) -> Shape {
    let Some(empirical) = Empirical::new(values.iter().map(|&value| (value, 1.0))) else {
        return Shape::Irregular;
    };
    let shares = (1..200).map(|step| f64::from(step) / 200.0);
    let straightness = |expected: &dyn Fn(f64) -> f64| {
        correlation(
            shares
                .clone()
                .map(|share| (empirical.quantile(share), expected(share))),
        )
    };
    if straightness(&|share| Normal::standard().inverse_cdf(share)) >= STRAIGHT {
        return Shape::Normal;
    }
    if straightness(&|share| share) >= UNIFORM {
        return Shape::Uniform;
    }

    let step = values.len().div_ceil(FITTED_VALUES) | 1;
    let sample = Sample::from_fn(
        values.len().div_ceil(step),
        1,
        |row, _| values[row * step],
        |_| 1.0,
    );
    let options = Options {
        most_blobs: MAX_MODES,
        remove_background: false,
        ..Options::new(vec![floor * floor])
    };
    let Ok(found) = find_blobs(&sample, &[], &options) else {
        return Shape::Irregular;
    };
    let share_below = |value: f64| -> f64 {
        let part = |gaussian: &Gaussian| {
            gaussian.weight
                * Normal::standard()
                    .cdf((value - gaussian.mean[0]) / gaussian.covariance[(0, 0)].sqrt())
        };
        found.blobs.components.iter().map(part).sum()
    };
    // The floor smooths the fit, so each value may be met within it.
    let misfit = |share: f64| {
        let value = empirical.quantile(share);
        (share_below(value - 2.0 * floor) - share).max(share - share_below(value + 2.0 * floor))
    };
    match found.blobs.count() {
        2.. => Shape::Multimodal,
        _ if shares.map(misfit).all(|misfit| misfit <= MAX_MISFIT) => Shape::Skewed,
        _ => Shape::Irregular,
    }
}

/// Pearson's, over the pairs in which neither is NaN. Zero if either never varies.
pub fn correlation(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let pairs = pairs.filter(|(one, other)| !one.is_nan() && !other.is_nan());
    let count = pairs.clone().count() as f64;
    let (one_mean, other_mean) = pairs.clone().fold((0.0, 0.0), |sums, pair| {
        (sums.0 + pair.0 / count, sums.1 + pair.1 / count)
    });
    let (mut product, mut one_squared, mut other_squared) = (0.0, 0.0, 0.0);
    for (one, other) in pairs {
        product += (one - one_mean) * (other - other_mean);
        one_squared += (one - one_mean).powi(2);
        other_squared += (other - other_mean).powi(2);
    }
    Some(product / f64::sqrt(one_squared * other_squared))
        .filter(|value| value.is_finite())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_quantiles_of_known_distributions_get_their_shapes() {
        let shares = || (0..1_001).map(|step| (f64::from(step) + 0.5) / 1_001.0);
        let normal = || shares().map(|share| Normal::standard().inverse_cdf(share));
        let shape = |values: Vec<f64>| of(&values, 1e-3);
        assert_eq!(shape(normal().collect()), Shape::Normal);
        assert_eq!(shape(shares().collect()), Shape::Uniform);
        assert_eq!(
            shape(normal().map(|value| (value / 2.0).exp()).collect()),
            Shape::Skewed
        );
        assert_eq!(
            shape(normal().chain(normal().map(|value| value + 9.0)).collect()),
            Shape::Multimodal
        );
    }
}
