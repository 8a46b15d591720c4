//! What changed in each blob.

use narrows_telemetry::budget::Constraint;

use super::{
    changes::{BlobChange, Side},
    matching::{self, Match, Part},
    measure::{Gauge, LEAST_US, Outcome, Pair, Statistic},
};
use crate::{
    describe::{Metric, Metrics},
    fit::{self, Group, Label},
};

pub fn changes(
    gauge: &Gauge<'_>,
    metrics: &Metrics<'_>,
    groups: &[Group],
    labels: &[Label],
    sides: &Pair,
) -> Vec<BlobChange> {
    let data = gauge.data;
    let weight = |rows: &[usize]| rows.iter().map(|&row| data.weights[row]).sum::<f64>();
    let all = sides.each_ref().map(|rows| weight(rows));
    let members = fit::members(groups, labels);
    let parts = members.iter().enumerate().skip(1).map(|(blob, rows)| {
        let (earlier, later) = rows.split_at(rows.partition_point(|&row| row < sides[0].len()));
        [(earlier, all[0]), (later, all[1])].map(|(rows, all)| Part {
            blob: blob as u32,
            share: weight(rows) / all,
            rows: rows.to_vec(),
        })
    });
    let features = groups.iter().flat_map(|group| &group.features);
    let features: Vec<&str> = features.map(|feature| feature.name.as_str()).collect();
    let is_judged = |metric: &&Metric<'_>| {
        features.contains(&metric.name) || Some(metric.name) == data.columns.main_latency()
    };
    let judged: Vec<&Metric<'_>> = metrics.list.iter().filter(is_judged).collect();
    let matches = matching::match_up(data, metrics, &features, parts.collect());
    matches
        .iter()
        .map(|matched| change(gauge, matched, &judged, sides, labels))
        .collect()
}

fn change(
    gauge: &Gauge<'_>,
    matched: &Match,
    metrics: &[&Metric<'_>],
    sides: &Pair,
    labels: &[Label],
) -> BlobChange {
    let describe = |part: &Part| {
        let (totals, shares) = (
            gauge.data.totals(&part.rows),
            gauge.data.mean_shares(&part.rows),
        );
        let constraint = shares
            .first()
            .map_or(Constraint::Unknown, |leader| leader.0);
        Side {
            blob: part.blob,
            share: part.share,
            constraint: constraint.name().to_owned(),
            cause: totals.cause().name().to_owned(),
            totals,
        }
    };
    let [before, after] = [&matched.before, &matched.after].map(|part| part.as_ref().map(describe));
    let (mut changes, mut is_judged) = (Vec::new(), false);
    if let Some((one, other)) = matched.before.as_ref().zip(matched.after.as_ref()) {
        let latency = before
            .as_ref()
            .and_then(|side| side.totals.latency.as_ref());
        let duration = latency.map_or(0.0, |latency| latency.p50);
        let rows = [one.rows.clone(), other.rows.clone()];
        is_judged = !before.iter().chain(&after).any(|side| side.totals.few_rows);
        for metric in metrics {
            let measure =
                |statistic: Statistic| gauge.metric(metric, &rows, statistic, duration, LEAST_US);
            let mut outcome = measure(Statistic::Typical);
            if gauge
                .data
                .columns
                .main_latency()
                .is_none_or(|name| name == metric.name)
            {
                // Where a blob has two modes, its median can jump while its mean stays.
                if matches!(outcome, Outcome::Same) {
                    outcome = measure(Statistic::P50);
                }
                is_judged &= !outcome.is_in_doubt();
            }
            changes.extend(outcome.change());
        }
        changes.sort_by(|one, other| {
            other
                .change
                .estimate
                .abs()
                .total_cmp(&one.change.estimate.abs())
        });
    }
    let ids = [&matched.before, &matched.after].map(|part| part.as_ref().map(|part| part.blob));
    let is_inside = |row: usize| {
        labels[row].blob
            == ids[usize::from(row >= sides[0].len())]
                .or(ids[0])
                .or(ids[1])
    };
    changes.extend(gauge.share("share", sides, is_inside));
    BlobChange {
        is_judged,
        before,
        after,
        wasserstein_2: matched.distance,
        changes,
    }
}
