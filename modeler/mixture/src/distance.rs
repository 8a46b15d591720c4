//! Distances between distributions (thesis, 4.2).

use linfa_linalg::eigh::Eigh;
use ndarray::{Array2, Axis};

use crate::Gaussian;

/// A weighted sample of one variable, in order.
#[derive(Clone, Debug, Default)]
pub struct Empirical {
    /// Each value, and the share of the weight up to and including it.
    steps: Vec<(f64, f64)>,
}

impl Empirical {
    /// From values and their weights. `None` if nothing has any weight.
    pub fn new(weighted: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let mut steps: Vec<(f64, f64)> = weighted
            .filter(|&(value, weight)| value.is_finite() && weight > 0.0)
            .collect();
        steps.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
        let mut total = 0.0;
        for (_, weight) in &mut steps {
            total += *weight;
            *weight = total;
        }
        steps.iter_mut().for_each(|(_, below)| *below /= total);
        (!steps.is_empty()).then_some(Self { steps })
    }

    /// The smallest value with at least this share of the weight at or below it.
    pub fn quantile(&self, share: f64) -> f64 {
        let index = self
            .steps
            .partition_point(|&(_, below)| below < share - 1e-12);
        self.steps[index.min(self.steps.len() - 1)].0
    }

    /// The share of the weight at or below `value`.
    pub fn share_up_to(&self, value: f64) -> f64 {
        let count = self.steps.partition_point(|&(own, _)| own <= value);
        count
            .checked_sub(1)
            .map_or(0.0, |index| self.steps[index].1)
    }

    /// The 1-Wasserstein distance: the area between the two CDFs (Eq. 4.10).
    pub fn wasserstein(&self, other: &Self) -> f64 {
        let (mut ours, mut theirs) = (self.steps.iter().peekable(), other.steps.iter().peekable());
        let (mut area, mut done) = (0.0, 0.0);
        while let Some((&&(one, one_end), &&(other, other_end))) = ours.peek().zip(theirs.peek()) {
            let end = one_end.min(other_end);
            area += (end - done) * (one - other).abs();
            done = end;
            if one_end <= other_end {
                ours.next()
            } else {
                theirs.next()
            };
        }
        area
    }
}

/// The 2-Wasserstein distance between two Gaussians (Eq. 4.12).
pub fn wasserstein_2(one: &Gaussian, other: &Gaussian) -> f64 {
    let root = square_root(&one.covariance);
    let shared = square_root(&root.dot(&other.covariance).dot(&root));
    let offset = &one.mean - &other.mean;
    let spread =
        one.covariance.diag().sum() + other.covariance.diag().sum() - 2.0 * shared.diag().sum();
    (offset.dot(&offset) + spread.max(0.0)).sqrt()
}

fn square_root(matrix: &Array2<f64>) -> Array2<f64> {
    match matrix.eigh() {
        Ok((values, vectors)) => (&vectors
            * &values
                .mapv(|value| value.max(0.0).sqrt())
                .insert_axis(Axis(0)))
            .dot(&vectors.t()),
        Err(_) => matrix.clone(),
    }
}

/// The cosine similarity of two compositions, given as pairs of shares (Eq. 4.11).
pub fn cosine(shares: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (mut product, mut one_squared, mut other_squared) = (0.0, 0.0, 0.0);
    for (one, other) in shares {
        product += one * other;
        one_squared += one * one;
        other_squared += other * other;
    }
    if product > 0.0 {
        (product / f64::sqrt(one_squared * other_squared)).min(1.0)
    } else {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn wasserstein_matches_the_examples_in_scipy_documentation() {
        let sample = |values: &[f64], weights: &[f64]| {
            Empirical::new(values.iter().copied().zip(weights.iter().copied())).unwrap()
        };
        let shifted =
            sample(&[0.0, 1.0, 3.0], &[1.0; 3]).wasserstein(&sample(&[5.0, 6.0, 8.0], &[1.0; 3]));
        assert!((shifted - 5.0).abs() < 1e-12);
        let weighted = sample(&[3.4, 3.9, 7.5, 7.8], &[1.4, 0.9, 3.1, 7.2])
            .wasserstein(&sample(&[4.5, 1.4], &[3.2, 3.5]));
        assert!((weighted - 4.078_133_143_804_786).abs() < 1e-12);
    }

    #[test]
    fn gaussians_with_shared_axes_differ_by_their_means_and_deviations() {
        // Both are diagonal when turned by 45 degrees, with variances 9 and 1, and 4 and 4.
        let one = Gaussian {
            weight: 1.0,
            mean: array![0.0, 0.0],
            covariance: array![[5.0, 4.0], [4.0, 5.0]],
        };
        let other = Gaussian {
            weight: 1.0,
            mean: array![3.0, 4.0],
            covariance: array![[4.0, 0.0], [0.0, 4.0]],
        };
        assert!((wasserstein_2(&one, &other) - 27_f64.sqrt()).abs() < 1e-9);
    }

    #[test]
    fn cosine_of_the_thesis_example_compositions() {
        let shares = [(0.0, 1.0 / 3.0), (1.0 / 7.0, 0.0), (6.0 / 7.0, 2.0 / 3.0)];
        assert!((cosine(shares.into_iter()) - 12.0 / 185_f64.sqrt()).abs() < 1e-12);
    }
}
