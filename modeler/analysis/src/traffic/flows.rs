//! From records or a table of flows to each pair's sizes and times.

use std::net::IpAddr;

use foldhash::HashMap;
use narrows_data::{
    DataFrame, Rows, columns, digests,
    rows::Sorts,
    table::{self, Cells, Texts, Value},
    time,
};
use narrows_telemetry::schema::TIME_NAMES;
use narrows_traffic::{Ends, FEWEST_PAIRS, Pair};
use rand::{SeedableRng, seq::SliceRandom};
use rand_xoshiro::Xoshiro256Plus;

use super::error::TrafficError;
use crate::error::Result;

/// A host's name, and its rack if that is known.
type Host = (String, Option<String>);

struct Flow {
    ends: [Host; 2],
    bytes: u64,
    start: Option<f64>,
    is_sampled: bool,
}

/// Which side of each recorded RPC is a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Responses,
    Requests,
}

pub struct Flows {
    /// In order of first appearance, with their flows in order of time, or else of rows.
    pub pairs: Vec<Pair>,
    /// How many flows were sampled, which leaves gaps in their sequences.
    pub sampled: usize,
}

impl Flows {
    pub fn of(rows: &Rows, direction: Direction) -> Result<Self, TrafficError> {
        let mut gatherer = Gatherer::default();
        let of_batch = |table: DataFrame| match table::has(&table, "response_bytes") {
            _ if digests::are_in(&table) => Err(TrafficError::Digests),
            true => Ok(of_records(&table, direction)),
            false => of_table(&table),
        };
        rows.for_each("gathering flows", of_batch, |flows| {
            flows.into_iter().for_each(|flow| gatherer.add(flow));
            Ok(())
        })?;
        match gatherer.pairs.is_empty() {
            true => Err(TrafficError::NoFlows),
            false => Ok(Self {
                sampled: gatherer.sampled,
                pairs: gatherer.finish(),
            }),
        }
    }
}

/// Takes a fifth of the usable pairs away, to score a model of the others on.
pub fn hold_out(pairs: &mut Vec<Pair>, seed: u64) -> Result<Vec<Pair>, TrafficError> {
    pairs.retain(Pair::is_usable);
    let held = pairs.len() / 5;
    if pairs.len() - held < FEWEST_PAIRS || held == 0 {
        return Err(TrafficError::TooFewPairs {
            pairs: pairs.len(),
            fewest: FEWEST_PAIRS,
        });
    }
    pairs.shuffle(&mut Xoshiro256Plus::seed_from_u64(seed));
    Ok(pairs.split_off(pairs.len() - held))
}

fn of_records(table: &DataFrame, direction: Direction) -> Vec<Flow> {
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
    (0..table.height()).filter_map(flow).collect()
}

fn of_table(table: &DataFrame) -> Result<Vec<Flow>, TrafficError> {
    let column = |name: &str| columns::resolve(table, name).map(|name| Cells::of(table, &name));
    let texts = |name: &str| column(name).map(|cells| cells.to_texts());
    let (sources, sinks, bytes) = (texts("src")?, texts("dst")?, column("bytes")?);
    let racks = ["src_rack", "dst_rack"].map(|name| texts(name).ok());
    // Days are too coarse to put flows in order.
    let is_days = |cells: &Cells<'_>| {
        !cells.is_empty()
            && cells
                .text(0)
                .is_some_and(|text| !text.contains(':') && time::parse_one(text).is_some())
    };
    let named = TIME_NAMES.into_iter().filter_map(|name| column(name).ok());
    let times = table::time_column(table)
        .into_iter()
        .chain(named)
        .find(|cells| !is_days(cells));
    let weight = Cells::of(table, "weight");
    let flow = |row: usize| {
        let host = |names: &Texts, racks: &Option<Texts>| -> Result<Host, TrafficError> {
            let name = names
                .get(row)
                .ok_or(TrafficError::NoHost { row: row + 1 })?;
            let rack = racks.as_ref().and_then(|racks| racks.get(row));
            Ok((name.to_owned(), rack.map(str::to_owned)))
        };
        // One word makes a column text, and the fault is that word's.
        let size = bytes.number(row).or_else(|| bytes.text(row)?.parse().ok());
        let Some(size) = size.filter(|size| (1.0..1e18).contains(size)) else {
            return Err(TrafficError::Size {
                row: row + 1,
                cell: bytes.get(row).to_string(),
            });
        };
        let start = times.map(|times| match times.get(row) {
            Value::Time(micros) => Ok(micros as f64 / 1e6),
            cell => times.number(row).ok_or_else(|| TrafficError::Start {
                row: row + 1,
                cell: cell.to_string(),
            }),
        });
        Ok(Flow {
            ends: [host(&sources, &racks[0])?, host(&sinks, &racks[1])?],
            bytes: size.round() as u64,
            start: start.transpose()?,
            is_sampled: weight.number(row) > Some(1.0),
        })
    };
    (0..table.height()).map(flow).collect()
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
