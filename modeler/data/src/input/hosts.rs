//! The agents' periodic records of themselves and their hosts.

use std::{collections::BTreeMap, ops::Range};

use narrows_telemetry::file::{HostRecord, Origin, Reading};
use polars_core::prelude::DataFrame;

use crate::{format, table};

/// What a model needs of them.
#[derive(Default)]
pub struct HostRecords {
    /// By host, run and kind. Counts are cumulative within a run.
    losses: BTreeMap<(String, u64, String), u64>,
    /// By host and run.
    estimated_us: BTreeMap<(String, u64), u64>,
    /// By host and cgroup.
    throttled: BTreeMap<(String, String), Throttling>,
}

#[derive(Default)]
struct Throttling {
    /// For each run, the time and the value of its latest reading.
    latest: BTreeMap<u64, (i64, u64)>,
    spells: Vec<Spell>,
}

/// The time between two readings of one run, and how much of it a cgroup was throttled for.
pub struct Spell {
    pub times_us: Range<i64>,
    pub throttled_us: u64,
}

impl HostRecords {
    pub(super) fn add(&mut self, origin: &Origin, record: HostRecord) {
        for Reading {
            metric,
            subject,
            value,
        } in record.readings
        {
            if let Some(kind) = metric.strip_prefix(Reading::LOST).filter(|_| value > 0) {
                let count = self
                    .losses
                    .entry((origin.host.clone(), origin.run, kind.to_owned()))
                    .or_default();
                *count = value.max(*count);
            } else if metric == Reading::ESTIMATED && value > 0 {
                let run = (origin.host.clone(), origin.run);
                let time_us = self.estimated_us.entry(run).or_default();
                *time_us = value.max(*time_us);
            } else if metric == Reading::THROTTLED {
                let own = self
                    .throttled
                    .entry((origin.host.clone(), subject))
                    .or_default();
                if let Some((since_us, before)) =
                    own.latest.insert(origin.run, (record.time_us, value))
                    && since_us < record.time_us
                    && before < value
                {
                    own.spells.push(Spell {
                        times_us: since_us..record.time_us,
                        throttled_us: value - before,
                    });
                }
            }
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let describe = |((host, _, kind), count): (&(String, u64, String), &u64)| {
            let (what, why) = kind.split_once('_').unwrap_or((kind, ""));
            format!(
                "the agent on {host} lost {count} {what} ({}), so some RPCs are missing",
                why.replace('_', " ")
            )
        };
        let estimate = |((host, _), &time_us): (&(String, u64), &u64)| {
            format!(
                "the agent on {host} counted RPCs in turns for {}, so counts from then are estimates: raise its --cpu-budget",
                format::quantity("duration_us", time_us as f64)
            )
        };
        let losses = self.losses.iter().map(describe);
        losses
            .chain(self.estimated_us.iter().map(estimate))
            .collect()
    }

    /// Adds another input's throttling, for rows that are put with this one's.
    pub fn append(&mut self, other: Self) {
        for (cgroup, theirs) in other.throttled {
            let spells = &mut self.throttled.entry(cgroup).or_default().spells;
            spells.extend(theirs.spells);
            spells.sort_by_key(|spell| spell.times_us.start);
            spells.dedup_by_key(|spell| spell.times_us.start);
        }
    }

    pub fn throttling(&self, host: &str, cgroup: &str) -> &[Spell] {
        let own = self.throttled.get(&(host.to_owned(), cgroup.to_owned()));
        own.map_or(&[], |own| &own.spells)
    }
}

/// A row for each reading.
pub(super) fn tabulate(host: &str, records: &[HostRecord]) -> DataFrame {
    let rows = || {
        records.iter().flat_map(|record| {
            record
                .readings
                .iter()
                .map(|reading| (record.time_us, reading))
        })
    };
    let columns = [
        table::times("time", rows().map(|(time_us, _)| Some(time_us))),
        table::texts("host", rows().map(|_| Some(host))),
        table::texts("metric", rows().map(|(_, reading)| Some(&reading.metric))),
        table::texts("subject", rows().map(|(_, reading)| Some(&reading.subject))),
        table::ints(
            "value",
            rows().map(|(_, reading)| reading.value.try_into().ok()),
        ),
    ];
    table::from_columns(rows().count(), columns)
}
