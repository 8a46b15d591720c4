//! Published distributions of message sizes.

use clap::ValueEnum;
use rand::Rng;

/// Bytes, and the share of messages that are no larger.
type Cdf = &'static [(f64, f64)];

/// Alizadeh et al., "Data Center TCP (DCTCP)", SIGCOMM 2010, as tabulated with
/// the HPCC simulator (Li et al., SIGCOMM 2019).
const WEB_SEARCH: Cdf = &[
    (0.0, 0.0),
    (10e3, 0.15),
    (20e3, 0.2),
    (30e3, 0.3),
    (50e3, 0.4),
    (80e3, 0.53),
    (200e3, 0.6),
    (1e6, 0.7),
    (2e6, 0.8),
    (5e6, 0.9),
    (10e6, 0.97),
    (30e6, 1.0),
];

/// Points of workload W3 in Montazeri et al., "Homa", SIGCOMM 2018.
const GOOGLE_RPC: Cdf = &[
    (0.0, 0.0),
    (3.0, 0.065),
    (36.0, 0.109),
    (77.0, 0.221),
    (158.0, 0.406),
    (268.0, 0.524),
    (402.0, 0.707),
    (573.0, 0.802),
    (1_755.0, 0.901),
    (5_521.0, 0.95),
    (31_013.0, 0.99),
    (356_516.0, 0.999),
    (15_158_197.0, 1.0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Distribution {
    /// Flows in a web search cluster
    WebSearch,
    /// All RPCs in a Google data centre
    GoogleRpc,
}

impl Distribution {
    fn cdf(self) -> Cdf {
        match self {
            Self::WebSearch => WEB_SEARCH,
            Self::GoogleRpc => GOOGLE_RPC,
        }
    }

    /// Draws from the part of the distribution between `smallest` and `largest`.
    pub fn draw(self, smallest: u64, largest: u64, rng: &mut impl Rng) -> u64 {
        let points = self.cdf().iter().copied();
        let share_below = |bytes: u64| interpolate(points.clone(), bytes as f64);
        let (low, high) = (share_below(smallest), share_below(largest));
        let share = low + (high - low) * rng.r#gen::<f64>();
        let bytes = interpolate(points.clone().map(|(bytes, share)| (share, bytes)), share);
        (bytes.round() as u64).min(largest).max(smallest)
    }
}

/// The height at `at` of the line through `points`, which is flat past the last.
fn interpolate(points: impl Iterator<Item = (f64, f64)>, at: f64) -> f64 {
    let mut left = (0.0, 0.0);
    for right in points.skip(1) {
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

    #[test]
    fn draws_match_the_published_shares() {
        let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
        let draws: Vec<u64> = (0..20_000)
            .map(|_| Distribution::WebSearch.draw(1, u64::MAX, &mut rng))
            .collect();
        for (bytes, share) in [(10_000, 0.15), (80_000, 0.53), (5_000_000, 0.9)] {
            let drawn = draws.iter().filter(|&&draw| draw <= bytes).count() as f64 / 20_000.0;
            assert!((drawn - share).abs() < 0.015, "{bytes}: {drawn}");
        }
    }
}
