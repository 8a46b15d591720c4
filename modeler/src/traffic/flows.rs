//! From records or a table of flows to each pair's sizes and times.

use std::{env, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use narrows_telemetry::{
    schema::TIME_NAMES,
    table::{Column, Table, Texts, Value},
};
use narrows_traffic::{Ends, Pair};

use super::cli::Direction;
use crate::{
    cli::ReadOptions,
    columns, digests, filter,
    input::Input,
    present::{self, count},
    rows::{Cells, Sorts},
    stream,
};

/// A host's name, and its rack if that is known.
type Host = (String, Option<String>);

struct Flow {
    ends: [Host; 2],
    bytes: u64,
    start: Option<f64>,
    is_sampled: bool,
}

/// Pairs come in order of first appearance, and their flows in order of time, or else of rows.
pub fn read(
    paths: &[PathBuf],
    options: &ReadOptions,
    direction: Direction,
) -> Result<(Vec<Pair>, Input)> {
    let rows = stream::open(paths, options, true, &env::temp_dir())?;
    let mut gatherer = Gatherer::default();
    let of_batch = |table: &Table| match table.column("response_bytes") {
        _ if digests::are_in(table) => {
            bail!("it holds digests, which keep no sequences: give the rows")
        }
        Some(_) => Ok(of_records(table, direction)),
        None => of_table(table),
    };
    rows.for_each(
        |_, table| of_batch(&table),
        |flows| {
            flows.into_iter().for_each(|flow| gatherer.add(flow));
            Ok(())
        },
    )?;
    ensure!(!gatherer.pairs.is_empty(), "it has no flows");
    Ok((gatherer.finish(), rows.input))
}

fn of_records(table: &Table, direction: Direction) -> Vec<Flow> {
    let size = if direction == Direction::Responses {
        "response_bytes"
    } else {
        "request_bytes"
    };
    let names = [
        size,
        "start",
        "weight",
        "local_addr",
        "remote_addr",
        "rack",
        "peer_rack",
    ];
    let [bytes, start, weight, local, remote, rack, peer_rack] =
        names.map(|name| Cells::of(table, name));
    let sorts = Sorts::of(table);
    let flow = |row: usize| {
        let host = |address: Cells<'_>, rack: Cells<'_>| {
            Some((
                address.text(row)?.to_owned(),
                rack.text(row).map(str::to_owned),
            ))
        };
        let mut ends = [host(local, rack)?, host(remote, peer_rack)?];
        if sorts.is_client(row) == (direction == Direction::Responses) {
            ends.reverse();
        }
        Some(Flow {
            ends,
            bytes: bytes.int(row).filter(|&bytes| bytes > 0)? as u64,
            start: start.number(row).map(|micros| micros / 1e6),
            is_sampled: weight.number(row) > Some(1.0),
        })
    };
    (0..table.rows()).filter_map(flow).collect()
}

fn of_table(table: &Table) -> Result<Vec<Flow>> {
    let column = |name: &str| {
        table
            .column(&columns::resolve(table, name)?)
            .context("a column has gone")
    };
    let texts = |name: &str| column(name).map(Column::to_texts);
    let (sources, sinks, bytes) = (texts("src")?, texts("dst")?, column("bytes")?);
    let racks = ["src_rack", "dst_rack"].map(|name| texts(name).ok());
    let times = filter::time_column(table)
        .or_else(|| TIME_NAMES.into_iter().find_map(|name| column(name).ok()));
    let weight = Cells::of(table, "weight");
    let flow = |row: usize| {
        let host = |names: &Texts, racks: &Option<Texts>| {
            let name = names
                .get(row)
                .with_context(|| format!("row {} lacks its src or its dst", row + 1))?;
            anyhow::Ok((
                name.to_owned(),
                racks
                    .as_ref()
                    .and_then(|racks| racks.get(row))
                    .map(str::to_owned),
            ))
        };
        // One word makes a column text, and the fault is that word's.
        let size = bytes.number(row).or_else(|| bytes.text(row)?.parse().ok());
        let Some(size) = size.filter(|size| (1.0..1e18).contains(size)) else {
            bail!(
                "row {} has {:?} bytes, and sizes are positive numbers",
                row + 1,
                bytes.get(row).to_string()
            );
        };
        let start = times.map(|times| match times.get(row) {
            Value::Time(micros) => Ok(micros as f64 / 1e6),
            cell => times
                .number(row)
                .filter(|seconds| seconds.is_finite())
                .with_context(|| {
                    format!(
                        "row {} starts at {:?}, which is neither a time nor seconds",
                        row + 1,
                        cell.to_string()
                    )
                }),
        });
        Ok(Flow {
            ends: [host(&sources, &racks[0])?, host(&sinks, &racks[1])?],
            bytes: size.round() as u64,
            start: start.transpose()?,
            is_sampled: weight.number(row) > Some(1.0),
        })
    };
    (0..table.rows()).map(flow).collect()
}

#[derive(Default)]
struct Gatherer {
    hosts: HashMap<String, usize>,
    positions: HashMap<(usize, usize), usize>,
    pairs: Vec<Pair>,
    sampled: usize,
}

impl Gatherer {
    fn add(&mut self, flow: Flow) {
        let [source, sink] = flow.ends.each_ref().map(|(name, _)| {
            let next = self.hosts.len();
            self.hosts
                .get(name)
                .copied()
                .unwrap_or_else(|| *self.hosts.entry(name.clone()).or_insert(next))
        });
        let position = *self.positions.entry((source, sink)).or_insert_with(|| {
            let ends = Ends {
                source,
                sink,
                in_one_rack: share_a_rack(&flow.ends),
            };
            self.pairs.push(Pair {
                ends,
                sizes: Vec::new(),
                starts: Vec::new(),
            });
            self.pairs.len() - 1
        });
        self.pairs[position].sizes.push(flow.bytes);
        self.pairs[position].starts.extend(flow.start);
        self.sampled += usize::from(flow.is_sampled);
    }

    fn finish(mut self) -> Vec<Pair> {
        if self.sampled > 0 {
            present::warn(&[format!(
                "{} flows were sampled, so the sequences have gaps: sizes will be right, and their order and intervals will not. Record with --sample 1",
                count(self.sampled as f64)
            )]);
        }
        for pair in &mut self.pairs {
            if pair.starts.len() < pair.sizes.len() {
                pair.starts.clear();
                continue;
            }
            let mut flows: Vec<(f64, u64)> = pair
                .starts
                .iter()
                .copied()
                .zip(pair.sizes.iter().copied())
                .collect();
            flows.sort_by(|one, other| one.0.total_cmp(&other.0));
            (pair.starts, pair.sizes) = flows.into_iter().unzip();
        }
        self.pairs
    }
}

/// By their racks' names, or else by their /24 or /64.
fn share_a_rack([(one, one_rack), (other, other_rack)]: &[Host; 2]) -> Option<bool> {
    let subnet = |name: &str| match name.parse().ok()? {
        IpAddr::V4(address) => Some(u64::from(address.to_bits() >> 8)),
        IpAddr::V6(address) => Some((address.to_bits() >> 64) as u64),
    };
    let named = one_rack
        .as_ref()
        .zip(other_rack.as_ref())
        .map(|(one, other)| one == other);
    named.or_else(|| Some(subnet(one)? == subnet(other)?))
}
