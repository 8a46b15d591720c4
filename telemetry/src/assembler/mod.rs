//! Turns the events of many connections into one record per RPC.
//!
//! An RPC is one turn of a connection: bytes from the client, then bytes back.
//! A turn opens with new request bytes that acknowledge more of the server's
//! stream than the last request did. Both ends see the same numbers, so they
//! cut the same turns.
//!
//! Memory is bounded per connection, and the number of connections is too.
//! Events must be in order within a connection; between connections any order will do.

mod black_hole;
mod calls;
mod claims;
mod connection;
mod drops;
mod ending;
mod farewell;
mod faults;
mod flight;
mod floor;
mod flow;
mod handshake;
mod incoming;
mod ledger;
mod light;
mod opening;
mod outgoing;
mod pace;
mod path;
mod places;
mod repair;
mod rows;
mod samples;
mod shape;
mod thread;
mod tiers;
mod turn;
mod wait;

use std::{collections::hash_map::Entry, sync::Arc};

use foldhash::HashMap;

pub use self::light::{
    Bucket, Counted, Counter, Detail, Hole, MAX_COUNTERS, Need, Occasion, QUIET_ROWS, SLOW_ROWS,
    Second, Timing,
};
use self::{
    calls::Inspection,
    connection::{Connection, Output},
    places::Places,
    shape::Sequel,
    tiers::Tiers,
};
use crate::{
    clue::Clue,
    event::{Endpoints, Event, EventKind, Owner},
    record::Record,
    units::{Instant, Span},
};

/// What the assembler had to leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overflow {
    /// Connections that opened while the table was full.
    pub connections: u64,
    /// Events of connections that are not in the table.
    pub events: u64,
}

/// An RPC that has been waiting for over a second, and has yet to end.
#[derive(Clone, Copy, Debug)]
pub struct Waiting<'a> {
    pub endpoints: &'a Endpoints,
    pub owner: Option<&'a Arc<Owner>>,
    /// With `--inspect names`.
    pub endpoint: Option<&'a Arc<str>>,
    connection: u64,
    pub weight: u32,
    pub waited: Span,
}

pub struct Assembler {
    connections: HashMap<u64, Box<Connection>>,
    places: Places,
    tiers: Option<Tiers>,
    inspection: Option<Inspection>,
    max_connections: usize,
    overflow: Overflow,
    output: Output,
}

impl Assembler {
    pub fn new(max_connections: usize) -> Self {
        Self {
            connections: HashMap::default(),
            places: Places::default(),
            tiers: None,
            inspection: None,
            max_connections,
            overflow: Overflow::default(),
            output: Output::default(),
        }
    }

    /// Says how many nanoseconds after 1970 the events' clock read zero.
    pub fn set_clock_origin(&mut self, unix_ns: i64) {
        self.output.clock_origin_ns = unix_ns;
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        // Most events are of a detailed turn, and of no concern to the light tier.
        let is_of_turn = !matches!(
            event.kind,
            EventKind::Open(_) | EventKind::Owner(_) | EventKind::Closed(_)
        );
        if is_of_turn && let Some(connection) = self.connections.get_mut(&event.connection) {
            connection.observe(event, &mut self.output);
            if let Some(inspection) = self
                .inspection
                .as_mut()
                .filter(|_| connection.has_timelines())
            {
                inspection.follow(connection, &mut self.output);
            }
            return;
        }
        if matches!(event.kind, EventKind::Closed(_)) {
            self.close_calls(event.connection, event.at);
        }
        if self.observe_in_tiers(event) {
            self.observe_in_detail(event);
        }
        self.share_findings(event.connection);
    }

    fn observe_in_detail(&mut self, event: &Event<'_>) {
        let has_room = self.connections.len() < self.max_connections;
        match (self.connections.entry(event.connection), event.kind) {
            (Entry::Occupied(entry), EventKind::Closed(_)) => {
                entry.remove().observe(event, &mut self.output);
            }
            (Entry::Occupied(mut entry), _) => entry.get_mut().observe(event, &mut self.output),
            (Entry::Vacant(entry), EventKind::Open(endpoints)) if has_room => {
                let (path, opening) = (
                    self.places.path(endpoints, event.at),
                    self.places.opening(endpoints),
                );
                let connection =
                    Connection::new(event.connection, event.at, *endpoints, path, opening);
                entry.insert(Box::new(connection)).sampling = event.sampling;
            }
            (Entry::Vacant(_), EventKind::Open(_)) => self.overflow.connections += 1,
            (Entry::Vacant(_), _) => self.overflow.events += 1,
        }
    }

    /// Takes in what the host knows of why a connection's RPC waits.
    pub fn consider(&mut self, connection: u64, clue: Clue<'_>) {
        if self.tiers.is_some() {
            self.begin_detail(connection, Instant::default());
        }
        if let Some(connection) = self.connections.get_mut(&connection) {
            connection.consider(clue);
        }
    }

    /// Writes out turns that have gone quiet or run long, and forgets idle
    /// connections. Call it a few times a second, once all events before `now` are in.
    pub fn tick(&mut self, now: Instant) {
        self.connections
            .retain(|_, connection| connection.tick(now, &mut self.output));
        if let Some(tiers) = &mut self.tiers {
            tiers.tick(now, &mut self.output, |id| {
                self.connections.contains_key(id)
            });
        }
        self.tick_calls(now, false);
        self.places.tick(self.connection_count(), now);
    }

    /// Drops a connection, and whatever it has yet to write.
    pub fn forget(&mut self, connection: u64) {
        self.connections.remove(&connection);
        if let Some(tiers) = &mut self.tiers {
            tiers.connections.remove(&connection);
        }
        if let Some(inspection) = &mut self.inspection {
            inspection.forget(connection);
        }
    }

    /// Some events were lost, and nothing says whose: flags every open turn.
    pub fn events_were_lost(&mut self) {
        for connection in self.connections.values_mut() {
            connection.flag_loss();
        }
    }

    /// Recording has ended: writes out every turn as it stands.
    pub fn finish(&mut self, now: Instant) {
        self.tick_calls(now, true);
        let mut connections: Vec<_> = self.connections.drain().collect();
        connections.sort_unstable_by_key(|(id, _)| *id);
        for (_, mut connection) in connections {
            connection.stop(now, &mut self.output);
        }
        for (_, mut light) in self
            .tiers
            .iter_mut()
            .flat_map(|tiers| tiers.connections.drain())
        {
            light.finish(Sequel::NothingYet, &mut self.output);
        }
        self.end_second();
    }

    /// The finished records, for the caller to drain.
    pub fn records(&mut self) -> &mut Vec<Record> {
        &mut self.output.records
    }

    /// From now on, gives every turn a second time in [`Self::whole_records`].
    pub fn keep_whole_records(&mut self) {
        self.output.whole.get_or_insert_default();
    }

    /// The same turns with each RPC's pieces put together, for the caller to drain. An RPC comes
    /// once no more of it can: at the next request or the close, or after 10 s of silence.
    pub fn whole_records(&mut self) -> Option<&mut Vec<Record>> {
        self.output.whole.as_mut()
    }

    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = Waiting<'_>> {
        let connections = self.connections.values();
        let light = self.tiers.iter().flat_map(move |tiers| tiers.waiting(now));
        connections
            .filter_map(move |connection| connection.waiting(now))
            .chain(light)
            .map(|turn| Waiting {
                endpoint: self
                    .inspection
                    .as_ref()
                    .and_then(|inspection| inspection.latest_endpoint(turn.connection)),
                ..turn
            })
            .chain(
                self.inspection
                    .iter()
                    .flat_map(move |inspection| inspection.waiting(now)),
            )
    }

    pub fn overflow(&self) -> Overflow {
        self.overflow
    }

    pub fn connection_count(&self) -> usize {
        self.tiers
            .as_ref()
            .map_or(self.connections.len(), |tiers| tiers.connections.len())
    }

    pub fn knows(&self, connection: u64) -> bool {
        match &self.tiers {
            Some(tiers) => tiers.connections.contains_key(&connection),
            None => self.connections.contains_key(&connection),
        }
    }
}
