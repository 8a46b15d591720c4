//! A mixture whose components are grouped into blobs.
//!
//! Real groups are skewed and curved, so one blob may take several Gaussians.

use crate::{
    Gaussian, Sample,
    kernel::{self, Posterior, Prepared},
    separation,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Blobs {
    pub components: Vec<Gaussian>,
    /// Each component's blob, numbered from zero, or `None` for background.
    pub blob_of: Vec<Option<usize>>,
}

/// Where one row belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assignment {
    /// The likeliest blob, background aside.
    pub blob: u32,
    pub is_background: bool,
    /// The squared Mahalanobis distance to the nearest component of any blob.
    pub distance: f32,
}

impl Blobs {
    pub fn one_each(components: Vec<Gaussian>) -> Self {
        Self {
            blob_of: (0..components.len()).map(Some).collect(),
            components,
        }
    }

    pub fn count(&self) -> usize {
        self.blob_of
            .iter()
            .flatten()
            .max()
            .map_or(0, |last| last + 1)
    }

    pub fn members(&self, blob: usize) -> impl Iterator<Item = &Gaussian> + Clone {
        let owned = self
            .components
            .iter()
            .zip(&self.blob_of)
            .filter(move |(_, owner)| **owner == Some(blob));
        owned.map(|(gaussian, _)| gaussian)
    }

    /// The same blobs over some of the features, for rows that lack the others.
    pub fn marginal(&self, features: &[usize]) -> Self {
        Self {
            components: self
                .components
                .iter()
                .map(|gaussian| gaussian.marginal(features))
                .collect(),
            blob_of: self.blob_of.clone(),
        }
    }

    /// The squared distance beyond which a row is unlike a component: about the
    /// 99.99th percentile of chi-squared (Wilson and Hilferty's formula).
    pub fn outlying_distance(features: usize) -> f64 {
        const NORMAL_QUANTILE: f64 = 3.72;
        let variance = 2.0 / (9.0 * features as f64);
        features as f64 * (1.0 - variance + NORMAL_QUANTILE * variance.sqrt()).powi(3)
    }

    /// A row is background if a background component explains it best and it
    /// has high leverage: it lies far outside every blob.
    pub fn assign(&self, sample: &Sample) -> Vec<Assignment> {
        let outlying = Self::outlying_distance(sample.features()) as f32;
        let members: Vec<Vec<usize>> = (0..self.count())
            .map(|blob| {
                (0..self.blob_of.len())
                    .filter(|&index| self.blob_of[index] == Some(blob))
                    .collect()
            })
            .collect();
        let assign_row = |posterior: &Posterior, lane: usize| {
            let (mut likeliest, mut nearest, mut explained) = ((0, 0.0), (0, f32::INFINITY), 0.0);
            for (blob, members) in members.iter().enumerate() {
                let mut share = 0.0;
                for &index in members {
                    share += posterior.shares[index].0[lane];
                    if posterior.distances[index].0[lane] < nearest.1 {
                        nearest = (blob, posterior.distances[index].0[lane]);
                    }
                }
                explained += share;
                if share > likeliest.1 {
                    likeliest = (blob, share);
                }
            }
            Assignment {
                blob: if explained > 0.0 {
                    likeliest.0
                } else {
                    nearest.0
                } as u32,
                is_background: explained < 0.5 && nearest.1 > outlying,
                distance: nearest.1,
            }
        };
        kernel::map_rows(sample, &Prepared::new(&self.components), assign_row)
    }

    /// The weighted mean, over rows, of the entropy of their shares in the
    /// components, in base 10 (thesis, Eq. 4.2). Lower is better separated.
    pub(crate) fn mean_entropy(&self, sample: &Sample) -> f64 {
        let row_entropy = |posterior: &Posterior, lane: usize| {
            crate::criteria::entropy(posterior.shares.iter().map(|shares| shares.0[lane].into()))
        };
        let entropies = kernel::map_rows(sample, &Prepared::new(&self.components), row_entropy);
        let weights = sample.weights();
        weights.dot(&ndarray::Array1::from(entropies)) / weights.sum()
    }

    /// The two blobs with the shallowest valley between them, and its depth.
    pub fn closest_pair(&self) -> Option<(usize, usize, separation::Valley)> {
        let pairs =
            (0..self.count()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let valleys = pairs.map(|(first, second)| {
            (
                first,
                second,
                separation::valley(self.members(first), self.members(second)),
            )
        });
        valleys.min_by(|one, other| one.2.depth().total_cmp(&other.2.depth()))
    }

    /// Makes blob `second` part of blob `first`, which has a lower number.
    pub fn merge(&mut self, first: usize, second: usize) {
        for blob in self.blob_of.iter_mut().flatten() {
            *blob = if *blob == second {
                first
            } else {
                *blob - usize::from(*blob > second)
            };
        }
    }

    /// Merges blobs that are one group, leaving between `fewest` and `most`.
    pub(crate) fn merge_unseparated(&mut self, fewest: usize, most: usize) {
        while self.count() > fewest
            && let Some((first, second, valley)) = self.closest_pair()
            && (!valley.separates() || self.count() > most)
        {
            self.merge(first, second);
        }
    }
}
