//! Proposes ways to cut one component in two.
//!
//! k-means favours equal parts, and so misses small groups. These cuts look
//! where such a group would show: in a lopsided tail, in a flat middle, and in
//! a dense spot.

use linfa_linalg::eigh::{EigSort, Eigh};
use ndarray::{Array1, Array2, Axis};
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;
use rayon::prelude::*;

use crate::{Blobs, Gaussian, Sample, em};

/// Cuts are sought among at most this many of a component's rows.
const MAX_ROWS: usize = 8_000;

/// Passes that settle a proposed cut on the component's own rows.
const PASSES: usize = 15;

/// A tail starts this many standard deviations out.
const TAIL: f64 = 2.5;

/// A dense spot is sought among this many rows, around this many of them.
const SPOT_POOL: usize = 600;
const SPOT_SEEDS: usize = 100;

pub(crate) struct Split {
    pub component: usize,
    /// Their weights sum to the component's.
    pub parts: [Gaussian; 2],
    /// The gain in the whole sample's mean log-likelihood.
    pub gain: f64,
}

impl Split {
    pub fn applied_to(&self, components: &[Gaussian]) -> Vec<Gaussian> {
        let mut components = components.to_vec();
        components[self.component] = self.parts[0].clone();
        components.push(self.parts[1].clone());
        components
    }
}

/// Fewer rows than this fit a Gaussian of their own too well to mean anything.
pub(crate) fn fewest_rows(features: usize) -> usize {
    2 * features + 6
}

/// Every component's cuts, best first.
pub(crate) fn proposals(
    sample: &Sample,
    components: &[Gaussian],
    floors: &[f64],
    seed: u64,
) -> Vec<Split> {
    let mut rows = vec![Vec::new(); components.len()];
    for (row, assignment) in Blobs::one_each(components.to_vec())
        .assign(sample)
        .into_iter()
        .enumerate()
    {
        rows[assignment.blob as usize].push(row);
    }
    let of_component = |(component, rows): (usize, Vec<usize>)| {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed.wrapping_add(component as u64));
        let own = sample.select(&rows);
        let own = own.select(&own.choose(MAX_ROWS, &mut rng));
        let pool = own.choose(SPOT_POOL, &mut rng);
        let weight = components[component].weight;
        let scale = move |(mut parts, gain): ([Gaussian; 2], f64)| {
            parts.iter_mut().for_each(|part| part.weight *= weight);
            Split {
                component,
                parts,
                gain: gain * weight,
            }
        };
        cuts(&own, &pool, floors).into_iter().map(scale)
    };
    let mut splits: Vec<Split> = rows
        .into_par_iter()
        .enumerate()
        .flat_map_iter(of_component)
        .collect();
    splits.sort_by(|one, other| other.gain.total_cmp(&one.gain));
    splits
}

/// Settled cuts of one component's rows, each with its gain per row.
fn cuts(own: &Sample, pool: &[usize], floors: &[f64]) -> Vec<([Gaussian; 2], f64)> {
    let fewest = fewest_rows(own.features());
    if own.rows() < 2 * fewest {
        return Vec::new();
    }
    let whole = em::whole(own, floors);
    let Some(gaussian) = whole.components.first() else {
        return Vec::new();
    };
    let (rows, weights) = (own.to_array(), own.weights());
    let whitened = (&rows - &gaussian.mean).dot(&gaussian.whitener().t());

    let settle = |is_cut_off: Array1<f64>| {
        let part = |inside: &Array1<f64>| {
            Gaussian::of_rows(rows.view(), (&weights * inside).view(), floors)
        };
        let start = vec![part(&(1.0 - &is_cut_off)), part(&is_cut_off)];
        start.iter().all(|part| part.weight > 0.0).then_some(())?;
        let fit = em::fit(own, start, floors, PASSES);
        let parts: [Gaussian; 2] = fit.components.try_into().ok()?;
        let is_sound = parts
            .iter()
            .all(|part| part.weight * own.rows() as f64 >= fewest as f64 - 0.5);
        is_sound.then_some((parts, fit.log_likelihood - whole.log_likelihood))
    };
    let lengths = whitened.map_axis(Axis(1), |row| row.dot(&row));
    let starts = [
        Some(lopsided_tail(&whitened, &lengths, fewest)),
        flat_middle(&whitened, &lengths),
        dense_spot(&whitened, pool, fewest),
    ];
    starts.into_iter().flatten().filter_map(settle).collect()
}

fn indicator(scores: &Array1<f64>, is_in: impl Fn(f64) -> bool) -> Array1<f64> {
    scores.mapv(|score| f64::from(is_in(score)))
}

/// The value that `rank` of the scores are below.
fn at_rank(scores: &Array1<f64>, rank: usize) -> f64 {
    *scores
        .to_vec()
        .select_nth_unstable_by(rank, f64::total_cmp)
        .1
}

/// The rows far out along the direction of greatest skew, which a few rounds of
/// power iteration on the third moment find.
fn lopsided_tail(whitened: &Array2<f64>, lengths: &Array1<f64>, fewest: usize) -> Array1<f64> {
    let mut pull = lengths.clone();
    let mut along = Array1::zeros(lengths.len());
    for _ in 0..4 {
        let direction = pull.dot(whitened);
        along = whitened.dot(&direction) / direction.dot(&direction).sqrt().max(f64::MIN_POSITIVE);
        pull = along.mapv(|score: f64| score.max(0.0).powi(3));
    }
    let cut = TAIL.min(at_rank(&along, along.len() - fewest));
    indicator(&along, |score| score >= cut)
}

/// One side of the direction of least kurtosis, along which two like halves lie.
fn flat_middle(whitened: &Array2<f64>, lengths: &Array1<f64>) -> Option<Array1<f64>> {
    let fourth_moment = (whitened * &lengths.view().insert_axis(Axis(1)))
        .t()
        .dot(whitened);
    let (_, directions) = fourth_moment.eigh().ok()?.sort_eig_asc();
    let mut along = whitened.dot(&directions.column(0));
    // Moving the direction to the line between the two sides' means sharpens it.
    for _ in 0..4 {
        along = whitened.dot(&along.mapv(f64::signum).dot(whitened));
    }
    Some(indicator(&along, |score| score > 0.0))
}

/// The neighbours of the row that has the closest ones.
fn dense_spot(whitened: &Array2<f64>, pool: &[usize], fewest: usize) -> Option<Array1<f64>> {
    const NEIGHBOURS: usize = 6;
    let distances = |rows: &Array2<f64>, seed: usize| {
        let centre = whitened.row(seed);
        rows.map_axis(Axis(1), |row| {
            row.iter()
                .zip(centre)
                .map(|(one, other)| (one - other).powi(2))
                .sum::<f64>()
        })
    };
    let pooled = whitened.select(Axis(0), pool);
    let seeds = pool.iter().step_by(pool.len().div_ceil(SPOT_SEEDS));
    let crowding = seeds.map(|&seed| (seed, at_rank(&distances(&pooled, seed), NEIGHBOURS)));
    let (seed, _) = crowding.min_by(|one, other| one.1.total_cmp(&other.1))?;
    let from_seed = distances(whitened, seed);
    let radius = at_rank(&from_seed, fewest);
    Some(indicator(&from_seed, |distance| distance <= radius))
}
