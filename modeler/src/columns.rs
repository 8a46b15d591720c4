//! What each column of a table is: a metric of some kind, a category, or neither.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use narrows_telemetry::{
    schema::{self, Purpose},
    table::{Column, Table},
};
use serde::{Deserialize, Serialize};

use crate::{
    cli::FitOptions,
    digests,
    rows::{Budgets, LATENCY},
    stream::sample::BOOST,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Latency,
    Rate,
    Volume,
    /// A number that may be a feature, of no known kind.
    Other,
    /// A size or a count: it describes blobs, and never shapes them.
    #[value(skip)]
    Context,
    Category,
    Ignored,
}

impl Kind {
    pub fn may_be_feature(self) -> bool {
        matches!(
            self,
            Self::Latency | Self::Rate | Self::Volume | Self::Other
        )
    }
}

/// Words in an analyst's column names, in the order in which they decide.
#[rustfmt::skip]
const HINTS: [(Kind, &[&str]); 6] = [
    (Kind::Ignored, &["id", "index", "timestamp", "epoch", "seq", "unnamed"]),
    (Kind::Category, &["port", "label", "class", "cluster", "group", "state", "code", "status"]),
    (Kind::Rate, &["rate", "throughput", "goodput", "bandwidth", "bps", "kbps", "mbps", "gbps"]),
    (Kind::Latency, &["rtt", "srtt", "rto", "latency", "lat", "delay", "duration", "wait", "time", "ns", "us", "ms"]),
    (Kind::Volume, &["cwnd", "wnd", "window", "flight", "inflight", "unacked", "volume"]),
    (Kind::Context, &["size", "bytes", "length", "segs", "cross"]),
];

#[derive(Clone, Debug)]
pub struct Columns {
    /// Every numeric column that is worth describing, with its kind.
    pub metrics: Vec<(String, Kind)>,
    pub categories: Vec<String>,
    /// The features that the user asked for, if any.
    pub features: Vec<String>,
    /// The table holds Narrows's own records, whose units are known.
    pub are_records: bool,
    /// Or digests of them.
    pub are_digests: bool,
}

impl Columns {
    pub fn of(table: &Table, options: &FitOptions) -> Result<Self> {
        let resolve_all = |names: &[String]| {
            names
                .iter()
                .map(|name| resolve(table, name))
                .collect::<Result<Vec<_>>>()
        };
        let (features, categories) = (
            resolve_all(&options.features)?,
            resolve_all(&options.categories)?,
        );
        let mut corrections = Vec::new();
        for (name, kind) in &options.kinds {
            corrections.push((resolve(table, name)?, *kind));
        }
        let mut columns = Self {
            metrics: Vec::new(),
            categories: categories.clone(),
            features: Vec::new(),
            are_records: Budgets::of(table).is_present(),
            are_digests: digests::are_in(table),
        };
        for (name, column) in table.columns() {
            let correction = corrections.iter().rfind(|(corrected, _)| corrected == name);
            let is_named = |names: &[String]| names.iter().any(|named| named == name);
            let kind = match correction.map_or_else(
                || guess(name, column, columns.are_digests),
                |&(_, kind)| kind,
            ) {
                kind if is_named(&features) && !kind.may_be_feature() => Kind::Other,
                _ if is_named(&categories) && !is_named(&features) => Kind::Category,
                kind => kind,
            };
            let is_numeric = matches!(column, Column::Int(_) | Column::Float(_));
            match kind {
                Kind::Ignored => {}
                Kind::Category if categories.is_empty() => columns.categories.push(name.to_owned()),
                Kind::Category => {}
                _ => {
                    ensure!(
                        is_numeric,
                        "column {name:?} does not hold numbers, so it cannot be a metric"
                    );
                    columns.metrics.push((name.to_owned(), kind));
                }
            }
            if is_named(&features) {
                columns.features.push(name.to_owned());
            }
        }
        ensure!(
            columns
                .metrics
                .iter()
                .any(|(_, kind)| kind.may_be_feature()),
            "no column holds a delay, a rate or another metric; name the ones to model with --features"
        );
        Ok(columns)
    }

    /// The column that says how long a row took.
    pub fn main_latency(&self) -> Option<&str> {
        let latencies = self
            .metrics
            .iter()
            .filter(|(_, kind)| *kind == Kind::Latency);
        best_latency(latencies.map(|(name, _)| name.as_str()), self.are_records)
    }
}

/// The column that says how long a row took, judged by names alone.
pub fn likely_latency(table: &Table) -> Option<&str> {
    let columns: Vec<(&str, &Column)> = table.columns().collect();
    let latencies = columns
        .iter()
        .filter(|(name, column)| guess(name, column, false) == Kind::Latency);
    best_latency(
        latencies.map(|&(name, _)| name),
        Budgets::of(table).is_present(),
    )
}

fn best_latency<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    are_records: bool,
) -> Option<&'a str> {
    let has_word = |name: &str, wanted: &str| words(name).iter().any(|word| word == wanted);
    let by_word = |wanted: &str| names.clone().find(|name| has_word(name, wanted));
    let best = ["duration", "latency", "rtt"].into_iter().find_map(by_word);
    let own = names.clone().find(|&name| are_records && name == LATENCY);
    own.or(best).or(names.next())
}

/// The table's own spelling of a column that the user named.
pub fn resolve(table: &Table, wanted: &str) -> Result<String> {
    let names = || table.columns().map(|(name, _)| name);
    let found = names()
        .find(|&name| name == wanted)
        .or_else(|| names().find(|name| name.eq_ignore_ascii_case(wanted.trim())));
    if let Some(name) = found {
        return Ok(name.to_owned());
    }
    const SHOWN: usize = 12;
    let start: String = wanted.to_lowercase().chars().take(3).collect();
    let mut like: Vec<&str> = names().collect();
    like.sort_by_key(|name| !name.to_lowercase().contains(&start));
    let more = if like.len() > SHOWN { ", ..." } else { "" };
    like.truncate(SHOWN);
    bail!(
        "there is no column {wanted:?}; the input has {}{more}",
        like.join(", ")
    )
}

fn guess(name: &str, column: &Column, are_digests: bool) -> Kind {
    let percentile = digests::percentile_of(name).filter(|_| are_digests);
    if percentile.is_some_and(|(_, percentile)| !digests::FEATURE_PERCENTILES.contains(&percentile))
    {
        return Kind::Ignored;
    }
    let declared = schema::column(name)
        .or(percentile.map(|(metric, _)| metric))
        .or_else(|| schema::column(name.strip_prefix(schema::PEER_PREFIX)?));
    match (declared.map(|spec| spec.purpose), column) {
        (Some(Purpose::Identity | Purpose::Budget), _) | (_, Column::Time(_)) => Kind::Ignored,
        (Some(Purpose::Category), _) | (_, Column::Text(_)) => Kind::Category,
        (Some(Purpose::Delay), _) => Kind::Latency,
        (Some(Purpose::Rate), _) => Kind::Rate,
        (Some(Purpose::Volume), _) => Kind::Volume,
        (Some(Purpose::Context), _) => Kind::Context,
        (None, _) if name == "blob" || name == BOOST => Kind::Ignored,
        (None, _) if are_digests && name == "rows" => Kind::Ignored,
        (None, _) => {
            let words = words(name);
            let is_hinted =
                |hints: &[&str]| words.iter().any(|word| hints.contains(&word.as_str()));
            // Fractions are measurements, whatever their column is called.
            let fits = |kind: Kind| matches!(column, Column::Int(_)) || kind != Kind::Category;
            let hinted = HINTS
                .into_iter()
                .find(|&(kind, hints)| fits(kind) && is_hinted(hints));
            hinted.map_or(Kind::Other, |(kind, _)| kind)
        }
    }
}

/// The lower-case words of `min_rtt`, `MinRTT` or `RTTVar`.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let is_lower = |at: Option<usize>| {
            at.and_then(|at| letters.get(at))
                .is_some_and(|near| near.is_lowercase())
        };
        if letter.is_uppercase() && (is_lower(index.checked_sub(1)) || is_lower(Some(index + 1))) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    spaced
        .split(|letter: char| !letter.is_alphabetic())
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_guessed_from_tcp_info_and_snake_case_names() {
        let ints = Column::Int([Some(1)].into_iter().collect());
        let expected = [
            ("MinRTT", Kind::Latency),
            ("RTTVar", Kind::Latency),
            ("DeliveryRate", Kind::Rate),
            ("SndCwnd", Kind::Volume),
            ("BytesAcked", Kind::Context),
            ("bytes_per_ms_rate", Kind::Rate),
            ("CAState", Kind::Category),
            ("request_id", Kind::Ignored),
            ("x3", Kind::Other),
        ];
        for (name, kind) in expected {
            assert_eq!(guess(name, &ints, false), kind, "{name}");
        }
    }
}
