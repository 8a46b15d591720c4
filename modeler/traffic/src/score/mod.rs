//! How like held-out pairs a model's pairs are, beside simpler generators (Encore, 4).

mod baselines;
mod bottleneck;
mod distances;

use std::collections::HashSet;

use rand::{SeedableRng, seq::SliceRandom};
use serde::Serialize;

use self::baselines::{Chain, independent};
use crate::{Error, Model, Pair, Random, Result, gru::WINDOW, quantiles::Quantiles};

pub const ORDERS: [usize; 3] = [2, 3, 4];

pub const MODEL: &str = "model";
pub const COMMON_PRACTICE: &str = "common practice";
pub const TRAINING_PAIRS: &str = "the training pairs";
pub const INDEPENDENT: &str = "independent draws";
pub const SHUFFLED: &str = "the pair, shuffled";
pub const MARKOV: &str = "Markov chain";
pub const OWN_MARKOV: &str = "the pair's own chain";

/// Nearest neighbours take time quadratic in the pairs, and long pairs add nothing past this many flows.
const MOST_PAIRS: usize = 2_000;
const MOST_FLOWS: usize = 2_000;

/// Sequences are made this many times for each held-out pair, since one draw is as noisy as the differences.
const DRAWS: usize = 4;

/// A slowdown error is the median of this many, each with new pairs and new arrivals.
const SLOWDOWN_DRAWS: u64 = 10;

#[derive(Debug, Serialize)]
pub struct Score {
    pub training_pairs: usize,
    pub held_out_pairs: usize,
    pub populations: Vec<Population>,
    pub orderings: Vec<Ordering>,
    /// Of each held-out pair, sorted.
    pub real_log_slowdowns: Vec<f64>,
    /// The share of windows that are also in some training pair: of the generated ones, and of the held-out ones.
    pub copied_windows: f64,
    pub held_out_copied_windows: f64,
}

/// A whole set of new pairs, against the held-out ones. Each list is sorted.
#[derive(Debug, Serialize)]
pub struct Population {
    pub generator: &'static str,
    /// From each generated pair to the nearest real one, in buckets.
    pub accuracy: Vec<f64>,
    /// From each real pair to the nearest generated one.
    pub coverage: Vec<f64>,
    pub log_slowdowns: Vec<f64>,
    /// The median over ten draws. The lists are of the first.
    pub slowdown_distance: f64,
}

/// Sequences made from each held-out pair's distribution, against that pair's own.
#[derive(Debug, Serialize)]
pub struct Ordering {
    pub generator: &'static str,
    /// The mean divergence at each of [`ORDERS`].
    pub divergences: [f64; 3],
}

/// Of a sorted list.
pub fn percentile(sorted: &[f64], percent: f64) -> f64 {
    Quantiles(sorted.to_vec()).at(percent / 100.0)
}

/// `model` was fitted to `training`, and has not seen `held_out`.
pub fn score(model: &Model, training: &[Pair], held_out: &[Pair], seed: u64) -> Result<Score> {
    let mut rng = Random::seed_from_u64(seed);
    let mut usable = |pairs: &[Pair]| {
        let mut sizes: Vec<Vec<u64>> = pairs
            .iter()
            .filter(|pair| pair.is_usable())
            .map(|pair| pair.sizes.iter().copied().take(MOST_FLOWS).collect())
            .collect();
        sizes.shuffle(&mut rng);
        sizes.truncate(MOST_PAIRS);
        (!sizes.is_empty())
            .then_some(sizes)
            .ok_or(Error::TooFewPairs {
                usable: 0,
                all: pairs.len(),
            })
    };
    let (known, real) = (usable(training)?, usable(held_out)?);
    let everything: Vec<u64> = training
        .iter()
        .flat_map(|pair| &pair.sizes)
        .copied()
        .collect();
    let scorer = Scorer {
        model,
        mean_size: everything.iter().map(|&size| size as f64).sum::<f64>()
            / everything.len() as f64,
        seed,
    };

    let lengths: Vec<usize> = known.iter().map(Vec::len).collect();
    let generate = |draw: u64| -> Result<Sizes> {
        let traces = model.generate(&lengths, None, None, seed.wrapping_add(draw))?;
        Ok(traces.into_iter().map(|trace| trace.sizes).collect())
    };
    let generated: Vec<Sizes> = (0..SLOWDOWN_DRAWS).map(generate).collect::<Result<_>>()?;
    let mut from_everything = |&length: &usize| {
        (0..length)
            .filter_map(|_| everything.choose(&mut rng).copied())
            .collect()
    };
    let common: Vec<Sizes> = (0..SLOWDOWN_DRAWS)
        .map(|_| lengths.iter().map(&mut from_everything).collect())
        .collect();
    let populations = [
        (MODEL, &generated[..]),
        (COMMON_PRACTICE, &common[..]),
        (TRAINING_PAIRS, std::slice::from_ref(&known)),
    ];

    let whole_training = scorer.sequences(training.iter().map(|pair| &pair.sizes));
    let seen: HashSet<&[usize]> = whole_training
        .iter()
        .flat_map(|sequence| sequence.windows(WINDOW))
        .collect();
    let copied = |pairs: &[Vec<u64>]| {
        let sequences = scorer.sequences(pairs);
        let windows = sequences
            .iter()
            .flat_map(|sequence| sequence.chunks_exact(WINDOW));
        windows
            .clone()
            .filter(|window| seen.contains(window))
            .count() as f64
            / windows.count() as f64
    };
    Ok(Score {
        training_pairs: model.pairs,
        held_out_pairs: real.len(),
        populations: populations
            .map(|(name, draws)| scorer.population(name, draws, &real))
            .into(),
        orderings: scorer.orderings(
            &whole_training,
            &scorer.sequences(real.iter().cycle().take(DRAWS * real.len())),
            &mut rng,
        )?,
        real_log_slowdowns: scorer.log_slowdowns(&real, 0),
        copied_windows: copied(&generated[0]),
        held_out_copied_windows: copied(&real),
    })
}

/// Of each pair's flows.
type Sizes = Vec<Vec<u64>>;

struct Scorer<'a> {
    model: &'a Model,
    mean_size: f64,
    seed: u64,
}

impl Scorer<'_> {
    fn sequences<'b>(&self, pairs: impl IntoIterator<Item = &'b Vec<u64>>) -> Vec<Vec<usize>> {
        pairs
            .into_iter()
            .map(|sizes| {
                sizes
                    .iter()
                    .map(|&size| self.model.buckets.of(size))
                    .collect()
            })
            .collect()
    }

    fn distributions(&self, sequences: &[Vec<usize>]) -> Vec<Vec<f32>> {
        sequences
            .iter()
            .map(|sequence| self.model.buckets.shares(sequence))
            .collect()
    }

    fn log_slowdowns(&self, pairs: &[Vec<u64>], draw: u64) -> Vec<f64> {
        let mut rng = Random::seed_from_u64(self.seed.wrapping_add(draw));
        Quantiles::exact(
            pairs
                .iter()
                .map(|sizes| bottleneck::log_slowdown(sizes, self.mean_size, &mut rng))
                .collect(),
        )
        .0
    }

    fn population(
        &self,
        generator: &'static str,
        draws: &[Sizes],
        real: &[Vec<u64>],
    ) -> Population {
        let [ours, theirs] =
            [&draws[0], real].map(|pairs| self.distributions(&self.sequences(pairs)));
        let distance = |(draw, pairs): (u64, &Sizes)| {
            let [ours, theirs] = [pairs, real].map(|pairs| self.log_slowdowns(pairs, draw));
            distances::between_samples(&ours, &theirs)
        };
        let distances = (0..SLOWDOWN_DRAWS).zip(draws.iter().cycle()).map(distance);
        Population {
            generator,
            accuracy: Quantiles::exact(distances::nearest(&ours, &theirs)).0,
            coverage: Quantiles::exact(distances::nearest(&theirs, &ours)).0,
            log_slowdowns: self.log_slowdowns(&draws[0], 0),
            slowdown_distance: Quantiles::exact(distances.collect()).at(0.5),
        }
    }

    fn orderings(
        &self,
        training: &[Vec<usize>],
        real: &[Vec<usize>],
        rng: &mut Random,
    ) -> Result<Vec<Ordering>> {
        let (distributions, buckets) = (self.distributions(real), self.model.buckets.count());
        let lengths: Vec<usize> = real.iter().map(Vec::len).collect();
        let (overall, chain) = (
            self.model.buckets.shares(&training.concat()),
            Chain::fit(training, buckets),
        );
        let ours = self.model.gru.generate(&distributions, &lengths, rng)?;
        let judge = |generator, sequence: &mut dyn FnMut(usize) -> Vec<usize>| {
            let made: Vec<Vec<usize>> = (0..real.len()).map(sequence).collect();
            let mean = |order| {
                made.iter()
                    .zip(real)
                    .map(|(made, real)| distances::between_sequences(made, real, order))
                    .sum::<f64>()
                    / real.len() as f64
            };
            Ordering {
                generator,
                divergences: ORDERS.map(mean),
            }
        };
        Ok(vec![
            judge(MODEL, &mut |pair| ours[pair].clone()),
            judge(COMMON_PRACTICE, &mut |pair| {
                independent(&overall, lengths[pair], rng)
            }),
            judge(INDEPENDENT, &mut |pair| {
                independent(&distributions[pair], lengths[pair], rng)
            }),
            judge(MARKOV, &mut |pair| {
                chain
                    .tilted(&distributions[pair])
                    .walk(&distributions[pair], lengths[pair], rng)
            }),
            judge(OWN_MARKOV, &mut |pair| {
                Chain::fit(&real[pair..=pair], buckets).walk(
                    &distributions[pair],
                    lengths[pair],
                    rng,
                )
            }),
            judge(SHUFFLED, &mut |pair| {
                let mut sequence = real[pair].clone();
                sequence.shuffle(rng);
                sequence
            }),
        ])
    }
}
