//! A pair's flows, counted out before they are put in order.
//!
//! Drawn one by one, a sequence with long runs strays far from its distribution. It is
//! then an elephant or two that decide whether the pair overloads a link.

use rand::{
    Rng,
    distributions::{Distribution, WeightedIndex},
};

use crate::{Error, Random, Result};

pub struct Urn {
    /// Each bucket's, of what was put in.
    pub shares: Vec<f32>,
    left: Vec<usize>,
}

impl Urn {
    /// Each count is rounded up or down, so that it is right on average.
    pub fn fill(shares: &[f32], length: usize, rng: &mut Random) -> Self {
        let total: f64 = shares.iter().copied().map(f64::from).sum();
        let (offset, mut sum, mut dealt) = (rng.r#gen::<f64>(), 0.0, 0);
        let count = |&share: &f32| {
            sum += f64::from(share);
            let due = ((offset + length as f64 * (sum / total)) as usize).min(length);
            due - std::mem::replace(&mut dealt, due)
        };
        let left: Vec<usize> = shares.iter().map(count).collect();
        let share = |&count: &usize| count as f32 / length as f32;
        Self {
            shares: left.iter().map(share).collect(),
            left,
        }
    }

    /// `chances` are as if it were full. Each falls with what is left of its bucket.
    pub fn take(&mut self, chances: &[f32], rng: &mut Random) -> Result<usize> {
        let weight = |((&chance, &share), &left): ((&f32, &f32), &usize)| match left {
            0 => 0.0,
            _ => (f64::from(chance) + f64::EPSILON) * left as f64 / f64::from(share),
        };
        let weights = chances.iter().zip(&self.shares).zip(&self.left).map(weight);
        let index = WeightedIndex::new(weights).map_err(|_| Error::Damaged("weights"))?;
        let bucket = index.sample(rng);
        self.left[bucket] -= 1;
        Ok(bucket)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_pair_gets_its_shares_whatever_the_chances_and_a_rare_bucket_its_share_of_pairs() {
        let (mut rng, mut with_elephant) = (Random::seed_from_u64(1), 0);
        for _ in 0..2_000 {
            let (mut urn, mut counts) = (Urn::fill(&[0.5, 0.49, 0.01], 20, &mut rng), [0; 3]);
            for _ in 0..20 {
                counts[urn.take(&[1.0, 0.0, 0.0], &mut rng).unwrap()] += 1;
            }
            assert!([[10, 10, 0], [10, 9, 1]].contains(&counts), "{counts:?}");
            with_elephant += counts[2];
        }
        assert!((350..450).contains(&with_elephant), "{with_elephant}");
    }
}
