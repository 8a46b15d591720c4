//! The agents' periodic records of themselves and their hosts.

use std::collections::BTreeMap;

use narrows_telemetry::{
    file::{HostRecord, Origin, Reading},
    table::{Column, Ints, Table, Texts},
};

/// What a model needs of them, which does not grow with the length of a recording.
#[derive(Default)]
pub struct HostRecords {
    /// By host, run and kind. Counts are cumulative within a run.
    losses: BTreeMap<(String, u64, String), u64>,
    /// The least and the greatest reading, by host and cgroup.
    throttled: BTreeMap<(String, String), (u64, u64)>,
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
            } else if metric == Reading::THROTTLED {
                let range = self
                    .throttled
                    .entry((origin.host.clone(), subject))
                    .or_insert((value, value));
                *range = (range.0.min(value), range.1.max(value));
            }
        }
    }

    pub(super) fn loss_warnings(&self) -> Vec<String> {
        let describe = |((host, _, kind), count): (&(String, u64, String), &u64)| {
            let (what, why) = kind.split_once('_').unwrap_or((kind, ""));
            format!(
                "the agent on {host} lost {count} {what} ({}), so some RPCs are missing",
                why.replace('_', " ")
            )
        };
        self.losses.iter().map(describe).collect()
    }

    /// How long a cgroup was throttled while it was recorded, in microseconds.
    pub fn throttled_us(&self, host: &str, cgroup: &str) -> u64 {
        let range = self.throttled.get(&(host.to_owned(), cgroup.to_owned()));
        range.map_or(0, |(least, greatest)| greatest - least)
    }
}

/// A row for each reading.
pub(super) fn tabulate(host: &str, time_us: i64, readings: &[Reading]) -> Table {
    let mut table = Table::with_rows(readings.len());
    let texts = |get: fn(&Reading) -> &String| {
        Column::Text(readings.iter().map(|reading| Some(get(reading))).collect())
    };
    table.set(
        "time",
        Column::Time(Ints::repeat(Some(time_us), readings.len())),
    );
    table.set(
        "host",
        Column::Text(Texts::repeat(Some(host), readings.len())),
    );
    table.set("metric", texts(|reading| &reading.metric));
    table.set("subject", texts(|reading| &reading.subject));
    table.set(
        "value",
        Column::Int(
            readings
                .iter()
                .map(|reading| reading.value.try_into().ok())
                .collect(),
        ),
    );
    table
}
