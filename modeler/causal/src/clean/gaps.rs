//! Fills the gaps in series.
//!
//! A gap that is filled blindly hides part of its metric, and that metric's causes
//! then seem to act past it. So gaps are drawn from what the other metrics and
//! the neighbouring times imply, noise included: stochastic EM, under a Gaussian.

use linfa_linalg::cholesky::InverseC;
use narrows_mixture::thin;
use ndarray::{Array2, Axis};
use rand::Rng;
use rand_distr::StandardNormal;

use super::Metric;
use crate::Random;

const SWEEPS: usize = 12;
const MOST_FITTED_ROWS: usize = 4_000;
const RIDGE: f64 = 1e-8;

/// Straight lines across each gap, and the nearest value at the ends.
pub fn interpolate(values: &mut [f64]) {
    let known: Vec<usize> = (0..values.len())
        .filter(|&row| !values[row].is_nan())
        .collect();
    let (Some(&first), Some(&last)) = (known.first(), known.last()) else {
        return;
    };
    for (&from, &to) in known.iter().zip(&known[1..]) {
        for row in from + 1..to {
            let along = (row - from) as f64 / (to - from) as f64;
            values[row] = values[from] + along * (values[to] - values[from]);
        }
    }
    let (opening, closing) = (values[first], values[last]);
    values[..first].fill(opening);
    values[last..].fill(closing);
}

/// Redraws the interpolated values in `rows`.
pub fn impute(metrics: &mut [Metric], rows: &[usize], random: &mut Random) {
    let count = metrics.len();
    let gaps_of = |metric: &Metric| {
        rows.iter()
            .copied()
            .filter(|&row| !metric.is_known[row])
            .collect()
    };
    let gaps: Vec<Vec<usize>> = metrics.iter().map(gaps_of).collect();
    let fitted = thin(rows, MOST_FITTED_ROWS);
    if gaps.iter().all(Vec::is_empty) {
        return;
    }
    // With few rows, a fit to every other metric would copy their noise.
    let ridge = RIDGE + (2.0 * count as f64 / fitted.len() as f64).powi(4);
    for _ in 0..SWEEPS {
        let table = Array2::from_shape_fn((fitted.len(), 2 * count), |(row, column)| {
            cell(metrics, fitted[row], column)
        });
        let means = table.sum_axis(Axis(0)) / fitted.len() as f64;
        let centred = table - &means;
        let covariance = centred.t().dot(&centred) / fitted.len() as f64;
        let Ok(precision) = (covariance + ridge * Array2::<f64>::eye(2 * count)).invc() else {
            return;
        };
        for (metric, gaps) in gaps.iter().enumerate() {
            let (weights, own) = (precision.row(metric), precision[(metric, metric)]);
            for &row in gaps {
                let pulls = (0..2 * count)
                    .map(|column| weights[column] * (cell(metrics, row, column) - means[column]));
                let change =
                    random.sample::<f64, _>(StandardNormal) / own.sqrt() - pulls.sum::<f64>() / own;
                metrics[metric].values[row] += change;
            }
        }
    }
}

/// Each metric's value, and then the sum of each one's values just before and after.
fn cell(metrics: &[Metric], row: usize, column: usize) -> f64 {
    let Some(metric) = column.checked_sub(metrics.len()) else {
        return metrics[column].values[row];
    };
    let values = &metrics[metric].values;
    let before = row.checked_sub(1).unwrap_or(row + 1);
    values[before] + values.get(row + 1).unwrap_or(&values[before])
}
