//! Sums rows by process and peer, over the last few intervals.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

use anyhow::Result;
use foldhash::HashMap;
use narrows_telemetry::{
    budget::Constraint,
    digest::{OTHER, TDigest},
    event::Owner,
    record::{Outcome, Record, Role},
};

use crate::{calls::Calls, cli::Grouping, filter::server_port, source::Sink};

/// Past this many keys in an interval, new peers are merged. Past twice it, so are processes.
const MAX_KEYS: usize = 1_000;

/// `None` is every value that has no line of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    role: Role,
    process: Option<String>,
    port: Option<u16>,
    peer: Option<IpAddr>,
}

#[derive(Default)]
struct Sums {
    rpcs: f64,
    failed: f64,
    bytes: f64,
    budget_us: [f64; Constraint::COUNT],
    latency_us: TDigest,
}

impl Sums {
    fn merge(&mut self, other: &Self) {
        self.rpcs += other.rpcs;
        self.failed += other.failed;
        self.bytes += other.bytes;
        for (sum, part) in self.budget_us.iter_mut().zip(other.budget_us) {
            *sum += part;
        }
        self.latency_us.merge(&other.latency_us);
    }
}

/// One line of the view. What the grouping leaves out is `None`.
#[derive(Clone, Debug)]
pub struct Line {
    pub process: Option<String>,
    pub role: Role,
    pub port: Option<u16>,
    pub peer: Option<String>,
    pub rpcs_per_sec: f64,
    pub failed_per_sec: f64,
    /// Of the RPCs that completed.
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub throughput_bps: f64,
    /// Shares that sum to one, or are all zero.
    pub budget: [f64; Constraint::COUNT],
}

impl Line {
    pub fn constraint(&self) -> Constraint {
        Constraint::leading(&self.budget)
    }
}

pub struct Tally {
    calls: Calls,
    current: HashMap<Key, Sums>,
    window: VecDeque<(HashMap<Key, Sums>, Duration)>,
    intervals: usize,
}

impl Sink for Tally {
    fn rows(&mut self, records: &[Record]) -> Result<()> {
        records.iter().for_each(|record| self.add(record));
        Ok(())
    }
}

impl Tally {
    pub fn new(intervals: usize) -> Self {
        Self {
            calls: Calls::default(),
            current: HashMap::default(),
            window: VecDeque::new(),
            intervals,
        }
    }

    /// Ends an interval that took this long. Unless it is `shown`, the window stays as it is.
    pub fn end_interval(&mut self, length: Duration, shown: bool) {
        self.calls.forget_stale();
        let ended = std::mem::take(&mut self.current);
        if shown {
            self.window.push_front((ended, length));
            self.window.truncate(self.intervals);
        }
    }

    pub fn span(&self) -> Duration {
        self.window.iter().map(|(_, length)| *length).sum()
    }

    pub fn lines(&self, by: Grouping) -> Vec<Line> {
        let mut groups = HashMap::<Key, Sums>::default();
        for (key, sums) in self.window.iter().flat_map(|(interval, _)| interval) {
            let mut key = key.clone();
            match by {
                Grouping::Both => {}
                Grouping::Process => key.peer = None,
                Grouping::Peer => (key.process, key.port) = (None, None),
            }
            groups.entry(key).or_default().merge(sums);
        }
        let seconds = self.span().as_secs_f64();
        let line = |(key, mut sums): (Key, Sums)| {
            sums.latency_us.compress();
            let total_us = sums.budget_us.iter().sum::<f64>().max(1.0);
            let or_other = |name: Option<String>| name.unwrap_or_else(|| OTHER.to_owned());
            Line {
                process: (by != Grouping::Peer).then(|| or_other(key.process)),
                role: key.role,
                port: key.port,
                peer: (by != Grouping::Process)
                    .then(|| or_other(key.peer.map(|peer| peer.to_string()))),
                rpcs_per_sec: sums.rpcs / seconds,
                failed_per_sec: sums.failed / seconds,
                p50_us: sums.latency_us.quantile(0.5),
                p99_us: sums.latency_us.quantile(0.99),
                throughput_bps: 8.0 * sums.bytes / seconds,
                budget: sums.budget_us.map(|part| part / total_us),
            }
        };
        groups.into_iter().map(line).collect()
    }

    fn add(&mut self, record: &Record) {
        let mut key = Key {
            role: record.endpoints.role,
            process: Some(
                record
                    .owner
                    .as_deref()
                    .map_or_else(|| "(unknown)".to_owned(), name_of),
            ),
            port: Some(server_port(&record.endpoints)),
            peer: Some(record.endpoints.remote.ip()),
        };
        if self.current.len() >= MAX_KEYS && !self.current.contains_key(&key) {
            key.peer = None;
            if self.current.len() >= 2 * MAX_KEYS && !self.current.contains_key(&key) {
                (key.process, key.port) = (None, None);
            }
        }
        let (sums, weight) = (
            self.current.entry(key).or_default(),
            f64::from(record.weight),
        );
        sums.bytes += weight * (record.request_bytes + record.response_bytes) as f64;
        for (sum, constraint) in sums.budget_us.iter_mut().zip(Constraint::ALL) {
            *sum += weight * record.budget[constraint] as f64;
        }
        if let Some(duration_us) = self.calls.ended_by(record) {
            sums.rpcs += weight;
            match record.outcome {
                Outcome::Complete => sums.latency_us.add(duration_us as f64, weight),
                _ => sums.failed += weight,
            }
        }
    }
}

/// Every container may run a `java`, so its own name follows.
fn name_of(owner: &Owner) -> String {
    match owner.pod.as_ref().or(owner.container_name.as_ref()) {
        Some(place) => format!("{} ({place})", owner.process),
        None => owner.process.clone(),
    }
}
