//! Puts a comparison together, and gives the verdict.

use narrows_data::{format::percent, rows::Sorts};

use super::{
    blobs, by_service,
    changes::{BlobChange, Change, Comparison, ServiceChange, Side, Verdict},
    culprit::Search,
    measure::{Gauge, LEAST_US, Outcome, Pair, Statistic},
    tail,
};
use crate::{
    dataset::Dataset,
    describe::Metrics,
    fit::{Group, Label},
    services::{self, Groups, ServiceMap},
    totals::{self, Totals},
};

/// A service that cannot be judged leaves the whole in doubt if it has this share of the RPCs or of the time.
const MATTERS: f64 = 0.05;

/// The first `earlier_rows` rows of the table are from before.
pub fn compare(
    data: &Dataset<'_>,
    groups: &[Group],
    labels: &[Label],
    earlier_rows: usize,
    least_change: f64,
    seed: u64,
) -> Comparison {
    let sides: Pair = [
        (0..earlier_rows).collect(),
        (earlier_rows..data.table.height()).collect(),
    ];
    let gauge = Gauge::new(data, &sides, least_change, seed);
    let metrics = Metrics::new(data, &sides.concat());
    let latency = metrics
        .list
        .iter()
        .find(|metric| Some(metric.name) == data.columns.main_latency());
    let are_idle = match data.columns.are_records {
        true => services::idle_rows(data.table),
        false => vec![false; data.table.height()],
    };
    let pick = |is_kept: &dyn Fn(usize) -> bool| -> Pair {
        sides.each_ref().map(|rows| {
            rows.iter()
                .copied()
                .filter(|&row| !are_idle[row] && is_kept(row))
                .collect()
        })
    };
    let sorts = Sorts::of(data.table);
    let (working, timed) = (pick(&|_| true), pick(&|row| sorts.is_timed(row)));
    let [before, after] = working.each_ref().map(|rows| data.totals(rows));
    let of_latency = [Statistic::P50, Statistic::P99, Statistic::Typical].map(|statistic| {
        latency.map(|latency| gauge.metric(latency, &timed, statistic, 0.0, LEAST_US))
    });
    let is_in_doubt = of_latency[2].as_ref().is_some_and(Outcome::is_in_doubt);
    let overall: Vec<Change> = of_latency
        .into_iter()
        .filter_map(|outcome| outcome?.change())
        .chain(
            gauge.share("failed", &pick(&|row| sorts.is_plain(row)), |row| {
                sorts.has_failed(row)
            }),
        )
        .collect();

    let (mut services, mut endpoints, mut culprit) = (Vec::new(), Vec::new(), None);
    if let Some(latency) = latency.filter(|_| data.columns.are_records) {
        let groups = sides
            .each_ref()
            .map(|rows| Groups::of(data.table, &data.weights, rows.iter().copied()));
        let maps = groups
            .each_ref()
            .map(|groups| ServiceMap::of_groups(data.table, &data.weights, groups));
        services = by_service::changes(&gauge, latency, &groups, &maps);
        endpoints = by_service::endpoint_changes(&gauge, latency, &groups, &maps);
        culprit = Search {
            data,
            changes: &services,
            maps: &maps,
            later: &groups[1],
        }
        .culprit();
    }
    let p99_moved = overall.iter().any(|change| change.statistic == "p99");
    let mut comparison = Comparison {
        verdict: Verdict::NoChange,
        cannot_tell: None,
        culprit,
        onset: None,
        services,
        endpoints,
        p99_attribution: latency
            .filter(|_| p99_moved)
            .map(|latency| tail::attribute(data, latency.name, &timed)),
        causes: match overall.iter().all(Change::is_of_share) {
            true => Vec::new(),
            false => tail::by_cause(data, &timed),
        },
        blobs: blobs::changes(&gauge, &metrics, groups, labels, &sides),
        changed: false,
        simpsons_paradox: false,
        regression: false,
        before,
        after,
        overall,
    };
    comparison.conclude(data.columns.main_latency(), least_change, is_in_doubt);
    comparison
}

fn p50(side: &Option<Side>) -> Option<f64> {
    Some(side.as_ref()?.totals.latency.as_ref()?.p50)
}

impl Comparison {
    fn conclude(&mut self, latency: Option<&str>, least_change: f64, is_in_doubt: bool) {
        let of_latency = |change: &&Change| Some(change.metric.as_str()) == latency;
        let in_blobs = self.blobs.iter().flat_map(|blob| &blob.changes);
        let in_blobs: Vec<bool> = in_blobs.filter(of_latency).map(Change::rose).collect();
        // Even a blob that is too small to be sure of speaks against the paradox.
        let may_have_moved =
            |blob: &BlobChange, rose: bool| match p50(&blob.before).zip(p50(&blob.after)) {
                Some((before, after)) => {
                    (if rose { after / before } else { before / after }) > 1.0 + least_change
                }
                None => blob.before.is_none() || blob.after.is_none(),
            };
        let is_paradox = |overall: &Change| {
            !in_blobs.contains(&overall.rose())
                && !self
                    .blobs
                    .iter()
                    .any(|blob| may_have_moved(blob, overall.rose()))
        };
        self.simpsons_paradox = self.overall.iter().filter(of_latency).any(is_paradox);

        let usual_worst = self.before.latency.as_ref().map(|latency| latency.p99);
        let is_new_and_slow = |blob: &BlobChange| {
            blob.before.is_none() && !blob.changes.is_empty() && p50(&blob.after) > usual_worst
        };
        let any_service = |verdict: Verdict| {
            self.services
                .iter()
                .any(|service| service.verdict == verdict)
        };
        self.regression = self.overall.iter().any(Change::rose)
            || any_service(Verdict::Regression)
            || self
                .endpoints
                .iter()
                .any(|endpoint| endpoint.own.verdict == Verdict::Regression)
            || in_blobs.contains(&true)
            || self.blobs.iter().any(is_new_and_slow);
        self.changed = self.regression
            || !self.overall.is_empty()
            || any_service(Verdict::Changed)
            || self.blobs.iter().any(|blob| !blob.changes.is_empty());
        self.cannot_tell = self.doubt(is_in_doubt).filter(|_| !self.regression);
        self.verdict = match self.changed {
            _ if self.regression => Verdict::Regression,
            _ if self.cannot_tell.is_some() => Verdict::CannotTell,
            true => Verdict::Changed,
            false => Verdict::NoChange,
        };
    }

    /// Why a regression could have gone unseen.
    fn doubt(&self, is_in_doubt: bool) -> Option<String> {
        let sides = [&self.before, &self.after];
        if let Some(totals) = sides
            .into_iter()
            .find(|totals| totals.multiplexed > totals.rpcs)
        {
            let share = percent(totals.multiplexed / (totals.multiplexed + totals.rpcs));
            return Some(format!(
                "{share} of the turns are multiplexed, and their calls cannot be told apart"
            ));
        }
        let thin = sides.into_iter().filter(|totals| totals.few_rows);
        if let Some(totals) = thin.min_by(|one, other| one.recorded.total_cmp(&other.recorded)) {
            return Some(totals::stand_for(totals.recorded, totals.rpcs));
        }
        let matters = |own: &Option<Totals>, all: &Totals| {
            own.as_ref().is_some_and(|own| {
                own.rpcs >= MATTERS * all.rpcs
                    || own.seconds >= all.seconds.map(|all| MATTERS * all)
            })
        };
        let is_unjudged = |service: &&ServiceChange| {
            service.verdict == Verdict::CannotTell
                && (matters(&service.before, &self.before) || matters(&service.after, &self.after))
        };
        match self.services.iter().find(is_unjudged) {
            Some(service) => Some(format!(
                "the rows of {} are too few, or vary too much",
                service.name
            )),
            None => is_in_doubt.then(|| "the rows are too few, or vary too much".to_owned()),
        }
    }
}
