//! The light tier: rows from turns that were only timed, and weights that make counts exact.
//!
//! ```text
//!                      ┌─ a quiet service: a row each ─────────────────┐
//! Timing ─ Connection ─┤                                               ├─ records
//!                      └─ a busy one: Pool, with its detailed rows ────┘
//! ```

mod buckets;
mod connection;
mod counters;
mod need;
mod pool;
mod service;
mod timing;

use std::{hash::BuildHasher, net::IpAddr, rc::Rc};

use foldhash::{HashMap, fast::FixedState};

use self::buckets::Histogram;

pub use self::{
    buckets::Bucket,
    counters::{Counted, Counter, MAX_COUNTERS},
    need::Need,
    pool::SLOW_ROWS,
    service::QUIET_ROWS,
    timing::{Detail, Hole, Occasion, Timing},
};
pub(super) use self::{
    connection::{Connection, Written},
    counters::Counters,
    service::SharedService,
};
use super::connection::Output;
use crate::{
    event::{Endpoints, Owner},
    record::Role,
    units::Span,
};

/// Past this many, new services share one pool for each role.
const MAX_SERVICES: usize = 2_048;
const FORGET_AFTER_SECS: u32 = 60;

/// All quiet services together get this many light rows a second, the quietest first.
const ALL_QUIET_ROWS: u32 = 2_000;

/// The role; and the network namespace, the server's port, a client's server, and a hash of the program's name.
type Key = (Role, Option<(Option<u32>, u16, Option<IpAddr>, u64)>);

/// What a second's RPCs say about how to record the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Second {
    /// That of the neediest service, and of the neediest quiet one.
    pub need: Need,
    pub quiet_need: Need,
    /// How long nearly all RPCs take at most, of the services that have turned slow.
    pub slowest: Option<Span>,
    pub connections: usize,
    /// The p95 and the p99.5 of all of them, if there were any.
    pub latencies: Option<[Span; 2]>,
}

#[derive(Default)]
pub(super) struct Services(HashMap<Key, SharedService>);

impl Services {
    pub fn of(&mut self, endpoints: &Endpoints, owner: Option<&Owner>) -> SharedService {
        let (role, server) = (endpoints.role, endpoints.server());
        let program = FixedState::default().hash_one(owner.map(Owner::service));
        let callee = (role == Role::Client).then_some(server.ip());
        let mut key = (
            role,
            Some((endpoints.netns, server.port(), callee, program)),
        );
        if self.0.len() >= MAX_SERVICES && !self.0.contains_key(&key) {
            key = (role, None);
        }
        Rc::clone(self.0.entry(key).or_default())
    }

    pub fn end_second(&mut self, connections: usize, output: &mut Output) -> Second {
        let mut services: Vec<_> = self
            .0
            .values()
            .map(|service| service.borrow_mut())
            .collect();
        services.sort_unstable_by_key(|service| service.light_turns);
        let (mut second, mut latencies, mut quiet_rows) =
            (Second::default(), Histogram::default(), 0);
        let first = output.records.len();
        for mut service in services {
            quiet_rows += service.light_turns;
            service.is_busy = service.light_turns > QUIET_ROWS || quiet_rows > ALL_QUIET_ROWS;
            latencies.merge(&service.latencies);
            let need = service.end_second(&mut output.records);
            second.need = second.need.max(need);
            if !service.pools() {
                second.quiet_need = second.quiet_need.max(need);
            }
            if need == Need::TurnedSlow {
                second.slowest = second.slowest.max(Some(service.watch.longest()));
            }
        }
        let pooled = &mut output.records[first..];
        pooled.sort_by_cached_key(|record| (record.start_us, record.connection));
        output
            .whole
            .iter_mut()
            .for_each(|whole| whole.extend_from_slice(pooled));
        self.0.retain(|_, service| {
            Rc::strong_count(service) > 1 || service.borrow().idle_secs < FORGET_AFTER_SECS
        });
        let quantile = |share: f64| latencies.quantile_us(share).map(Span::micros);
        Second {
            connections,
            latencies: quantile(0.95).zip(quantile(0.995)).map(Into::into),
            ..second
        }
    }
}
