//! Percentiles of a metric within one RPC, in bounded memory.

use crate::{record::Summary, units::Span};

/// Up to here percentiles are exact. Past it they come from a uniform sample,
/// whose median is within about 3 points of rank.
const KEPT: usize = 256;

/// The minimum, maximum and mean are always exact.
#[derive(Debug, Default)]
pub(super) struct Samples {
    kept: Vec<u32>,
    count: u64,
    sum: u64,
    min: u32,
    max: u32,
}

impl Samples {
    pub fn add_span(&mut self, span: Span) {
        self.add(span.as_micros());
    }

    pub fn add(&mut self, value: u64) {
        let value = u32::try_from(value).unwrap_or(u32::MAX);
        self.min = if self.count == 0 {
            value
        } else {
            self.min.min(value)
        };
        self.max = self.max.max(value);
        self.sum += u64::from(value);
        self.count += 1;
        if self.kept.len() < KEPT {
            self.kept.push(value);
        } else if let Some(slot) = self
            .kept
            .get_mut((scramble(self.count) % self.count) as usize)
        {
            *slot = value;
        }
    }

    /// Summarises the values so far, by nearest rank, and starts afresh.
    pub fn take(&mut self) -> Option<Summary> {
        if self.count == 0 {
            return None;
        }
        self.kept.sort_unstable();
        let rank = |percent: usize| self.kept[(self.kept.len() * percent).div_ceil(100) - 1];
        let mean = ((self.sum + self.count / 2) / self.count) as u32;
        let (min, max) = (self.min, self.max);
        let summary = Summary([
            min,
            rank(5),
            rank(25),
            rank(50),
            rank(75),
            rank(95),
            max,
            mean,
        ]);
        self.kept.clear();
        (self.count, self.sum, self.max) = (0, 0, 0);
        Some(summary)
    }
}

/// SplitMix64's output function, so that the same events give the same row.
fn scramble(count: u64) -> u64 {
    let value = count.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_values_give_exact_percentiles() {
        let mut samples = Samples::default();
        (1..=100).rev().for_each(|value| samples.add(value));
        assert_eq!(samples.take().unwrap().0, [1, 5, 25, 50, 75, 95, 100, 51]);
        assert_eq!(samples.take(), None);
    }

    #[test]
    fn a_million_values_stay_in_bounded_memory_and_near_their_percentiles() {
        let mut samples = Samples::default();
        (1..=1_000_000).for_each(|value| samples.add(value));
        assert_eq!(samples.kept.len(), KEPT);
        let summary = samples.take().unwrap();
        assert_eq!((summary.0[0], summary.max()), (1, 1_000_000));
        assert!(summary.median().abs_diff(500_000) < 90_000);
    }
}
