//! One service in the light tier: whether its RPCs get a row each, and what is slow for it.

use std::{cell::RefCell, rc::Rc};

use super::{
    buckets::{Bucket, Histogram},
    counters::Counted,
    need::{self, Need, Watch},
    pool::{Entry, Pool, SLOW_ROWS},
};
use crate::record::{Flags, Record, Tier};

/// Up to this many light RPCs a second, each gets a row.
pub const QUIET_ROWS: u32 = 500;

/// Past that, this many failures a second still do.
pub const FAILED_ROWS: u32 = 100;

/// An RPC is slow at this many times its service's usual median.
const SLOW: f64 = 2.0;

pub(in crate::assembler) type SharedService = Rc<RefCell<Service>>;

#[derive(Debug, Default)]
pub(in crate::assembler) struct Service {
    /// Of this second.
    pub(super) latencies: Histogram,
    pub(super) light_turns: u32,
    failures: u32,
    pool: Pool,
    /// By the last second's count.
    pub(super) is_busy: bool,
    pub(super) idle_secs: u32,
    /// Where its source counts its ordinary RPCs.
    pub(super) counter: Option<u8>,
    /// The latency that only [`SLOW_ROWS`] RPCs a second usually pass.
    tail_us: Option<f64>,
    pub(super) watch: Watch,
}

impl Service {
    pub(super) fn pools(&self) -> bool {
        self.is_busy || self.counter.is_some() || self.light_turns > QUIET_ROWS
    }

    /// Whether a whole detailed row should wait for the second's end, to stand for others.
    pub fn wants(&self, record: &Record) -> bool {
        self.pools()
            && record.weight > 0
            && !record.flags.contains(Flags::SETUP)
            && self.pool.has_room_for(record)
    }

    pub fn hold(&mut self, record: Record) {
        self.pool.hold_detailed(record);
    }

    /// Counts a whole call of either tier. Gives it back if it is to be written now.
    pub fn take_call(&mut self, record: Record) -> Option<Record> {
        let is_pooled = match record.tier {
            Tier::Detailed => {
                self.note_detailed(record.latency_us());
                self.wants(&record)
            }
            Tier::Light => self.admit(&Entry::of(&record)),
        };
        if !is_pooled {
            return Some(record);
        }
        self.pool_row(record.into());
        None
    }

    pub(super) fn note_detailed(&mut self, latency_us: u64) {
        self.latencies.add(Bucket::of(latency_us), 1);
        self.watch.note_detailed(latency_us);
    }

    /// Counts a light turn, and says whether it is to be pooled rather than written.
    pub(super) fn admit(&mut self, entry: &Entry) -> bool {
        if entry.is_rpc() {
            self.latencies.add(entry.bucket(), entry.weight());
        }
        self.light_turns += entry.weight();
        self.failures += u32::from(entry.has_failed());
        self.pools() && !(entry.has_failed() && self.failures <= FAILED_ROWS)
    }

    pub(super) fn pool(&mut self, entry: Entry, row: impl FnOnce() -> Box<Record>) {
        let is_slow = |median: f64| entry.latency_us as f64 >= SLOW * median;
        match entry.is_rpc() && self.watch.usual_median_us().is_none_or(is_slow) {
            true => self.pool.keep_if_slowest(entry, row),
            false => self.pool.count(entry, row),
        }
    }

    pub(super) fn pool_row(&mut self, record: Box<Record>) {
        match record.tier {
            Tier::Detailed => self.hold(*record),
            Tier::Light => self.pool(Entry::of(&record), || record),
        }
    }

    pub(super) fn add_counts(&mut self, counted: Counted) {
        self.latencies.add(counted.latency, counted.rpcs);
        self.light_turns += counted.rpcs;
        self.pool.add_counts(counted);
    }

    /// Quicker RPCs would not be among a second's slowest.
    pub(super) fn slow_from_us(&self) -> u64 {
        let slow = self.watch.usual_median_us().map(|median| SLOW * median);
        slow.unwrap_or_default()
            .max(self.tail_us.unwrap_or_default()) as u64
    }

    pub(super) fn end_second(&mut self, rows: &mut Vec<Record>) -> Need {
        self.pool.drain_into(rows);
        let latencies = std::mem::take(&mut self.latencies);
        (self.light_turns, self.failures) = (0, 0);
        self.idle_secs += 1;
        let share = 1.0 - SLOW_ROWS as f64 / f64::from(latencies.total);
        if let Some(tail) = latencies.quantile_us(share).map(|micros| micros as f64) {
            self.idle_secs = 0;
            // One bad second must not hide the next one's slow RPCs, so it rises slowly and falls at once.
            self.tail_us = Some(
                self.tail_us
                    .map_or(tail, |last| tail.min(need::adapt(last, tail))),
            );
        }
        self.watch.end_second(&latencies, self.idle_secs)
    }
}
