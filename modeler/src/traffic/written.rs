//! Generated flows as a table, or as the HPCC simulator's flow file.

use std::{io::Write, path::Path};

use anyhow::Result;
use narrows_telemetry::table::{Column, Table, Texts};
use narrows_traffic::{Topology, Trace};

use crate::output;

/// The priority group, destination port and first second that HPCC's own generator writes.
const HPCC_GROUP: u8 = 3;
const HPCC_PORT: u8 = 100;
const HPCC_FIRST_SECOND: f64 = 2.0;

/// Each flow's pair, size and start: in order of time, or else pair by pair.
fn in_order(traces: &[Trace]) -> Vec<(&Trace, u64, f64)> {
    let mut flows = Vec::new();
    for trace in traces {
        let starts = trace.starts.iter().copied().chain(std::iter::repeat(0.0));
        flows.extend(
            trace
                .sizes
                .iter()
                .zip(starts)
                .map(|(&bytes, start)| (trace, bytes, start)),
        );
    }
    flows.sort_by(|one, other| one.2.total_cmp(&other.2));
    flows
}

pub fn table(path: &Path, traces: &[Trace], topology: Option<Topology>) -> Result<()> {
    let flows = in_order(traces);
    let mut table = Table::with_rows(flows.len());
    let hosts = |end: usize| {
        flows
            .iter()
            .map(move |(trace, ..)| [trace.source, trace.sink][end])
    };
    let named = |stem: &str, end: usize, per_name: usize| {
        Column::Text(
            hosts(end)
                .map(|host| Some(format!("{stem}{}", host / per_name)))
                .collect::<Texts>(),
        )
    };
    table.set("src", named("h", 0, 1));
    table.set("dst", named("h", 1, 1));
    table.set(
        "bytes",
        Column::Int(
            flows
                .iter()
                .map(|flow| i64::try_from(flow.1).ok())
                .collect(),
        ),
    );
    if traces.iter().any(|trace| !trace.starts.is_empty()) {
        table.set(
            "start",
            Column::Float(
                flows
                    .iter()
                    .map(|flow| (1e9 * flow.2).round() / 1e9)
                    .collect(),
            ),
        );
    }
    if let Some(topology) = topology {
        table.set("src_rack", named("r", 0, topology.hosts_per_rack));
        table.set("dst_rack", named("r", 1, topology.hosts_per_rack));
    }
    output::write_table(path, &table)
}

pub fn hpcc(path: &Path, traces: &[Trace]) -> Result<()> {
    let flows = in_order(traces);
    output::write_file(path, |file| {
        writeln!(file, "{}", flows.len())?;
        for (Trace { source, sink, .. }, bytes, start) in &flows {
            writeln!(
                file,
                "{source} {sink} {HPCC_GROUP} {HPCC_PORT} {bytes} {:.9}",
                HPCC_FIRST_SECOND + start
            )?;
        }
        Ok(())
    })
}
