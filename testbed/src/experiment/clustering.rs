//! Mixtures against k-means and DBSCAN (thesis, 5.3.4): which gives the touched RPCs a cluster of their own?
//!
//! The peers get the model's own rows and features, logged and standardised.
//! k-means gets the model's number of blobs, and DBSCAN the best of several radii.

use std::collections::HashMap;

use anyhow::Result;
use linfa::{
    DatasetBase,
    traits::{Fit, Predict, Transformer},
};
use linfa_clustering::{Dbscan, KMeans};
use ndarray::{Array2, Axis};
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;
use serde::Deserialize;

use super::outcome::Outcome;

/// In standard deviations.
const RADII: [f64; 5] = [0.25, 0.5, 1.0, 1.5, 2.5];
const LEAST_NEIGHBOURS: usize = 5;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Mixture,
    KMeans,
    Dbscan,
}

/// How one method did.
#[derive(Clone, Copy)]
pub struct Score {
    pub clusters: usize,
    /// Of the clusters that are mostly touched RPCs, taken together.
    pub f1: f64,
    /// The share of all time that is in a cluster whose leading constraint is its row's.
    pub purity: f64,
}

pub fn score(outcome: &Outcome, method: Method) -> Result<Score> {
    let rows = &outcome.rows;
    let judge = |labels: Vec<Option<usize>>| judge(outcome, &labels);
    Ok(match method {
        Method::Mixture => judge(
            (0..rows.len())
                .map(|row| rows.text(row, "blob").parse().ok())
                .collect(),
        ),
        Method::KMeans => {
            let (points, blobs) = (
                points(outcome),
                outcome.model["blobs"].as_array().map_or(1, Vec::len),
            );
            let fitted = KMeans::params_with_rng(blobs, Xoshiro256Plus::seed_from_u64(1))
                .fit(&DatasetBase::from(points.view()))?;
            judge(fitted.predict(&points).into_iter().map(Some).collect())
        }
        Method::Dbscan => {
            let points = points(outcome);
            let mut best = Score {
                clusters: 0,
                f1: 0.0,
                purity: 0.0,
            };
            for radius in RADII {
                let score = judge(
                    Dbscan::params(LEAST_NEIGHBOURS)
                        .tolerance(radius)
                        .transform(&points)?
                        .to_vec(),
                );
                best = if (score.f1, score.purity) > (best.f1, best.purity) {
                    score
                } else {
                    best
                };
            }
            best
        }
    })
}

fn points(outcome: &Outcome) -> Array2<f64> {
    let features: Vec<&str> = outcome.model["features"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|name| name.as_str())
        .collect();
    let cell = |(row, feature): (usize, usize)| {
        outcome
            .rows
            .number(row, features[feature])
            .unwrap_or_default()
            .max(0.0)
            .ln_1p()
    };
    let mut points = Array2::from_shape_fn((outcome.rows.len(), features.len()), cell);
    for mut column in points.axis_iter_mut(Axis(1)) {
        let (mean, spread) = (column.mean().unwrap_or_default(), column.std(0.0).max(1e-9));
        column.mapv_inplace(|value| (value - mean) / spread);
    }
    points
}

fn judge(outcome: &Outcome, labels: &[Option<usize>]) -> Score {
    let rows = &outcome.rows;
    let mut clusters = HashMap::<usize, Vec<usize>>::new();
    for (row, label) in labels.iter().enumerate() {
        label.map(|label| clusters.entry(label).or_default().push(row));
    }
    let count_touched = |members: &[usize]| {
        members
            .iter()
            .filter(|&&row| rows.text(row, "touched") == "true")
            .count() as f64
    };
    let everyone: Vec<usize> = (0..rows.len()).collect();
    let touched = count_touched(&everyone);
    let is_theirs = |members: &&Vec<usize>| 2.0 * count_touched(members) > members.len() as f64;
    let theirs: Vec<usize> = clusters
        .values()
        .filter(is_theirs)
        .flatten()
        .copied()
        .collect();
    let time = |row: usize| rows.number(row, "duration_us").unwrap_or_default();
    let leading_time = |members: &Vec<usize>| {
        let mut times = HashMap::<&str, f64>::new();
        members
            .iter()
            .for_each(|&row| *times.entry(rows.text(row, "constraint")).or_default() += time(row));
        times.into_values().fold(0.0, f64::max)
    };
    Score {
        clusters: clusters.len(),
        f1: 2.0 * count_touched(&theirs) / (theirs.len() as f64 + touched),
        purity: clusters.values().map(leading_time).sum::<f64>()
            / everyone.into_iter().map(time).sum::<f64>(),
    }
}
