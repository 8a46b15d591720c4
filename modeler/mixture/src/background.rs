//! Finds the components that hold scattered rows rather than a group (thesis, 4.1.3).
//!
//! The sign is an asymmetry of Mahalanobis distances: a real blob's rows are
//! near the background's centre, by its wide measure, while the background's
//! rows are very far from every real blob. A tight anomaly is not wide, and the
//! tail of a real blob widens by small steps, so neither passes for background.

use crate::Gaussian;

/// Background is at least seven times as wide as every real component, in the
/// root mean square over features.
const VARIANCE_RATIO: f64 = 50.0;

/// Real components hold at least this share of the weight.
const REAL_SHARE: f64 = 0.5;

/// Background surrounds the real rows. Rows at the very corner of a uniform box
/// are at a squared distance of 3 a feature from its centre.
const ENCLOSED: f64 = 3.5;

/// Says of each component whether it is background.
pub(crate) fn find(components: &[Gaussian]) -> Vec<bool> {
    let features = components.first().map_or(0, |gaussian| gaussian.mean.len()) as f64;
    let mut tightest_first: Vec<(usize, f64)> = components
        .iter()
        .map(|gaussian| -gaussian.whitener().diag().mapv(f64::ln).sum())
        .enumerate()
        .collect();
    tightest_first.sort_by(|one, other| one.1.total_cmp(&other.1));

    let mut is_background = vec![false; components.len()];
    let mut real: Vec<&Gaussian> = Vec::new();
    for (index, _) in tightest_first {
        let candidate = &components[index];
        let is_far_wider =
            |real: &&Gaussian| real.distances_to(candidate).0 > VARIANCE_RATIO * features;
        let real_weight: f64 = real.iter().map(|gaussian| gaussian.weight).sum();
        if real_weight >= REAL_SHARE && real.iter().all(is_far_wider) {
            is_background[index] = true;
        } else {
            real.push(candidate);
        }
    }

    let wide = components
        .iter()
        .zip(&is_background)
        .filter(|(_, is_wide)| **is_wide);
    let both = Gaussian::pooled(wide.map(|(gaussian, _)| gaussian))
        .zip(Gaussian::pooled(real.into_iter()));
    if both.is_some_and(|(wide, real)| wide.distances_to(&real).1 > ENCLOSED * features) {
        is_background.fill(false);
    }
    is_background
}
