//! The RPCs that an agent wrote. It reads the files itself, so that the benchmark needs no modeler.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use jiff::Timestamp;
use narrows_telemetry::{
    file::{Block, Reader},
    record::{Kind, Tier},
    schema,
    table::Table,
};

struct Rpc {
    start_us: i64,
    latency_us: f64,
    request_bytes: usize,
    weight: f64,
    is_detailed: bool,
}

pub struct Recorded(Vec<Rpc>);

impl Recorded {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut rpcs = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension() == Some("rpcs".as_ref()) {
                for block in Reader::new(&fs::read(path)?)? {
                    if let Block::Rows(table) = block {
                        add(&table, &mut rpcs).context("a column is missing")?;
                    }
                }
            }
        }
        Ok(Self(rpcs))
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|rpc| rpc.weight).sum()
    }

    pub fn detailed_between(&self, from: Timestamp, until: Timestamp) -> usize {
        let span = from.as_microsecond()..until.as_microsecond();
        self.0
            .iter()
            .filter(|rpc| rpc.is_detailed && span.contains(&rpc.start_us))
            .count()
    }

    pub fn with_request_of(&self, bytes: usize) -> usize {
        self.0
            .iter()
            .filter(|rpc| rpc.request_bytes == bytes)
            .count()
    }

    /// In order, each with its weight.
    pub fn latencies_us(&self) -> Vec<(f64, f64)> {
        let mut latencies = Vec::from_iter(self.0.iter().map(|rpc| (rpc.latency_us, rpc.weight)));
        latencies.sort_by(|one, other| one.0.total_cmp(&other.0));
        latencies
    }
}

/// An RPC in pieces counts by its first.
fn add(table: &Table, rpcs: &mut Vec<Rpc>) -> Option<()> {
    let names = [
        "start",
        "latency_us",
        "request_bytes",
        "weight",
        "piece",
        "kind",
        schema::TIER,
    ];
    let [start, latency, request, weight, piece, kind, tier] = names.map(|name| table.column(name));
    for row in 0..table.rows() {
        if piece?.int(row)? == 0 && kind?.text(row)? == Kind::Rpc.name() {
            rpcs.push(Rpc {
                start_us: start?.int(row)?,
                latency_us: latency?.number(row)?,
                request_bytes: request?.int(row)? as usize,
                weight: weight?.number(row)?,
                is_detailed: tier?.text(row)? == Tier::Detailed.name(),
            });
        }
    }
    Some(())
}
