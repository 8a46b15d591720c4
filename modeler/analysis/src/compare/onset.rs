//! Finds when a change began in one recording, and when it ended.
//!
//! Time is cut into steps. Each service gives three series: its typical latency, its mean, and its share
//! of failures. The change is the stretch of one series whose own level best explains that series.

use narrows_data::{
    DataFrame, columns,
    rows::{self, Budgets, Sorts},
    table::{self, Cells},
};

use super::changes::Onset;
use crate::{
    error::{Error, Result},
    fit::FEWEST_ROWS,
    services::Groups,
};

const STEPS: usize = 240;

/// Each side has at least this many steps that hold rows.
const FEWEST_STEPS: usize = 8;

/// Twice the gain in log-likelihood that a change must bring. Among some 30,000 stretches of
/// independent noise the best seldom passes 30, and a host's noise comes in runs.
const LEAST_GAIN: f64 = 40.0;

/// A latency must move by this factor and by this many microseconds, and failures by this share.
const LEAST_FACTOR: f64 = 1.2;
const LEAST_US: f64 = 1_000.0;
const LEAST_FAILURES: f64 = 0.01;

/// Only the services with the most rows are searched.
const MOST_SERVICES: usize = 100;

#[derive(Clone, Copy, Default)]
struct Step {
    rows: usize,
    weight: f64,
    failed: f64,
    /// Of the RPCs that have a latency.
    timed: f64,
    latency: f64,
    log_latency: f64,
}

/// A step that holds rows: its number, how many, and the series' value.
type Point = (usize, usize, f64);

struct Stretch {
    /// A rise comes before any fall.
    rank: (bool, f64),
    first: usize,
    end: Option<usize>,
}

pub fn find(table: &DataFrame) -> Result<Onset> {
    let times = table::time_column(table).ok_or(Error::NoTimes)?;
    let (first, last) = times.span().ok_or(Error::NoTimes)?;
    let step_us = last.saturating_sub(first) / STEPS as i64 + 1;
    let (weights, sorts) = (rows::weights(table)?, Sorts::of(table));
    let are_records = Budgets::of(table).is_present();
    let latency = columns::likely_latency(table).map(|name| Cells::of(table, name));
    let mut services: Vec<Vec<usize>> = match are_records {
        true => Groups::of(table, &weights, 0..table.height())
            .working
            .into_values()
            .collect(),
        false => vec![(0..table.height()).collect()],
    };
    services.sort_by_key(|rows| std::cmp::Reverse(rows.len()));

    let mut stretches = Vec::new();
    for rows in services.iter().take(MOST_SERVICES) {
        let mut steps = [Step::default(); STEPS];
        for (row, time) in rows
            .iter()
            .filter(|&&row| sorts.is_plain(row))
            .filter_map(|&row| Some((row, times.int(row)?)))
        {
            let step = &mut steps[((time.saturating_sub(first) / step_us) as usize).min(STEPS - 1)];
            let value = latency
                .and_then(|cells| cells.number(row))
                .filter(|&value| value > 0.0 && sorts.is_timed(row));
            step.add(weights[row], sorts.has_failed(row), value);
        }
        let series = |value: fn(&Step) -> f64| -> Vec<Point> {
            let points = steps
                .iter()
                .enumerate()
                .map(|(number, step)| (number, step.rows, value(step)));
            points.filter(|point| point.2.is_finite()).collect()
        };
        let is_slower = |before: f64, after: f64| {
            (after - before).abs() >= LEAST_FACTOR.ln()
                && (!are_records || (after.exp() - before.exp()).abs() >= LEAST_US)
        };
        stretches.extend(best(
            &series(|step| step.log_latency / step.timed),
            is_slower,
        ));
        stretches.extend(best(
            &series(|step| (step.latency / step.timed).ln()),
            is_slower,
        ));
        stretches.extend(best(
            &series(|step| step.failed / step.weight),
            |before, after| (after - before).abs() >= LEAST_FAILURES,
        ));
    }
    let time = |step: usize| first + step as i64 * step_us;
    Ok(match stretches.into_iter().reduce(better) {
        Some(stretch) => Onset {
            is_found: true,
            began: time(stretch.first),
            ended: stretch.end.map(time),
        },
        None => Onset {
            is_found: false,
            began: time(STEPS / 2),
            ended: None,
        },
    })
}

impl Step {
    fn add(&mut self, weight: f64, has_failed: bool, latency: Option<f64>) {
        self.rows += 1;
        self.weight += weight;
        self.failed += weight * f64::from(has_failed);
        if let Some(latency) = latency {
            self.timed += weight;
            self.latency += weight * latency;
            self.log_latency += weight * latency.ln();
        }
    }
}

fn better(one: Stretch, other: Stretch) -> Stretch {
    if other.rank > one.rank { other } else { one }
}

/// `is_large` judges the levels before and during a stretch.
fn best(points: &[Point], is_large: impl Fn(f64, f64) -> bool) -> Option<Stretch> {
    // Up to each point: the rows, the values, and their squares.
    let mut sums = vec![(0, 0.0, 0.0)];
    for (index, &(_, rows, value)) in points.iter().enumerate() {
        let (all_rows, sum, squares) = sums[index];
        sums.push((all_rows + rows, sum + value, squares + value * value));
    }
    let count = points.len();
    let level = |from: usize, to: usize| (sums[to].1 - sums[from].1) / (to - from).max(1) as f64;
    let scatter = |from: usize, to: usize| {
        (sums[to].2 - sums[from].2 - (to - from) as f64 * level(from, to).powi(2)).max(1e-9)
    };
    let is_enough = |from: usize, to: usize| {
        to - from >= FEWEST_STEPS && sums[to].0 - sums[from].0 >= FEWEST_ROWS
    };
    let stretch = |(from, to): (usize, usize)| {
        let (before, during, later) = (level(0, from), level(from, to), level(to, count));
        // It has ended only if what follows is nearer to what came before.
        let has_ended = to < count;
        let is_fit = is_enough(0, from) && is_enough(from, to) && is_large(before, during);
        let is_over = is_enough(to, count) && (later - before).abs() < (later - during).abs();
        (is_fit && (!has_ended || is_over)).then_some(())?;
        let left = scatter(0, from) + scatter(from, to) + scatter(to, count);
        let gain = count as f64 * (scatter(0, count) / left).ln()
            - if has_ended { LEAST_GAIN / 2.0 } else { 0.0 };
        (gain >= LEAST_GAIN).then(|| Stretch {
            rank: (during > before, gain),
            first: points[from].0,
            end: has_ended.then(|| points[to].0),
        })
    };
    let bounds = (1..count).flat_map(|from| (from + 1..=count).map(move |to| (from, to)));
    bounds.filter_map(stretch).reduce(better)
}
