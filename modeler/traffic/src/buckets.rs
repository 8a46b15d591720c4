//! Size buckets, fitted to the flows (Encore, 5.1).
//!
//! Elephants carry the bytes, so their buckets are evenly spaced in the logarithm,
//! which bounds their error. The rest go where they leave the least squared error
//! in the logarithm, with each pair counting the same.

use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::quantiles::Quantiles;

/// Elephants are the largest flows, down to those that make up this share of all bytes.
const ELEPHANT_BYTES: f64 = 0.8;

/// They get a bucket for each doubling, and at most this share of the buckets.
const ELEPHANT_BUCKETS: f64 = 0.3;

/// Edges are chosen among this many steps of the logarithm.
const GRID: usize = 400;

const STEPS_WITHIN: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buckets {
    /// The sizes within each bucket, smallest bucket first.
    within: Vec<Quantiles>,
    /// From this size up, a bucket's largest flow is at most `elephant_factor` times its smallest.
    pub elephant_bytes: u64,
    pub elephant_factor: f64,
}

impl Buckets {
    /// There are fewer than `most` where the flows have fewer sizes.
    pub fn fit(pairs: &[&[u64]], most: usize) -> Self {
        let mut sizes: Vec<u64> = pairs.concat();
        sizes.sort_unstable();
        let mut left = ELEPHANT_BYTES * sizes.iter().map(|&size| size as f64).sum::<f64>();
        let is_last_elephant = |size: &&u64| {
            left -= **size as f64;
            left <= 0.0
        };
        let smallest_elephant = *sizes.iter().rev().find(is_last_elephant).unwrap_or(&1);
        let (from, to) = (
            (smallest_elephant as f64).ln(),
            (*sizes.last().unwrap_or(&1) as f64).ln(),
        );
        let count = ((to - from) / 2_f64.ln())
            .ceil()
            .min((ELEPHANT_BUCKETS * most as f64).floor())
            .max(1.0);
        let mut edges: Vec<f64> = (0..count as usize)
            .map(|index| from + (to - from) * index as f64 / count)
            .collect();

        let weighted = pairs.iter().flat_map(|pair| {
            pair.iter()
                .map(|&size| ((size as f64).ln(), 1.0 / pair.len() as f64))
        });
        edges.extend(least_error_edges(weighted, to, &edges, most));
        edges.sort_by(f64::total_cmp);
        let bucket = |size: &u64| edges.partition_point(|&edge| edge <= (*size as f64).ln());
        let members = sizes.chunk_by(|one, other| bucket(one) == bucket(other));
        let summarise = |sizes: &[u64]| {
            Quantiles::summarise(
                sizes.iter().map(|&size| size as f64).collect(),
                STEPS_WITHIN,
            )
        };
        Self {
            within: members.map(summarise).collect(),
            elephant_bytes: smallest_elephant,
            elephant_factor: ((to - from) / count).exp(),
        }
    }

    pub fn count(&self) -> usize {
        self.within.len()
    }

    pub fn of(&self, size: u64) -> usize {
        self.within
            .partition_point(|bucket| bucket.at(0.0) <= size as f64)
            .saturating_sub(1)
    }

    pub fn draw(&self, bucket: usize, rng: &mut impl Rng) -> u64 {
        (self.within[bucket].at(rng.r#gen()).round() as u64).max(1)
    }

    pub(crate) fn means(&self) -> Vec<f32> {
        let mean = |bucket: &Quantiles| {
            let middle = |step: usize| bucket.at((step as f64 + 0.5) / STEPS_WITHIN as f64);
            (0..STEPS_WITHIN).map(middle).sum::<f64>() as f32 / STEPS_WITHIN as f32
        };
        self.within.iter().map(mean).collect()
    }

    /// Each bucket's share of a sequence of buckets.
    pub fn shares(&self, sequence: &[usize]) -> Vec<f32> {
        let mut shares = vec![0.0; self.count()];
        sequence.iter().for_each(|&bucket| shares[bucket] += 1.0);
        shares
            .into_iter()
            .map(|count: f32| count / sequence.len() as f32)
            .collect()
    }
}

/// The edges that, with those that are `fixed`, make `buckets` with the least error.
/// This is k-means in one dimension, solved exactly on a grid.
fn least_error_edges(
    weighted: impl Iterator<Item = (f64, f64)>,
    top: f64,
    fixed: &[f64],
    buckets: usize,
) -> Vec<f64> {
    let step = (top + 1e-9) / GRID as f64;
    let mut sums = vec![[0.0; 3]; GRID + 1];
    for (value, weight) in weighted {
        let cell = &mut sums[(value / step) as usize + 1];
        *cell = [
            cell[0] + weight,
            cell[1] + weight * value,
            cell[2] + weight * value * value,
        ];
    }
    for cell in 1..=GRID {
        sums[cell] = [0, 1, 2].map(|moment| sums[cell][moment] + sums[cell - 1][moment]);
    }
    let error = |from: usize, to: usize| {
        let [weight, sum, squares] = [0, 1, 2].map(|moment| sums[to][moment] - sums[from][moment]);
        if weight > 1e-12 {
            squares - sum * sum / weight
        } else {
            0.0
        }
    };
    let fixed_cells: Vec<usize> = fixed.iter().map(|edge| (edge / step) as usize).collect();
    let error = |from: usize, to: usize| {
        let inside = fixed_cells
            .iter()
            .copied()
            .filter(|cell| (from..to).contains(cell));
        let (sum, last) = inside.fold((0.0, from), |(sum, last), cell| {
            (sum + error(last, cell), cell)
        });
        sum + error(last, to)
    };
    // For each cell, the best edges below it so far, and their error.
    let mut best: Vec<(f64, Vec<usize>)> =
        (0..=GRID).map(|to| (error(0, to), Vec::new())).collect();
    for _ in fixed.len() + 1..buckets {
        let extend = |to: usize| {
            let totals = (0..=to).map(|from| (best[from].0 + error(from, to), from));
            let (total, from) = totals
                .min_by(|one, other| one.0.total_cmp(&other.0))
                .unwrap_or_default();
            (total, [&best[from].1[..], &[from]].concat())
        };
        best = (0..=GRID).map(extend).collect();
    }
    best[GRID]
        .1
        .iter()
        .map(|&cell| cell as f64 * step)
        .collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::Random;

    #[test]
    fn a_few_distinct_sizes_come_back_exactly() {
        let sizes = [64, 300, 1_500, 64, 900_000, 64];
        let buckets = Buckets::fit(&[&sizes], 30);
        let mut rng = Random::seed_from_u64(1);
        assert_eq!(buckets.count(), 4);
        assert_eq!(
            sizes.map(|size| buckets.draw(buckets.of(size), &mut rng)),
            sizes
        );
    }

    #[test]
    fn elephants_come_back_within_the_stated_factor_however_rare() {
        let mut rng = Random::seed_from_u64(1);
        let sizes: Vec<u64> = (0..50_000)
            .map(|_| (100.0 * rng.gen_range(1e-5..1.0_f64).powf(-1.3)) as u64)
            .collect();
        let buckets = Buckets::fit(&[&sizes], 30);
        assert!(buckets.count() <= 30 && buckets.elephant_factor <= 2.0);
        for &size in sizes.iter().filter(|&&size| size >= buckets.elephant_bytes) {
            let ratio = buckets.draw(buckets.of(size), &mut rng) as f64 / size as f64;
            assert!(
                ratio.max(1.0 / ratio) <= buckets.elephant_factor,
                "{size}: {ratio}"
            );
        }
    }
}
