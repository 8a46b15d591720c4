//! DAGMA (Bello, Aragam and Ravikumar, NeurIPS 2022): a sparse fit of every column
//! to the others, under a barrier that is zero only where the weights have no cycle.
//!
//! It takes the columns in the units that they have, and these sway its directions.

mod barrier;
mod descent;
mod linear;
mod mlp;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use self::{descent::descend, linear::Linear, mlp::Mlp};

/// A lighter weight is no edge.
pub const THRESHOLD: f32 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Linear,
    /// A network for each column, with one hidden layer of ten.
    Mlp,
}

/// How well some parameters predict each column from the others.
///
/// The parameters start with the input weights: for each effect, for each of its
/// units, one for each cause. Only these make edges.
trait Loss {
    const UNITS: usize;

    fn start(&mut self) -> Vec<f32>;

    /// Gives the loss, and writes its gradient.
    fn at(&mut self, parameters: &[f32], gradient: &mut [f32]) -> f32;
}

/// The size of each weight, by cause and effect. `allowed` says which may be other than zero.
pub fn fit(
    rows: ArrayView2<'_, f64>,
    allowed: &Array2<bool>,
    method: Method,
    seed: u64,
) -> Array2<f32> {
    let means = rows.sum_axis(Axis(0)) / rows.nrows() as f64;
    let centred = &rows - &means;
    match method {
        Method::Linear => descend(Linear::new(&centred), allowed, &linear::SCHEDULE),
        Method::Mlp => descend(Mlp::new(&centred, seed), allowed, &mlp::SCHEDULE),
    }
}

fn matrix(values: &[f32], shape: (usize, usize)) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape(shape, values).expect("a loss lays out its own parameters")
}

fn matrix_mut(values: &mut [f32], shape: (usize, usize)) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape(shape, values).expect("a loss lays out its own parameters")
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::{barrier::Barrier, *};
    use crate::Random;

    /// Against central differences, at a random point.
    fn check_gradient(count: usize, mut at: impl FnMut(&[f32], &mut [f32]) -> f32) {
        const STEP: f32 = 0.01;
        let mut random = Random::seed_from_u64(1);
        let mut point: Vec<f32> = (0..count).map(|_| random.gen_range(-0.3..0.3)).collect();
        let (mut gradient, mut unused) = (vec![0.0; count], vec![0.0; count]);
        at(&point, &mut gradient);
        assert!(gradient.iter().any(|slope| slope.abs() > 0.05));
        for index in 0..count {
            let own = point[index];
            let [above, below] = [own + STEP, own - STEP].map(|value| {
                point[index] = value;
                at(&point, &mut unused)
            });
            point[index] = own;
            let numerical = (above - below) / (2.0 * STEP);
            let error = (numerical - gradient[index]).abs();
            assert!(
                error < 2e-4 + 0.003 * numerical.abs(),
                "{index}: {numerical} against {}",
                gradient[index]
            );
        }
    }

    fn rows() -> Array2<f64> {
        let mut random = Random::seed_from_u64(2);
        Array2::from_shape_simple_fn((50, 4), || random.gen_range(-2.0..2.0))
    }

    #[test]
    fn the_linear_gradient_is_the_numerical_one() {
        let mut loss = Linear::new(&rows());
        check_gradient(loss.start().len(), |point, gradient| {
            loss.at(point, gradient)
        });
    }

    #[test]
    fn the_networks_gradient_is_the_numerical_one() {
        // So few rows are one batch, which is the same at every step.
        let mut loss = Mlp::new(&rows(), 3);
        check_gradient(loss.start().len(), |point, gradient| {
            loss.at(point, gradient)
        });
    }

    #[test]
    fn the_barriers_gradient_is_the_numerical_one() {
        let mut barrier = Barrier::new(4, 3);
        check_gradient(4 * 3 * 4, |point, gradient| {
            gradient.fill(0.0);
            barrier.add_to(gradient, point, 0.9).unwrap()
        });
    }

    #[test]
    fn the_barrier_is_zero_without_a_cycle_and_ends_at_a_strong_one() {
        let at = |weights: [f32; 4]| Barrier::new(2, 1).add_to(&mut [0.0; 4], &weights, 1.0);
        assert!(at([0.0, 5.0, 0.0, 0.0]).unwrap().abs() < 1e-6);
        // The determinant is 1 - 0.5² × 1².
        assert!((at([0.0, 0.5, 1.0, 0.0]).unwrap() + 0.75_f32.ln()).abs() < 1e-6);
        assert_eq!(at([0.0, 1.0, 1.1, 0.0]), None);
    }
}
