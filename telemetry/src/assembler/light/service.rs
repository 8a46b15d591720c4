//! One service in the light tier: whether its RPCs get a row each, what is slow for it, and whether it needs detail.

use std::{cell::RefCell, rc::Rc};

use super::{
    buckets::{Bucket, Histogram},
    counters::Counted,
    pool::{Entry, Pool, SLOW_ROWS},
};
use crate::record::{Flags, Record, Tier};

/// Up to this many light RPCs a second, each gets a row.
pub const QUIET_ROWS: u32 = 500;

/// Past that, this many failures a second still do.
pub const FAILED_ROWS: u32 = 100;

/// An RPC is slow at this many times its service's usual median.
const SLOW: f64 = 2.0;

/// A service has turned slow when its p90 is this many times the usual, and by this much.
const TURNED_SLOW: (f64, f64) = (3.0, 5_000.0);

/// Each second moves the usual latency this far towards its own, in ratio.
const ADAPTS: f64 = 0.1;

/// It counts as slow for this long after, since a lock or a lossy link spares some seconds.
const STAYS_SLOW_SECS: u32 = 10;

/// This many recent detailed RPCs explain a service. One that has turned slow takes this many that are past its usual p90.
const ENOUGH_DETAIL: f64 = 30.0;
const ENOUGH_WHEN_SLOW: u32 = 100;

/// Detailed RPCs count for half after 30 s.
const FADES: f64 = 0.977;

/// A need outlasts its service's last RPC by this long: the next may be under way, or between windows.
const NEED_LASTS_SECS: u32 = 2;

/// How much a service needs the detailed tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    None,
    /// It has RPCs, and few have been detailed.
    Unexplained,
    TurnedSlow,
}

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
    /// The median and the p90.
    usual_us: Option<[f64; 2]>,
    slow_secs_left: u32,
    recent_detail: f64,
    owed_detail: u32,
    /// As of its last second with RPCs.
    need: Need,
}

impl Service {
    pub(super) fn pools(&self) -> bool {
        self.is_busy || self.counter.is_some() || self.light_turns > QUIET_ROWS
    }

    /// Whether a whole detailed row should wait for the second's end, to stand for others.
    pub fn wants(&self, record: &Record) -> bool {
        self.pools() && record.weight > 0 && !record.flags.contains(Flags::SETUP)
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
        self.recent_detail += 1.0;
        let is_slow = self
            .usual_us
            .is_some_and(|[_, p90]| latency_us as f64 > p90);
        self.owed_detail = self.owed_detail.saturating_sub(is_slow.into());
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
        let is_slow = |[median, _]: [f64; 2]| entry.latency_us as f64 >= SLOW * median;
        match entry.is_rpc() && self.usual_us.is_none_or(is_slow) {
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
        let slow = self.usual_us.map(|[median, _]| SLOW * median);
        slow.unwrap_or_default()
            .max(self.tail_us.unwrap_or_default()) as u64
    }

    pub(super) fn end_second(&mut self, rows: &mut Vec<Record>) -> Need {
        self.pool.drain_into(rows);
        let latencies = std::mem::take(&mut self.latencies);
        (self.light_turns, self.failures) = (0, 0);
        self.recent_detail *= FADES;
        self.slow_secs_left = self.slow_secs_left.saturating_sub(1);
        let Some((median, p90)) = latencies.quantile_us(0.5).zip(latencies.quantile_us(0.9)) else {
            self.idle_secs += 1;
            return match self.idle_secs <= NEED_LASTS_SECS {
                true => self.need,
                false => Need::None,
            };
        };
        self.idle_secs = 0;
        let tail = latencies.quantile_us(1.0 - SLOW_ROWS as f64 / f64::from(latencies.total));
        // One bad second must not hide the next one's slow RPCs, so it rises slowly and falls at once.
        let tail = tail.unwrap_or_default() as f64;
        self.tail_us = Some(
            self.tail_us
                .map_or(tail, |last| tail.min(last * (tail / last).powf(ADAPTS))),
        );
        let now_us = [median as f64, p90 as f64];
        let usual_us = self.usual_us.get_or_insert(now_us);
        let is_slow = now_us[1] >= (TURNED_SLOW.0 * usual_us[1]).max(usual_us[1] + TURNED_SLOW.1);
        for (usual, now) in usual_us.iter_mut().zip(now_us) {
            *usual *= (now / *usual).powf(ADAPTS);
        }
        if is_slow && std::mem::replace(&mut self.slow_secs_left, STAYS_SLOW_SECS) == 0 {
            self.owed_detail = ENOUGH_WHEN_SLOW;
        }
        self.need = match self.recent_detail < ENOUGH_DETAIL {
            _ if self.slow_secs_left > 0 && self.owed_detail > 0 => Need::TurnedSlow,
            true => Need::Unexplained,
            false => Need::None,
        };
        self.need
    }
}
