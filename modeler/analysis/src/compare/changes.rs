//! A comparison, as `compare.json` has it.

use serde::Serialize;

use super::{resample::Interval, tail::Attribution};
use crate::totals::Totals;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub before: Totals,
    pub after: Totals,
    /// Only the changes that are sure and large enough, here and in each blob.
    pub overall: Vec<Change>,
    pub p99_attribution: Option<Attribution>,
    /// If latency moved: the causes that account for the change in its mean, each with the microseconds that it added.
    pub causes: Vec<(String, f64)>,
    pub blobs: Vec<BlobChange>,
    /// Overall latency moved, and no blob moved that way: the mix of blobs did it.
    pub simpsons_paradox: bool,
    pub changed: bool,
    pub regression: bool,
}

#[derive(Debug, Serialize)]
pub struct BlobChange {
    /// `None` for a new blob, and for one that vanished.
    pub before: Option<Side>,
    pub after: Option<Side>,
    pub wasserstein_2: Option<f64>,
    /// Largest first.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub blob: u32,
    pub share: f64,
    pub constraint: String,
    pub cause: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub metric: String,
    /// `p50`, `p99`, `typical` (the mean, geometric for a logged metric) or `share`.
    pub statistic: &'static str,
    pub before: f64,
    pub after: f64,
    /// After less before, over before, with its 99% interval. For a share, the plain difference.
    pub change: Interval,
}
