//! Whether a service needs the detailed tier: it is new, it has had little of it, or it has turned slow.

use super::buckets::Histogram;
use crate::units::Span;

/// A service has turned slow when its mean is this many times the usual, and either that is
/// longer by [`NOTICED_US`], or its p90 is, and is the second many times the usual.
const TURNED_SLOW: [f64; 2] = [1.4, 3.0];
const NOTICED_US: f64 = 5_000.0;

/// The rise must also be this many standard errors, which it takes this many usual RPCs to know.
const BEYOND_CHANCE: f64 = 3.0;
const FEWEST_USUAL: f64 = 5.0;

/// In the mean, no RPC counts for more than this past a slow p90. One long poll would outweigh hundreds of RPCs.
const LONGEST_EXCESS_US: f64 = 200_000.0;

/// In the mean, each second leaves this share of those before it. A sampled second has too few RPCs to go by.
const MEMORY: f64 = 0.5;

/// Each second moves a usual latency this far towards its own, in ratio.
const ADAPTS: f64 = 0.1;

/// It counts as slow for this long after, since a lock or a lossy link spares some seconds.
const STAYS_SLOW_SECS: u32 = 10;

/// A rare service may never have enough detail, so only this much of its life has a claim on the reserve.
const NEW_SECS: u32 = 10;

/// This many recent detailed RPCs explain a service. One that has turned slow takes this many that are past its usual p90.
const ENOUGH_DETAIL: f64 = 30.0;
const ENOUGH_WHEN_SLOW: u32 = 100;

/// Detailed RPCs count for half after 30 s.
const FADES: f64 = 0.977;

/// A need outlasts its service's last RPC by this long: the next may be under way, or between windows.
const LASTS_SECS: u32 = 2;

/// How much a service needs the detailed tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    None,
    /// It has RPCs, and few have been detailed.
    Unexplained,
    /// The same, and its first were a moment ago.
    New,
    TurnedSlow,
}

/// Sums over seconds, in which the earlier ones fade.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    samples: f64,
    moments: [f64; 3],
}

impl Sums {
    fn add(&mut self, second: Self, memory: f64) {
        self.samples = memory * self.samples + second.samples;
        self.moments = [0, 1, 2].map(|power| memory * self.moments[power] + second.moments[power]);
    }

    fn mean_us(&self) -> f64 {
        self.moments[1] / self.moments[0]
    }

    fn variance(&self) -> f64 {
        (self.moments[2] / self.moments[0] - self.mean_us().powi(2)).max(0.0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// The median and the p90.
    usual_us: Option<[f64; 2]>,
    recent: Sums,
    usual: Sums,
    /// The highest p99 of late.
    longest_us: f64,
    age_secs: u32,
    slow_secs_left: u32,
    recent_detail: f64,
    owed_detail: u32,
    /// As of its last second with RPCs.
    need: Need,
}

/// A usual figure, after a second that had `now`.
pub(super) fn adapt(usual: f64, now: f64) -> f64 {
    usual * (now / usual).powf(ADAPTS)
}

impl Watch {
    pub fn usual_median_us(&self) -> Option<f64> {
        self.usual_us.map(|[median, _]| median)
    }

    pub fn longest(&self) -> Span {
        Span::micros(self.longest_us as u64)
    }

    pub fn note_detailed(&mut self, latency_us: u64) {
        self.recent_detail += 1.0;
        let is_slow = self
            .usual_us
            .is_some_and(|[_, p90]| latency_us as f64 > p90);
        self.owed_detail = self.owed_detail.saturating_sub(is_slow.into());
    }

    /// `idle_secs` have had no RPC, this one among them.
    pub fn end_second(&mut self, latencies: &Histogram, idle_secs: u32) -> Need {
        self.recent_detail *= FADES;
        self.slow_secs_left = self.slow_secs_left.saturating_sub(1);
        self.age_secs = self.age_secs.saturating_add(self.usual_us.is_some().into());
        let Some(is_slow) = self.has_turned_slow(latencies) else {
            return if idle_secs <= LASTS_SECS {
                self.need
            } else {
                Need::None
            };
        };
        if is_slow && std::mem::replace(&mut self.slow_secs_left, STAYS_SLOW_SECS) == 0 {
            self.owed_detail = ENOUGH_WHEN_SLOW;
        }
        self.need = match self.recent_detail < ENOUGH_DETAIL {
            _ if self.slow_secs_left > 0 && self.owed_detail > 0 => Need::TurnedSlow,
            true if self.age_secs < NEW_SECS => Need::New,
            true => Need::Unexplained,
            false => Need::None,
        };
        self.need
    }

    /// Takes in a second, unless it had no RPCs.
    fn has_turned_slow(&mut self, latencies: &Histogram) -> Option<bool> {
        let quantile_us = |share: f64| latencies.quantile_us(share).map(|micros| micros as f64);
        let (median_us, p90_us) = (quantile_us(0.5)?, quantile_us(0.9)?);
        self.longest_us = quantile_us(0.99)?.max(adapt(self.longest_us.max(1.0), p90_us));
        let [usual_median_us, usual_p90_us] = self.usual_us.unwrap_or([median_us, p90_us]);
        self.usual_us = Some([
            adapt(usual_median_us, median_us),
            adapt(usual_p90_us, p90_us),
        ]);
        let slow_p90_us = TURNED_SLOW[1] * usual_p90_us;
        let second = Sums {
            samples: latencies.samples.into(),
            moments: latencies.moments(slow_p90_us + LONGEST_EXCESS_US),
        };
        let usual = self.usual;
        self.usual.add(second, 1.0 - ADAPTS);
        self.recent.add(second, MEMORY);

        let rise_us = self.recent.mean_us() - usual.mean_us();
        let is_noticed =
            rise_us >= NOTICED_US || p90_us >= slow_p90_us.max(usual_p90_us + NOTICED_US);
        let is_real = usual.samples >= FEWEST_USUAL
            && rise_us >= BEYOND_CHANCE * (usual.variance() / self.recent.samples).sqrt();
        Some(is_noticed && is_real && self.recent.mean_us() >= TURNED_SLOW[0] * usual.mean_us())
    }
}
