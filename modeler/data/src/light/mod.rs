//! Has detailed rows stand for the light rows that are like them.
//!
//! A light row has an RPC's times and sizes, and nothing of what it waited for. Where RPCs of the same
//! service, class and latency were detailed at about that time, its weight moves to them. Counts stay
//! as they were, and latencies within a step. Any other light row stays. It is `unknown`, unless it lies
//! [`between`] two detailed rows that agree.

mod between;
mod overflow;
mod unpaired;

use foldhash::HashMap;
use narrows_telemetry::{
    assembler::Bucket,
    cause::Cause,
    record::{Flags, Tier},
    schema,
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::{CauseTimes, LATENCY, Sorts},
    table::{self, Cells, Texts, Type},
    time::TimeRange,
};

/// Each pass has a length of time, and says whether rows must have the same peer.
const PASSES: [(i64, bool); 4] = [
    (10_000_000, true),
    (60_000_000, true),
    (10_000_000, false),
    WIDEST,
];
const WIDEST: (i64, bool) = (60_000_000, false);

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
struct Class<'a> {
    names: [Option<&'a str>; NAMES.len()],
    port: Option<i64>,
    peer: Option<&'a str>,
    flags: Flags,
    latency: Bucket,
    is_mostly_service: bool,
    slice: i64,
}

/// What becomes of each row.
struct Fates {
    weights: Vec<i64>,
    /// Whether its weight is a count, rather than an estimate.
    are_counts: Vec<bool>,
    merged: Vec<usize>,
    /// Light rows that stay, each with the detailed row whose causes it takes.
    explained: Vec<(usize, usize)>,
}

/// Rows outside `time` are left alone.
pub fn merge(table: &mut DataFrame, time: TimeRange) {
    overflow::spread(table);
    let tier = Cells::of(table, schema::TIER);
    let is_light = |&row: &usize| tier.text(row) == Some(Tier::Light.name());
    let has_light = tier.is_present() && (0..table.height()).any(|row| is_light(&row));
    if !has_light || Cells::of(table, "weight").holds() != Some(Type::Int) {
        return;
    }
    let [start, weight] = ["start", "weight"].map(|name| Cells::of(table, name));
    let takes_part = |&row: &usize| {
        weight.int(row) > Some(0) && start.int(row).is_some_and(|at| time.meets(at, at))
    };
    let unpaired = unpaired::joined_rows(table);
    let (light, detailed): (Vec<usize>, Vec<usize>) = (0..table.height())
        .filter(takes_part)
        .partition(|row| is_light(row) || unpaired.contains_key(row));
    let fates = Fates::of(table, light, &detailed, &unpaired);

    let sorts = Sorts::of(table);
    let flags = |row: usize| {
        let mut flags = sorts.flags(row);
        flags.set(
            Flags::POOLED,
            fates.are_counts[row] && fates.weights[row] > 1,
        );
        Some(flags)
    };
    let flags = table::categorical("flags", &Texts::from_keys((0..table.height()).map(flags)));
    table::set(table, flags);
    table::set(
        table,
        table::ints("weight", fates.weights.into_iter().map(Some)),
    );
    between::copy_shares(table, &fates.explained);
    table::remove_rows(table, &fates.merged);
}

/// The weighted time of the light rows that have no cause, and of all rows.
pub fn time_us(table: &DataFrame) -> [f64; 2] {
    let ([tier, weight], sorts) = (
        [schema::TIER, "weight"].map(|name| Cells::of(table, name)),
        Sorts::of(table),
    );
    let (causes, mut sums) = (CauseTimes::of(table), [0.0; 2]);
    for row in 0..table.height() {
        let time_us = weight.number(row).unwrap_or(1.0) * sorts.time_us(row);
        let is_light = tier.text(row) == Some(Tier::Light.name());
        sums[0] += time_us * f64::from(is_light && causes.leading(row) == Cause::Unknown);
        sums[1] += time_us;
    }
    sums
}

impl Fates {
    /// Each row in `seen_as` is classed by the ends of the row that it gives.
    fn of(
        table: &DataFrame,
        mut light: Vec<usize>,
        detailed: &[usize],
        seen_as: &HashMap<usize, usize>,
    ) -> Self {
        let sorts = Sorts::of(table);
        let names = NAMES.map(|name| Cells::of(table, name));
        let [
            start,
            weight,
            latency,
            service,
            peer,
            local_port,
            remote_port,
        ] = [
            "start",
            "weight",
            LATENCY,
            "service_time_us",
            "remote_addr",
            "local_port",
            "remote_port",
        ]
        .map(|name| Cells::of(table, name));
        let service_share = |row: usize| {
            service.number(row).unwrap_or_default() / latency.number(row).unwrap_or_default()
        };
        let first = start.span().map_or(0, |(first, _)| first);
        let class = |row: usize, (slice_us, by_peer): (i64, bool)| {
            let end = seen_as.get(&row).copied().unwrap_or(row);
            let port = if sorts.is_client(end) {
                remote_port
            } else {
                local_port
            };
            Class {
                names: std::array::from_fn(|index| {
                    names[index].text(if index < OF_THE_END { end } else { row })
                }),
                port: port.int(end),
                peer: peer.text(end).filter(|_| by_peer || sorts.is_client(end)),
                flags: sorts.flags(row) & (Flags::SETUP | Flags::GAVE_UP),
                latency: Bucket::of(latency.int(row).unwrap_or_default().unsigned_abs()),
                is_mostly_service: service_share(row) > 0.5,
                slice: start.int(row).unwrap_or_default().saturating_sub(first) / slice_us,
            }
        };
        let is_pooled = |row: usize| sorts.flags(row).contains(Flags::POOLED);
        let weights = Vec::from_iter((0..table.height()).map(|row| weight.int(row).unwrap_or(1)));
        let mut fates = Self {
            are_counts: (0..table.height())
                .map(|row| weights[row] == 1 || is_pooled(row))
                .collect(),
            weights,
            merged: Vec::new(),
            explained: Vec::new(),
        };
        for pass in PASSES {
            // The light rows and the detailed ones of each class.
            let mut classes = HashMap::<Class<'_>, [Vec<usize>; 2]>::default();
            let may_move =
                |&mut row: &mut usize| pass.1 || is_pooled(row) || service_share(row) >= IN_SERVER;
            for row in light.extract_if(.., may_move) {
                classes.entry(class(row, pass)).or_default()[0].push(row);
            }
            for &row in detailed {
                if let Some([_, alike]) = classes.get_mut(&class(row, pass)) {
                    alike.push(row);
                }
            }
            for [givers, takers] in classes.into_values() {
                match takers.is_empty() {
                    true => light.extend(givers),
                    false => fates.give(&givers, &takers),
                }
            }
        }

        // A rate is over the time from a service's first row to its last, so those stay, with no weight.
        let mut ends = HashMap::<_, [(Option<i64>, usize); 2]>::default();
        for &row in &fates.merged {
            let (own, Class { names, port, .. }) = ((start.int(row), row), class(row, WIDEST));
            let [first, last] = ends.entry((names, port)).or_insert([own; 2]);
            (*first, *last) = (own.min(*first), own.max(*last));
        }
        ends.into_values()
            .flatten()
            .for_each(|(_, row)| fates.weights[row] = 0);
        fates.merged.retain(|&row| fates.weights[row] > 0);

        let mut classes = HashMap::<Class<'_>, [Vec<usize>; 2]>::default();
        for (tier, rows) in [&light[..], detailed].into_iter().enumerate() {
            for &row in rows.iter().filter(|&&row| service_share(row) >= IN_SERVER) {
                let class = Class {
                    latency: Bucket::of(0),
                    ..class(row, WIDEST)
                };
                classes.entry(class).or_default()[tier].push(row);
            }
        }
        for [light, detailed] in classes.into_values().filter(|[light, _]| !light.is_empty()) {
            fates
                .explained
                .extend(between::pairs(table, &light, detailed));
        }
        fates
    }

    fn give(&mut self, givers: &[usize], takers: &[usize]) {
        let total = givers
            .iter()
            .fold(0, |sum: i64, &row| sum.saturating_add(self.weights[row]));
        let is_count = givers.iter().all(|&row| self.are_counts[row]);
        let (each, rest) = (total / takers.len() as i64, total % takers.len() as i64);
        for (index, &row) in (0..).zip(takers) {
            self.weights[row] = self.weights[row].saturating_add(each + i64::from(index < rest));
            self.are_counts[row] &= is_count;
        }
        self.merged.extend(givers);
    }
}
