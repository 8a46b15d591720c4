//! Fits mixtures of rising size, and hunts for the small groups that they missed.

use linfa::{
    DatasetBase,
    traits::{Fit as _, Predict},
};
use linfa_clustering::KMeans;
use ndarray::Array1;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;

use crate::{
    Gaussian, Sample,
    em::{self, Fit},
    separation, split,
};

pub(crate) const PASSES: usize = 40;

/// Rival starts get this many passes each before the better one goes on.
const TRIAL_PASSES: usize = 8;

const K_MEANS_ROWS: usize = 2_000;

/// The hunt for small groups adds at most this many components.
const MAX_SPLITS: usize = 8;

/// The weight under which a component is split even where no valley shows yet.
const SMALL_COMPONENT: f64 = 0.06;

pub(crate) struct Search<'a> {
    pub sample: &'a Sample,
    pub floors: &'a [f64],
    pub seed: u64,
}

impl Search<'_> {
    /// A fit with one more component than `last`: the better of its best split
    /// and a fresh k-means start. `None` once the rows can support no more.
    pub fn grow(&self, last: &Fit) -> Option<Fit> {
        let count = last.components.len() + 1;
        let splits = split::proposals(self.sample, &last.components, self.floors, self.seed);
        let starts = [
            splits
                .first()
                .map(|split| split.applied_to(&last.components)),
            self.k_means(count),
        ];
        let trials = starts
            .into_iter()
            .flatten()
            .map(|start| em::fit(self.sample, start, self.floors, TRIAL_PASSES));
        let best = trials
            .filter(|fit| fit.components.len() == count)
            .max_by(|one, other| one.log_likelihood.total_cmp(&other.log_likelihood))?;
        Some(em::fit(self.sample, best.components, self.floors, PASSES))
            .filter(|fit| fit.components.len() == count)
    }

    fn k_means(&self, count: usize) -> Option<Vec<Gaussian>> {
        let mut rng = Xoshiro256Plus::seed_from_u64(self.seed.wrapping_add(count as u64));
        let few = self
            .sample
            .select(&self.sample.choose(K_MEANS_ROWS, &mut rng));
        let (rows, weights) = (few.to_array(), few.weights());
        let fewest = split::fewest_rows(few.features());
        // k-means++ needs as many distinct rows as centres.
        let mut distinct: Vec<Vec<u64>> = rows
            .outer_iter()
            .map(|row| row.mapv(f64::to_bits).to_vec())
            .collect();
        distinct.sort_unstable();
        distinct.dedup();
        if distinct.len() < count || few.rows() < count * fewest {
            return None;
        }
        let parameters = KMeans::params_with_rng(count, rng)
            .n_runs(1)
            .max_n_iterations(15)
            .tolerance(1e-2);
        let labels: Array1<usize> = parameters
            .fit(&DatasetBase::from(rows.view()))
            .ok()?
            .predict(&rows);
        let cluster = |label: usize| {
            let inside = labels.mapv(|own| f64::from(own == label));
            (inside.sum() >= fewest as f64)
                .then(|| Gaussian::of_rows(rows.view(), (&weights * &inside).view(), self.floors))
        };
        (0..count).map(cluster).collect()
    }

    /// Splits off every group that stands apart from the component that holds it.
    ///
    /// BIC charges a group for a whole covariance matrix, which 60 rows cannot
    /// repay. A group behind a valley is charged here only for its place and
    /// size, plus what a free covariance gains by chance.
    pub fn split_off_separated(&self, mut fit: Fit) -> Fit {
        let (rows, features) = (self.sample.effective_rows(), self.sample.features() as f64);
        let price = (0.5 * (features + 1.0) * rows.ln() + 0.5 * features * (features + 1.0)) / rows;
        for _ in 0..MAX_SPLITS {
            let splits = split::proposals(self.sample, &fit.components, self.floors, self.seed);
            let stands_apart = |split: &&split::Split| {
                let [one, other] = &split.parts;
                split.gain > price
                    && separation::valley([one].into_iter(), [other].into_iter()).separates()
            };
            // A small group often shares a component with a large one's tail. Once
            // they are apart, the tail merges back into its own blob.
            let is_in_small_component = |split: &&split::Split| {
                split.gain > price && fit.components[split.component].weight < SMALL_COMPONENT
            };
            let found = splits
                .iter()
                .find(stands_apart)
                .or_else(|| splits.iter().find(is_in_small_component));
            let Some(split) = found else { break };
            fit = em::fit(
                self.sample,
                split.applied_to(&fit.components),
                self.floors,
                PASSES,
            );
        }
        fit
    }
}
