//! One second of a busy service's RPCs, as few rows whose weights sum to their exact number.
//!
//! RPCs are counted by latency, size, kind, outcome and names. Each count is shared among the detailed
//! rows of the same class, or if there are none goes to one light row. The slowest are rows of their own.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::{HashMap, fast::FixedState};

use super::{buckets::Bucket, counters::Counted};
use crate::{
    inspect::{Names, Status},
    record::{Flags, Kind, Outcome, Record, SizeClass},
};

/// A service keeps up to this many slow RPCs a second.
pub const SLOW_ROWS: usize = 100;

/// Past this many in a second, a detailed row is held only if it is the first of its class. Each takes a kilobyte.
const HELD_ROWS: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Class {
    latency: Bucket,
    size: SizeClass,
    kind: Kind,
    outcome: Outcome,
    gave_up: bool,
    /// A hash of the endpoint and the status, or zero without either.
    names: u64,
    is_error: bool,
}

/// All that is needed of an RPC to count it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    class: Class,
    pub latency_us: u64,
    weight: u32,
    /// The lowest of a class is its example. Both ends of a connection rank alike.
    rank: u32,
}

impl Entry {
    pub fn new(
        latency_us: u64,
        size: SizeClass,
        (kind, outcome, flags): (Kind, Outcome, Flags),
        weight: u32,
        request_seq: u32,
    ) -> Self {
        /// 2^32 over the golden ratio, which spreads numbers that rise in equal steps.
        const SPREAD: u32 = 0x9e37_79b9;
        let (latency, gave_up) = (Bucket::of(latency_us), flags.contains(Flags::GAVE_UP));
        Self {
            class: Class {
                latency,
                size,
                kind,
                outcome,
                gave_up,
                names: 0,
                is_error: false,
            },
            latency_us,
            weight,
            rank: request_seq.wrapping_mul(SPREAD),
        }
    }

    pub fn of(record: &Record) -> Self {
        let size = SizeClass::of(record.request_bytes, record.response_bytes);
        let sort = (record.kind, record.outcome, record.flags);
        Self::new(
            record.latency_us(),
            size,
            sort,
            record.weight,
            record.request_seq.0,
        )
        .named(&record.names)
    }

    pub fn named(mut self, names: &Names) -> Self {
        if *names != Names::default() {
            self.class.names = FixedState::default().hash_one(names);
            self.class.is_error = names.status.is_some_and(Status::is_error);
        }
        self
    }

    pub fn bucket(&self) -> Bucket {
        self.class.latency
    }

    pub fn weight(&self) -> u32 {
        self.weight
    }

    pub fn is_rpc(&self) -> bool {
        self.class.kind == Kind::Rpc
    }

    pub fn has_failed(&self) -> bool {
        self.class.outcome.is_failure() || self.class.is_error
    }
}

#[derive(Debug, Default)]
struct Count {
    /// Of the RPCs that have no row of their own.
    weight: u64,
    example: Option<(u32, Box<Record>)>,
    detailed: Vec<Record>,
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    counts: HashMap<Class, Count>,
    held: usize,
    /// By latency, and then by arrival.
    slowest: BTreeMap<(u64, u64), Box<Record>>,
    arrivals: u64,
    /// RPCs that came as numbers alone.
    counted: Vec<Counted>,
}

impl Pool {
    pub fn has_room_for(&self, detailed: &Record) -> bool {
        let is_first = || {
            let count = self.counts.get(&Entry::of(detailed).class);
            count.is_none_or(|count| count.detailed.is_empty())
        };
        self.held < HELD_ROWS || is_first()
    }

    pub fn hold_detailed(&mut self, record: Record) {
        self.held += 1;
        self.counts
            .entry(Entry::of(&record).class)
            .or_default()
            .detailed
            .push(record);
    }

    /// `row` is called only if its row may be wanted.
    pub fn count(&mut self, entry: Entry, row: impl FnOnce() -> Box<Record>) {
        let count = self.counts.entry(entry.class).or_default();
        count.weight += u64::from(entry.weight);
        if count.detailed.is_empty()
            && count
                .example
                .as_ref()
                .is_none_or(|(rank, _)| entry.rank < *rank)
        {
            count.example = Some((entry.rank, row()));
        }
    }

    pub fn keep_if_slowest(&mut self, entry: Entry, row: impl FnOnce() -> Box<Record>) {
        let is_full = self.slowest.len() >= SLOW_ROWS;
        let quickest = self.slowest.first_entry().filter(|_| is_full);
        match quickest {
            Some(quickest) if quickest.key().0 >= entry.latency_us => {
                return self.count(entry, row);
            }
            Some(quickest) => {
                let record = quickest.remove();
                self.count(Entry::of(&record), || record);
            }
            None => {}
        }
        self.arrivals += 1;
        self.slowest
            .insert((entry.latency_us, self.arrivals), row());
    }

    pub fn add_counts(&mut self, counted: Counted) {
        self.counted.push(counted);
    }

    /// A source gives an example of each class that it counts, but that may have been kept as slow, or may come a second early.
    fn place_counts(&mut self) {
        for counted in std::mem::take(&mut self.counted) {
            let class = Class {
                latency: counted.latency,
                size: counted.size,
                kind: Kind::Rpc,
                outcome: Outcome::Complete,
                gave_up: false,
                names: 0,
                is_error: false,
            };
            let distance = |other: &Class| {
                let is_alike = Class {
                    latency: class.latency,
                    ..*other
                } == class;
                is_alike.then(|| other.latency.index().abs_diff(class.latency.index()))
            };
            if !self.counts.contains_key(&class) {
                let is_of_class =
                    |_: &_, record: &mut Box<Record>| Entry::of(record).class == class;
                let example = self.slowest.extract_if(.., is_of_class).next();
                example
                    .into_iter()
                    .for_each(|(_, record)| self.count(Entry::of(&record), || record));
            }
            let nearest = self
                .counts
                .iter_mut()
                .filter_map(|(other, count)| Some(((distance(other)?, *other), count)));
            match nearest.min_by_key(|(order, _)| *order) {
                Some((_, count)) => count.weight += u64::from(counted.rpcs),
                None => self.counted.push(counted),
            }
        }
    }

    pub fn drain_into(&mut self, rows: &mut Vec<Record>) {
        self.place_counts();
        self.held = 0;
        rows.extend(
            std::mem::take(&mut self.slowest)
                .into_values()
                .map(|record| *record),
        );
        for (_, mut count) in self.counts.drain() {
            if let Some((_, example)) = count.example.filter(|_| count.detailed.is_empty()) {
                count.weight -= u64::from(example.weight);
                count.detailed.push(*example);
            }
            let (extra, bearers) = (count.weight, count.detailed.len() as u64);
            for (index, mut record) in (0..).zip(count.detailed) {
                let share = extra / bearers + u64::from(index < extra % bearers);
                record.weight = (u64::from(record.weight) + share)
                    .try_into()
                    .unwrap_or(u32::MAX);
                record.flags.set(Flags::POOLED, share > 0);
                rows.push(record);
            }
        }
    }
}
