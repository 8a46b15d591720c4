//! Reads the agent's files.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use narrows_telemetry::{
    budget::RULES_VERSION,
    file::{Block, HostRecord, Reader, Reading},
    schema,
    table::{Column, Table},
};

use super::{Input, Sink};

/// The agents' periodic records, each with its host and its run.
#[derive(Default)]
pub struct HostRecords(Vec<(String, u64, HostRecord)>);

impl HostRecords {
    fn readings(&self) -> impl Iterator<Item = (&str, u64, i64, &Reading)> + Clone {
        self.0.iter().flat_map(|(host, run, record)| {
            record
                .readings
                .iter()
                .map(move |reading| (host.as_str(), *run, record.time_us, reading))
        })
    }

    pub(super) fn loss_warnings(&self) -> Vec<String> {
        // Counts are cumulative within a run.
        let mut losses = BTreeMap::<(&str, u64, &str), u64>::new();
        for (host, run, _, reading) in self.readings().filter(|(.., reading)| reading.value > 0) {
            if let Some(kind) = reading.metric.strip_prefix(Reading::LOST) {
                let count = losses.entry((host, run, kind)).or_default();
                *count = reading.value.max(*count);
            }
        }
        let describe = |((host, _, kind), count): ((&str, u64, &str), u64)| {
            let (what, why) = kind.split_once('_').unwrap_or((kind, ""));
            format!(
                "the agent on {host} lost {count} {what} ({}), so some RPCs are missing",
                why.replace('_', " ")
            )
        };
        losses.into_iter().map(describe).collect()
    }

    /// How long a cgroup was throttled while it was recorded, in microseconds.
    pub fn throttled_us(&self, host: &str, cgroup: &str) -> u64 {
        let is_wanted =
            |reading: &Reading| reading.metric == Reading::THROTTLED && reading.subject == cgroup;
        let own = self
            .readings()
            .filter(|&(own_host, .., reading)| own_host == host && is_wanted(reading));
        let values = own.map(|(.., reading)| reading.value);
        values.clone().max().unwrap_or_default() - values.min().unwrap_or_default()
    }

    pub fn to_table(&self) -> Table {
        let readings = self.readings();
        let mut table = Table::with_rows(readings.clone().count());
        table.set(
            "time",
            Column::Time(readings.clone().map(|(_, _, time, _)| Some(time)).collect()),
        );
        table.set(
            "host",
            Column::Text(readings.clone().map(|(host, ..)| Some(host)).collect()),
        );
        table.set(
            "metric",
            Column::Text(
                readings
                    .clone()
                    .map(|(.., reading)| Some(&reading.metric))
                    .collect(),
            ),
        );
        table.set(
            "subject",
            Column::Text(
                readings
                    .clone()
                    .map(|(.., reading)| Some(&reading.subject))
                    .collect(),
            ),
        );
        table.set(
            "value",
            Column::Int(
                readings
                    .map(|(.., reading)| reading.value.try_into().ok())
                    .collect(),
            ),
        );
        table
    }
}

pub(super) fn other_rules(version: u32) -> Option<String> {
    (version != RULES_VERSION).then(|| format!("its time was charged by version {version} of the rules, and this release has {RULES_VERSION}"))
}

pub fn read(path: &Path, bytes: &[u8], input: &mut Input, sink: Sink<'_>) -> Result<()> {
    let reader = Reader::new(bytes)?;
    let origin = reader.origin().clone();
    let mut warn = |problem: String| {
        input
            .warnings
            .push(format!("{}: {problem}", path.display()))
    };
    other_rules(reader.rules_version())
        .into_iter()
        .for_each(&mut warn);
    // A recording with no rows still has its columns.
    sink(schema::tabulate(&origin.host, &[]))?;
    for block in reader {
        match block {
            Block::Rows(rows) => sink(rows)?,
            Block::Host(record) => {
                input
                    .host_records
                    .0
                    .push((origin.host.clone(), origin.run, record))
            }
            Block::Damaged { offset, len } => {
                warn(format!("skipped {len} damaged bytes at offset {offset}"))
            }
            Block::TornTail { len } => {
                warn(format!(
                    "skipped its last {len} bytes, a block that is damaged or still being written"
                ));
            }
        }
    }
    Ok(())
}
