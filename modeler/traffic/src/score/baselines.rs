//! The simpler ways to order a pair's flows.

use rand::distributions::{Distribution, WeightedIndex};

use crate::Random;

/// Enough rounds of proportional fitting to settle.
const ROUNDS: usize = 50;

pub fn independent(shares: &[f32], length: usize, rng: &mut Random) -> Vec<usize> {
    WeightedIndex::new(shares).map_or(Vec::new(), |index| {
        index.sample_iter(rng).take(length).collect()
    })
}

/// How often each bucket follows each.
#[derive(Clone)]
pub struct Chain(Vec<Vec<f32>>);

impl Chain {
    /// Each sequence counts the same, and its end leads back to its start.
    pub fn fit(sequences: &[Vec<usize>], buckets: usize) -> Self {
        let mut counts = vec![vec![0.0; buckets]; buckets];
        for sequence in sequences {
            for (&from, &to) in sequence.iter().zip(sequence.iter().cycle().skip(1)) {
                counts[from][to] += 1.0 / sequence.len() as f32;
            }
        }
        Self(counts)
    }

    /// The nearest chain that has these shares, by iterative proportional fitting.
    pub fn tilted(&self, shares: &[f32]) -> Self {
        let mut counts: Vec<Vec<f32>> = self
            .0
            .iter()
            .map(|row| row.iter().map(|count| count + 1e-4).collect())
            .collect();
        for _ in 0..2 * ROUNDS {
            let sums: Vec<f32> = counts
                .iter()
                .map(|row| row.iter().sum::<f32>().max(f32::MIN_POSITIVE))
                .collect();
            let column = |to: usize| {
                (0..shares.len())
                    .map(|from| counts[from][to] / sums[from] * shares[from])
                    .collect()
            };
            counts = (0..shares.len()).map(column).collect();
        }
        Self(counts)
    }

    pub fn walk(&self, shares: &[f32], length: usize, rng: &mut Random) -> Vec<usize> {
        let mut sequence = independent(shares, 1, rng);
        while let Some(&last) = sequence.last().filter(|_| sequence.len() < length) {
            let next = independent(&self.0[last], 1, rng);
            sequence.extend(if next.is_empty() {
                independent(shares, 1, rng)
            } else {
                next
            });
        }
        sequence
    }
}
