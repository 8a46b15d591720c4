//! A variational autoencoder over pairs' size distributions (Encore, 3.2).
//!
//! The authors' loss is L1 on the shares. That is blind to how far a share has
//! moved, so the earth mover's distance, by which models are scored, is added to it.
//! Both lose the few elephants that make a pair's load, so the error in the
//! logarithm of its mean size is added too.

use candle_core::{D, Tensor};
use rand::Rng;
use rand_distr::StandardNormal;

use crate::{
    Random, Result,
    layers::{self, Dense, matrix, through},
};

pub const LATENT: usize = 16;
const WIDTHS: [usize; 2] = [96, 64];
const LOAD_WEIGHT: f64 = 0.3;
const KL_WEIGHT: f64 = 1e-3;
const BATCH: usize = 128;
const RATE: f64 = 4e-3;

/// Gives the decoder, and each distribution's latent code. `sizes` are the buckets' means.
pub fn fit(
    distributions: &[Vec<f32>],
    sizes: Vec<f32>,
    steps: usize,
    rng: &mut Random,
    report: impl FnMut(usize, f32),
) -> Result<(Vec<Dense>, Vec<Vec<f32>>)> {
    let (buckets, [wide, narrow]) = (distributions[0].len(), WIDTHS);
    let mut variables = Vec::new();
    let encoder = layers::live(
        &Dense::chain(&[2 * buckets, wide, narrow, 2 * LATENT], rng),
        Some(&mut variables),
    )?;
    let decoder = layers::live(
        &Dense::chain(&[LATENT, narrow, wide, buckets], rng),
        Some(&mut variables),
    )?;
    let cumulate = Tensor::triu2(buckets, candle_core::DType::F32, &candle_core::Device::Cpu)?;
    let sizes = matrix(sizes, buckets)?;
    let log_load = |shares: &Tensor| shares.matmul(&sizes)?.log();
    // Square roots show the encoder rare buckets, and running sums show it which are neighbours.
    let encode = |shares: &Tensor| {
        through(
            &encoder,
            &Tensor::cat(&[shares.sqrt()?, shares.matmul(&cumulate)?], 1)?,
        )
    };

    let loss = || {
        let batch = (0..BATCH).flat_map(|_| &distributions[rng.gen_range(0..distributions.len())]);
        let shares = matrix(batch.copied().collect(), BATCH)?;
        let noise = matrix(
            (0..BATCH * LATENT)
                .map(|_| rng.sample(StandardNormal))
                .collect(),
            BATCH,
        )?;
        let code = encode(&shares)?;
        let (mean, log_variance) = (
            code.narrow(1, 0, LATENT)?,
            (code.narrow(1, LATENT, LATENT)? - 4.0)?,
        );
        let latent = (&mean + (noise * (&log_variance * 0.5)?.exp()?)?)?;
        let decoded = candle_nn::ops::softmax(&through(&decoder, &latent)?, D::Minus1)?;
        let error = (&decoded - &shares)?;
        let moved = error.matmul(&cumulate)?.abs()?.sum_all()?;
        let load = (log_load(&decoded)? - log_load(&shares)?)?
            .abs()?
            .sum_all()?;
        let distance = ((error.abs()?.sum_all()? + (moved * 0.5)?)? + (load * LOAD_WEIGHT)?)?;
        let divergence =
            (((mean.sqr()? + log_variance.exp()?)? - log_variance)? - 1.0)?.sum_all()?;
        Ok(((distance + (divergence * (KL_WEIGHT / 2.0))?)? / BATCH as f64)?)
    };
    layers::train(variables, (steps, RATE, 0.0), loss, report)?;

    let codes =
        encode(&matrix(distributions.concat(), distributions.len())?)?.narrow(1, 0, LATENT)?;
    Ok((
        decoder.iter().map(Dense::of).collect::<Result<_>>()?,
        codes.to_vec2()?,
    ))
}

pub fn decode(decoder: &[Dense], codes: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
    let logits = through(
        &layers::live(decoder, None)?,
        &matrix(codes.concat(), codes.len())?,
    )?;
    Ok(candle_nn::ops::softmax(&logits, D::Minus1)?.to_vec2()?)
}
