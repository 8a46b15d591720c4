//! RPCs, latency and time by constraint and by cause for each service, in a bounded number of series.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use narrows_telemetry::{
    assembler::Waiting,
    budget::Constraint,
    cause::Cause,
    digest::OTHER,
    event::{Endpoints, Owner},
    record::{Outcome, Record, Role},
};

use super::page::{Histogram, Page, Series, Type};
use crate::{cli::MetricsOptions, clock};

/// The latency histogram's upper bounds, from a loopback's round trip to a timeout.
const BOUNDS_US: [u64; 19] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

const ENDINGS: [Outcome; 4] = [
    Outcome::Complete,
    Outcome::Reset,
    Outcome::Unanswered,
    Outcome::ConnectFailed,
];

/// Two are equal when their labels are.
#[derive(Clone)]
struct Service {
    role: Role,
    /// The server's. `None` for the service that stands for all that found no room.
    port: Option<u16>,
    owner: Option<Arc<Owner>>,
}

impl Service {
    fn identity(&self) -> (Role, Option<u16>, &str, &str) {
        let name = match &self.owner {
            Some(owner) => owner.service(),
            None if self.port.is_none() => OTHER,
            None => "(unknown)",
        };
        let namespace = self
            .owner
            .as_ref()
            .and_then(|owner| owner.pod_namespace.as_deref());
        (self.role, self.port, name, namespace.unwrap_or_default())
    }

    /// Hands `write` its series that has the further label `own`.
    fn with_series(&self, counts: &Counts, own: (&str, &str), write: impl FnOnce(Series<'_>)) {
        let (role, port, name, namespace) = self.identity();
        let port = port.map(|port| port.to_string()).unwrap_or_default();
        let labels = [
            ("service", name),
            ("pod_namespace", namespace),
            ("role", role.name()),
            ("port", &port),
            ("server_port", &port),
            own,
        ];
        write(Series {
            labels: &labels,
            since_us: Some(counts.since_us),
        });
    }

    fn number(&self, page: &mut impl Page, counts: &Counts, own: (&str, &str), value: f64) {
        self.with_series(counts, own, |series| page.number(series, value));
    }
}

impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Service {}

impl Hash for Service {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

/// Weighted, so that sampling does not change them.
#[derive(Clone, Default)]
struct Counts {
    since_us: i64,
    endings: [u64; ENDINGS.len()],
    /// The last has no upper bound.
    buckets: [u64; BOUNDS_US.len() + 1],
    latency_us: u64,
    budget_us: [u64; Constraint::COUNT],
    cause_us: [u64; Cause::COUNT],
    bytes: [u64; 2],
    /// Not weighted: the recorded RPCs behind the rest.
    rows: u64,
    waiting: u64,
    longest_wait_us: u64,
}

impl Counts {
    fn new() -> Self {
        Self {
            since_us: clock::unix_micros(),
            ..Self::default()
        }
    }

    /// Time and bytes count piece by piece, so that a stuck RPC shows while it is stuck.
    fn add_piece(&mut self, record: &Record) {
        let weight = u64::from(record.weight);
        for (sum, part) in self.budget_us.iter_mut().zip(record.waits().0) {
            *sum = sum.wrapping_add(weight * part);
        }
        for (sum, part) in self.cause_us.iter_mut().zip(record.waits_by_cause().0) {
            *sum = sum.wrapping_add(weight * part);
        }
        self.bytes[0] += weight * record.request_bytes;
        self.bytes[1] += weight * record.response_bytes;
    }

    fn add_rpc(&mut self, rpc: &Record) {
        let Some(ending) = ENDINGS.iter().position(|&known| known == rpc.outcome) else {
            return;
        };
        let (weight, latency_us) = (u64::from(rpc.weight), rpc.latency_us());
        self.rows += 1;
        self.endings[ending] += weight;
        if rpc.is_timed() {
            self.buckets[BOUNDS_US.partition_point(|&bound| bound < latency_us)] += weight;
            self.latency_us = self.latency_us.wrapping_add(weight * latency_us);
        }
    }
}

#[derive(Clone)]
pub struct Services {
    known: HashMap<Service, (Counts, Instant)>,
    max_services: usize,
    expiry: Duration,
    crowded_rows: u64,
}

impl Services {
    pub fn new(options: &MetricsOptions) -> Self {
        Self {
            known: HashMap::default(),
            max_services: options.max_services,
            expiry: options.series_expiry,
            crowded_rows: 0,
        }
    }

    pub fn count(&mut self, records: &[Record]) {
        let now = Instant::now();
        for record in records {
            let (counts, is_crowded) = self.counts(&record.endpoints, record.owner.as_ref(), now);
            counts.add_piece(record);
            self.crowded_rows += u64::from(is_crowded);
        }
    }

    pub fn count_whole(&mut self, records: &[Record]) {
        let now = Instant::now();
        for rpc in records.iter().filter(|record| record.is_counted()) {
            self.counts(&rpc.endpoints, rpc.owner.as_ref(), now)
                .0
                .add_rpc(rpc);
        }
    }

    pub fn set_waiting<'a>(&mut self, waiting: impl Iterator<Item = Waiting<'a>>) {
        let now = Instant::now();
        for (counts, _) in self.known.values_mut() {
            (counts.waiting, counts.longest_wait_us) = (0, 0);
        }
        for rpc in waiting {
            let (counts, _) = self.counts(rpc.endpoints, rpc.owner, now);
            counts.waiting += u64::from(rpc.weight);
            counts.longest_wait_us = counts.longest_wait_us.max(rpc.waited.as_micros());
        }
    }

    /// A service's counts, and whether they are those of all that found no room.
    fn counts(
        &mut self,
        endpoints: &Endpoints,
        owner: Option<&Arc<Owner>>,
        now: Instant,
    ) -> (&mut Counts, bool) {
        let mut service = Service {
            role: endpoints.role,
            port: Some(endpoints.server().port()),
            owner: owner.cloned(),
        };
        let is_crowded =
            self.known.len() >= self.max_services && !self.known.contains_key(&service);
        if is_crowded {
            (service.port, service.owner) = (None, None);
        }
        let entry = self.known.entry(service);
        let (counts, heard_at) = entry.or_insert_with(|| (Counts::new(), now));
        *heard_at = now;
        (counts, is_crowded)
    }

    pub fn expire(&mut self) {
        let now = Instant::now();
        self.known
            .retain(|_, (_, heard_at)| now - *heard_at < self.expiry);
    }

    pub fn crowded_rows(&self) -> u64 {
        self.crowded_rows
    }

    pub fn expose(&self, page: &mut impl Page) {
        let mut all: Vec<_> = self
            .known
            .iter()
            .map(|(service, (counts, _))| (service, counts))
            .collect();
        all.sort_by_key(|(service, _)| service.identity());
        let seconds = |micros: u64| micros as f64 / 1e6;

        page.family(
            "narrows_rpcs_total",
            Type::Counter,
            "Plain RPCs that have ended.",
        );
        for (service, counts) in &all {
            for (outcome, count) in ENDINGS.into_iter().zip(counts.endings) {
                service.number(page, counts, ("outcome", outcome.name()), count as f64);
            }
        }

        page.family(
            "narrows_rpc_duration_seconds",
            Type::Histogram,
            "What callers waited, with any connect and set-up. Failures that came at once are left out.",
        );
        let upper_bounds = &BOUNDS_US.map(seconds);
        for (service, counts) in &all {
            let histogram = Histogram {
                upper_bounds,
                counts: &counts.buckets,
                sum: seconds(counts.latency_us),
            };
            service.with_series(counts, ("", ""), |series| {
                page.histogram(series, &histogram)
            });
        }

        type Figure = fn(&Counts) -> f64;
        #[rustfmt::skip]
        let figures: [(&str, Type, &str, Figure); 3] = [
            ("narrows_rpcs_recorded_total", Type::Counter,
                "The sampled RPCs that the other figures are estimated from. Under 100 in a range, those are rough.",
                |counts| counts.rows as f64),
            ("narrows_rpcs_waiting", Type::Gauge,
                "RPCs that have waited for over a second, and have yet to end.",
                |counts| counts.waiting as f64),
            ("narrows_rpc_longest_wait_seconds", Type::Gauge,
                "How long the oldest of those has waited.",
                |counts| counts.longest_wait_us as f64 / 1e6),
        ];
        for (name, kind, help, figure) in figures {
            page.family(name, kind, help);
            for (service, counts) in &all {
                service.number(page, counts, ("", ""), figure(counts));
            }
        }

        page.family(
            "narrows_constraint_seconds_total",
            Type::Counter,
            "What RPCs, multiplexed turns and streams spent their time waiting for.",
        );
        for (service, counts) in &all {
            for (constraint, micros) in Constraint::ALL.into_iter().zip(counts.budget_us) {
                service.number(
                    page,
                    counts,
                    ("constraint", constraint.name()),
                    seconds(micros),
                );
            }
        }

        page.family(
            "narrows_cause_seconds_total",
            Type::Counter,
            "The same time, by cause.",
        );
        for (service, counts) in &all {
            for (cause, micros) in Cause::ALL.into_iter().zip(counts.cause_us) {
                service.number(page, counts, ("cause", cause.name()), seconds(micros));
            }
        }

        page.family(
            "narrows_transferred_bytes_total",
            Type::Counter,
            "Bytes of requests and of responses.",
        );
        for (service, counts) in &all {
            for (direction, bytes) in ["request", "response"].into_iter().zip(counts.bytes) {
                service.number(page, counts, ("direction", direction), bytes as f64);
            }
        }
    }
}
