//! The answer: which service waits for which cause, if any stands out.
//!
//! Blobs with the same service and cause make one finding, with any scattered rows that share both.

mod chain;
mod finding;
mod standing_out;

use serde::{Deserialize, Serialize};

pub use self::finding::{Caller, Finding};
use crate::{
    dataset::Dataset,
    fit::Label,
    services::{Groups, Service, ServiceMap},
};

/// A service is failing from this share of its RPCs on.
const FAILING: f64 = 0.01;

/// Failures come before any wait if they are this share, or if the second share failed with no wait to explain.
const DOWN: f64 = 0.5;
const REFUSING: f64 = 0.05;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The one with the most time comes first. A wait is counted once, at the service where it ends.
    pub findings: Vec<Finding>,
    #[serde(flatten)]
    pub map: ServiceMap,
}

impl Diagnosis {
    /// A table that is not of records has none.
    pub fn is_empty(&self) -> bool {
        self.map.services.is_empty() && self.map.long_polls.is_empty()
    }

    /// The one with the most failures comes first.
    pub fn failing(&self) -> Vec<&Service> {
        let services = self.map.services.iter();
        let mut failing: Vec<&Service> = services
            .filter(|service| service.totals.failed_share() > FAILING)
            .collect();
        failing.sort_by(|one, other| other.totals.failed.total_cmp(&one.totals.failed));
        failing
    }

    /// Whether a service's failures matter more than any wait.
    pub fn is_down(&self, Service { totals, .. }: &Service) -> bool {
        let are_enough =
            totals.failed >= standing_out::FEWEST_ROWS as f64 || self.findings.is_empty();
        are_enough
            && (totals.failed >= DOWN * totals.rpcs
                || totals.failed - totals.failed_slowly >= REFUSING * totals.rpcs)
    }

    pub(crate) fn of(data: &Dataset<'_>, labels: &[Label], groups: &Groups) -> Self {
        let map = ServiceMap::of_groups(data.table, &data.weights, groups);
        let all_us: f64 = map
            .services
            .iter()
            .map(|service| 1e6 * service.seconds())
            .sum();
        let mut findings = Vec::new();
        for service in &map.services {
            let rows = &groups.working[&service.name];
            let causes =
                standing_out::causes(data, rows, 1e6 * service.seconds(), all_us).into_iter();
            findings.extend(
                causes.map(|(cause, led)| Finding::new(data, labels, (service, rows), cause, &led)),
            );
        }
        Self {
            findings: chain::follow(&map, findings),
            map,
        }
    }
}
