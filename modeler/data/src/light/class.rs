//! Which rows are alike enough for one to stand for another.

use foldhash::HashMap;
use narrows_telemetry::{assembler::Bucket, record::Flags, schema};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{LATENCY, ServerEnds, Sorts},
    table::Cells,
};

/// A length of time, and whether rows must have the same peer.
pub type Pass = (i64, bool);

pub const PASSES: [Pass; 4] = [
    (10_000_000, true),
    (60_000_000, true),
    (10_000_000, false),
    WIDEST,
];
pub const WIDEST: Pass = (60_000_000, false);

/// An RPC that spent this share of its time in its server is like those from other peers.
const IN_SERVER: f64 = 0.8;

/// The first few are of the end that recorded the row, and the rest of the RPC.
const OF_THE_END: usize = 5;
const NAMES: [&str; 10] = [
    "host",
    "role",
    "local_addr",
    "process",
    "cgroup",
    "kind",
    "outcome",
    "size_class",
    schema::ENDPOINT,
    schema::STATUS,
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class<'a> {
    pub names: [Option<&'a str>; NAMES.len()],
    pub port: Option<i64>,
    peer: Option<&'a str>,
    flags: Flags,
    latency: Bucket,
    is_mostly_service: bool,
    slice: i64,
}

pub struct Classes<'a> {
    pub table: &'a DataFrame,
    seen_as: &'a HashMap<usize, usize>,
    sorts: Sorts<'a>,
    names: [Cells<'a>; NAMES.len()],
    start: Cells<'a>,
    first_start: i64,
    latency: Cells<'a>,
    service_time: Cells<'a>,
    peer: Cells<'a>,
    servers: ServerEnds<'a>,
}

impl<'a> Classes<'a> {
    /// Each row in `seen_as` is classed by the ends of the row that it gives.
    pub fn new(table: &'a DataFrame, seen_as: &'a HashMap<usize, usize>) -> Self {
        let cells = |name: &str| Cells::of(table, name);
        Self {
            table,
            seen_as,
            sorts: Sorts::of(table),
            names: NAMES.map(cells),
            start: cells("start"),
            first_start: cells("start").span().map_or(0, |(first, _)| first),
            latency: cells(LATENCY),
            service_time: cells("service_time_us"),
            peer: cells("remote_addr"),
            servers: ServerEnds::of(table),
        }
    }

    pub fn of(&self, row: usize, (slice_us, by_peer): Pass) -> Class<'_> {
        let end = self.seen_as.get(&row).copied().unwrap_or(row);
        let is_client = self.sorts.is_client(end);
        let start = self.start.int(row).unwrap_or_default();
        Class {
            names: std::array::from_fn(|index| {
                self.names[index].text(if index < OF_THE_END { end } else { row })
            }),
            port: self.servers.get(end).1,
            peer: self.peer.text(end).filter(|_| by_peer || is_client),
            flags: self.sorts.flags(row) & (Flags::SETUP | Flags::GAVE_UP),
            latency: Bucket::of(self.latency.int(row).unwrap_or_default().unsigned_abs()),
            is_mostly_service: self.service_share(row) > 0.5,
            slice: start.saturating_sub(self.first_start) / slice_us,
        }
    }

    /// Time on the network says nothing of another peer's path.
    pub fn of_any_latency(&self, row: usize) -> (Class<'_>, bool) {
        let is_in_server = self.is_in_server(row);
        let class = Class {
            latency: Bucket::of(0),
            ..self.of(row, (WIDEST.0, !is_in_server))
        };
        (class, is_in_server)
    }

    pub fn is_pooled(&self, row: usize) -> bool {
        self.sorts.flags(row).contains(Flags::POOLED)
    }

    pub fn is_in_server(&self, row: usize) -> bool {
        self.service_share(row) >= IN_SERVER
    }

    fn service_share(&self, row: usize) -> f64 {
        let [service, latency] = [&self.service_time, &self.latency].map(|cells| cells.number(row));
        service.unwrap_or_default() / latency.unwrap_or_default()
    }
}
