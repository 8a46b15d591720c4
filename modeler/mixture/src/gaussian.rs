//! One weighted component of a mixture.

use std::f64::consts::TAU;

use linfa_linalg::{
    cholesky::Cholesky,
    triangular::{SolveTriangular, UPLO},
};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

#[derive(Clone, Debug, PartialEq)]
pub struct Gaussian {
    pub weight: f64,
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
}

impl Gaussian {
    /// The moments of weighted rows. Its weight is the sum of theirs.
    pub fn of_rows(
        rows: ArrayView2<'_, f64>,
        weights: ArrayView1<'_, f64>,
        floors: &[f64],
    ) -> Self {
        let weight = weights.sum();
        let mean = weights.dot(&rows) / weight;
        let centred = &rows - &mean;
        let weighted = &centred * &weights.insert_axis(Axis(1));
        let covariance = weighted.t().dot(&centred) / weight;
        Self {
            weight,
            mean,
            covariance,
        }
        .floored(floors)
    }

    pub(crate) fn floored(mut self, floors: &[f64]) -> Self {
        self.covariance
            .diag_mut()
            .iter_mut()
            .zip(floors)
            .for_each(|(variance, floor)| *variance += floor);
        self
    }

    /// The one Gaussian with the same weight, mean and covariance as several.
    pub fn pooled<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let features = parts.clone().next()?.mean.len();
        let weight: f64 = parts.clone().map(|part| part.weight).sum();
        let mut mean = Array1::zeros(features);
        parts
            .clone()
            .for_each(|part| mean.scaled_add(part.weight / weight, &part.mean));
        let mut covariance = Array2::zeros((features, features));
        for part in parts {
            let offset = (&part.mean - &mean).insert_axis(Axis(1));
            covariance.scaled_add(
                part.weight / weight,
                &(&part.covariance + &offset.dot(&offset.t())),
            );
        }
        Some(Self {
            weight,
            mean,
            covariance,
        })
    }

    /// The distribution of some of the features.
    pub fn marginal(&self, features: &[usize]) -> Self {
        Self {
            weight: self.weight,
            mean: self.mean.select(Axis(0), features),
            covariance: self
                .covariance
                .select(Axis(0), features)
                .select(Axis(1), features),
        }
    }

    /// The lower triangular matrix that turns offsets from the mean into
    /// independent standard normals.
    ///
    /// Rounding can leave collinear features' covariance short of positive
    /// definite, so its diagonal is widened until it is not.
    pub fn whitener(&self) -> Array2<f64> {
        let identity = Array2::eye(self.mean.len());
        let widenings = [0.0, 1e-6, 1e-4, 1e-2, 1.0];
        let inverse_factor = |widening: f64| {
            let mut covariance = self.covariance.clone();
            covariance
                .diag_mut()
                .mapv_inplace(|variance| variance + widening * (variance + f64::EPSILON));
            let inverse: Array2<f64> = covariance
                .cholesky()
                .ok()?
                .solve_triangular(&identity, UPLO::Lower)
                .ok()?;
            inverse
                .iter()
                .all(|value| value.is_finite())
                .then_some(inverse)
        };
        widenings
            .into_iter()
            .find_map(inverse_factor)
            .unwrap_or(identity)
    }

    /// The logarithm of the weighted density at the mean.
    pub fn log_peak(&self, whitener: &Array2<f64>) -> f64 {
        self.weight.ln() + whitener.diag().mapv(f64::ln).sum()
            - 0.5 * self.mean.len() as f64 * TAU.ln()
    }

    /// The mean squared Mahalanobis distance of `other`'s rows from this
    /// Gaussian, as the part due to their spread and the part due to their centre.
    pub(crate) fn distances_to(&self, other: &Self) -> (f64, f64) {
        let whitener = self.whitener();
        let offset = whitener.dot(&(&other.mean - &self.mean));
        (
            (whitener.dot(&other.covariance) * &whitener).sum(),
            offset.dot(&offset),
        )
    }
}
