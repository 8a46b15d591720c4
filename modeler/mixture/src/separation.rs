//! Whether two sets of components are two groups, or parts of one.
//!
//! They are two if the density dips between them. That is judged along
//! Fisher's discriminant, the line that tells them apart best. The height of a
//! peak in many dimensions says more about its determinant than about any gap.

use crate::Gaussian;

/// Two equal Gaussians dip to this share of their peaks at about 3.1 standard
/// deviations apart. Gaussians that tile a flat or skewed group dip far less.
const DEEP_ENOUGH: f64 = 0.6;

/// Points at which the density is read between each two neighbouring means.
const STEPS: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Valley {
    /// The lowest density between the two, over the lower of their peaks.
    ratio: f64,
    /// The distance between their means, in pooled standard deviations.
    distance: f64,
}

impl Valley {
    pub fn separates(&self) -> bool {
        self.ratio < DEEP_ENOUGH
    }

    /// Orders pairs from one group to far apart. Distance breaks the ties where
    /// there is no dip at all, and where the dip reaches zero.
    pub fn depth(&self) -> f64 {
        1.0 - self.ratio + 1e-3 * self.distance.ln_1p()
    }
}

/// One component, seen along a line.
struct Bump {
    weight: f64,
    centre: f64,
    deviation: f64,
}

pub(crate) fn valley<'a>(
    first: impl Iterator<Item = &'a Gaussian> + Clone,
    second: impl Iterator<Item = &'a Gaussian> + Clone,
) -> Valley {
    let Some((one, other)) = Gaussian::pooled(first.clone()).zip(Gaussian::pooled(second.clone()))
    else {
        return Valley {
            ratio: 1.0,
            distance: 0.0,
        };
    };
    let within = Gaussian {
        covariance: (&one.covariance + &other.covariance) / 2.0,
        ..one.clone()
    };
    let whitener = within.whitener();
    let offset = whitener.dot(&(&other.mean - &one.mean));
    let distance = offset.dot(&offset).sqrt();
    let line = whitener.t().dot(&offset);
    let project = |gaussian: &Gaussian| Bump {
        weight: gaussian.weight,
        centre: line.dot(&gaussian.mean),
        deviation: line.dot(&gaussian.covariance.dot(&line)).sqrt(),
    };
    let (lower, upper): (Vec<Bump>, Vec<Bump>) =
        (first.map(project).collect(), second.map(project).collect());
    Valley {
        ratio: if distance > 0.0 {
            dip(&lower, &upper)
        } else {
            1.0
        },
        distance,
    }
}

/// The density's lowest point between the two sides' peaks, over the lower peak.
fn dip(lower: &[Bump], upper: &[Bump]) -> f64 {
    let density = |bumps: &[Bump], at: f64| -> f64 {
        let height = |bump: &Bump| {
            bump.weight / bump.deviation
                * (-0.5 * ((at - bump.centre) / bump.deviation).powi(2)).exp()
        };
        bumps.iter().map(height).sum()
    };
    let peak = |bumps: &[Bump]| {
        let centres = bumps.iter().map(|bump| bump.centre);
        centres
            .max_by(|&one, &other| density(bumps, one).total_cmp(&density(bumps, other)))
            .unwrap_or_default()
    };
    let (start, end) = (peak(lower), peak(upper));
    // A tight bump beside a wide one has its valley close by, so look there too.
    let even = (0..=2 * STEPS).map(|step| start + (end - start) * step as f64 / (2 * STEPS) as f64);
    let near = lower.iter().chain(upper).flat_map(|bump| {
        (0..=STEPS)
            .map(|step| bump.centre + bump.deviation * 12.0 * (step as f64 / STEPS as f64 - 0.5))
    });
    let between = even
        .chain(near)
        .filter(|at| (start.min(end)..=start.max(end)).contains(at));
    let both = |at: f64| density(lower, at) + density(upper, at);
    between.map(both).fold(f64::INFINITY, f64::min) / both(start).min(both(end))
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    fn between(weight: f64, distance: f64) -> Valley {
        let at = |weight, x| Gaussian {
            weight,
            mean: array![x, 0.0],
            covariance: ndarray::Array2::eye(2),
        };
        valley(
            [&at(1.0, 0.0)].into_iter(),
            [&at(weight, distance)].into_iter(),
        )
    }

    #[test]
    fn equal_gaussians_have_one_mode_until_two_deviations_apart() {
        assert!(between(1.0, 1.99).ratio > 0.999);
        // 2 exp(-2) / (1 + exp(-8))
        assert!((between(1.0, 4.0).ratio - 0.2706).abs() < 1e-3);
    }

    #[test]
    fn a_small_group_stands_apart_at_five_deviations_and_not_at_three() {
        assert!(between(0.02, 5.0).separates());
        assert!(!between(0.02, 3.0).separates());
    }
}
