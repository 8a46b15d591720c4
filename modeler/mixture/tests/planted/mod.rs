//! Seeded tables with planted groups.

use narrows_mixture::Sample;
use ndarray::{Array1, Array2};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256Plus;

pub struct Planted {
    pub rows: Vec<Array1<f64>>,
    pub groups: Vec<usize>,
    pub rng: Xoshiro256Plus,
    features: usize,
}

impl Planted {
    pub fn new(seed: u64, features: usize) -> Self {
        Self {
            rows: Vec::new(),
            groups: Vec::new(),
            rng: Xoshiro256Plus::seed_from_u64(seed),
            features,
        }
    }

    pub fn normal(&mut self) -> Array1<f64> {
        Array1::from_shape_fn(self.features, |_| self.rng.sample(StandardNormal))
    }

    /// Log-normal in every feature, with mean 0 and variance 1. Gaussian if `skew` is zero.
    pub fn skewed(&mut self, skew: f64) -> Array1<f64> {
        let variance = (skew * skew).exp_m1() * (skew * skew).exp();
        let bend =
            |value: f64| ((skew * value).exp() - (skew * skew / 2.0).exp()) / variance.sqrt();
        if skew == 0.0 {
            self.normal()
        } else {
            self.normal().mapv(bend)
        }
    }

    /// A random linear map that correlates features and stretches them unevenly.
    pub fn shape(&mut self) -> Array2<f64> {
        let noise = 0.35 / (self.features as f64).sqrt();
        let size = self.rng.gen_range(0.7..1.4);
        Array2::from_shape_fn((self.features, self.features), |(row, column)| {
            size * (f64::from(row == column) + noise * self.rng.sample::<f64, _>(StandardNormal))
        })
    }

    pub fn add(
        &mut self,
        group: usize,
        count: usize,
        mut draw: impl FnMut(&mut Self) -> Array1<f64>,
    ) {
        for _ in 0..count {
            let row = draw(self);
            self.rows.push(row);
            self.groups.push(group);
        }
    }

    pub fn sample(&self) -> Sample {
        Sample::from_fn(
            self.rows.len(),
            self.features,
            |row, feature| self.rows[row][feature],
            |_| 1.0,
        )
    }
}
