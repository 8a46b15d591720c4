//! Sums rows by process and peer, over the last few intervals.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use foldhash::HashMap;
use narrows_telemetry::{
    assembler::Waiting,
    budget::Constraint,
    cause::Cause,
    digest::{OTHER, TDigest},
    event::{Endpoints, Owner},
    record::{Record, Role, Tier},
    support::Support,
};

use crate::{cli::Grouping, source::Sink};

/// Past this many keys in an interval, new peers are merged. Past twice it, so are processes.
const MAX_KEYS: usize = 1_000;

const OCTAVES: usize = 32;

/// `None` is every value that has no line of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    role: Role,
    process: Option<String>,
    service: Option<String>,
    port: Option<u16>,
    peer: Option<IpAddr>,
    endpoint: Option<Arc<str>>,
}

#[derive(Default)]
struct Sums {
    rpcs: f64,
    failed: f64,
    /// `None` until an RPC has had a status.
    errors: Option<f64>,
    bytes: f64,
    budget_us: [f64; Constraint::COUNT],
    cause_us: [f64; Cause::COUNT],
    /// The time of light rows by their latency's power of two, and the highest such power of a detailed row.
    light_us: [f64; OCTAVES],
    slowest_detailed: Option<usize>,
    latency_us: TDigest,
    support: Support,
    waiting: f64,
}

impl Sums {
    fn merge(&mut self, other: &Self) {
        self.rpcs += other.rpcs;
        self.failed += other.failed;
        self.errors = self
            .errors
            .into_iter()
            .chain(other.errors)
            .reduce(|one, other| one + other);
        self.bytes += other.bytes;
        self.support += other.support;
        self.waiting += other.waiting;
        self.slowest_detailed = self.slowest_detailed.max(other.slowest_detailed);
        let sums = self
            .budget_us
            .iter_mut()
            .chain(&mut self.cause_us)
            .chain(&mut self.light_us);
        for (sum, part) in sums.zip(
            other
                .budget_us
                .iter()
                .chain(&other.cause_us)
                .chain(&other.light_us),
        ) {
            *sum += part;
        }
        self.latency_us.merge(&other.latency_us);
    }

    /// Detailed rows speak for the light ones that were no slower. The time of the rest is unknown.
    fn account_for_light(&mut self) {
        let (alike, slower) = self
            .light_us
            .split_at(self.slowest_detailed.map_or(0, |octave| octave + 1));
        let scale = 1.0 + alike.iter().sum::<f64>() / self.budget_us.iter().sum::<f64>().max(1.0);
        self.budget_us
            .iter_mut()
            .chain(&mut self.cause_us)
            .for_each(|sum| *sum *= scale);
        let unknown_us: f64 = slower.iter().sum();
        self.budget_us[Constraint::Unknown as usize] += unknown_us;
        self.cause_us[Cause::Unknown as usize] += unknown_us;
    }
}

/// One line of the view. What the grouping leaves out is `None`.
#[derive(Clone, Debug)]
pub struct Line {
    pub process: Option<String>,
    /// The one that answered. A client does not know it.
    pub service: Option<String>,
    pub role: Role,
    pub port: Option<u16>,
    pub peer: Option<String>,
    pub endpoint: Option<String>,
    pub rpcs_per_sec: f64,
    pub failed_per_sec: f64,
    /// Answers of HTTP's 5xx, or of any of gRPC's statuses but `OK`.
    pub errors_per_sec: Option<f64>,
    /// RPCs that have waited for over a second, and have yet to end.
    pub waiting: f64,
    /// The recorded RPCs behind the rates and the percentiles.
    pub support: Support,
    /// Of the RPCs that completed, were given up, or are still waiting.
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub throughput_bps: f64,
    /// Shares that sum to one, or are all zero.
    pub budget: [f64; Constraint::COUNT],
    pub causes: [f64; Cause::COUNT],
}

impl Line {
    pub fn constraint(&self) -> Constraint {
        Constraint::leading(&self.budget)
    }

    pub fn cause(&self) -> Cause {
        Cause::leading(&self.causes)
    }
}

pub struct Window {
    current: HashMap<Key, Sums>,
    past: VecDeque<(HashMap<Key, Sums>, Duration)>,
    /// As the last interval ended.
    waiting: HashMap<Key, Sums>,
    intervals: usize,
}

impl Sink for Window {
    fn rows(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            let sums = sums(
                &mut self.current,
                &record.endpoints,
                record.owner.as_deref(),
                record.names.endpoint.as_ref(),
            );
            let weight = f64::from(record.weight);
            sums.bytes += weight * (record.request_bytes + record.response_bytes) as f64;
            let octave = (record.latency_us().max(1).ilog2() as usize).min(OCTAVES - 1);
            if record.tier == Tier::Light {
                sums.light_us[octave] += weight * record.waits().total_us() as f64;
                continue;
            }
            sums.slowest_detailed = sums.slowest_detailed.max(Some(octave));
            let parts = record
                .waits()
                .0
                .into_iter()
                .chain(record.waits_by_cause().0);
            for (sum, part) in sums
                .budget_us
                .iter_mut()
                .chain(&mut sums.cause_us)
                .zip(parts)
            {
                *sum += weight * part as f64;
            }
        }
        Ok(())
    }

    fn wants_whole_rows(&self) -> bool {
        true
    }

    fn whole_rows(&mut self, records: &[Record]) {
        for rpc in records.iter().filter(|record| record.is_counted()) {
            let sums = sums(
                &mut self.current,
                &rpc.endpoints,
                rpc.owner.as_deref(),
                rpc.names.endpoint.as_ref(),
            );
            let weight = f64::from(rpc.weight);
            sums.rpcs += weight;
            sums.support.add_row(weight, rpc.flags);
            if rpc.outcome.is_failure() {
                sums.failed += weight;
            }
            if let Some(status) = rpc.names.status {
                *sums.errors.get_or_insert(0.0) += weight * f64::from(status.is_error());
            }
            if rpc.is_timed() {
                sums.latency_us.add(rpc.latency_us() as f64, weight);
            }
        }
    }
}

impl Window {
    pub fn new(intervals: usize) -> Self {
        Self {
            current: HashMap::default(),
            past: VecDeque::new(),
            waiting: HashMap::default(),
            intervals,
        }
    }

    /// Ends an interval that took this long. Unless it is `shown`, the window stays as it is.
    pub fn end_interval<'a>(
        &mut self,
        length: Duration,
        shown: bool,
        waiting: impl Iterator<Item = Waiting<'a>>,
    ) {
        let ended = std::mem::take(&mut self.current);
        if shown {
            self.past.push_front((ended, length));
            self.past.truncate(self.intervals);
            self.waiting.clear();
            for rpc in waiting {
                let sums = sums(
                    &mut self.waiting,
                    rpc.endpoints,
                    rpc.owner.map(|owner| &**owner),
                    rpc.endpoint,
                );
                sums.waiting += f64::from(rpc.weight);
                sums.latency_us
                    .add(rpc.waited.as_micros() as f64, rpc.weight.into());
            }
        }
    }

    pub fn span(&self) -> Duration {
        self.past.iter().map(|(_, length)| *length).sum()
    }

    pub fn lines(&self, by: Grouping) -> Vec<Line> {
        let mut groups = HashMap::<Key, Sums>::default();
        let ended = self.past.iter().flat_map(|(interval, _)| interval);
        for (key, sums) in ended.chain(&self.waiting) {
            let mut key = key.clone();
            match by {
                Grouping::Both => {}
                Grouping::Process | Grouping::Endpoint => key.peer = None,
                Grouping::Peer => (key.process, key.service, key.port) = (None, None, None),
            }
            key.endpoint.take_if(|_| by != Grouping::Endpoint);
            groups.entry(key).or_default().merge(sums);
        }
        let seconds = self.span().as_secs_f64();
        let line = |(key, mut sums): (Key, Sums)| {
            sums.latency_us.compress();
            sums.account_for_light();
            let total_us = sums.budget_us.iter().sum::<f64>().max(1.0);
            let or_other = |name: Option<String>| name.unwrap_or_else(|| OTHER.to_owned());
            Line {
                process: (by != Grouping::Peer).then(|| or_other(key.process)),
                service: key.service,
                role: key.role,
                port: key.port,
                endpoint: key.endpoint.as_deref().map(str::to_owned),
                peer: matches!(by, Grouping::Both | Grouping::Peer)
                    .then(|| or_other(key.peer.map(|peer| peer.to_string()))),
                rpcs_per_sec: sums.rpcs / seconds,
                failed_per_sec: sums.failed / seconds,
                errors_per_sec: sums.errors.map(|errors| errors / seconds),
                waiting: sums.waiting,
                support: sums.support,
                p50_us: sums.latency_us.quantile(0.5),
                p99_us: sums.latency_us.quantile(0.99),
                throughput_bps: 8.0 * sums.bytes / seconds,
                budget: sums.budget_us.map(|part| part / total_us),
                causes: sums.cause_us.map(|part| part / total_us),
            }
        };
        groups.into_iter().map(line).collect()
    }
}

fn sums<'a>(
    all: &'a mut HashMap<Key, Sums>,
    endpoints: &Endpoints,
    owner: Option<&Owner>,
    endpoint: Option<&Arc<str>>,
) -> &'a mut Sums {
    let mut key = Key {
        role: endpoints.role,
        process: Some(owner.map_or_else(|| "(unknown)".to_owned(), name_of)),
        service: owner
            .filter(|_| endpoints.role == Role::Server)
            .map(|owner| owner.service().to_owned()),
        port: Some(endpoints.server().port()),
        peer: Some(endpoints.remote.ip()),
        endpoint: endpoint.cloned(),
    };
    if all.len() >= MAX_KEYS && !all.contains_key(&key) {
        key.peer = None;
        if all.len() >= 2 * MAX_KEYS && !all.contains_key(&key) {
            (key.process, key.service, key.port, key.endpoint) = (None, None, None, None);
        }
    }
    all.entry(key).or_default()
}

/// Every container may run a `java`, so its own name follows.
fn name_of(owner: &Owner) -> String {
    match owner.pod.as_ref().or(owner.container_name.as_ref()) {
        Some(place) => format!("{} ({place})", owner.process),
        None => owner.process.clone(),
    }
}
