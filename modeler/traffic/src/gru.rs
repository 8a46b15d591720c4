//! A GRU that orders a pair's flows, in windows whose first state comes from the pair's distribution (Encore, 3.3).
//!
//! Two additions let a small one serve pairs that it never saw. Its output is a
//! correction to the logarithm of the distribution, so that it has only order to
//! learn. And it can point at any of the last few buckets, whichever they are.

use candle_core::{D, Device, Tensor, Var};
use candle_nn::{Linear, Module, ops};
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Random, Result,
    layers::{self, Dense, matrix},
    urn::Urn,
};

pub const WINDOW: usize = 16;

/// It sees this many flows back, into the last window too.
const RECENT: usize = 8;

const HIDDEN: usize = 96;
const BATCH: usize = 96;
const RATE: f64 = 8e-3;
const WEIGHT_DECAY: f64 = 0.1;

/// Added to a share before its logarithm is taken.
const SHARE_FLOOR: f64 = 1e-6;

/// From the distribution to the first state; into the gates from the input, and from the state; and out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gru([Dense; 4]);

struct Live {
    start: Linear,
    from_input: Linear,
    from_state: Linear,
    out: Linear,
    buckets: usize,
}

/// What the network is told before one flow.
#[derive(Clone, Copy)]
struct Moment<'a> {
    shares: &'a [f32],
    before: &'a [usize],
}

impl Moment<'_> {
    fn back(self, steps: usize) -> Option<usize> {
        self.before.iter().rev().nth(steps).copied()
    }

    /// The last bucket, which earlier ones it repeats, and the distribution.
    fn inputs(self) -> impl Iterator<Item = f32> {
        let last = (0..self.shares.len()).map(move |bucket| self.back(0) == Some(bucket));
        let repeats = (1..=RECENT)
            .map(move |steps| self.back(steps).is_some() && self.back(steps) == self.back(0));
        last.chain(repeats)
            .map(f32::from)
            .chain(self.shares.iter().map(|share| share.sqrt()))
    }

    /// A row for each of the recent buckets.
    fn recent(self) -> impl Iterator<Item = f32> {
        (0..RECENT)
            .map(move |steps| self.back(steps))
            .flat_map(move |seen| {
                (0..self.shares.len()).map(move |bucket| f32::from(seen == Some(bucket)))
            })
    }
}

impl Gru {
    /// Pairs are drawn evenly, so that a few long ones do not drown the rest.
    pub fn fit(
        sequences: &[Vec<usize>],
        distributions: &[Vec<f32>],
        steps: usize,
        rng: &mut Random,
        report: impl FnMut(usize, f32),
    ) -> Result<Self> {
        let buckets = distributions[0].len();
        let shapes = [
            (buckets, HIDDEN),
            (2 * buckets + RECENT, 3 * HIDDEN),
            (HIDDEN, 3 * HIDDEN),
            (HIDDEN, buckets + RECENT),
        ];
        let mut variables = Vec::new();
        let live = Self(shapes.map(|(inputs, outputs)| Dense::new(inputs, outputs, rng)))
            .live(buckets, Some(&mut variables))?;
        let loss = || {
            let window = |_| {
                let pair = rng.gen_range(0..sequences.len());
                (pair, rng.gen_range(0..=sequences[pair].len() - WINDOW))
            };
            let windows: Vec<(usize, usize)> = (0..BATCH).map(window).collect();
            let places = (0..WINDOW).flat_map(|step| {
                windows
                    .iter()
                    .map(move |&(pair, start)| (pair, start + step))
            });
            let moment = |(pair, at): (usize, usize)| Moment {
                shares: &distributions[pair],
                before: &sequences[pair][..at],
            };
            let moments: Vec<Moment<'_>> = places.clone().map(moment).collect();
            let mut states = vec![live.first_state(&moments[..BATCH])?];
            for moments in moments.chunks(BATCH) {
                states.push(live.step(&states[states.len() - 1], moments)?);
            }
            let targets = Tensor::from_iter(
                places.map(|(pair, at)| sequences[pair][at] as u32),
                &Device::Cpu,
            )?;
            Ok(candle_nn::loss::cross_entropy(
                &live.logits(&Tensor::cat(&states[1..], 0)?, &moments)?,
                &targets,
            )?)
        };
        layers::train(variables, (steps, RATE, WEIGHT_DECAY), loss, report)?;
        Ok(Self([
            Dense::of(&live.start)?,
            Dense::of(&live.from_input)?,
            Dense::of(&live.from_state)?,
            Dense::of(&live.out)?,
        ]))
    }

    fn live(&self, buckets: usize, variables: Option<&mut Vec<Var>>) -> Result<Live> {
        let layers = layers::live(&self.0, variables)?.try_into();
        let [start, from_input, from_state, out] = layers.map_err(|_| Error::Damaged("layers"))?;
        Ok(Live {
            start,
            from_input,
            from_state,
            out,
            buckets,
        })
    }

    /// A sequence of buckets for each distribution, of the length that goes with it.
    ///
    /// Each keeps its distribution, and so its load, as nearly as whole flows allow.
    pub fn generate(
        &self,
        distributions: &[Vec<f32>],
        lengths: &[usize],
        rng: &mut Random,
    ) -> Result<Vec<Vec<usize>>> {
        let live = self.live(distributions.first().map_or(0, Vec::len), None)?;
        let mut urns: Vec<Urn> = distributions
            .iter()
            .zip(lengths)
            .map(|(shares, &length)| Urn::fill(shares, length, rng))
            .collect();
        let mut sequences = vec![Vec::new(); lengths.len()];
        loop {
            let going: Vec<usize> = (0..lengths.len())
                .filter(|&pair| sequences[pair].len() < lengths[pair])
                .collect();
            if going.is_empty() {
                return Ok(sequences);
            }
            let mut state = None;
            for _ in 0..WINDOW {
                let moment = |&pair: &usize| Moment {
                    shares: &urns[pair].shares,
                    before: &sequences[pair],
                };
                let moments: Vec<Moment<'_>> = going.iter().map(moment).collect();
                let last = state
                    .take()
                    .map_or_else(|| live.first_state(&moments), Ok)?;
                let next = state.insert(live.step(&last, &moments)?);
                let chances: Vec<Vec<f32>> =
                    ops::softmax(&live.logits(next, &moments)?, D::Minus1)?.to_vec2()?;
                for (&pair, chances) in going.iter().zip(chances) {
                    if sequences[pair].len() < lengths[pair] {
                        sequences[pair].push(urns[pair].take(&chances, rng)?);
                    }
                }
            }
        }
    }
}

impl Live {
    fn shares(moments: &[Moment<'_>]) -> Result<Tensor> {
        matrix(
            moments
                .iter()
                .flat_map(|moment| moment.shares)
                .copied()
                .collect(),
            moments.len(),
        )
    }

    fn first_state(&self, moments: &[Moment<'_>]) -> Result<Tensor> {
        Ok(self
            .start
            .forward(&Self::shares(moments)?.sqrt()?)?
            .tanh()?)
    }

    /// Cho et al., 2014.
    fn step(&self, state: &Tensor, moments: &[Moment<'_>]) -> Result<Tensor> {
        let inputs = matrix(
            moments.iter().flat_map(|moment| moment.inputs()).collect(),
            moments.len(),
        )?;
        let (input, recurrent) = (
            self.from_input.forward(&inputs)?,
            self.from_state.forward(state)?,
        );
        let gates = ops::sigmoid(
            &(input.narrow(1, 0, 2 * HIDDEN)? + recurrent.narrow(1, 0, 2 * HIDDEN)?)?,
        )?;
        let (reset, update) = (
            gates.narrow(1, 0, HIDDEN)?,
            gates.narrow(1, HIDDEN, HIDDEN)?,
        );
        let fresh = (input.narrow(1, 2 * HIDDEN, HIDDEN)?
            + (reset * recurrent.narrow(1, 2 * HIDDEN, HIDDEN)?)?)?
        .tanh()?;
        Ok((&fresh + (update * (state - &fresh)?)?)?)
    }

    fn logits(&self, states: &Tensor, moments: &[Moment<'_>]) -> Result<Tensor> {
        let out = self.out.forward(states)?;
        let recent = Tensor::from_iter(
            moments.iter().flat_map(|moment| moment.recent()),
            &Device::Cpu,
        )?;
        let pointing = out.narrow(1, self.buckets, RECENT)?.unsqueeze(2)?;
        let pointed = recent
            .reshape((moments.len(), RECENT, self.buckets))?
            .broadcast_mul(&pointing)?
            .sum(1)?;
        Ok(((out.narrow(1, 0, self.buckets)? + pointed)?
            + (Self::shares(moments)? + SHARE_FLOOR)?.log()?)?)
    }
}
