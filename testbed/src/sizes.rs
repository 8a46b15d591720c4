//! Distributions of message sizes: published ones, and the user's own.

use clap::ValueEnum;
use rand::Rng;
use serde::{Deserialize, Serialize};

/// Bytes, and the share of messages that are no larger.
type Points = &'static [(f64, f64)];

/// Alizadeh et al., "Data Center TCP (DCTCP)", SIGCOMM 2010, as tabulated with
/// the HPCC simulator (Li et al., SIGCOMM 2019).
#[rustfmt::skip]
const WEB_SEARCH: Points = &[
    (0.0, 0.0), (10e3, 0.15), (20e3, 0.2), (30e3, 0.3), (50e3, 0.4), (80e3, 0.53),
    (200e3, 0.6), (1e6, 0.7), (2e6, 0.8), (5e6, 0.9), (10e6, 0.97), (30e6, 1.0),
];

/// Points of workload W3 in Montazeri et al., "Homa", SIGCOMM 2018.
#[rustfmt::skip]
const GOOGLE_RPC: Points = &[
    (0.0, 0.0), (3.0, 0.065), (36.0, 0.109), (77.0, 0.221), (158.0, 0.406), (268.0, 0.524), (402.0, 0.707),
    (573.0, 0.802), (1_755.0, 0.901), (5_521.0, 0.95), (31_013.0, 0.99), (356_516.0, 0.999), (15_158_197.0, 1.0),
];

/// This and the next two are from Roy et al., "Inside the Social Network's
/// (Datacenter) Network", SIGCOMM 2015, as tabulated with Homa's simulator. Sixteen
/// points keep each within 0.02 of that table.
#[rustfmt::skip]
const FACEBOOK_CACHE: Points = &[
    (50.0, 0.0), (107.0, 0.033), (266.0, 0.054), (340.0, 0.18), (394.0, 0.219), (490.0, 0.277),
    (707.0, 0.353), (1_440.0, 0.424), (3_271.0, 0.456), (8e3, 0.476), (276_998.0, 0.639), (391_670.0, 0.677),
    (588_724.0, 0.714), (1_503_111.0, 0.723), (2_827_011.0, 0.974), (3_837_698.0, 1.0),
];

#[rustfmt::skip]
const FACEBOOK_WEB: Points = &[
    (50.0, 0.0), (84.0, 0.061), (120.0, 0.1), (301.0, 0.215), (800.0, 0.254), (1_085.0, 0.313),
    (1_843.0, 0.396), (2_449.0, 0.444), (5e3, 0.563), (9e3, 0.641), (14_639.0, 0.688), (24_512.0, 0.732),
    (60e3, 0.793), (144_310.0, 0.824), (412_332.0, 0.977), (1e6, 1.0),
];

#[rustfmt::skip]
const FACEBOOK_HADOOP: Points = &[
    (50.0, 0.0), (300.0, 0.052), (335.0, 0.151), (376.0, 0.203), (480.0, 0.264), (600.0, 0.459),
    (737.0, 0.552), (914.0, 0.595), (1_664.0, 0.667), (7_830.0, 0.708), (36_844.0, 0.731), (51_046.0, 0.816),
    (85_305.0, 0.875), (288_520.0, 0.954), (2_169_118.0, 0.987), (10e6, 1.0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    /// Flows in a web search cluster
    WebSearch,
    /// All RPCs in a Google data centre
    GoogleRpc,
    /// Flows of Facebook's cache followers
    FacebookCache,
    /// Flows of Facebook's web servers
    FacebookWeb,
    /// Flows of Facebook's Hadoop clusters
    FacebookHadoop,
}

impl Distribution {
    pub fn cdf(self) -> Cdf {
        let points = match self {
            Self::WebSearch => WEB_SEARCH,
            Self::GoogleRpc => GOOGLE_RPC,
            Self::FacebookCache => FACEBOOK_CACHE,
            Self::FacebookWeb => FACEBOOK_WEB,
            Self::FacebookHadoop => FACEBOOK_HADOOP,
        };
        Cdf(points.to_vec())
    }

    /// Draws from the part of the distribution between `smallest` and `largest`.
    pub fn draw(self, smallest: u64, largest: u64, rng: &mut impl Rng) -> u64 {
        self.cdf().between(smallest, largest).draw(rng)
    }
}

/// Sizes and cumulative shares, both rising, joined by straight lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cdf(pub Vec<(f64, f64)>);

impl Cdf {
    pub fn uniform(smallest: u64, largest: u64) -> Self {
        Self(vec![(smallest as f64, 0.0), (largest as f64, 1.0)])
    }

    /// The part between two sizes.
    pub fn between(&self, smallest: u64, largest: u64) -> Self {
        let end = |bytes: u64| {
            (
                bytes as f64,
                interpolate(self.0.iter().copied(), bytes as f64),
            )
        };
        let (low, high) = (end(smallest), end(largest));
        let inside = self
            .0
            .iter()
            .filter(|(bytes, _)| low.0 < *bytes && *bytes < high.0);
        Self([low].iter().chain(inside).chain([&high]).copied().collect())
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self(
            self.0
                .iter()
                .map(|(bytes, share)| (bytes * factor, *share))
                .collect(),
        )
    }

    /// At least one byte.
    pub fn draw(&self, rng: &mut impl Rng) -> u64 {
        let shares = self.0.first().zip(self.0.last());
        let (low, high) = shares.map_or((0.0, 0.0), |(first, last)| (first.1, last.1));
        let inverse = self.0.iter().map(|&(bytes, share)| (share, bytes));
        let bytes = interpolate(inverse, low + (high - low) * rng.r#gen::<f64>());
        (bytes.round() as u64).max(1)
    }
}

/// The height at `at` of the line through `points`, which is flat past both ends.
fn interpolate(mut points: impl Iterator<Item = (f64, f64)>, at: f64) -> f64 {
    let mut left = points.next().unwrap_or_default();
    for right in points {
        if at <= left.0 {
            break;
        }
        if at <= right.0 {
            return left.1 + (right.1 - left.1) * (at - left.0) / (right.0 - left.0);
        }
        left = right;
    }
    left.1
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn draws(cdf: &Cdf) -> Vec<u64> {
        let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
        (0..20_000).map(|_| cdf.draw(&mut rng)).collect()
    }

    #[test]
    fn draws_match_the_published_shares() {
        let draws = draws(&Distribution::WebSearch.cdf());
        for (bytes, share) in [(10_000, 0.15), (80_000, 0.53), (5_000_000, 0.9)] {
            let drawn = draws.iter().filter(|&&draw| draw <= bytes).count() as f64 / 20_000.0;
            assert!((drawn - share).abs() < 0.015, "{bytes}: {drawn}");
        }
    }

    #[test]
    fn a_part_of_a_distribution_keeps_its_bounds_and_its_shape() {
        let draws = draws(&Distribution::WebSearch.cdf().between(20_000, 50_000));
        assert!(draws.iter().all(|draw| (20_000..=50_000).contains(draw)));
        // The table puts a tenth below 30 kB, and a tenth above.
        let below = draws.iter().filter(|&&draw| draw <= 30_000).count();
        assert!((9_700..10_300).contains(&below), "{below}");
    }
}
