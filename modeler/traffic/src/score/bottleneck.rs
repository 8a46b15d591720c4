//! One pair's flows through a bottleneck (Encore, 4.3), as a fluid queue in place of ns-3.

use rand::Rng;
use rand_distr::Exp1;

use crate::Random;

/// In bytes a second. Flows of the mean size offer 30% of a sender's 100 Gbit/s to a 10 Gbit/s link.
const OFFERED: f64 = 0.3 * 100e9 / 8.0;
const BOTTLENECK: f64 = 10e9 / 8.0;

const ROUND_TRIP_SECS: f64 = 10e-6;

/// An overloaded queue grows without end, so every pair sends this many flows. A shorter one repeats.
pub const FLOWS: usize = 128;

/// The base-10 logarithm of the flows' mean slowdown. All pairs have one rate of
/// Poisson arrivals, so it is their sizes and their order that differ.
pub fn log_slowdown(sizes: &[u64], mean_size: f64, rng: &mut Random) -> f64 {
    let mut backlog_secs = 0.0;
    let slowdown = |&size: &u64| {
        let (gap, sending) = (
            rng.sample::<f64, _>(Exp1) * mean_size / OFFERED,
            size as f64 / BOTTLENECK,
        );
        backlog_secs = f64::max(backlog_secs - gap, 0.0) + sending;
        (ROUND_TRIP_SECS + backlog_secs) / (ROUND_TRIP_SECS + sending)
    };
    (sizes.iter().cycle().take(FLOWS).map(slowdown).sum::<f64>() / FLOWS as f64).log10()
}
