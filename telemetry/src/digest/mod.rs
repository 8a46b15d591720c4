//! Digests (thesis 6.1.4 and 7.1.3): one row for each minute, set of categories
//! and size class, with a t-digest of each metric and the summed time budget.
//!
//! ```text
//! records or tables ─ Digester ─ Digest ─ Writer ─ .digests ─ Reader ─ Digest ─ tabulate
//! ```
//!
//! A group may be written more than once: an RPC can end long after its minute,
//! and an agent can restart within one. [`Digester::merge`] makes them one again.

mod digester;
mod file;
mod tdigest;

use serde::{Deserialize, Serialize};

pub use self::{
    digester::Digester,
    file::{EXTENSION, Encoder, Reader, SIGNATURE, Writer},
    tdigest::TDigest,
};
use crate::{
    budget::Constraint,
    cause::Cause,
    schema::{self, Purpose},
    table::{Column, Table},
};

pub const MINUTE_US: i64 = 60_000_000;

/// Stands for the values of a category that found no room.
pub const OTHER: &str = "(other)";

/// These decide what a row's numbers mean, so every digest has them and none is
/// ever [`OTHER`]. Of the flags, only `setup` and `gave-up` are kept.
const FIXED: [&str; 6] = ["host", "role", "size_class", "kind", "outcome", "flags"];

/// Of the two ports only the server's is kept, since a client's is a matter of chance.
const DEFAULT_CATEGORIES: [&str; 14] = [
    "process",
    "unit",
    "container",
    "container_name",
    "pod",
    "pod_namespace",
    "local_addr",
    "local_port",
    "remote_addr",
    "remote_port",
    "dscp",
    "congestion_control",
    "peer_host",
    "peer_process",
];

/// The columns whose values a [`Digest`] holds, in its order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub categories: Vec<String>,
    pub metrics: Vec<String>,
}

impl Layout {
    /// Groups by these as well as by host, role, size class, kind, outcome and flags.
    /// It digests every delay, rate and volume: of those with a spread within one
    /// RPC, the median. The parts of the set-up and the causes are digested where they are not zero.
    pub fn by<'a>(categories: impl IntoIterator<Item = &'a str>) -> Self {
        let specs = schema::columns().iter();
        let metrics = specs.filter(|spec| spec.about.is_digested && spec.is_main());
        let metrics = metrics.map(|spec| spec.name.as_str());
        let setup = Constraint::ALL.map(Constraint::setup_column);
        let causes = Cause::ALL.map(Cause::column);
        let layout = Self {
            categories: FIXED.map(str::to_owned).into(),
            metrics: metrics
                .map(str::to_owned)
                .chain(setup)
                .chain(causes)
                .collect(),
        };
        layout.and_by(categories)
    }

    pub fn and_by<'a>(mut self, categories: impl IntoIterator<Item = &'a str>) -> Self {
        for name in categories {
            if self.category(name).is_none() {
                self.categories.push(name.to_owned());
            }
        }
        self
    }

    pub fn category(&self, name: &str) -> Option<usize> {
        self.categories.iter().position(|known| known == name)
    }

    pub fn metric(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|known| known == name)
    }

    /// The same, or the nearest that digests from before that metric have.
    pub fn metric_or_stand_in(&self, name: &str) -> Option<usize> {
        self.metric(name).or_else(|| self.metric(stand_in(name)?))
    }
}

fn stand_in(metric: &str) -> Option<&'static str> {
    (metric == "latency_us").then_some("duration_us")
}

impl Default for Layout {
    fn default() -> Self {
        Self::by(DEFAULT_CATEGORIES)
    }
}

/// One group's RPCs that started in one minute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// The minute's start, in microseconds since 1970, UTC.
    pub minute_us: i64,
    pub categories: Vec<Option<String>>,
    /// How many rows went in, and how many RPCs they stand for.
    pub rows: u64,
    pub weight: f64,
    /// Weighted sums, in the order of [`Constraint::ALL`].
    pub budget_us: [f64; Constraint::COUNT],
    pub metrics: Vec<TDigest>,
}

/// Whether it is a part of the latency, and so mostly zero.
fn is_part(metric: &str) -> bool {
    schema::column(metric).is_some_and(|spec| spec.purpose == Purpose::Budget)
}

/// The column in which [`tabulate`] puts a percentile, such as `duration_us_p95`.
pub fn percentile_column(metric: &str, percentile: u8) -> String {
    format!("{metric}_p{percentile}")
}

/// Digests as a table that reads like one of rows: `weight` counts RPCs, and each
/// metric and part of the budget has its mean under its own name. `rows` and the
/// percentiles are added.
pub fn tabulate(layout: &Layout, digests: &[Digest], percentiles: &[u8]) -> Table {
    let floats = |get: &dyn Fn(&Digest) -> Option<f64>| {
        let values = digests.iter().map(|digest| get(digest).unwrap_or(f64::NAN));
        Column::Float(values.collect())
    };
    let mut table = Table::with_rows(digests.len());
    let minutes = digests.iter().map(|digest| Some(digest.minute_us));
    table.set("start", Column::Time(minutes.collect()));
    for (index, name) in layout.categories.iter().enumerate() {
        let values = digests.iter().map(|each| each.categories[index].as_deref());
        let column = match schema::record_column(name).map(schema::ColumnSpec::empty) {
            Some(Column::Int(_)) => Column::Int(values.map(|text| text?.parse().ok()).collect()),
            _ => Column::Text(values.collect()),
        };
        table.set(name, column);
    }
    let rows = digests.iter().map(|digest| digest.rows.try_into().ok());
    table.set("rows", Column::Int(rows.collect()));
    table.set("weight", floats(&|digest| Some(digest.weight)));
    let leading = |digest: &Digest| Some(Constraint::leading(&digest.budget_us).name());
    table.set(
        "constraint",
        Column::Text(digests.iter().map(leading).collect()),
    );
    for (index, constraint) in Constraint::ALL.into_iter().enumerate() {
        let mean = floats(&|digest| Some(digest.budget_us[index] / digest.weight));
        table.set(&constraint.column(), mean);
    }
    let causes = Cause::ALL.map(|cause| layout.metric(&cause.column()));
    if causes.iter().any(Option::is_some) {
        let leading = |digest: &Digest| {
            let sums = causes.map(|index| index.map_or(0.0, |index| digest.metrics[index].sum()));
            Some(Cause::leading(&sums).name())
        };
        table.set(
            schema::CAUSE,
            Column::Text(digests.iter().map(leading).collect()),
        );
    }
    for (index, name) in layout.metrics.iter().enumerate() {
        if is_part(name) {
            table.set(
                name,
                floats(&|digest| Some(digest.metrics[index].sum() / digest.weight)),
            );
            continue;
        }
        table.set(name, floats(&|digest| digest.metrics[index].mean()));
        for &percentile in percentiles {
            let share = f64::from(percentile) / 100.0;
            let values = floats(&|digest| digest.metrics[index].quantile(share));
            table.set(&percentile_column(name, percentile), values);
        }
    }
    table
}
