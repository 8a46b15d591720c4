//! One pass of expectation-maximisation, fused, in single-precision SIMD.
//!
//! A block of rows is read once and stays in L1 through both steps. Precision
//! comes from three habits: the mean is subtracted before anything is squared,
//! moments are summed around that same mean, and sums move to `f64` after every
//! chunk. Chunks have a fixed size and are added in order, so the result does
//! not depend on the number of threads.
//!
//! The loops run over fixed-size arrays, which the compiler turns into whatever
//! vectors the function that they are inlined into may use.

#![allow(
    clippy::needless_range_loop,
    reason = "each loop over lanes is one vector operation"
)]

use std::array;

use ndarray::{Array1, Array2};
use rayon::prelude::*;

use crate::{
    Gaussian,
    sample::{BLOCK, Sample, Strip},
};

const LANES: usize = 16;
type Lanes = [f32; LANES];

/// Each lane of a sum takes 128 terms before it moves to `f64`.
const CHUNK_BLOCKS: usize = 32;

/// A component that is this many nats less likely than the best has no share.
/// Cutting it off keeps subnormal numbers, which are slow, out of the sums.
const NEGLIGIBLE: f32 = -30.0;

/// A mixture in the form that the kernel reads.
pub(crate) struct Prepared {
    features: usize,
    components: Vec<Component>,
}

struct Component {
    mean: Vec<f32>,
    /// The lower triangle, row by row.
    whitener: Vec<f32>,
    log_peak: f32,
}

impl Prepared {
    pub fn new(mixture: &[Gaussian]) -> Self {
        let prepare = |gaussian: &Gaussian| {
            let whitener = gaussian.whitener();
            let lower = whitener
                .indexed_iter()
                .filter(|((row, column), _)| column <= row);
            Component {
                mean: gaussian.mean.iter().map(|&value| value as f32).collect(),
                whitener: lower.map(|(_, &value)| value as f32).collect(),
                log_peak: gaussian.log_peak(&whitener) as f32,
            }
        };
        Self {
            features: mixture.first().map_or(0, |gaussian| gaussian.mean.len()),
            components: mixture.iter().map(prepare).collect(),
        }
    }

    /// Sums per component: the weight, the offsets, and a triangle of their products.
    fn sums_per_component(&self) -> usize {
        1 + self.features + self.features * (self.features + 1) / 2
    }
}

/// What the expectation step knows of one block.
pub(crate) struct Posterior {
    offsets: Vec<Strip>,
    /// By component: each row's share in it, and its squared Mahalanobis distance.
    pub shares: Vec<Strip>,
    pub distances: Vec<Strip>,
    log_likelihood: Strip,
}

/// Gives the weighted log-likelihood of `sample`, and the components that would
/// raise it most. Their weights are sums, and their covariances have no floor.
pub(crate) fn step(sample: &Sample, prepared: &Prepared) -> (f64, Vec<Gaussian>) {
    let per_component = prepared.sums_per_component();
    let chunks = for_each_chunk(sample, |strips| dispatch(Maximise { strips, prepared }));
    let mut totals = vec![0.0; 1 + per_component * prepared.components.len()];
    for sums in chunks {
        totals
            .iter_mut()
            .zip(sums)
            .for_each(|(total, sum)| *total += sum);
    }
    let features = prepared.features;
    let update = |(sums, old): (&[f64], &Component)| {
        let weight = sums[0];
        let shift = Array1::from_shape_fn(features, |feature| sums[1 + feature] / weight);
        let covariance = Array2::from_shape_fn((features, features), |(first, second)| {
            let (row, column) = (first.max(second), first.min(second));
            sums[1 + features + row * (row + 1) / 2 + column] / weight - shift[row] * shift[column]
        });
        let mean = Array1::from_shape_fn(features, |feature| {
            f64::from(old.mean[feature]) + shift[feature]
        });
        Gaussian {
            weight,
            mean,
            covariance,
        }
    };
    let components = totals[1..].chunks(per_component).zip(&prepared.components);
    (totals[0], components.map(update).collect())
}

/// Gives what `read` makes of each row, from its block's posterior and its lane there.
pub(crate) fn map_rows<T: Send>(
    sample: &Sample,
    prepared: &Prepared,
    read: impl Fn(&Posterior, usize) -> T + Sync,
) -> Vec<T> {
    let chunks = for_each_chunk(sample, |strips| {
        dispatch(Expect {
            strips,
            prepared,
            read: &read,
        })
    });
    chunks.into_iter().flatten().take(sample.rows()).collect()
}

fn for_each_chunk<T: Send>(sample: &Sample, work: impl Fn(&[Strip]) -> T + Send + Sync) -> Vec<T> {
    sample
        .strips()
        .par_chunks(CHUNK_BLOCKS * (sample.features() + 1))
        .map(work)
        .collect()
}

/// Work on one chunk. `FMA` says whether a fused multiply-add is one instruction.
trait Job {
    type Output;

    fn run<const FMA: bool>(self) -> Self::Output;
}

/// Runs `job` with the widest vectors that this CPU has.
fn dispatch<J: Job>(job: J) -> J::Output {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx2,fma")]
        fn with_avx512<J: Job>(job: J) -> J::Output {
            job.run::<true>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<J: Job>(job: J) -> J::Output {
            job.run::<true>()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has just reported every feature that each one enables.
            return unsafe {
                if is_x86_feature_detected!("avx512f") {
                    with_avx512(job)
                } else {
                    with_avx2(job)
                }
            };
        }
    }
    job.run::<{ cfg!(target_arch = "aarch64") }>()
}

struct Maximise<'a> {
    strips: &'a [Strip],
    prepared: &'a Prepared,
}

impl Job for Maximise<'_> {
    /// The log-likelihood, then each component's sums.
    type Output = Vec<f64>;

    #[inline(always)]
    fn run<const FMA: bool>(self) -> Vec<f64> {
        let Self { strips, prepared } = self;
        let per_component = prepared.sums_per_component();
        let mut posterior = Posterior::new(prepared);
        let mut sums = vec![[0.0; LANES]; per_component * prepared.components.len()];
        let mut log_likelihood = [0.0_f64; BLOCK];
        for block in strips.chunks_exact(prepared.features + 1) {
            let (weights, values) = (&block[0].0, &block[1..]);
            posterior.expect::<FMA>(values, prepared);
            for lane in 0..BLOCK {
                log_likelihood[lane] += f64::from(weights[lane] * posterior.log_likelihood.0[lane]);
            }
            let components = prepared.components.iter().zip(&posterior.shares);
            for ((component, shares), sums) in components.zip(sums.chunks_exact_mut(per_component))
            {
                subtract(values, &component.mean, &mut posterior.offsets);
                accumulate::<FMA>(&product(weights, &shares.0), &posterior.offsets, sums);
            }
        }
        let widened = sums
            .iter()
            .map(|lanes| lanes.iter().map(|&sum| f64::from(sum)).sum());
        [log_likelihood.iter().sum()]
            .into_iter()
            .chain(widened)
            .collect()
    }
}

struct Expect<'a, F> {
    strips: &'a [Strip],
    prepared: &'a Prepared,
    read: &'a F,
}

impl<T, F: Fn(&Posterior, usize) -> T> Job for Expect<'_, F> {
    type Output = Vec<T>;

    #[inline(always)]
    fn run<const FMA: bool>(self) -> Vec<T> {
        let mut posterior = Posterior::new(self.prepared);
        let mut results = Vec::with_capacity(CHUNK_BLOCKS * BLOCK);
        for block in self.strips.chunks_exact(self.prepared.features + 1) {
            posterior.expect::<FMA>(&block[1..], self.prepared);
            results.extend((0..BLOCK).map(|lane| (self.read)(&posterior, lane)));
        }
        results
    }
}

impl Posterior {
    fn new(prepared: &Prepared) -> Self {
        Self {
            offsets: vec![Strip::ZERO; prepared.features],
            shares: vec![Strip::ZERO; prepared.components.len()],
            distances: vec![Strip::ZERO; prepared.components.len()],
            log_likelihood: Strip::ZERO,
        }
    }

    #[inline(always)]
    fn expect<const FMA: bool>(&mut self, values: &[Strip], prepared: &Prepared) {
        let mut best = [f32::MIN; BLOCK];
        let outputs = self.distances.iter_mut().zip(&mut self.shares);
        for (component, (distances, log_densities)) in prepared.components.iter().zip(outputs) {
            subtract(values, &component.mean, &mut self.offsets);
            distances.0 = squared_lengths::<FMA>(&component.whitener, &self.offsets);
            for lane in 0..BLOCK {
                log_densities.0[lane] = component.log_peak - 0.5 * distances.0[lane];
                best[lane] = larger(best[lane], log_densities.0[lane]);
            }
        }
        let mut total = [0.0; BLOCK];
        for shares in &mut self.shares {
            for lane in 0..BLOCK {
                shares.0[lane] = exp::<FMA>(shares.0[lane] - best[lane]);
                total[lane] += shares.0[lane];
            }
        }
        let mut scale = [0.0; BLOCK];
        for lane in 0..BLOCK {
            let total = larger(total[lane], 1.0);
            self.log_likelihood.0[lane] = best[lane] + ln::<FMA>(total);
            scale[lane] = 1.0 / total;
        }
        for shares in &mut self.shares {
            shares.0 = product(&shares.0, &scale);
        }
    }
}

#[inline(always)]
fn fma<const FMA: bool>(first: f32, second: f32, sum: f32) -> f32 {
    if FMA {
        first.mul_add(second, sum)
    } else {
        first * second + sum
    }
}

/// Unlike `f32::max`, this is one instruction.
#[inline(always)]
fn larger(first: f32, second: f32) -> f32 {
    if second > first { second } else { first }
}

#[inline(always)]
fn product(first: &[f32; BLOCK], second: &[f32; BLOCK]) -> [f32; BLOCK] {
    array::from_fn(|lane| first[lane] * second[lane])
}

#[inline(always)]
fn subtract(values: &[Strip], mean: &[f32], offsets: &mut [Strip]) {
    for ((offsets, values), mean) in offsets.iter_mut().zip(values).zip(mean) {
        for lane in 0..BLOCK {
            offsets.0[lane] = values.0[lane] - mean;
        }
    }
}

#[inline(always)]
fn squared_lengths<const FMA: bool>(mut whitener: &[f32], offsets: &[Strip]) -> [f32; BLOCK] {
    let mut lengths = [0.0; BLOCK];
    for row in 0..offsets.len() {
        let (factors, rest) = whitener.split_at(row + 1);
        whitener = rest;
        let mut whitened = [0.0; BLOCK];
        for (&factor, offsets) in factors.iter().zip(offsets) {
            for lane in 0..BLOCK {
                whitened[lane] = fma::<FMA>(factor, offsets.0[lane], whitened[lane]);
            }
        }
        for lane in 0..BLOCK {
            lengths[lane] = fma::<FMA>(whitened[lane], whitened[lane], lengths[lane]);
        }
    }
    lengths
}

#[inline(always)]
fn accumulate<const FMA: bool>(weights: &[f32; BLOCK], offsets: &[Strip], sums: &mut [Lanes]) {
    const ONES: [f32; BLOCK] = [1.0; BLOCK];
    let (weight, rest) = sums.split_at_mut(1);
    let (firsts, mut seconds) = rest.split_at_mut(offsets.len());
    add_products::<FMA>(&mut weight[0], weights, &ONES);
    for (row, first) in firsts.iter_mut().enumerate() {
        let weighted = product(weights, &offsets[row].0);
        add_products::<FMA>(first, &weighted, &ONES);
        let (sums, rest) = seconds.split_at_mut(row + 1);
        seconds = rest;
        for (sum, offsets) in sums.iter_mut().zip(offsets) {
            add_products::<FMA>(sum, &weighted, &offsets.0);
        }
    }
}

#[inline(always)]
fn add_products<const FMA: bool>(sum: &mut Lanes, first: &[f32; BLOCK], second: &[f32; BLOCK]) {
    let mut lanes = *sum;
    for start in (0..BLOCK).step_by(LANES) {
        for lane in 0..LANES {
            lanes[lane] = fma::<FMA>(first[start + lane], second[start + lane], lanes[lane]);
        }
    }
    *sum = lanes;
}

/// `e^power` for `power <= 0`, to about 2e-7: a power of two, set by its bits,
/// times a Taylor series in what is left.
#[inline(always)]
fn exp<const FMA: bool>(power: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let clamped = larger(NEGLIGIBLE, power);
    let shifted = fma::<FMA>(clamped, std::f32::consts::LOG2_E, ROUNDER);
    let rest = fma::<FMA>(shifted - ROUNDER, -std::f32::consts::LN_2, clamped);
    let mut series = 1.0 / 720.0;
    for factor in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = fma::<FMA>(series, rest, factor);
    }
    let power_of_two = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if power > NEGLIGIBLE {
        series * power_of_two
    } else {
        0.0
    }
}

/// `ln(value)` for `value >= 1`, to about 2e-7: its exponent, plus the series
/// of `2 atanh` in its mantissa.
#[inline(always)]
fn ln<const FMA: bool>(value: f32) -> f32 {
    let exponent = (value.to_bits() >> 23) as i32 - 127;
    let mantissa = f32::from_bits(value.to_bits() & 0x007f_ffff | 0x3f80_0000);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 2.0 / 11.0;
    for factor in [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0] {
        series = fma::<FMA>(series, ratio * ratio, factor);
    }
    fma::<FMA>(exponent as f32, std::f32::consts::LN_2, series * ratio)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_agree_with_the_standard_library() {
        for step in 0..3_000 {
            let power = -0.01 * step as f32;
            assert!(
                (exp::<false>(power) / power.exp() - 1.0).abs() < 3e-6,
                "{power}"
            );
            let value = 1.0 - power;
            assert!((ln::<false>(value) - value.ln()).abs() < 1e-6, "{value}");
        }
        assert_eq!(exp::<false>(f32::NEG_INFINITY), 0.0);
    }
}
