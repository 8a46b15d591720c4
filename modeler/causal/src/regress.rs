//! Stepwise least squares, from a covariance matrix alone.

use ndarray::{Array2, Axis, linalg::general_mat_mul};

pub const MOST_TERMS: usize = 24;

/// Of columns whose variance is about one. What has less left is explained in full.
const LEAST_VARIANCE: f64 = 1e-10;

/// A term enters at this share of its cost, since two may be worth theirs only together.
const ENTRY: f64 = 0.5;

const CHUNK_ROWS: usize = 512;

/// Of some columns, over some of their rows.
pub fn covariance(columns: &[impl AsRef<[f64]>], rows: &[usize]) -> Array2<f64> {
    let share = 1.0 / rows.len() as f64;
    let mut products = Array2::zeros((columns.len(), columns.len()));
    let mut means = Array2::zeros((columns.len(), 1));
    for rows in rows.chunks(CHUNK_ROWS) {
        let chunk = Array2::from_shape_fn((columns.len(), rows.len()), |(column, row)| {
            columns[column].as_ref()[rows[row]]
        });
        general_mat_mul(share, &chunk, &chunk.t(), 1.0, &mut products);
        means
            .column_mut(0)
            .scaled_add(share, &chunk.sum_axis(Axis(1)));
    }
    general_mat_mul(-1.0, &means, &means.t(), 1.0, &mut products);
    products
}

/// A column that may be used, if it lowers the logarithm of the residual variance by its cost.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub term: usize,
    pub cost: f64,
}

#[derive(Clone, Debug)]
pub struct Fit {
    pub taken: Vec<Offer>,
    /// Of the residual.
    pub variance: f64,
    /// The rows of the terms' Cholesky factor.
    factor: Vec<Vec<f64>>,
    /// The effect, along the directions that the factor makes orthogonal.
    along: Vec<f64>,
}

impl Fit {
    /// Twice the negative log-likelihood of a row, with the terms' costs. Lower is better.
    pub fn score(&self) -> f64 {
        self.variance.ln() + self.taken.iter().map(|offer| offer.cost).sum::<f64>()
    }

    /// Each term with its coefficient.
    pub fn weights(&self) -> Vec<(usize, f64)> {
        let mut weights = self.along.clone();
        for (index, row) in self.factor.iter().enumerate().rev() {
            weights[index] /= row[index];
            for earlier in 0..index {
                weights[earlier] -= row[earlier] * weights[index];
            }
        }
        self.taken
            .iter()
            .map(|offer| offer.term)
            .zip(weights)
            .collect()
    }
}

/// One column, to be explained by others.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub covariance: &'a Array2<f64>,
    pub effect: usize,
}

/// What a term would add to a fit.
struct Addition {
    row: [f64; MOST_TERMS + 1],
    along: f64,
    variance: f64,
}

impl Problem<'_> {
    /// With these terms, but for any that the others make up.
    pub fn fit(self, terms: impl IntoIterator<Item = Offer>) -> Fit {
        let mut fit = Fit {
            taken: Vec::new(),
            variance: self.covariance[(self.effect, self.effect)].max(LEAST_VARIANCE),
            factor: Vec::new(),
            along: Vec::new(),
        };
        for offer in terms {
            self.add(&mut fit, offer);
        }
        fit
    }

    /// Adds the best offer while one is worth trying, and then drops the worst term while one is not worth its cost.
    pub fn stepwise(self, start: &[Offer], offers: &[Offer]) -> Fit {
        let mut fit = self.fit(start.iter().copied());
        while let Some(offer) = self.best(&fit, offers) {
            self.add(&mut fit, offer);
        }
        loop {
            let without = |dropped: &Offer| {
                self.fit(
                    fit.taken
                        .iter()
                        .copied()
                        .filter(|offer| offer.term != dropped.term),
                )
            };
            match fit
                .taken
                .iter()
                .map(without)
                .min_by(|one, other| one.score().total_cmp(&other.score()))
            {
                Some(smaller) if smaller.score() < fit.score() => fit = smaller,
                _ => return fit,
            }
        }
    }

    /// The offer that would help most, if any is worth trying.
    pub fn best<'a>(self, fit: &Fit, offers: impl IntoIterator<Item = &'a Offer>) -> Option<Offer> {
        let mut best = None;
        let mut least = fit.variance;
        for offer in offers {
            let Some(addition) = self.addition(fit, offer.term) else {
                continue;
            };
            let charged = addition.variance * (1.0 + ENTRY * offer.cost);
            if charged < least {
                (best, least) = (Some(*offer), charged);
            }
        }
        best
    }

    fn add(self, fit: &mut Fit, offer: Offer) {
        if let Some(Addition {
            row,
            along,
            variance,
        }) = self.addition(fit, offer.term)
        {
            fit.factor.push(row[..=fit.taken.len()].to_vec());
            fit.taken.push(offer);
            fit.along.push(along);
            fit.variance = variance;
        }
    }

    /// `None` if the fit is full, or its terms make up this one.
    fn addition(self, fit: &Fit, term: usize) -> Option<Addition> {
        let mut row = [0.0; MOST_TERMS + 1];
        let (mut left, mut shared) = (
            self.covariance[(term, term)],
            self.covariance[(self.effect, term)],
        );
        for (index, (taken, factor)) in fit.taken.iter().zip(&fit.factor).enumerate() {
            let earlier: f64 = factor
                .iter()
                .zip(&row[..index])
                .map(|(one, other)| one * other)
                .sum();
            row[index] = (self.covariance[(taken.term, term)] - earlier) / factor[index];
            left -= row[index] * row[index];
            shared -= row[index] * fit.along[index];
        }
        (fit.taken.len() < MOST_TERMS && left > LEAST_VARIANCE).then(|| {
            row[fit.taken.len()] = left.sqrt();
            let along = shared / left.sqrt();
            Addition {
                row,
                along,
                variance: (fit.variance - along * along).max(LEAST_VARIANCE),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::Random;

    #[test]
    fn stepwise_finds_the_planted_coefficients_and_drops_their_proxy() {
        let mut random = Random::seed_from_u64(1);
        let mut noise = || {
            (0..5_000)
                .map(|_| random.gen_range(-1.0..1.0))
                .collect::<Vec<f64>>()
        };
        let (one, other, blur, error) = (noise(), noise(), noise(), noise());
        let mixed = |noise: &[f64], size: f64| {
            (0..5_000)
                .map(|row| 2.0 * one[row] - other[row] + size * noise[row])
                .collect()
        };
        let columns = [
            mixed(&error, 0.1),
            mixed(&blur, 0.3),
            one.clone(),
            other.clone(),
        ];
        let covariance = covariance(&columns, &Vec::from_iter(0..5_000));
        let offers = [1, 2, 3].map(|term| Offer { term, cost: 0.01 });
        let mut weights = Problem {
            covariance: &covariance,
            effect: 0,
        }
        .stepwise(&[], &offers)
        .weights();
        weights.sort_by_key(|&(term, _)| term);
        let rounded: Vec<_> = weights
            .iter()
            .map(|&(term, weight)| (term, (100.0 * weight).round()))
            .collect();
        assert_eq!(rounded, [(2, 200.0), (3, -100.0)]);
    }
}
