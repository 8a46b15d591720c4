//! Least squares, which needs only the covariance.

use ndarray::{Array2, linalg::general_mat_mul};

use super::{Loss, descent::Schedule, matrix, matrix_mut};

pub const SCHEDULE: Schedule = Schedule {
    l1: 0.03,
    l2: 0.0,
    first_mu: 1.0,
    rate: 3e-4,
    stages: &[
        (1.0, 30_000),
        (0.9, 30_000),
        (0.8, 30_000),
        (0.7, 30_000),
        (0.6, 60_000),
    ],
    stride: 2,
    tolerance: 1e-5,
};

pub struct Linear {
    covariance: Array2<f32>,
}

impl Linear {
    pub fn new(centred: &Array2<f64>) -> Self {
        let covariance = centred.t().dot(centred) / centred.nrows() as f64;
        Self {
            covariance: covariance.mapv(|value| value as f32),
        }
    }
}

impl Loss for Linear {
    const UNITS: usize = 1;

    fn start(&mut self) -> Vec<f32> {
        vec![0.0; self.covariance.len()]
    }

    fn at(&mut self, parameters: &[f32], gradient: &mut [f32]) -> f32 {
        let shape = self.covariance.dim();
        let mut errors = matrix(parameters, shape).to_owned();
        errors.diag_mut().map_inplace(|own| *own -= 1.0);
        let mut slopes = matrix_mut(gradient, shape);
        general_mat_mul(1.0, &errors, &self.covariance, 0.0, &mut slopes);
        errors *= &slopes;
        0.5 * errors.sum()
    }
}
