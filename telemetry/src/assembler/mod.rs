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
mod opening;
mod outgoing;
mod pace;
mod path;
mod repair;
mod rows;
mod samples;
mod shape;
mod thread;
mod turn;
mod wait;

use std::{
    cell::Cell,
    collections::hash_map::Entry,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;

use self::{
    connection::{Connection, Output},
    opening::{Opening, Port},
    path::{Destination, Path},
};
use crate::{
    clue::Clue,
    event::{Endpoints, Event, EventKind, Owner},
    record::Record,
    units::{Instant, Span},
};

/// Past this many peers or ports with no connection, what is known of them is forgotten. A public
/// server meets new ones without end, and every tick looks at each.
const MAX_IDLE_DESTINATIONS: usize = 4_096;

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
    pub weight: u32,
    pub waited: Span,
}

pub struct Assembler {
    connections: HashMap<u64, Box<Connection>>,
    destinations: HashMap<(Option<u32>, IpAddr, IpAddr), Rc<Cell<Destination>>>,
    ports: HashMap<(Option<u32>, SocketAddr), Rc<Cell<Port>>>,
    max_connections: usize,
    overflow: Overflow,
    output: Output,
}

impl Assembler {
    pub fn new(max_connections: usize) -> Self {
        Self {
            connections: HashMap::default(),
            destinations: HashMap::default(),
            ports: HashMap::default(),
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
        let has_room = self.connections.len() < self.max_connections;
        match (self.connections.entry(event.connection), event.kind) {
            (Entry::Occupied(entry), EventKind::Closed(_)) => {
                entry.remove().observe(event, &mut self.output);
            }
            (Entry::Occupied(mut entry), _) => entry.get_mut().observe(event, &mut self.output),
            (Entry::Vacant(entry), EventKind::Open(endpoints)) if has_room => {
                let destination = self
                    .destinations
                    .entry(endpoints.destination())
                    .or_default();
                let path = Path::new(Rc::clone(destination), event.at);
                let server = endpoints.server();
                // Every namespace has a loopback of its own.
                let netns = endpoints.netns.filter(|_| server.ip().is_loopback());
                let port = self.ports.entry((netns, server));
                let port =
                    port.or_insert_with(|| Rc::new(Cell::new(Port::numbered(server.port()))));
                let opening = Opening::new(Rc::clone(port), endpoints.midstream);
                entry.insert(Box::new(Connection::new(event, *endpoints, path, opening)));
            }
            (Entry::Vacant(_), EventKind::Open(_)) => self.overflow.connections += 1,
            (Entry::Vacant(_), _) => self.overflow.events += 1,
        }
    }

    /// Takes in what the host knows of why a connection's RPC waits.
    pub fn consider(&mut self, connection: u64, clue: Clue<'_>) {
        if let Some(connection) = self.connections.get_mut(&connection) {
            connection.consider(clue);
        }
    }

    /// Writes out turns that have gone quiet or run long, and forgets idle
    /// connections. Call it a few times a second, once all events before `now` are in.
    pub fn tick(&mut self, now: Instant) {
        self.connections
            .retain(|_, connection| connection.tick(now, &mut self.output));
        let crowded = self.destinations.len() > self.connections.len() + MAX_IDLE_DESTINATIONS;
        self.destinations.retain(|_, destination| {
            Rc::strong_count(destination) > 1 || !(crowded || destination.get().is_stale(now))
        });
        if self.ports.len() > self.connections.len() + MAX_IDLE_DESTINATIONS {
            self.ports.retain(|_, port| Rc::strong_count(port) > 1);
        }
    }

    /// Drops a connection, and whatever it has yet to write.
    pub fn forget(&mut self, connection: u64) {
        self.connections.remove(&connection);
    }

    /// Some events were lost, and nothing says whose: flags every open turn.
    pub fn events_were_lost(&mut self) {
        for connection in self.connections.values_mut() {
            connection.flag_loss();
        }
    }

    /// Recording has ended: writes out every turn as it stands.
    pub fn finish(&mut self, now: Instant) {
        let mut connections: Vec<_> = self.connections.drain().collect();
        connections.sort_unstable_by_key(|(id, _)| *id);
        for (_, mut connection) in connections {
            connection.stop(now, &mut self.output);
        }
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
        connections.filter_map(move |connection| connection.waiting(now))
    }

    pub fn overflow(&self) -> Overflow {
        self.overflow
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn knows(&self, connection: u64) -> bool {
        self.connections.contains_key(&connection)
    }
}
