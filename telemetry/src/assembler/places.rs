//! What connections to one peer, or to one server's port, have in common.

use std::{
    cell::Cell,
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use foldhash::HashMap;

use super::{
    opening::{Opening, Port},
    path::{Destination, Path},
};
use crate::{event::Endpoints, units::Instant};

/// Past this many peers or ports with no connection, what is known of them is forgotten. A public
/// server meets new ones without end, and every tick looks at each.
const MAX_IDLE: usize = 4_096;

#[derive(Default)]
pub(super) struct Places {
    destinations: HashMap<(Option<u32>, IpAddr, IpAddr), Rc<Cell<Destination>>>,
    ports: HashMap<(Option<u32>, SocketAddr), Rc<Cell<Port>>>,
}

impl Places {
    pub fn path(&mut self, endpoints: &Endpoints, now: Instant) -> Path {
        let destination = self.destinations.entry(endpoints.destination());
        Path::new(Rc::clone(destination.or_default()), now)
    }

    pub fn opening(&mut self, endpoints: &Endpoints) -> Opening {
        let server = endpoints.server();
        // Every namespace has a loopback of its own.
        let netns = endpoints.netns.filter(|_| server.ip().is_loopback());
        let port = self.ports.entry((netns, server));
        let port = port.or_insert_with(|| Rc::new(Cell::new(Port::numbered(server.port()))));
        Opening::new(Rc::clone(port), endpoints.midstream)
    }

    pub fn tick(&mut self, connections: usize, now: Instant) {
        let crowded = self.destinations.len() > connections + MAX_IDLE;
        self.destinations.retain(|_, destination| {
            Rc::strong_count(destination) > 1 || !(crowded || destination.get().is_stale(now))
        });
        if self.ports.len() > connections + MAX_IDLE {
            self.ports.retain(|_, port| Rc::strong_count(port) > 1);
        }
    }
}
