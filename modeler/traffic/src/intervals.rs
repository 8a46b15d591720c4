//! The gaps between a pair's flows (Encore, 5.3).
//!
//! Burstiness has two parts: how unequal gaps are, and how short ones follow short
//! ones. The first is kept as quantiles of a gap over its pair's mean, and the
//! second as the correlation of successive gaps' normal scores. Scaling time keeps both.

use rand::Rng;
use rand_distr::{Exp1, StandardNormal};
use serde::{Deserialize, Serialize};
use statrs::function::erf::{erfc, erfc_inv};

use crate::{Random, quantiles::Quantiles};

/// Of the mean. Coarse clocks give gaps of zero, and a pair of nothing but those could not be stretched.
const LEAST_GAP: f64 = 1e-9;

const GAP_STEPS: usize = 64;
const WIDEST_SCORE: f64 = 4.0;
const MEAN_STEPS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intervals {
    mean_gap_secs: Quantiles,
    relative_gaps: Quantiles,
    memory: f64,
}

/// How busy the senders are to be.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Of the link of the average sender.
    pub share: f64,
    pub link_bits_per_sec: f64,
}

impl Intervals {
    /// `None` unless some pair has starts that differ.
    pub fn fit<'a>(pairs: impl Iterator<Item = &'a [f64]>) -> Option<Self> {
        let (mut means, mut relative, mut products, mut squares) =
            (Vec::new(), Vec::new(), 0.0, 0.0);
        for starts in pairs {
            let gaps: Vec<f64> = starts
                .array_windows()
                .map(|[one, next]| next - one)
                .collect();
            let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
            if mean > 0.0 {
                let scores = normal_scores(&gaps);
                products += scores
                    .array_windows()
                    .map(|[one, next]| one * next)
                    .sum::<f64>();
                squares += scores.iter().map(|score| score * score).sum::<f64>();
                relative.extend(gaps.iter().map(|gap| gap / mean));
                means.push(mean);
            }
        }
        (!means.is_empty()).then(|| Self {
            mean_gap_secs: Quantiles::summarise(means, MEAN_STEPS),
            relative_gaps: at_even_scores(relative),
            memory: if squares > 0.0 {
                products / squares
            } else {
                0.0
            },
        })
    }

    /// In seconds from zero, at a rate that such pairs were seen to have.
    pub fn draw(&self, flows: usize, rng: &mut Random) -> Vec<f64> {
        let mut score: f64 = rng.sample(StandardNormal);
        let mut gap = || {
            score = self.memory * score
                + (1.0 - self.memory.powi(2)).max(0.0).sqrt()
                    * rng.sample::<f64, _>(StandardNormal);
            self.relative_gaps
                .at(0.5 + score / (2.0 * WIDEST_SCORE))
                .max(LEAST_GAP)
        };
        let gaps: Vec<f64> = (0..=flows).map(|_| gap()).collect();
        starts(&gaps, self.mean_gap_secs.at(rng.r#gen()) * flows as f64)
    }
}

/// For pairs whose times are not known, over one second.
pub fn poisson(flows: usize, rng: &mut Random) -> Vec<f64> {
    starts(
        &(0..=flows).map(|_| rng.sample(Exp1)).collect::<Vec<f64>>(),
        1.0,
    )
}

/// One fewer than the gaps, which together are made to last `seconds`.
fn starts(gaps: &[f64], seconds: f64) -> Vec<f64> {
    let (scale, mut now) = (
        seconds / gaps.iter().sum::<f64>().max(f64::MIN_POSITIVE),
        0.0,
    );
    let start = |gap: &f64| {
        now += gap * scale;
        now
    };
    gaps[..gaps.len() - 1].iter().map(start).collect()
}

/// Evenly spaced quantiles would stretch the few longest gaps over a whole step.
fn at_even_scores(gaps: Vec<f64>) -> Quantiles {
    let exact = Quantiles::exact(gaps);
    let scores =
        (0..=GAP_STEPS).map(|step| WIDEST_SCORE * (2.0 * step as f64 / GAP_STEPS as f64 - 1.0));
    Quantiles(
        scores
            .map(|score| exact.at(erfc(-score / 2_f64.sqrt()) / 2.0))
            .collect(),
    )
}

/// Equal gaps get equal scores.
fn normal_scores(gaps: &[f64]) -> Vec<f64> {
    let sorted = Quantiles::exact(gaps.to_vec()).0;
    let rank = |gap: &f64| {
        (sorted.partition_point(|other| other < gap) + sorted.partition_point(|other| other <= gap))
            as f64
            / 2.0
    };
    gaps.iter()
        .map(|gap| -2_f64.sqrt() * erfc_inv(2.0 * rank(gap) / gaps.len() as f64))
        .collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// The variance of the counts in 400 windows, over their mean: 1 for Poisson arrivals.
    fn dispersion(starts: &[f64]) -> f64 {
        let mut counts = [0.0; 400];
        starts
            .iter()
            .for_each(|start| counts[(399.99 * start / starts[starts.len() - 1]) as usize] += 1.0);
        let mean = starts.len() as f64 / 400.0;
        counts
            .iter()
            .map(|count: &f64| (count - mean).powi(2))
            .sum::<f64>()
            / 400.0
            / mean
    }

    #[test]
    fn bursts_stay_bursts_and_a_steady_beat_stays_steady() {
        let mut rng = Random::seed_from_u64(1);
        let in_bursts: Vec<f64> = (0..=20_000)
            .map(|_| rng.sample::<f64, _>(Exp1) * if rng.gen_bool(0.1) { 100.0 } else { 1.0 })
            .collect();
        for real in [
            starts(&in_bursts, 60.0),
            starts(&[1.0; 20_001], 60.0),
            poisson(20_000, &mut rng),
        ] {
            let drawn = Intervals::fit([&real[..]].into_iter())
                .unwrap()
                .draw(20_000, &mut rng);
            let (expected, found) = (dispersion(&real), dispersion(&drawn));
            assert!(
                (found - expected).abs() < 0.05 + 0.35 * expected,
                "{found} for {expected}"
            );
            assert!((drawn[19_999] / real[19_999] - 1.0).abs() < 0.02);
        }
    }
}
