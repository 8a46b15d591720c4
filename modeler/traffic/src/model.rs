//! The whole model: fitting it, and generating from it.

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::{
    Buckets, Ends, Error, Load, Random, Result, Topology,
    gru::{Gru, WINDOW},
    intervals,
    kinds::{self, Kind},
    layers::Dense,
    placement::Placement,
    vae,
};

/// Of those with at least a window of flows.
pub const FEWEST_PAIRS: usize = 8;

/// Training makes about this many passes over the data, within these numbers of steps.
const VAE_STEPS_PER_PAIR: usize = 8;
const FLOWS_PER_GRU_STEP: usize = 60;
const VAE_STEPS: (usize, usize) = (600, 5_000);
const GRU_STEPS: (usize, usize) = (150, 2_000);

/// Pairs are generated this many at a time.
const BATCH_PAIRS: usize = 2_048;

/// The flows from one host to another, in order.
#[derive(Clone, Debug)]
pub struct Pair {
    pub ends: Ends,
    pub sizes: Vec<u64>,
    /// In seconds. Empty if they are not known.
    pub starts: Vec<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub buckets: usize,
    /// Multiplies the length of training.
    pub effort: f64,
    pub seed: u64,
}

/// How far fitting has got.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub name: &'static str,
    pub step: usize,
    pub steps: usize,
    pub loss: f32,
}

/// Weights and summaries: no address, name or sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    /// How much it learnt from.
    pub pairs: usize,
    pub flows: usize,
    pub buckets: Buckets,
    kinds: Vec<Kind>,
    placement: Placement,
    decoder: Vec<Dense>,
    pub(crate) gru: Gru,
}

/// One generated pair.
#[derive(Clone, Debug)]
pub struct Trace {
    /// With no topology, each pair has two hosts of its own.
    pub source: usize,
    pub sink: usize,
    pub sizes: Vec<u64>,
    /// In seconds. Empty if the model has no times and no load was asked for.
    pub starts: Vec<f64>,
}

impl Pair {
    /// A shorter pair shows neither a distribution nor an order.
    pub fn is_usable(&self) -> bool {
        self.sizes.len() >= WINDOW
    }
}

impl Model {
    pub fn fit(all: &[Pair], options: Options, mut progress: impl FnMut(Stage)) -> Result<Self> {
        let pairs: Vec<&Pair> = all.iter().filter(|pair| pair.is_usable()).collect();
        if pairs.len() < FEWEST_PAIRS {
            return Err(Error::TooFewPairs {
                usable: pairs.len(),
                all: all.len(),
            });
        }
        let mut rng = Random::seed_from_u64(options.seed);
        let sizes: Vec<&[u64]> = pairs.iter().map(|pair| &pair.sizes[..]).collect();
        let buckets = Buckets::fit(&sizes, options.buckets);
        let sequences: Vec<Vec<usize>> = sizes
            .iter()
            .map(|sizes| sizes.iter().map(|&size| buckets.of(size)).collect())
            .collect();
        let distributions: Vec<Vec<f32>> = sequences
            .iter()
            .map(|sequence| buckets.shares(sequence))
            .collect();
        let flows: usize = sequences.iter().map(Vec::len).sum();
        let length = |wanted: usize, (least, most): (usize, usize)| {
            (options.effort * wanted.clamp(least, most) as f64).ceil() as usize
        };

        let steps = length(VAE_STEPS_PER_PAIR * pairs.len(), VAE_STEPS);
        let report = |step, loss| {
            progress(Stage {
                name: "distributions",
                step,
                steps,
                loss,
            })
        };
        let (decoder, codes) = vae::fit(&distributions, buckets.means(), steps, &mut rng, report)?;
        let steps = length(flows / FLOWS_PER_GRU_STEP, GRU_STEPS);
        let report = |step, loss| {
            progress(Stage {
                name: "sequences",
                step,
                steps,
                loss,
            })
        };
        let gru = Gru::fit(&sequences, &distributions, steps, &mut rng, report)?;

        let starts: Vec<&[f64]> = pairs.iter().map(|pair| &pair.starts[..]).collect();
        let loads: Vec<(Ends, f64)> = all
            .iter()
            .map(|pair| (pair.ends, bytes(&pair.sizes)))
            .collect();
        Ok(Self {
            pairs: pairs.len(),
            flows,
            kinds: kinds::fit(&codes, &starts, &rng)?,
            placement: Placement::fit(&loads),
            buckets,
            decoder,
            gru,
        })
    }

    pub fn has_times(&self) -> bool {
        self.kinds.iter().any(|kind| kind.intervals.is_some())
    }

    /// A new pair for each of `lengths`, with that many flows. Under a `load`,
    /// all last equally long; without one, each keeps a rate that was seen.
    pub fn generate(
        &self,
        lengths: &[usize],
        topology: Option<Topology>,
        load: Option<Load>,
        seed: u64,
    ) -> Result<Vec<Trace>> {
        let mut rng = Random::seed_from_u64(seed);
        let kinds = kinds::deal(&self.kinds, lengths.len(), &mut rng);
        if kinds.len() < lengths.len() {
            return Err(Error::Damaged("kinds of pair"));
        }
        let mut traces = Vec::new();
        for (kinds, lengths) in kinds.chunks(BATCH_PAIRS).zip(lengths.chunks(BATCH_PAIRS)) {
            let codes: Vec<Vec<f32>> = kinds.iter().map(|kind| kind.draw_code(&mut rng)).collect();
            let distributions = vae::decode(&self.decoder, &codes)?;
            if distributions[0].len() != self.buckets.count() {
                return Err(Error::Damaged("buckets"));
            }
            for (kind, sequence) in
                kinds
                    .iter()
                    .zip(self.gru.generate(&distributions, lengths, &mut rng)?)
            {
                let starts = match kind
                    .intervals
                    .as_ref()
                    .or_else(|| self.kinds.iter().find_map(|kind| kind.intervals.as_ref()))
                {
                    Some(intervals) => intervals.draw(sequence.len(), &mut rng),
                    None if load.is_some() => intervals::poisson(sequence.len(), &mut rng),
                    None => Vec::new(),
                };
                let sizes = sequence
                    .into_iter()
                    .map(|bucket| self.buckets.draw(bucket, &mut rng))
                    .collect();
                traces.push(Trace {
                    source: 2 * traces.len(),
                    sink: 2 * traces.len() + 1,
                    sizes,
                    starts,
                });
            }
        }
        if let Some(topology) = topology {
            let loads: Vec<f64> = traces.iter().map(|trace| bytes(&trace.sizes)).collect();
            for (trace, hosts) in traces
                .iter_mut()
                .zip(self.placement.place(&loads, topology, &mut rng)?)
            {
                (trace.source, trace.sink) = hosts;
            }
        }
        if let Some(load) = load {
            let senders = topology.map_or(traces.len(), |topology| {
                topology.racks * topology.hosts_per_rack
            });
            stretch(
                &mut traces,
                load.share * load.link_bits_per_sec * senders as f64,
            );
        }
        Ok(traces)
    }
}

fn bytes(sizes: &[u64]) -> f64 {
    sizes.iter().map(|&size| size as f64).sum()
}

/// Scales each pair's time so that together they offer this rate.
fn stretch(traces: &mut [Trace], bits_per_sec: f64) {
    let seconds = 8.0 * traces.iter().map(|trace| bytes(&trace.sizes)).sum::<f64>() / bits_per_sec;
    for Trace { starts, .. } in traces {
        // The last flow is followed by a gap too, or all pairs would end at once.
        let span = starts
            .first()
            .zip(starts.last())
            .map_or(0.0, |(first, last)| first + last);
        starts
            .iter_mut()
            .for_each(|start| *start *= seconds / span.max(f64::MIN_POSITIVE));
    }
}
