//! Generated flows as a table, or as the HPCC simulator's flow file.

use std::io::{self, Write};

use narrows_data::{DataFrame, table};
use narrows_traffic::{Topology, Trace};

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

pub fn to_table(traces: &[Trace], topology: Option<Topology>) -> DataFrame {
    let flows = in_order(traces);
    let named = |name: &str, stem: &str, end: usize, per_name: usize| {
        let hosts = flows
            .iter()
            .map(|(trace, ..)| [trace.source, trace.sink][end]);
        table::texts(
            name,
            hosts.map(|host| Some(format!("{stem}{}", host / per_name))),
        )
    };
    let sizes = table::ints("bytes", flows.iter().map(|flow| i64::try_from(flow.1).ok()));
    let mut columns = vec![named("src", "h", 0, 1), named("dst", "h", 1, 1), sizes];
    if traces.iter().any(|trace| !trace.starts.is_empty()) {
        columns.push(table::floats(
            "start",
            flows.iter().map(|flow| Some((1e9 * flow.2).round() / 1e9)),
        ));
    }
    if let Some(Topology { hosts_per_rack, .. }) = topology {
        columns.extend([
            named("src_rack", "r", 0, hosts_per_rack),
            named("dst_rack", "r", 1, hosts_per_rack),
        ]);
    }
    table::from_columns(flows.len(), columns)
}

pub fn hpcc(file: &mut impl Write, traces: &[Trace]) -> io::Result<()> {
    let flows = in_order(traces);
    writeln!(file, "{}", flows.len())?;
    for (Trace { source, sink, .. }, bytes, start) in &flows {
        writeln!(
            file,
            "{source} {sink} {HPCC_GROUP} {HPCC_PORT} {bytes} {:.9}",
            HPCC_FIRST_SECOND + start
        )?;
    }
    Ok(())
}
