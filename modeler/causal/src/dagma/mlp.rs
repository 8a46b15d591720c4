//! A network of sigmoids for each column, trained on small batches in single precision.
//!
//! All the first layers are one matrix product. The loss is `d/2` times the
//! logarithm of the squared error of all columns together.

use multiversion::multiversion;
use ndarray::{Array2, Axis, linalg::general_mat_mul, s};
use rand::{Rng, SeedableRng, seq::SliceRandom};

use super::{Loss, descent::Schedule, matrix, matrix_mut};
use crate::Random;

pub const SCHEDULE: Schedule = Schedule {
    l1: 0.02,
    l2: 0.005,
    first_mu: 0.1,
    rate: 2e-4,
    stages: &[(1.0, 50_000), (1.0, 50_000), (1.0, 50_000), (1.0, 80_000)],
    stride: 10,
    tolerance: 1e-4,
};

const HIDDEN: usize = 10;
const BATCH: usize = 128;

/// After the input weights, each column has its units' biases, their weights, and its own bias.
const REST: usize = 2 * HIDDEN + 1;

pub struct Mlp {
    /// A row for each column, shuffled in time.
    series: Array2<f32>,
    taken: usize,
    /// By unit and row of the batch: inputs, then outputs, then slopes.
    hidden: Vec<f32>,
    random: Random,
}

impl Mlp {
    pub fn new(centred: &Array2<f64>, seed: u64) -> Self {
        let (rows, nodes) = centred.dim();
        Self {
            series: Array2::from_shape_fn((nodes, rows), |(node, row)| centred[(row, node)] as f32),
            taken: rows,
            hidden: vec![0.0; nodes * HIDDEN * rows.min(BATCH)],
            random: Random::seed_from_u64(seed),
        }
    }

    fn next_batch(&mut self, size: usize) -> Array2<f32> {
        if self.taken + size > self.series.ncols() {
            let mut order: Vec<usize> = (0..self.series.ncols()).collect();
            order.shuffle(&mut self.random);
            self.series = Array2::from_shape_fn(self.series.dim(), |(node, row)| {
                self.series[(node, order[row])]
            });
            self.taken = 0;
        }
        self.taken += size;
        self.series
            .slice(s![.., self.taken - size..self.taken])
            .to_owned()
    }
}

impl Loss for Mlp {
    const UNITS: usize = HIDDEN;

    fn start(&mut self) -> Vec<f32> {
        let nodes = self.series.nrows();
        let mut parameters = vec![0.0; nodes * (HIDDEN * nodes + REST)];
        let reach = (HIDDEN as f32).sqrt().recip();
        for rest in parameters[nodes * HIDDEN * nodes..].chunks_mut(REST) {
            rest[HIDDEN..].fill_with(|| self.random.gen_range(-reach..reach));
        }
        parameters
    }

    fn at(&mut self, parameters: &[f32], gradient: &mut [f32]) -> f32 {
        let nodes = self.series.nrows();
        let (units, size) = (nodes * HIDDEN, self.hidden.len() / (nodes * HIDDEN));
        let batch = self.next_batch(size);
        let (inputs, rest) = parameters.split_at(units * nodes);
        let (of_inputs, of_rest) = gradient.split_at_mut(units * nodes);

        let mut sums = matrix_mut(&mut self.hidden, (units, size));
        general_mat_mul(1.0, &matrix(inputs, (units, nodes)), &batch, 0.0, &mut sums);
        let mut squared_error = 0.0;
        let networks = rest.chunks(REST).zip(of_rest.chunks_mut(REST));
        let columns = self
            .hidden
            .chunks_mut(HIDDEN * size)
            .zip(batch.axis_iter(Axis(0)));
        for ((rest, of_rest), (hidden, truth)) in networks.zip(columns) {
            squared_error += there_and_back(rest, of_rest, hidden, truth.to_vec());
        }

        let scale = nodes as f32 / squared_error;
        of_rest.iter_mut().for_each(|slope| *slope *= scale);
        let mut of_inputs = matrix_mut(of_inputs, (units, nodes));
        general_mat_mul(
            scale,
            &matrix(&self.hidden, (units, size)),
            &batch.t(),
            0.0,
            &mut of_inputs,
        );
        0.5 * nodes as f32 * (squared_error / size as f32).ln()
    }
}

/// One column's network, from its units' inputs to their slopes. Gives the squared
/// error; the slopes are of half of that.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn there_and_back(rest: &[f32], of_rest: &mut [f32], hidden: &mut [f32], truth: Vec<f32>) -> f32 {
    let (size, mut errors) = (truth.len(), truth);
    errors
        .iter_mut()
        .for_each(|error| *error = rest[2 * HIDDEN] - *error);
    for (unit, values) in hidden.chunks_mut(size).enumerate() {
        let (bias, weight) = (rest[unit], rest[HIDDEN + unit]);
        for (value, error) in values.iter_mut().zip(&mut errors) {
            *value = sigmoid(*value + bias);
            *error += weight * *value;
        }
    }
    let ones = vec![1.0; size];
    for (unit, values) in hidden.chunks_mut(size).enumerate() {
        let weight = rest[HIDDEN + unit];
        of_rest[HIDDEN + unit] = dot(values, &errors);
        for (value, error) in values.iter_mut().zip(&errors) {
            *value = error * weight * *value * (1.0 - *value);
        }
        of_rest[unit] = dot(values, &ones);
    }
    of_rest[2 * HIDDEN] = dot(&errors, &ones);
    dot(&errors, &errors)
}

/// Separate sums let the compiler use vectors.
#[inline(always)]
fn dot(one: &[f32], other: &[f32]) -> f32 {
    let ((one, one_left), (other, other_left)) = (one.as_chunks::<16>(), other.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (one, other) in one.iter().zip(other) {
        sums = std::array::from_fn(|lane| sums[lane] + one[lane] * other[lane]);
    }
    let left = one_left
        .iter()
        .zip(other_left)
        .map(|(one, other)| one * other);
    sums.into_iter().chain(left).sum()
}

/// From Lambert's continued fraction for tanh, cut where it reaches one. Right to 5e-5.
#[inline(always)]
fn sigmoid(input: f32) -> f32 {
    let half = (0.5 * input).clamp(-4.97, 4.97);
    let square = half * half;
    let above = half * (135_135.0 + square * (17_325.0 + square * (378.0 + square)));
    let below = 135_135.0 + square * (62_370.0 + square * (3_150.0 + square * 28.0));
    0.5 + 0.5 * above / below
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sigmoid_is_the_logistic_function() {
        for input in (-300..300).map(|tenths| tenths as f32 / 10.0) {
            assert!(
                (super::sigmoid(input) - 1.0 / (1.0 + (-input).exp())).abs() < 5e-5,
                "{input}"
            );
        }
    }
}
