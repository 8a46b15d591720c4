//! A comparison, as `compare.json` has it.

use narrows_data::{table::Value, time::TimeRange};
use serde::{Serialize, Serializer};

use super::{resample::Interval, tail::Attribution};
use crate::{describe::Remedy, services::Name, totals::Totals};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    /// Why, if that is `cannot-tell`.
    pub cannot_tell: Option<String>,
    pub culprit: Option<Culprit>,
    /// If the two sides were cut from one recording, with no times given.
    pub onset: Option<Onset>,
    /// Each judged by itself. The one with the most time comes first.
    pub services: Vec<ServiceChange>,
    /// The same for endpoints, with `--inspect names`.
    pub endpoints: Vec<EndpointChange>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Regression,
    /// And no worse.
    Changed,
    NoChange,
    CannotTell,
}

/// The deepest service whose own time or failures explain a regression.
#[derive(Debug, Serialize)]
pub struct Culprit {
    #[serde(flatten)]
    pub name: Name,
    /// For failures that took no time, their outcome.
    pub cause: String,
    /// The services that wait on it in turn, the outermost first.
    pub callers: Vec<Name>,
    /// What the cause added to its mean latency.
    pub added_us: Option<f64>,
    pub remedy: Option<Remedy>,
}

/// Times are microseconds since 1970, and are written as RFC 3339.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Onset {
    /// Otherwise no moment stood out, and `began` is the middle.
    pub is_found: bool,
    #[serde(serialize_with = "as_time")]
    pub began: i64,
    /// If the recording goes on after the change was over.
    #[serde(serialize_with = "as_time_if_any")]
    pub ended: Option<i64>,
}

impl Onset {
    /// The times before and after.
    pub fn sides(self) -> [TimeRange; 2] {
        [(None, Some(self.began)), (Some(self.began), self.ended)]
            .map(|(from, until)| TimeRange { from, until })
    }
}

fn as_time<S: Serializer>(micros: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Value::Time(*micros))
}

fn as_time_if_any<S: Serializer>(micros: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    micros
        .map(|micros| Value::Time(micros).to_string())
        .serialize(serializer)
}

#[derive(Debug, Serialize)]
pub struct ServiceChange {
    #[serde(flatten)]
    pub name: Name,
    pub verdict: Verdict,
    /// `None` on a side where it has no rows.
    pub before: Option<Totals>,
    pub after: Option<Totals>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct EndpointChange {
    pub endpoint: String,
    /// Its service's name, and its own figures.
    #[serde(flatten)]
    pub own: ServiceChange,
}

#[derive(Debug, Serialize)]
pub struct BlobChange {
    /// With no changes: whether its rows are enough to show that it stayed the same.
    pub is_judged: bool,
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
    /// `p50`, `p99`, `mean`, `typical` (the mean, geometric for a logged metric) or `share`.
    pub statistic: &'static str,
    pub before: f64,
    pub after: f64,
    /// After less before, over before, with its 99% interval. For a share, or from zero, the plain difference.
    pub change: Interval,
}

impl Change {
    pub fn rose(&self) -> bool {
        self.after > self.before
    }

    pub fn is_of_share(&self) -> bool {
        self.statistic == "share"
    }
}
