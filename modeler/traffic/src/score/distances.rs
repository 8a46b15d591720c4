//! How far apart two distributions, or two sequences, are.

use std::collections::BTreeMap;

/// The earth mover's distance between two sets of shares, in buckets.
pub fn between_shares(one: &[f32], other: &[f32]) -> f64 {
    let mut surplus = 0.0;
    let carried = |(one, other): (&f32, &f32)| {
        surplus += f64::from(one - other);
        surplus.abs()
    };
    one.iter().zip(other).map(carried).sum()
}

/// The earth mover's distance between two samples.
pub fn between_samples(one: &[f64], other: &[f64]) -> f64 {
    let masses = |sample: &[f64], sign: f64| {
        sample
            .iter()
            .map(|&value| (value, sign / sample.len() as f64))
            .collect::<Vec<_>>()
    };
    let mut masses = [masses(one, 1.0), masses(other, -1.0)].concat();
    masses.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut surplus = 0.0;
    let carried = |[(at, mass), (next, _)]: &[(f64, f64); 2]| {
        surplus += mass;
        surplus.abs() * (next - at)
    };
    masses.array_windows().map(carried).sum()
}

/// For each of `these`, the distance to the nearest of `those`.
pub fn nearest(these: &[Vec<f32>], those: &[Vec<f32>]) -> Vec<f64> {
    these
        .iter()
        .map(|this| {
            those
                .iter()
                .map(|that| between_shares(this, that))
                .fold(f64::INFINITY, f64::min)
        })
        .collect()
}

/// The Jensen-Shannon divergence of two sequences' runs of `order` buckets, in bits: from 0 to 1.
pub fn between_sequences(one: &[usize], other: &[usize], order: usize) -> f64 {
    let mut grams = BTreeMap::<&[usize], [f64; 2]>::new();
    for (side, sequence) in [one, other].into_iter().enumerate() {
        let each = 1.0 / sequence.windows(order).len() as f64;
        sequence
            .windows(order)
            .for_each(|gram| grams.entry(gram).or_default()[side] += each);
    }
    let term = |own: f64, other: f64| {
        if own > 0.0 {
            own * (2.0 * own / (own + other)).log2()
        } else {
            0.0
        }
    };
    grams
        .into_values()
        .map(|[one, other]| (term(one, other) + term(other, one)) / 2.0)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_match_scipys_documented_examples() {
        assert!((between_samples(&[0.0, 1.0, 3.0], &[5.0, 6.0, 8.0]) - 5.0).abs() < 1e-12);
        assert!((between_shares(&[0.75, 0.25], &[0.5, 0.5]) - 0.25).abs() < 1e-12);
        // `jensenshannon([1, 0], [0.5, 0.5])` is the root of this, in nats.
        let nats = between_sequences(&[0, 0], &[0, 1], 1) * 2_f64.ln();
        assert!((nats.sqrt() - 0.464_501_404).abs() < 1e-8);
    }
}
