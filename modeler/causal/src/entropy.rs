//! How far a residual is from Gaussian.

use std::f64::consts::{E, TAU};

use crate::statistics::{sorted, standardise};

/// Ties would have no entropy at all, so gaps count as at least this share of the spread.
const LEAST_GAP: f64 = 1e-3;

/// How much less entropy the values have than a Gaussian of their variance, in nats, by Vasicek's spacings.
pub fn negentropy(mut values: Vec<f64>) -> f64 {
    standardise(&mut values);
    let values = sorted(values);
    let (count, reach) = (values.len(), (values.len() as f64).cbrt().ceil() as usize);
    let log_spacing = |index: usize| {
        let (low, high) = (index.saturating_sub(reach), (index + reach).min(count - 1));
        ((values[high] - values[low]).max(LEAST_GAP) * count as f64 / (high - low) as f64).ln()
    };
    0.5 * (TAU * E).ln() - (0..count).map(log_spacing).sum::<f64>() / count as f64
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_distr::{Exp1, Standard, StandardNormal};

    use super::*;
    use crate::Random;

    #[test]
    fn it_is_the_textbook_value_for_three_distributions() {
        let random = || Random::seed_from_u64(1);
        let gaussian = 0.5 * (TAU * E).ln();
        for (values, entropy) in [
            (
                random().sample_iter(StandardNormal).take(20_000).collect(),
                gaussian,
            ),
            (
                random().sample_iter(Standard).take(20_000).collect(),
                0.5 * 12_f64.ln(),
            ),
            (random().sample_iter(Exp1).take(20_000).collect(), 1.0),
        ] {
            let found = negentropy(values);
            assert!((found - (gaussian - entropy)).abs() < 0.02, "{found}");
        }
    }
}
