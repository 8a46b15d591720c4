//! One service's wait for one cause.

use std::collections::{BTreeMap, BTreeSet};

use narrows_data::{
    rows::{CauseTimes, Sorts},
    table::Cells,
};
use narrows_telemetry::{cause::Cause, schema};
use serde::{Deserialize, Serialize};

use super::standing_out::FEWEST_ROWS;
use crate::{
    dataset::{self, Dataset},
    describe::{self, Remedy},
    fit::Label,
    services::{Name, Service},
};

/// A blob is named in a finding if it holds this share of the finding's time.
const NAMED_BLOB: f64 = 0.05;

/// An endpoint is, if it holds this share.
const NAMED_ENDPOINT: f64 = 0.8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub name: Name,
    pub cause: String,
    /// The one of its service's several endpoints that has nearly all of the wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The wait, in seconds and as a share of the service's time.
    pub seconds: f64,
    pub share: f64,
    /// The services that wait for it in turn, the outermost first.
    #[serde(default)]
    pub callers: Vec<Caller>,
    /// The wait's share of each calling program's RPCs. One that never meets it does not wait for it.
    #[serde(skip)]
    pub(super) share_by_caller: BTreeMap<String, f64>,
    #[serde(flatten)]
    pub remedy: Remedy,
    /// Where the cause is unknown, what else in the records could account for it.
    pub hints: Vec<String>,
    /// What sets its RPCs apart from the service's others.
    pub who: Vec<String>,
    pub blobs: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    #[serde(flatten)]
    pub name: Name,
    /// The share of its own time that this wait accounts for.
    pub share: f64,
}

impl Finding {
    pub fn is_of(&self, causes: &[Cause]) -> bool {
        causes.iter().any(|cause| cause.name() == self.cause)
    }

    /// `led` are those of the service's rows that show the cause.
    pub(super) fn new(
        data: &Dataset<'_>,
        labels: &[Label],
        (service, rows): (&Service, &[usize]),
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
        // Light rows lack some categories, which would set them apart for no reason.
        let tier = Cells::of(data.table, schema::TIER);
        let led_tiers = BTreeSet::from_iter(led.iter().map(|&row| tier.text(row)));
        let others: Vec<usize> = rows
            .iter()
            .copied()
            .filter(|&row| led.binary_search(&row).is_err() && led_tiers.contains(&tier.text(row)))
            .collect();
        let who = match others.len() < FEWEST_ROWS {
            true => Vec::new(),
            false => dataset::findings(
                &data.categories.compose(led, &others, &data.weights),
                "them come",
                false,
            ),
        };
        Self {
            name: service.name.clone(),
            cause: cause.name().to_owned(),
            endpoint: leading_endpoint(data, rows, led, waited),
            seconds: waited_us / 1e6,
            share: waited_us / 1e6 / service.seconds(),
            callers: Vec::new(),
            share_by_caller: share_by_caller(data, rows, waited),
            remedy: Remedy::shown_by(led, data.table, &data.weights, rows, cause),
            hints: match cause {
                Cause::Unknown => describe::explanations(data, led),
                _ => Vec::new(),
            },
            who,
            blobs: blobs.into_keys().collect(),
        }
    }
}

fn leading_endpoint(
    data: &Dataset<'_>,
    rows: &[usize],
    led: &[usize],
    waited: impl Fn(usize) -> f64,
) -> Option<String> {
    let endpoints = Cells::of(data.table, schema::ENDPOINT).present()?;
    let mut sums = BTreeMap::<Option<&str>, f64>::new();
    for &row in led {
        *sums.entry(endpoints.text(row)).or_default() += waited(row);
    }
    let all_us: f64 = sums.values().sum();
    let leading = sums
        .into_iter()
        .find(|&(_, own_us)| own_us >= NAMED_ENDPOINT * all_us)?
        .0?;
    let has_others = rows
        .iter()
        .any(|&row| endpoints.text(row).is_some_and(|own| own != leading));
    has_others.then(|| leading.to_owned())
}

fn share_by_caller(
    data: &Dataset<'_>,
    rows: &[usize],
    waited: impl Fn(usize) -> f64,
) -> BTreeMap<String, f64> {
    let (sorts, callers) = (Sorts::of(data.table), Cells::of(data.table, schema::CALLER));
    let mut sums = BTreeMap::<&str, (f64, f64)>::new();
    for (row, caller) in rows
        .iter()
        .filter_map(|&row| Some((row, callers.text(row)?)))
    {
        let (waited_us, all_us) = sums.entry(caller).or_default();
        *waited_us += waited(row);
        *all_us += data.weights[row] * sorts.time_us(row);
    }
    let share = |(caller, (waited_us, all_us)): (&str, (f64, f64))| {
        (caller.to_owned(), waited_us / all_us.max(1.0))
    };
    // A client's digests are not joined with its server's, and so do not show the server's waits.
    sums.into_iter()
        .filter(|_| !data.columns.are_digests)
        .map(share)
        .collect()
}
