//! Confidence intervals by resampling blocks of time. RPCs that are close in
//! time share a queue and a CPU, so resampling single rows would be far too sure.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use serde::Serialize;

pub const BLOCKS: usize = 16;
const DRAWS: usize = 1_000;

/// Many figures are tested at once, so each gets a 99% interval.
const TAIL: f64 = 0.005;

/// One value, its weight, and its block.
pub type Point = (f64, f64, usize);

/// A difference, after less before.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The end nearer to zero, or zero if the interval holds it.
    pub fn least(&self) -> f64 {
        0.0_f64.clamp(self.low.min(self.high), self.high)
    }

    pub fn map(self, convert: impl Fn(f64) -> f64) -> Self {
        Self {
            estimate: convert(self.estimate),
            low: convert(self.low),
            high: convert(self.high),
        }
    }
}

/// How many times each block counts.
type Draw = [f64; BLOCKS];

pub struct Resampler {
    draws: Vec<[Draw; 2]>,
}

impl Resampler {
    pub fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed);
        let mut draw = || {
            let mut counts = [0.0; BLOCKS];
            (0..BLOCKS).for_each(|_| counts[rng.gen_range(0..BLOCKS)] += 1.0);
            counts
        };
        Self {
            draws: (0..DRAWS).map(|_| [draw(), draw()]).collect(),
        }
    }

    fn difference(&self, statistic: impl Fn(usize, &Draw) -> f64) -> Option<Interval> {
        let between = |[before, after]: &[Draw; 2]| statistic(1, after) - statistic(0, before);
        let mut differences: Vec<f64> = self
            .draws
            .iter()
            .map(between)
            .filter(|value| value.is_finite())
            .collect();
        differences.sort_by(f64::total_cmp);
        let at = |share: f64| {
            differences
                .get((share * differences.len() as f64) as usize)
                .copied()
        };
        let estimate = Some(between(&[[1.0; BLOCKS]; 2])).filter(|value| value.is_finite())?;
        Some(Interval {
            estimate,
            low: at(TAIL)?,
            high: at(1.0 - TAIL)?,
        })
    }

    pub fn mean(&self, sides: &[Vec<Point>; 2]) -> Option<Interval> {
        let sums = sides.each_ref().map(|points| {
            let (mut values, mut weights) = ([0.0; BLOCKS], [0.0; BLOCKS]);
            for &(value, weight, block) in points {
                values[block] += weight * value;
                weights[block] += weight;
            }
            (values, weights)
        });
        self.difference(|side, draw| dot(&sums[side].0, draw) / dot(&sums[side].1, draw))
    }

    pub fn quantile(&self, sides: &[Vec<Point>; 2], share: f64) -> Option<Interval> {
        // For each value in order, every block's weight up to it.
        let ladders = sides.each_ref().map(|points| {
            let mut sorted = points.clone();
            sorted.sort_by(|one, other| one.0.total_cmp(&other.0));
            let mut below = [0.0; BLOCKS];
            let rung = |(value, weight, block): Point| {
                below[block] += weight;
                (value, below)
            };
            sorted.into_iter().map(rung).collect::<Vec<(f64, Draw)>>()
        });
        self.difference(|side, draw| {
            let ladder = &ladders[side];
            let wanted = share * ladder.last().map_or(0.0, |(_, all)| dot(all, draw));
            let rung = ladder.get(ladder.partition_point(|(_, below)| dot(below, draw) < wanted));
            rung.filter(|_| wanted > 0.0)
                .map_or(f64::NAN, |&(value, _)| value)
        })
    }
}

fn dot(values: &Draw, draw: &Draw) -> f64 {
    values
        .iter()
        .zip(draw)
        .map(|(value, count)| value * count)
        .sum()
}
