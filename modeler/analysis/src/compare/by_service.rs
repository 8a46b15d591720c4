//! Judges each service by itself, so that a busy one cannot hide another.

use std::collections::BTreeSet;

use narrows_data::{rows::Sorts, table::Cells};
use narrows_telemetry::schema;

use super::{
    changes::{Change, EndpointChange, ServiceChange, Verdict},
    measure::{FEWEST_ROWS, Gauge, LEAST_US, Outcome, Pair, Statistic},
    resample::Interval,
};
use crate::{
    describe::Metric,
    services::{Groups, Name, ServiceMap},
    totals::Totals,
};

/// A service's mean and its p99 must move by these. A few waits for a CPU move them by less.
const LEAST_MEAN_US: f64 = 2_000.0;
const LEAST_TAIL_US: f64 = 10_000.0;

/// With fewer rows, a p99 is one or two of them.
const FEWEST_FOR_P99: usize = 200;

/// A service that is new has regressed if it fails this often. It may be an old one, known only by its address.
const DOWN: f64 = 0.5;

/// The one with the most time afterwards comes first.
pub fn changes(
    gauge: &Gauge<'_>,
    latency: &Metric<'_>,
    groups: &[Groups; 2],
    maps: &[ServiceMap; 2],
) -> Vec<ServiceChange> {
    let [before, after] = maps;
    let gone = before
        .services
        .iter()
        .filter(|service| after.service(&service.name).is_none());
    let names = after
        .services
        .iter()
        .chain(gone)
        .map(|service| &service.name);
    let change = |name: &Name| {
        let rows = groups
            .each_ref()
            .map(|groups| groups.working.get(name).cloned().unwrap_or_default());
        judge(gauge, latency, name, &rows)
    };
    names.map(change).collect()
}

/// The same for endpoints.
pub fn endpoint_changes(
    gauge: &Gauge<'_>,
    latency: &Metric<'_>,
    groups: &[Groups; 2],
    [before, after]: &[ServiceMap; 2],
) -> Vec<EndpointChange> {
    let mut seen = BTreeSet::new();
    let keys = after
        .endpoints
        .iter()
        .chain(&before.endpoints)
        .map(|each| (each.own.name.clone(), each.endpoint.clone()));
    let change = |key: (Name, String)| {
        let rows = groups
            .each_ref()
            .map(|groups| groups.endpoints.get(&key).cloned().unwrap_or_default());
        EndpointChange {
            own: judge(gauge, latency, &key.0, &rows),
            endpoint: key.1,
        }
    };
    keys.filter(|key| seen.insert(key.clone()))
        .map(change)
        .collect()
}

fn judge(gauge: &Gauge<'_>, latency: &Metric<'_>, name: &Name, rows: &Pair) -> ServiceChange {
    let sorts = Sorts::of(gauge.data.table);
    let pick = |is_kept: &dyn Fn(usize) -> bool| -> Pair {
        rows.each_ref()
            .map(|rows| rows.iter().copied().filter(|&row| is_kept(row)).collect())
    };
    let (plain, timed) = (
        pick(&|row| sorts.is_plain(row)),
        pick(&|row| sorts.is_timed(row)),
    );
    let [before, after] = rows
        .each_ref()
        .map(|rows| (!rows.is_empty()).then(|| gauge.data.totals(rows)));
    let measure = |statistic: Statistic, least_us: f64| {
        gauge.metric(latency, &timed, statistic, 0.0, least_us)
    };
    let mut outcomes = vec![
        measure(Statistic::P50, LEAST_US),
        measure(Statistic::Mean, LEAST_MEAN_US),
    ];
    let is_in_doubt = outcomes.iter().any(Outcome::is_in_doubt)
        || before.iter().chain(&after).any(|totals| totals.few_rows);
    if timed.iter().all(|rows| rows.len() >= FEWEST_FOR_P99) {
        outcomes.insert(1, measure(Statistic::P99, LEAST_TAIL_US));
    }
    let mut changes: Vec<Change> = outcomes.into_iter().filter_map(Outcome::change).collect();
    changes.extend(gauge.share("failed", &plain, |row| sorts.has_failed(row)));
    if before
        .iter()
        .chain(&after)
        .any(|totals| !totals.errors.is_empty())
    {
        let statuses = Cells::of(gauge.data.table, schema::STATUS);
        let answered = pick(&|row| sorts.is_plain(row) && statuses.text(row).is_some());
        changes.extend(gauge.share("errors", &answered, |row| sorts.error(row).is_some()));
    }
    let is_sizeable = |side: usize| plain[side].len() >= FEWEST_ROWS;
    if before.is_none() && is_sizeable(1) {
        changes.extend(after.as_ref().and_then(fails_from_the_start));
    }
    let verdict = match (&before, &after) {
        _ if changes.iter().any(Change::rose) => Verdict::Regression,
        (None, _) | (_, None) if is_sizeable(0) || is_sizeable(1) => Verdict::Changed,
        _ if is_in_doubt => Verdict::CannotTell,
        _ if changes.is_empty() => Verdict::NoChange,
        _ => Verdict::Changed,
    };
    ServiceChange {
        name: name.clone(),
        verdict,
        before,
        after,
        changes,
    }
}

fn fails_from_the_start(after: &Totals) -> Option<Change> {
    let share = after.failed_share();
    (share >= DOWN).then(|| Change {
        metric: "failed".to_owned(),
        statistic: "share",
        before: 0.0,
        after: share,
        change: Interval {
            estimate: share,
            low: share,
            high: share,
        },
    })
}
