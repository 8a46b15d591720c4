//! The answer: which service waits for which cause, if any stands out.
//!
//! Blobs with the same service and cause make one finding, with any scattered rows that share both.

mod long_polls;
mod services;
mod standing_out;

use std::collections::BTreeMap;

use narrows_data::rows::{CauseTimes, Sorts};
use narrows_telemetry::cause::Cause;
use serde::{Deserialize, Serialize};

use crate::{
    dataset::{self, Dataset},
    describe::{self, Remedy},
    fit::Label,
    totals::Totals,
};

/// A blob is named in a finding if it holds this share of the finding's time.
const NAMED_BLOB: f64 = 0.05;

const MAX_SERVICES: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The one with the most time comes first, except that a wait for another service follows that service's own.
    pub findings: Vec<Finding>,
    /// The hundred with the most time.
    pub services: Vec<Service>,
    /// These wait by design, and are in neither of the above.
    pub long_polls: Vec<Service>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub service: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub service: String,
    pub cause: String,
    /// The wait, in seconds and as a share of the service's time.
    pub seconds: f64,
    pub share: f64,
    #[serde(flatten)]
    pub remedy: Remedy,
    /// Where the cause is unknown, what else in the records could account for it.
    pub hints: Vec<String>,
    /// What sets its RPCs apart from the service's others.
    pub who: Vec<String>,
    pub blobs: Vec<u32>,
}

impl Diagnosis {
    /// A table that is not of records has none.
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.long_polls.is_empty()
    }

    /// Also gives the rows that were set aside.
    pub(crate) fn of(data: &Dataset<'_>, labels: &[Label]) -> (Self, Vec<usize>) {
        let mut diagnosis = Self::default();
        if !data.columns.are_records {
            return (diagnosis, Vec::new());
        }
        let sorts = Sorts::of(data.table);
        let time = |rows: &[usize]| {
            rows.iter()
                .map(|&row| data.weights[row] * sorts.time_us(row))
                .sum::<f64>()
        };
        let (mut working, mut idling) = (Vec::new(), Vec::new());
        for (name, rows) in services::split(data.table) {
            let (polls, others) = long_polls::split(data, rows);
            for (list, rows) in [(&mut idling, polls), (&mut working, others)] {
                list.extend((!rows.is_empty()).then(|| (time(&rows), name.clone(), rows)));
            }
        }
        let all_us: f64 = working.iter().map(|(time_us, ..)| time_us).sum();
        for (list, summed) in [
            (&mut working, &mut diagnosis.services),
            (&mut idling, &mut diagnosis.long_polls),
        ] {
            list.sort_by(|one, other| other.0.total_cmp(&one.0).then_with(|| one.1.cmp(&other.1)));
            list.truncate(MAX_SERVICES);
            summed.extend(list.iter().map(|(_, name, rows)| Service {
                service: name.clone(),
                totals: data.totals(rows),
            }));
        }
        for (own_us, name, rows) in &working {
            let standing_out = standing_out::causes(data, rows, *own_us, all_us);
            let finding = |(cause, led): (Cause, Vec<usize>)| {
                Finding::new(data, labels, (name, rows, *own_us), cause, &led)
            };
            diagnosis
                .findings
                .extend(standing_out.into_iter().map(finding));
        }
        rank(&mut diagnosis.findings);
        (
            diagnosis,
            idling.into_iter().flat_map(|(.., rows)| rows).collect(),
        )
    }
}

/// By time. A wait for another service follows that service's own findings, unless they say nothing.
fn rank(findings: &mut [Finding]) {
    let is_upstream = |finding: &Finding| finding.cause == Cause::Upstream.name();
    let calls = findings.iter().filter(|finding| is_upstream(finding));
    let called: Vec<String> = calls
        .filter_map(|call| call.remedy.subject.clone())
        .collect();
    let place = |finding: &Finding| {
        let is_unseen = finding.cause == Cause::Unknown.name() && called.contains(&finding.service);
        (is_unseen, is_upstream(finding))
    };
    findings.sort_by(|one, other| {
        place(one)
            .cmp(&place(other))
            .then(other.seconds.total_cmp(&one.seconds))
    });
}

impl Finding {
    fn new(
        data: &Dataset<'_>,
        labels: &[Label],
        (service, rows, service_us): (&str, &[usize], f64),
        cause: Cause,
        led: &[usize],
    ) -> Self {
        let times = CauseTimes::of(data.table);
        let waited = |row: usize| data.weights[row] * times.part(row, cause);
        let waited_us: f64 = rows.iter().map(|&row| waited(row)).sum();
        let mut blobs = BTreeMap::<u32, f64>::new();
        for (blob, row) in led.iter().filter_map(|&row| Some((labels[row].blob?, row))) {
            *blobs.entry(blob).or_default() += waited(row);
        }
        blobs.retain(|_, own_us| *own_us >= NAMED_BLOB * waited_us);
        let others: Vec<usize> = rows
            .iter()
            .copied()
            .filter(|row| led.binary_search(row).is_err())
            .collect();
        let who = match others.len() < standing_out::FEWEST_ROWS {
            true => Vec::new(),
            false => {
                dataset::findings(&data.categories.compose(led, &others, &data.weights), false)
            }
        };
        Self {
            service: service.to_owned(),
            cause: cause.name().to_owned(),
            seconds: waited_us / 1e6,
            share: waited_us / service_us,
            remedy: Remedy::shown_by(led, data.table, &data.weights, rows, cause),
            hints: match cause {
                Cause::Unknown => describe::explanations(data, led),
                _ => Vec::new(),
            },
            who: who
                .iter()
                .map(|text| text.replacen("this blob comes", "them come", 1))
                .collect(),
            blobs: blobs.into_keys().collect(),
        }
    }
}
