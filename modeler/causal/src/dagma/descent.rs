//! The central path: Adam on `mu × (loss + penalties) + barrier`, with `mu` a tenth as large at each stage.

use multiversion::multiversion;
use ndarray::Array2;

use super::{
    Loss,
    barrier::{Barrier, squares},
};

const BETAS: [f32; 2] = [0.99, 0.999];
const MU_FACTOR: f32 = 0.1;

/// The objective is looked at after every so many of the reference's steps.
const CHECK_EVERY: usize = 1_000;

/// A stage that leaves the barrier's domain goes back, and tries again at half the rate.
const ATTEMPTS: usize = 12;

/// All but `stride` and `tolerance` are the defaults of the authors' implementation.
pub struct Schedule {
    pub l1: f32,
    pub l2: f32,
    pub first_mu: f32,
    pub rate: f32,
    /// Each stage's bound on cycles, and its most steps.
    pub stages: &'static [(f32, usize)],
    /// One step stands for this many of the reference's: it is that much longer, and
    /// Adam forgets that much faster. The path is the same, at a coarser grain.
    pub stride: usize,
    /// A stage ends once a check finds the objective lower by less than this share.
    pub tolerance: f32,
}

/// Gives the size of each weight, by cause and effect.
pub fn descend<L: Loss>(mut loss: L, allowed: &Array2<bool>, schedule: &Schedule) -> Array2<f32> {
    let nodes = allowed.nrows();
    let is_free = |index: usize| {
        let (effect, cause) = (index / (nodes * L::UNITS), index % nodes);
        f32::from(cause != effect && allowed[(cause, effect)])
    };
    let mut path = Path {
        parameters: loss.start(),
        free: (0..nodes * nodes * L::UNITS).map(is_free).collect(),
        barrier: Barrier::new(nodes, L::UNITS),
        loss,
        schedule,
    };
    let mut mu = schedule.first_mu;
    for &(mut bound, steps) in schedule.stages {
        let mut rate = schedule.rate * schedule.stride as f32;
        for _ in 0..ATTEMPTS {
            let before = path.parameters.clone();
            if path.stage(mu, bound, rate, steps).is_some() {
                break;
            }
            (path.parameters, bound, rate) = (before, f32::min(bound + 0.1, 1.0), rate / 2.0);
        }
        mu *= MU_FACTOR;
    }
    let squares = squares(&path.parameters, nodes, L::UNITS);
    Array2::from_shape_fn((nodes, nodes), |(cause, effect)| {
        squares[effect * nodes + cause].sqrt()
    })
}

struct Path<'a, L> {
    loss: L,
    barrier: Barrier,
    parameters: Vec<f32>,
    /// One for each input weight that may move, and zero for the others.
    free: Vec<f32>,
    schedule: &'a Schedule,
}

impl<L: Loss> Path<'_, L> {
    /// `None` if it left the barrier's domain.
    fn stage(&mut self, mu: f32, bound: f32, rate: f32, steps: usize) -> Option<()> {
        let Schedule {
            l1,
            l2,
            stride,
            tolerance,
            ..
        } = *self.schedule;
        let mut adam = Adam::new(self.parameters.len(), stride);
        let mut gradient = vec![0.0; self.parameters.len()];
        let mut last = f32::INFINITY;
        for _check in 0..steps / CHECK_EVERY {
            // Batches and the L1 term both make it jitter, so it is averaged.
            let mut objective = 0.0;
            let count = CHECK_EVERY / stride;
            for _ in 0..count {
                let loss = self.loss.at(&self.parameters, &mut gradient);
                penalise(&mut gradient, &self.parameters, &self.free, [mu, l1, l2]);
                let cycles = self
                    .barrier
                    .add_to(&mut gradient, &self.parameters, bound)?;
                adam.step(&mut self.parameters, &gradient, rate);
                objective += (mu * loss + cycles) / count as f32;
            }
            let weights = &self.parameters[..self.free.len()];
            objective += mu * l1 * weights.iter().map(|weight| weight.abs()).sum::<f32>();
            if (last - objective).abs() < tolerance * objective.abs() {
                break;
            }
            last = objective;
        }
        Some(())
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn penalise(gradient: &mut [f32], parameters: &[f32], free: &[f32], factors: [f32; 3]) {
    let [mu, l1, l2] = factors;
    for (slope, parameter) in gradient.iter_mut().zip(parameters) {
        *slope = mu * (*slope + l2 * parameter);
    }
    for ((slope, &weight), free) in gradient.iter_mut().zip(parameters).zip(free) {
        let sign = f32::from(weight > 0.0) - f32::from(weight < 0.0);
        *slope = free * (*slope + mu * l1 * sign);
    }
}

struct Adam {
    moments: [Vec<f32>; 2],
    betas: [f32; 2],
    steps: i32,
}

impl Adam {
    fn new(parameters: usize, stride: usize) -> Self {
        Self {
            moments: [vec![0.0; parameters], vec![0.0; parameters]],
            betas: BETAS.map(|beta| beta.powi(stride as i32)),
            steps: 0,
        }
    }

    fn step(&mut self, parameters: &mut [f32], gradient: &[f32], rate: f32) {
        self.steps += 1;
        update(self, parameters, gradient, rate);
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn update(adam: &mut Adam, parameters: &mut [f32], gradient: &[f32], rate: f32) {
    let Adam {
        moments: [means, squares],
        betas,
        steps,
    } = adam;
    let [keep_mean, keep_square] = *betas;
    let [of_mean, of_square] = betas.map(|beta| 1.0 / (1.0 - beta.powi(*steps)));
    let moments = means.iter_mut().zip(squares);
    for ((parameter, slope), (mean, square)) in parameters.iter_mut().zip(gradient).zip(moments) {
        *mean = keep_mean * *mean + (1.0 - keep_mean) * slope;
        *square = keep_square * *square + (1.0 - keep_square) * slope * slope;
        *parameter -= rate * of_mean * *mean / ((of_square * *square).sqrt() + 1e-8);
    }
}
