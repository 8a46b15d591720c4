//! Weighted rows, laid out for the SIMD kernel.

use ndarray::{Array1, Array2};
use rand::{Rng, seq::index};
use rayon::prelude::*;

/// Rows in a block: four AVX-512 registers of each feature.
pub(crate) const BLOCK: usize = 64;

/// One feature, or the weights, of one block.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct Strip(pub [f32; BLOCK]);

impl Strip {
    pub const ZERO: Self = Self([0.0; BLOCK]);
}

/// Squares of values this large still fit single precision with room to sum them.
const LARGEST: f64 = 1e9;

/// Values are held in single precision, so the caller should centre each
/// feature and scale it to a spread near one.
#[derive(Clone, Debug)]
pub struct Sample {
    rows: usize,
    features: usize,
    /// For each block, its weights and then its features. Padding has no weight.
    strips: Vec<Strip>,
}

impl Sample {
    pub fn from_fn(
        rows: usize,
        features: usize,
        value: impl Fn(usize, usize) -> f64 + Sync,
        weight: impl Fn(usize) -> f64 + Sync,
    ) -> Self {
        let mut strips = vec![Strip::ZERO; rows.div_ceil(BLOCK) * (features + 1)];
        let blocks = strips
            .par_chunks_mut(features + 1)
            .with_min_len(BLOCK)
            .enumerate();
        blocks.for_each(|(block, strips)| {
            for (lane, row) in (block * BLOCK..rows).take(BLOCK).enumerate() {
                strips[0].0[lane] = weight(row) as f32;
                for feature in 0..features {
                    strips[feature + 1].0[lane] =
                        value(row, feature).clamp(-LARGEST, LARGEST) as f32;
                }
            }
        });
        Self {
            rows,
            features,
            strips,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn features(&self) -> usize {
        self.features
    }

    fn cell(&self, row: usize, strip: usize) -> f64 {
        self.strips[row / BLOCK * (self.features + 1) + strip].0[row % BLOCK].into()
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.cell(row, 0)
    }

    pub fn value(&self, row: usize, feature: usize) -> f64 {
        self.cell(row, feature + 1)
    }

    pub(crate) fn strips(&self) -> &[Strip] {
        &self.strips
    }

    pub(crate) fn weights(&self) -> Array1<f64> {
        Array1::from_shape_fn(self.rows, |row| self.weight(row))
    }

    pub(crate) fn to_array(&self) -> Array2<f64> {
        Array2::from_shape_fn((self.rows, self.features), |(row, feature)| {
            self.value(row, feature)
        })
    }

    pub(crate) fn select(&self, rows: &[usize]) -> Self {
        let value = |row: usize, feature: usize| self.value(rows[row], feature);
        Self::from_fn(rows.len(), self.features, value, |row| {
            self.weight(rows[row])
        })
    }

    /// The numbers of at most `most` rows, chosen evenly at random, in order.
    pub(crate) fn choose(&self, most: usize, rng: &mut impl Rng) -> Vec<usize> {
        let mut rows = index::sample(rng, self.rows, most.min(self.rows)).into_vec();
        rows.sort_unstable();
        rows
    }

    /// How many unweighted rows would say as much (Kish's effective size).
    pub(crate) fn effective_rows(&self) -> f64 {
        let weights = self.weights();
        weights.sum().powi(2) / weights.dot(&weights)
    }
}
