//! Lagged correlations (CloudScape's step 1), between what each metric's own past does not explain.

use ndarray::Array2;
use rayon::prelude::*;
use statrs::function::{beta::beta_reg, erf::erfc};

use crate::{
    clean::Cleaned,
    statistics::{ranks, standardise},
};

const SIGNIFICANCE: f64 = 0.05;

/// Two metrics, at the lag that gives them the largest rank correlation.
#[derive(Clone, Debug)]
pub struct Correlation {
    pub leader: usize,
    pub follower: usize,
    pub lag: usize,
    pub pearson: Coefficient,
    pub spearman: Coefficient,
    pub kendall: Coefficient,
    /// Spearman's is, allowing for every pair and lag that was tried.
    pub is_significant: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Coefficient {
    pub value: f64,
    /// Two-sided, for this one test.
    pub p: f64,
}

/// For each lag, by leader and follower.
pub fn spearman(cleaned: &Cleaned, lags: usize) -> Vec<Array2<f64>> {
    let ranked: Vec<Vec<f64>> = cleaned
        .metrics
        .par_iter()
        .map(|metric| ranks(&metric.surprises))
        .collect();
    let at = |lag: usize| {
        let mut table = Array2::zeros((ranked.len(), cleaned.rows.len()));
        for (mut row, ranks) in table.outer_iter_mut().zip(&ranked) {
            let mut values = cleaned.lagged(ranks, lag);
            standardise(&mut values);
            row.assign(&ndarray::aview1(&values));
        }
        table
    };
    let present = at(0);
    let correlate = |lag: usize| at(lag).dot(&present.t()) / cleaned.rows.len() as f64;
    (0..=lags).into_par_iter().map(correlate).collect()
}

/// Every pair, the strongest first.
pub fn pairs(cleaned: &Cleaned, by_lag: &[Array2<f64>]) -> Vec<Correlation> {
    let metrics = &cleaned.metrics;
    let pairs: Vec<(usize, usize)> = (0..metrics.len())
        .flat_map(|other| (0..other).map(move |one| (one, other)))
        .collect();
    let tests = pairs.len() * (2 * by_lag.len() - 1);
    let correlate = |&(one, other): &(usize, usize)| {
        let size = |&(lag, pair): &(usize, (usize, usize))| by_lag[lag][pair].abs();
        let choices = (1..by_lag.len()).flat_map(|lag| [(lag, (one, other)), (lag, (other, one))]);
        let (lag, (leader, follower)) = choices.fold((0, (one, other)), |best, next| {
            if size(&next) > size(&best) {
                next
            } else {
                best
            }
        });
        let (earlier, later) = (&metrics[leader], &metrics[follower]);
        let rows = cleaned
            .rows
            .iter()
            .filter(|&&row| row >= lag && earlier.is_known[row - lag] && later.is_known[row]);
        let (one, other): (Vec<f64>, Vec<f64>) = rows
            .map(|&row| (earlier.surprises[row - lag], later.surprises[row]))
            .unzip();
        let [pearson, spearman, kendall] = coefficients(&one, &other);
        let is_significant = spearman.p * tests as f64 <= SIGNIFICANCE;
        Correlation {
            leader,
            follower,
            lag,
            pearson,
            spearman,
            kendall,
            is_significant,
        }
    };
    let mut correlations: Vec<Correlation> = pairs.par_iter().map(correlate).collect();
    correlations.sort_by(|one, other| {
        other
            .spearman
            .value
            .abs()
            .total_cmp(&one.spearman.value.abs())
    });
    correlations
}

/// Pearson's, Spearman's and Kendall's.
fn coefficients(one: &[f64], other: &[f64]) -> [Coefficient; 3] {
    const NONE: Coefficient = Coefficient { value: 0.0, p: 1.0 };
    if one.len() < 3 {
        return [NONE; 3];
    }
    let ranked = [one, other].map(ranks);
    // Tied ranks end in a half.
    let [whole_one, whole_other] = ranked.each_ref().map(|ranks| {
        ranks
            .iter()
            .map(|rank| (2.0 * rank) as u32)
            .collect::<Vec<_>>()
    });
    let kendall = match kendalls::tau_b(&whole_one, &whole_other) {
        Ok((value, deviations)) if value.is_finite() => Coefficient {
            value,
            p: erfc(deviations.abs() / 2.0_f64.sqrt()),
        },
        _ => NONE,
    };
    [
        pearson([one.to_vec(), other.to_vec()]),
        pearson(ranked),
        kendall,
    ]
}

/// With Student's test.
fn pearson(mut pair: [Vec<f64>; 2]) -> Coefficient {
    pair.iter_mut().for_each(|values| standardise(values));
    let [one, other] = pair;
    let products = one.iter().zip(&other).map(|(one, other)| one * other);
    let value = (products.sum::<f64>() / one.len() as f64).clamp(-1.0, 1.0);
    let p = beta_reg((one.len() - 2) as f64 / 2.0, 0.5, 1.0 - value * value);
    Coefficient { value, p }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coefficients_and_their_tests_are_scipys() {
        let one = [3., 1., 4., 1., 5., 9., 2., 6., 5., 3., 5., 8.];
        let other = [2., 0., 7., 1., 8., 8., 2., 4., 9., 5., 3., 6.];
        // pearsonr, spearmanr, and kendalltau with method="asymptotic".
        let expected = [
            (0.70655, 0.010205),
            (0.732288, 0.006766),
            (0.62418, 0.006472),
        ];
        for (found, (value, p)) in coefficients(&one, &other).into_iter().zip(expected) {
            assert!(
                (found.value - value).abs() < 1e-6 && (found.p - p).abs() < 1e-6,
                "{found:?}"
            );
        }
    }
}
