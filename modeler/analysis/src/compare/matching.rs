//! Matches the blobs of two sides one to one (thesis, 4.2.3).
//!
//! One mixture is fitted to both sides together, which gives a common space and
//! keeps two fits from cutting like data in unlike ways. A blob with rows on
//! both sides is its own match. One that has moved shows as two blobs, each on
//! one side, and those are matched here.

use narrows_mixture::{Gaussian, distance::wasserstein_2, thin};

use crate::{
    dataset::Dataset,
    describe::{self, Metrics},
};

/// A blob is on a side if its share there is at least this much of its share on the other.
const PRESENT: f64 = 0.05;

/// Two blobs can be one that moved if their shares are within this factor, and
/// either they have the same categories or they lie within this many radii.
const SHARE_FACTOR: f64 = 3.0;
const SAME_CATEGORIES: f64 = 0.9;
const NEAR_RADII: f64 = 6.0;

const MOMENT_ROWS: usize = 4_000;

/// One blob's rows on one side.
#[derive(Clone, Debug)]
pub struct Part {
    pub blob: u32,
    pub rows: Vec<usize>,
    pub share: f64,
}

pub struct Match {
    pub before: Option<Part>,
    pub after: Option<Part>,
    pub distance: Option<f64>,
}

pub fn match_up(
    data: &Dataset<'_>,
    metrics: &Metrics<'_>,
    features: &[&str],
    blobs: Vec<[Part; 2]>,
) -> Vec<Match> {
    let space: Vec<_> = metrics
        .list
        .iter()
        .filter(|metric| features.contains(&metric.name))
        .collect();
    let moments = |part: &Part| {
        let value = |row: usize, index: usize| {
            Some(
                space[index]
                    .transform
                    .apply(space[index].cells.number(row)?),
            )
        };
        describe::gaussian(
            &thin(&part.rows, MOMENT_ROWS),
            &data.weights,
            space.len(),
            value,
        )
    };
    let mut sides: [Vec<Part>; 2] = Default::default();
    for parts in blobs {
        let larger = parts[0].share.max(parts[1].share);
        for (side, part) in sides
            .iter_mut()
            .zip(parts)
            .filter(|(_, part)| part.share > PRESENT * larger)
        {
            side.push(part);
        }
    }
    let gaussians = describe::standardised(sides.iter().flatten().map(moments).collect());
    let (earlier, later) = gaussians.split_at(sides[0].len());

    let mut candidates = Vec::new();
    for (first, (before, one)) in sides[0].iter().zip(earlier).enumerate() {
        for (second, (after, other)) in sides[1].iter().zip(later).enumerate() {
            let distance = wasserstein_2(one, other);
            let alike = similarity(data, before, after);
            let radius = |gaussian: &Gaussian| gaussian.covariance.diag().sum().sqrt();
            let is_near = distance <= NEAR_RADII * radius(one).max(radius(other));
            let is_like_sized =
                (SHARE_FACTOR.recip()..=SHARE_FACTOR).contains(&(after.share / before.share));
            if before.blob == after.blob
                || (is_like_sized && (is_near || alike >= Some(SAME_CATEGORIES)))
            {
                // Distance decides, and composition can at most double it.
                let cost = if before.blob == after.blob {
                    0.0
                } else {
                    distance * (2.0 - alike.unwrap_or(1.0))
                };
                candidates.push((cost, distance, first, second));
            }
        }
    }
    candidates.sort_by(|one, other| one.0.total_cmp(&other.0));

    let [mut befores, mut afters] =
        sides.map(|side| side.into_iter().map(Some).collect::<Vec<_>>());
    let mut matches = Vec::new();
    for (_, distance, first, second) in candidates {
        if befores[first].is_some() && afters[second].is_some() {
            matches.push(Match {
                before: befores[first].take(),
                after: afters[second].take(),
                distance: Some(distance),
            });
        }
    }
    matches.extend(afters.into_iter().flatten().map(|part| Match {
        before: None,
        after: Some(part),
        distance: None,
    }));
    matches.extend(befores.into_iter().flatten().map(|part| Match {
        before: Some(part),
        after: None,
        distance: None,
    }));
    matches
}

/// The mean cosine similarity of two parts' compositions, if there are categories.
fn similarity(data: &Dataset<'_>, one: &Part, other: &Part) -> Option<f64> {
    let [one, other] = [one, other].map(|part| thin(&part.rows, MOMENT_ROWS));
    let cosines: Vec<f64> = data.similarities(&one, &other).collect();
    (!cosines.is_empty()).then(|| cosines.iter().sum::<f64>() / cosines.len() as f64)
}
