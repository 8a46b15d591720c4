//! Chooses the RPCs that become spans, and finds each call's request.
//!
//! A row is made only once its connection moves on or has been idle for ten seconds, so a call's may come before
//! its request's or after it. A chosen call waits for its request, which is then chosen too. A chosen request is remembered.

use std::{
    process,
    time::{Duration, Instant},
    vec,
};

use foldhash::HashMap;
use narrows_otlp::{Ids, Lineage};
use narrows_telemetry::{
    inspect::Status,
    record::{Link, Record, Role},
};

/// After this long a call goes without its parent, and a request is forgotten.
const PATIENCE: Duration = Duration::from_secs(15);

/// The same holds past these numbers.
const MOST_CALLS: usize = 1_024;
const MOST_REQUESTS: usize = 16_384;

pub struct Chosen {
    pub record: Record,
    pub lineage: Option<Lineage>,
}

#[derive(Clone, Copy)]
struct Request {
    start_us: i64,
    end_us: i64,
    has_failed: bool,
    ids: Ids,
}

impl Request {
    /// `None` for what may share its connection with other requests: a call names only the connection.
    fn of(record: &Record) -> Option<Self> {
        let may_be_parent = record.endpoints.role == Role::Server
            && record.stream.is_none()
            && record.request_bytes > 0;
        may_be_parent.then(|| Self {
            start_us: record.start_us,
            end_us: record.start_us + record.budget.duration_us() as i64,
            has_failed: record.outcome.is_failure(),
            ids: Ids::of_server(record.request_seq.0, record.response_seq.0),
        })
    }

    /// A call may outlast a request that was given up, or whose own thread made it.
    fn made(&self, call: &Record) -> bool {
        let answered_us = call.start_us + call.budget.duration_us() as i64;
        let may_outlast = self.has_failed
            || call
                .parent
                .is_some_and(|parent| parent.link == Link::Thread);
        (self.start_us..=self.end_us).contains(&call.start_us)
            && (may_outlast || answered_us <= self.end_us)
    }
}

/// Things by the request's connection, each with when it came.
struct Held<T> {
    by_connection: HashMap<u64, Vec<(Instant, T)>>,
    count: usize,
}

impl<T> Held<T> {
    fn new() -> Self {
        Self {
            by_connection: HashMap::default(),
            count: 0,
        }
    }

    fn add(&mut self, connection: u64, now: Instant, item: T) {
        self.by_connection
            .entry(connection)
            .or_default()
            .push((now, item));
        self.count += 1;
    }

    fn take(&mut self, connection: u64, is_meant: impl Fn(&T) -> bool) -> Vec<T> {
        let held = self.by_connection.get_mut(&connection).into_iter();
        let taken = held.flat_map(|items| items.extract_if(.., |(_, item)| is_meant(item)));
        let taken = Vec::from_iter(taken.map(|(_, item)| item));
        self.count -= taken.len();
        taken
    }

    fn take_old(&mut self, now: Option<Instant>) -> Vec<T> {
        let mut old = Vec::new();
        self.by_connection.retain(|_, items| {
            let count =
                items.partition_point(|&(at, _)| now.is_none_or(|now| now - at >= PATIENCE));
            old.extend(items.drain(..count).map(|(_, item)| item));
            !items.is_empty()
        });
        self.count -= old.len();
        old
    }
}

pub struct Traces {
    slow_us: u64,
    own_pid: u32,
    calls: Held<Record>,
    requests: Held<Request>,
    ready: Vec<Chosen>,
}

impl Traces {
    pub fn new(slow: Duration) -> Self {
        Self {
            slow_us: slow.as_micros() as u64,
            own_pid: process::id(),
            calls: Held::new(),
            requests: Held::new(),
            ready: Vec::new(),
        }
    }

    pub fn consider(&mut self, record: &Record, now: Instant) {
        let is_notable = record.latency_us() >= self.slow_us
            || record.outcome.is_failure()
            || record.names.status.is_some_and(Status::is_error);
        let is_awaited =
            self.calls.count > 0 && self.calls.by_connection.contains_key(&record.connection);
        // An export that failed must not make the next.
        let is_own = || {
            record
                .owner
                .as_ref()
                .is_some_and(|owner| owner.pid == self.own_pid)
        };
        if !(is_notable || is_awaited) || !record.is_plain() || is_own() {
            return;
        }
        if let Some(request) = Request::of(record) {
            let calls = self
                .calls
                .take(record.connection, |call| request.made(call));
            if is_notable || !calls.is_empty() {
                self.choose(record.clone(), None);
                if self.requests.count < MOST_REQUESTS {
                    self.requests.add(record.connection, now, request);
                }
            }
            calls
                .into_iter()
                .for_each(|call| self.choose(call, Some(request)));
        } else if is_notable {
            self.place_call(record, now);
        }
    }

    fn place_call(&mut self, call: &Record, now: Instant) {
        let Some(connection) = call.parent.map(|parent| parent.connection) else {
            return self.choose(call.clone(), None);
        };
        let known = self
            .requests
            .by_connection
            .get(&connection)
            .into_iter()
            .flatten();
        match known
            .rev()
            .map(|&(_, request)| request)
            .find(|request| request.made(call))
        {
            None if self.calls.count < MOST_CALLS => self.calls.add(connection, now, call.clone()),
            request => self.choose(call.clone(), request),
        }
    }

    fn choose(&mut self, mut record: Record, parent: Option<Request>) {
        record.parent = parent.and(record.parent);
        let lineage = parent.map(|request| request.ids.as_parent());
        self.ready.push(Chosen { record, lineage });
    }

    /// With no time, all that waits is given up.
    pub fn expire(&mut self, now: Option<Instant>) {
        self.requests.take_old(now);
        for call in self.calls.take_old(now) {
            self.choose(call, None);
        }
    }

    pub fn take_ready(&mut self) -> vec::Drain<'_, Chosen> {
        self.ready.drain(..)
    }
}
