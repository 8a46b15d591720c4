//! The columns `service`, `server_port` and `caller`: who answered each RPC, and who asked.

use std::net::IpAddr;

use foldhash::HashMap;
use narrows_telemetry::{
    digest::OTHER,
    event::service_name,
    schema::{CALLER, PEER_PREFIX, SERVER_PORT, SERVICE},
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{Budgets, ServerEnds, Sorts},
    table::{self, Cells, Texts},
};

/// Servers past this many addresses are known only by the rows that they recorded.
const MOST_ADDRESSES: usize = 1 << 18;

/// An address and a port. Every host and namespace has a loopback of its own.
type Place<Text> = (Text, i64, Option<(Text, Option<i64>)>);

/// The service at each address, or `None` where there have been several.
#[derive(Default)]
pub struct Directory(HashMap<Place<String>, Option<String>>);

/// The columns that name one end's program.
struct Program<'a> {
    /// From a label or an attribute.
    given: Option<Texts>,
    owner: [Cells<'a>; 4],
}

impl<'a> Program<'a> {
    fn of(table: &'a DataFrame, prefix: &str) -> Self {
        let cells = |name: &str| Cells::of(table, &format!("{prefix}{name}"));
        Self {
            given: cells(SERVICE).present().map(|cells| cells.to_texts()),
            owner: ["container", "container_name", "unit", "process"].map(cells),
        }
    }

    fn given(&self, row: usize) -> Option<&str> {
        self.given.as_ref()?.get(row)
    }

    fn recorded(&self, row: usize) -> Option<&'a str> {
        let [container, container_name, unit, process] =
            self.owner.each_ref().map(|cells| cells.text(row));
        service_name((container, container_name), unit).or(process)
    }

    fn name(&self, row: usize) -> Option<&str> {
        self.given(row).or_else(|| self.recorded(row))
    }
}

struct Servers<'a> {
    sorts: Sorts<'a>,
    ends: ServerEnds<'a>,
    scope: [Cells<'a>; 2],
}

impl<'a> Servers<'a> {
    fn of(table: &'a DataFrame) -> Self {
        Self {
            sorts: Sorts::of(table),
            ends: ServerEnds::of(table),
            scope: ["host", "netns"].map(|name| Cells::of(table, name)),
        }
    }

    fn place(&self, row: usize) -> Option<Place<&'a str>> {
        let (address, port) = self.ends.get(row);
        let [host, netns] = &self.scope;
        let is_loopback = address?.starts_with("127.") || address? == "::1";
        let scope = is_loopback.then(|| (host.text(row).unwrap_or_default(), netns.int(row)));
        Some((address?, port?, scope))
    }
}

fn owned((address, port, scope): Place<&str>) -> Place<String> {
    (
        address.to_owned(),
        port,
        scope.map(|(host, netns)| (host.to_owned(), netns)),
    )
}

/// Whether a `service` is only the address of a server that was never recorded.
pub fn is_address(service: &str) -> bool {
    service.parse::<IpAddr>().is_ok()
}

impl Directory {
    pub fn note(&mut self, table: &DataFrame) {
        if !Budgets::of(table).is_present() {
            return;
        }
        let (servers, program) = (Servers::of(table), Program::of(table, ""));
        let rows = (0..table.height()).filter(|&row| !servers.sorts.is_client(row));
        let seen: foldhash::HashSet<_> = rows
            .filter_map(|row| servers.place(row).zip(program.name(row)))
            .collect();
        for (place, name) in seen {
            if self.0.len() < MOST_ADDRESSES && !is_address(name) && name != OTHER {
                let known = self
                    .0
                    .entry(owned(place))
                    .or_insert_with(|| Some(name.to_owned()));
                known.take_if(|known| known != name);
            }
        }
    }

    /// Sets the three columns. A row that has them keeps them, unless a name is now known for its address.
    pub fn name(&self, table: &mut DataFrame) {
        if !Budgets::of(table).is_present() {
            return;
        }
        let servers = Servers::of(table);
        let [own, peer] = ["", PEER_PREFIX].map(|prefix| Program::of(table, prefix));
        let [port, caller] = [SERVER_PORT, CALLER].map(|name| Cells::of(table, name));
        let mut listed = HashMap::<Place<&str>, Option<&str>>::default();
        let (mut services, mut callers) = (Vec::new(), Vec::new());
        for row in 0..table.height() {
            let (service, client) = match servers.sorts.is_client(row) {
                _ if port.int(row).is_some() => (
                    own.given(row)
                        .filter(|&name| Some(name) != servers.ends.get(row).0),
                    caller.text(row),
                ),
                true => (peer.given(row), own.name(row)),
                false => (own.name(row), peer.name(row)),
            };
            let look_up = || {
                let place = servers.place(row)?;
                *listed
                    .entry(place)
                    .or_insert_with(|| self.0.get(&owned(place))?.as_deref())
            };
            services.push(service.or_else(look_up).or_else(|| servers.ends.get(row).0));
            callers.push(client);
        }
        let ports = (0..table.height()).map(|row| port.int(row).or(servers.ends.get(row).1));
        let columns = [
            table::categorical(SERVICE, &Texts::from_keys(services.into_iter())),
            table::ints(SERVER_PORT, ports),
            table::categorical(CALLER, &Texts::from_keys(callers.into_iter())),
        ];
        columns
            .into_iter()
            .for_each(|column| table::set(table, column));
    }
}
