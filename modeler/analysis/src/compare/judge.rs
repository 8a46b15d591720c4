//! Decides which changes are sure, and large enough.

use narrows_data::{columns::Kind, rows::Sorts, table};
use narrows_mixture::{distance::Empirical, thin};
use narrows_telemetry::budget::Constraint;

use super::{
    changes::{BlobChange, Change, Comparison, Side},
    matching::{self, Match, Part},
    resample::{BLOCKS, Point, Resampler},
    tail,
};
use crate::{
    dataset::Dataset,
    describe::{Metric, Metrics},
    fit::{self, Group, Label, Transform},
};

const RESAMPLED_ROWS: usize = 200_000;

/// With fewer rows than this on a side, a change in a blob is not judged.
const FEWEST_ROWS: usize = 10;

/// In records, a latency must also move by this many microseconds and by this
/// share of its RPCs' duration. Less is the jitter of a host.
const LEAST_US: f64 = 500.0;
const LEAST_SHARE_OF_DURATION: f64 = 0.05;

/// A share of the rows must also move by this much.
const LEAST_SHARE: f64 = 0.002;

struct Judge<'a> {
    data: &'a Dataset<'a>,
    resampler: Resampler,
    blocks: Vec<usize>,
    least_change: f64,
}

/// The first `earlier_rows` rows of the table are from before.
pub fn compare(
    data: &Dataset<'_>,
    groups: &[Group],
    labels: &[Label],
    earlier_rows: usize,
    least_change: f64,
    seed: u64,
) -> Comparison {
    let sides: [Vec<usize>; 2] = [
        (0..earlier_rows).collect(),
        (earlier_rows..data.table.height()).collect(),
    ];
    let judge = Judge {
        data,
        resampler: Resampler::new(seed),
        blocks: blocks(data, &sides),
        least_change,
    };
    let metrics = Metrics::new(data, &sides.concat());
    let latency = metrics
        .list
        .iter()
        .find(|metric| Some(metric.name) == data.columns.main_latency());
    let [before, after] = sides.each_ref().map(|rows| data.totals(rows));

    let sorts = Sorts::of(data.table);
    let timed = sides.each_ref().map(|rows| {
        rows.iter()
            .copied()
            .filter(|&row| sorts.is_timed(row))
            .collect()
    });
    let statistics = [("p50", Some(0.5)), ("p99", Some(0.99)), ("typical", None)];
    let of_latency = statistics
        .into_iter()
        .filter_map(|statistic| judge.metric(latency?, &timed, statistic, 0.0));
    let overall: Vec<Change> = of_latency
        .chain(judge.share("failed", &sides, |row| sorts.has_failed(row)))
        .collect();

    let part = |blob: usize, rows: &[usize], total: f64| Part {
        blob: blob as u32,
        share: rows.iter().map(|&row| data.weights[row]).sum::<f64>() / total,
        rows: rows.to_vec(),
    };
    let members = fit::members(groups, labels);
    let parts = members.iter().enumerate().skip(1).map(|(blob, rows)| {
        let (earlier, later) = rows.split_at(rows.partition_point(|&row| row < earlier_rows));
        [
            part(blob, earlier, before.weight),
            part(blob, later, after.weight),
        ]
    });
    let features: Vec<&str> = groups
        .iter()
        .flat_map(|group| &group.features)
        .map(|feature| feature.name.as_str())
        .collect();
    let matches = matching::match_up(data, &metrics, &features, parts.collect());
    let judged: Vec<&Metric<'_>> = metrics
        .list
        .iter()
        .filter(|metric| {
            features.contains(&metric.name) || Some(metric.name) == data.columns.main_latency()
        })
        .collect();
    let blobs: Vec<BlobChange> = matches
        .iter()
        .map(|matched| judge.blob(matched, &judged, &sides, labels))
        .collect();

    let p99_moved = overall.iter().any(|change| change.statistic == "p99");
    let mut comparison = Comparison {
        p99_attribution: latency
            .filter(|_| p99_moved)
            .map(|latency| tail::attribute(data, latency.name, &timed)),
        causes: match overall.iter().any(|change| change.statistic != "share") {
            true => tail::by_cause(data, &timed),
            false => Vec::new(),
        },
        changed: !overall.is_empty() || blobs.iter().any(|blob| !blob.changes.is_empty()),
        simpsons_paradox: false,
        regression: false,
        before,
        after,
        overall,
        blobs,
    };
    comparison.conclude(data.columns.main_latency());
    comparison
}

impl Comparison {
    fn conclude(&mut self, latency: Option<&str>) {
        let of_latency = |change: &&Change| Some(change.metric.as_str()) == latency;
        let rose = |change: &Change| change.after > change.before;
        let in_blobs: Vec<bool> = self
            .blobs
            .iter()
            .flat_map(|blob| &blob.changes)
            .filter(of_latency)
            .map(rose)
            .collect();
        let is_new = |blob: &&BlobChange| blob.before.is_none() && !blob.changes.is_empty();
        let has_same_blobs = self
            .blobs
            .iter()
            .all(|blob| blob.changes.is_empty() || (blob.before.is_some() && blob.after.is_some()));
        self.simpsons_paradox = has_same_blobs
            && self
                .overall
                .iter()
                .filter(of_latency)
                .any(|overall| !in_blobs.contains(&rose(overall)));

        let usual_worst = self.before.latency.as_ref().map(|latency| latency.p99);
        let has_new_slow_blob = self.blobs.iter().filter(is_new).any(|blob| {
            blob.after
                .as_ref()
                .and_then(|side| side.totals.latency.as_ref())
                .map(|latency| latency.p50)
                > usual_worst
        });
        self.regression =
            self.overall.iter().any(rose) || in_blobs.contains(&true) || has_new_slow_blob;
    }
}

/// Cuts each side into runs of equally many rows, in order of time if there is one.
fn blocks(data: &Dataset<'_>, sides: &[Vec<usize>; 2]) -> Vec<usize> {
    let times = table::time_column(data.table);
    let mut blocks = vec![0; data.table.height()];
    for mut rows in sides.clone() {
        rows.sort_by_key(|&row| times.and_then(|times| times.int(row)));
        rows.iter()
            .enumerate()
            .for_each(|(rank, &row)| blocks[row] = rank * BLOCKS / rows.len());
    }
    blocks
}

impl Judge<'_> {
    fn points(
        &self,
        sides: &[Vec<usize>; 2],
        value: impl Fn(usize) -> Option<f64>,
    ) -> [Vec<Point>; 2] {
        let point = |row: usize| Some((value(row)?, self.data.weights[row], self.blocks[row]));
        sides.each_ref().map(|rows| {
            thin(rows, RESAMPLED_ROWS)
                .into_iter()
                .filter_map(point)
                .collect()
        })
    }

    fn blob(
        &self,
        matched: &Match,
        metrics: &[&Metric<'_>],
        sides: &[Vec<usize>; 2],
        labels: &[Label],
    ) -> BlobChange {
        let describe = |part: &Part| {
            let (totals, shares) = (
                self.data.totals(&part.rows),
                self.data.mean_shares(&part.rows),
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
        let (before, after) = (
            matched.before.as_ref().map(describe),
            matched.after.as_ref().map(describe),
        );
        let mut changes = Vec::new();
        if let Some((one, other)) = matched.before.as_ref().zip(matched.after.as_ref()) {
            let duration = before
                .as_ref()
                .and_then(|side| side.totals.latency.as_ref())
                .map_or(0.0, |latency| latency.p50);
            let rows = [one.rows.clone(), other.rows.clone()];
            changes.extend(
                metrics
                    .iter()
                    .filter_map(|metric| self.metric(metric, &rows, ("typical", None), duration)),
            );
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
        changes.extend(self.share("share", sides, is_inside));
        BlobChange {
            before,
            after,
            wasserstein_2: matched.distance,
            changes,
        }
    }

    /// The change in a quantile or in the mean, if all of its interval is past half the least change.
    fn metric(
        &self,
        metric: &Metric<'_>,
        sides: &[Vec<usize>; 2],
        (statistic, share): (&'static str, Option<f64>),
        duration: f64,
    ) -> Option<Change> {
        let points = self.points(sides, |row| {
            Some(metric.transform.apply(metric.cells.number(row)?))
        });
        points
            .iter()
            .all(|points| points.len() >= FEWEST_ROWS)
            .then_some(())?;
        let earlier = || points[0].iter().map(|&(value, weight, _)| (value, weight));
        let (start, shift) = match share {
            Some(share) => (
                Empirical::new(earlier())?.quantile(share),
                self.resampler.quantile(&points, share)?,
            ),
            None => {
                let (sum, weight) = earlier().fold((0.0, 0.0), |sums, (value, weight)| {
                    (sums.0 + value * weight, sums.1 + weight)
                });
                (sum / weight, self.resampler.mean(&points)?)
            }
        };
        let (before, after) = (
            metric.transform.undo(start),
            metric.transform.undo(start + shift.estimate),
        );
        // A metric that can be near zero is measured against its spread too.
        let change = match metric.transform {
            Transform::Log { .. } => shift.map(f64::exp_m1),
            Transform::Linear => shift.map(|shift| shift / start.abs().max(metric.spread)),
        };
        let size = |change: f64| change.max(-0.999).ln_1p().abs();
        let is_large = size(change.estimate) >= self.least_change.ln_1p()
            && size(change.least()) >= self.least_change.ln_1p() / 2.0;
        let is_jitter = self.data.columns.are_records
            && metric.kind == Kind::Latency
            && (after - before).abs() < LEAST_US.max(LEAST_SHARE_OF_DURATION * duration);
        // The rate of an RPC this short is that same jitter, upside down.
        let is_too_brief = self.data.columns.are_records
            && metric.kind == Kind::Rate
            && duration < LEAST_US / self.least_change;
        (is_large && !is_jitter && !is_too_brief).then(|| Change {
            metric: metric.name.to_owned(),
            statistic,
            before,
            after,
            change,
        })
    }

    fn share(
        &self,
        name: &str,
        sides: &[Vec<usize>; 2],
        is_inside: impl Fn(usize) -> bool,
    ) -> Option<Change> {
        let points = self.points(sides, |row| Some(f64::from(is_inside(row))));
        let change = self.resampler.mean(&points)?;
        let (inside, all) = points[0]
            .iter()
            .fold((0.0, 0.0), |sums, &(value, weight, _)| {
                (sums.0 + value * weight, sums.1 + weight)
            });
        let (before, after) = (inside / all, inside / all + change.estimate);
        let least = LEAST_SHARE.max(self.least_change * before.min(after));
        let rows_inside = points
            .iter()
            .flatten()
            .filter(|point| point.0 > 0.0)
            .count();
        let is_sure = change.estimate.abs() >= least
            && change.least().abs() >= least / 2.0
            && rows_inside >= FEWEST_ROWS;
        is_sure.then(|| Change {
            metric: name.to_owned(),
            statistic: "share",
            before,
            after,
            change,
        })
    }
}
