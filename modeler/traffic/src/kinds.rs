//! Where pairs lie in the latent space, as a few Gaussians.
//!
//! With so light a KL term, codes do not fill the standard normal: drawing from
//! that would make many pairs like no real one, and miss the rare kinds.

use linfa::{
    DatasetBase,
    traits::{Fit, Predict},
};
use linfa_clustering::KMeans;
use linfa_linalg::cholesky::Cholesky;
use ndarray::{Array2, Axis};
use rand::Rng;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::{Error, Random, Result, intervals::Intervals, vae::LATENT};

/// A kind is a summary of about this many pairs.
const PAIRS_PER_KIND: usize = 8;
const MOST_KINDS: usize = 100;

const RIDGE: f64 = 1e-4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kind {
    pub share: f64,
    mean: [f32; LATENT],
    /// The covariance's Cholesky factor.
    spread: [[f32; LATENT]; LATENT],
    pub intervals: Option<Intervals>,
}

/// `starts` are each pair's, and empty if unknown.
pub fn fit(codes: &[Vec<f32>], starts: &[&[f64]], rng: &Random) -> Result<Vec<Kind>> {
    let points = Array2::from_shape_fn((codes.len(), LATENT), |(pair, axis)| {
        f64::from(codes[pair][axis])
    });
    let mut distinct: Vec<Vec<u32>> = codes
        .iter()
        .map(|code| code.iter().map(|value| value.to_bits()).collect())
        .collect();
    distinct.sort_unstable();
    distinct.dedup();
    let count = (codes.len() / PAIRS_PER_KIND)
        .clamp(1, MOST_KINDS)
        .min(distinct.len());
    let grouping = KMeans::params_with_rng(count, rng.clone())
        .n_runs(3)
        .fit(&DatasetBase::from(points.view()));
    let labels = grouping
        .map_err(|error| Error::Grouping(error.to_string()))?
        .predict(&points);

    let mut kinds = Vec::new();
    for label in 0..count {
        let members: Vec<usize> = (0..codes.len())
            .filter(|&pair| labels[pair] == label)
            .collect();
        let own = points.select(Axis(0), &members);
        let Some(mean) = own.mean_axis(Axis(0)) else {
            continue;
        };
        let centred = own - &mean;
        let covariance =
            centred.t().dot(&centred) / members.len() as f64 + RIDGE * Array2::<f64>::eye(LATENT);
        let factor = covariance
            .cholesky()
            .map_err(|error| Error::Grouping(error.to_string()))?;
        kinds.push(Kind {
            share: members.len() as f64 / codes.len() as f64,
            mean: std::array::from_fn(|axis| mean[axis] as f32),
            spread: std::array::from_fn(|row| {
                std::array::from_fn(|column| factor[(row, column)] as f32)
            }),
            intervals: Intervals::fit(members.iter().map(|&pair| starts[pair])),
        });
    }
    Ok(kinds)
}

/// A kind for each of `count` pairs, as near to their shares as whole numbers allow.
pub fn deal<'a>(kinds: &'a [Kind], count: usize, rng: &mut Random) -> Vec<&'a Kind> {
    let (mut dealt, mut due) = (Vec::new(), rng.r#gen::<f64>());
    let total: f64 = kinds.iter().map(|kind| kind.share).sum();
    for kind in kinds {
        due += count as f64 * kind.share / total;
        dealt.resize((due as usize).clamp(dealt.len(), count), kind);
    }
    dealt.extend(kinds.last().into_iter().cycle().take(count - dealt.len()));
    rand::seq::SliceRandom::shuffle(&mut dealt[..], rng);
    dealt
}

impl Kind {
    pub fn draw_code(&self, rng: &mut Random) -> Vec<f32> {
        let noise: [f32; LATENT] = std::array::from_fn(|_| rng.sample(StandardNormal));
        let axis = |(mean, row): (&f32, &[f32; LATENT])| {
            mean + row
                .iter()
                .zip(noise)
                .map(|(factor, noise)| factor * noise)
                .sum::<f32>()
        };
        self.mean.iter().zip(&self.spread).map(axis).collect()
    }
}
