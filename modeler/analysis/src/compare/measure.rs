//! Measures one change, and decides whether it is sure and large enough.

use narrows_data::{columns::Kind, table};
use narrows_mixture::{distance::Empirical, thin};

use super::{
    changes::Change,
    resample::{BLOCKS, Interval, Point, Resampler},
};
use crate::{dataset::Dataset, describe::Metric, fit::Transform};

const RESAMPLED_ROWS: usize = 200_000;

/// With fewer rows than this on a side, a change is not judged.
pub const FEWEST_ROWS: usize = 10;

/// In records, a latency must also move by this many microseconds and by this
/// share of its RPCs' duration. Less is the jitter of a host.
pub const LEAST_US: f64 = 500.0;
const LEAST_SHARE_OF_DURATION: f64 = 0.05;

/// A share of the rows must also move by this much.
const LEAST_SHARE: f64 = 0.002;

/// Rows do not show that a metric stayed the same if it may as well have grown by this factor.
const DOUBT: f64 = 2.0;

/// The rows before, and those after.
pub type Pair = [Vec<usize>; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    P50,
    P99,
    Mean,
    /// The mean, geometric for a logged metric.
    Typical,
}

pub enum Outcome {
    Moved(Change),
    Same,
    InDoubt,
}

impl Outcome {
    pub fn change(self) -> Option<Change> {
        match self {
            Self::Moved(change) => Some(change),
            Self::Same | Self::InDoubt => None,
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Self::InDoubt)
    }
}

pub struct Gauge<'a> {
    pub data: &'a Dataset<'a>,
    pub least_change: f64,
    resampler: Resampler,
    blocks: Vec<usize>,
}

impl<'a> Gauge<'a> {
    pub fn new(data: &'a Dataset<'a>, sides: &Pair, least_change: f64, seed: u64) -> Self {
        // Each side is cut into runs of equally many rows, in order of time if there is one.
        let times = table::time_column(data.table);
        let mut blocks = vec![0; data.table.height()];
        for mut rows in sides.clone() {
            rows.sort_by_key(|&row| times.and_then(|times| times.int(row)));
            for (rank, &row) in rows.iter().enumerate() {
                blocks[row] = rank * BLOCKS / rows.len();
            }
        }
        Self {
            data,
            least_change,
            resampler: Resampler::new(seed),
            blocks,
        }
    }

    fn points(&self, sides: &Pair, value: impl Fn(usize) -> Option<f64>) -> [Vec<Point>; 2] {
        let point = |row: usize| Some((value(row)?, self.data.weights[row], self.blocks[row]));
        sides.each_ref().map(|rows| {
            thin(rows, RESAMPLED_ROWS)
                .into_iter()
                .filter_map(point)
                .collect()
        })
    }

    /// A statistic before, and its values after.
    fn estimate(&self, points: &[Vec<Point>; 2], statistic: Statistic) -> Option<(f64, Interval)> {
        points
            .iter()
            .all(|points| points.len() >= FEWEST_ROWS)
            .then_some(())?;
        let quantile = |share: f64| {
            let earlier =
                Empirical::new(points[0].iter().map(|&(value, weight, _)| (value, weight)))?;
            Some((
                earlier.quantile(share),
                self.resampler.quantile(points, share)?,
            ))
        };
        let (start, shift) = match statistic {
            Statistic::P50 => quantile(0.5)?,
            Statistic::P99 => quantile(0.99)?,
            Statistic::Mean | Statistic::Typical => {
                (mean(&points[0]), self.resampler.mean(points)?)
            }
        };
        Some((start, shift.map(|shift| start + shift)))
    }

    /// It has moved if all of its interval is past half the least change. `duration` is its RPCs' usual one, and
    /// a latency must move by `least_us`.
    pub fn metric(
        &self,
        metric: &Metric<'_>,
        sides: &Pair,
        statistic: Statistic,
        duration: f64,
        least_us: f64,
    ) -> Outcome {
        let transform = if statistic == Statistic::Mean {
            Transform::Linear
        } else {
            metric.transform
        };
        let points = self.points(sides, |row| {
            Some(transform.apply(metric.cells.number(row)?))
        });
        let Some((start, end)) = self.estimate(&points, statistic) else {
            return Outcome::InDoubt;
        };
        let (before, after) = (transform.undo(start), end.map(|end| transform.undo(end)));
        let judged = match transform {
            Transform::Log { .. } => end.map(|end| (end - start).exp_m1()),
            _ if statistic == Statistic::Mean => {
                end.map(|end| end / start.max(f64::MIN_POSITIVE.sqrt()) - 1.0)
            }
            // A metric that can be near zero is measured against its spread too.
            Transform::Linear => end.map(|end| (end - start) / start.abs().max(metric.spread)),
        };
        let size = |change: f64| change.max(-0.999).ln_1p().abs();
        let is_large = size(judged.estimate) >= self.least_change.ln_1p()
            && size(judged.least()) >= self.least_change.ln_1p() / 2.0;
        let are_records = self.data.columns.are_records;
        let is_jitter = |after: f64| {
            are_records
                && metric.kind == Kind::Latency
                && (after - before).abs() < least_us.max(LEAST_SHARE_OF_DURATION * duration)
        };
        // The rate of an RPC this short is that same jitter, upside down.
        let is_too_brief =
            are_records && metric.kind == Kind::Rate && duration < LEAST_US / self.least_change;
        if is_large && !is_jitter(after.estimate) && !is_too_brief {
            let scale = if before == 0.0 { 1.0 } else { before.abs() };
            return Outcome::Moved(Change {
                metric: metric.name.to_owned(),
                statistic: match statistic {
                    Statistic::P50 => "p50",
                    Statistic::P99 => "p99",
                    Statistic::Mean => "mean",
                    Statistic::Typical => "typical",
                },
                before,
                after: after.estimate,
                change: after.map(|after| (after - before) / scale),
            });
        }
        match judged.high >= DOUBT.max(1.0 + 2.0 * self.least_change) - 1.0
            && !is_jitter(after.high)
        {
            true => Outcome::InDoubt,
            false => Outcome::Same,
        }
    }

    pub fn share(
        &self,
        name: &str,
        sides: &Pair,
        is_inside: impl Fn(usize) -> bool,
    ) -> Option<Change> {
        let points = self.points(sides, |row| Some(f64::from(is_inside(row))));
        let change = self.resampler.mean(&points)?;
        let before = mean(&points[0]);
        let after = before + change.estimate;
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

fn mean(points: &[Point]) -> f64 {
    let weight: f64 = points.iter().map(|&(_, weight, _)| weight).sum();
    points
        .iter()
        .map(|&(value, weight, _)| value * weight)
        .sum::<f64>()
        / weight
}
