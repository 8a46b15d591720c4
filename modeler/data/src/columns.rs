//! What each column of a table is: a metric of some kind, a category, or neither.

use narrows_telemetry::schema::{self, Purpose};
use polars_core::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use crate::{
    digests,
    error::{Error, Result},
    rows::{BOOST, Budgets, LATENCY},
    table::{self, Cells, Type},
    units,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Latency,
    Rate,
    Volume,
    /// A number that may be a feature, of no known kind.
    Other,
    /// A size or a count: it describes blobs, and never shapes them.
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

/// Corrections to what is guessed from the columns' names and types.
#[derive(Clone, Debug, Default)]
pub struct ColumnOptions {
    /// The columns to fit on. By default they are chosen from the data.
    pub features: Vec<String>,
    /// The columns to describe blobs by. By default, every category.
    pub categories: Vec<String>,
    pub kinds: Vec<(String, Kind)>,
}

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
    pub fn of(table: &DataFrame, options: &ColumnOptions) -> Result<Self> {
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
        for (name, column) in table::columns(table) {
            let correction = corrections.iter().rfind(|(corrected, _)| corrected == name);
            let is_named = |names: &[String]| names.iter().any(|named| named == name);
            let kind = match correction.map_or_else(
                || match schema::record_column(name).filter(|_| columns.are_records) {
                    Some(spec) if spec.purpose == Purpose::Category => Kind::Category,
                    Some(_) if schema::OF_SERVICES.contains(&name) => Kind::Ignored,
                    Some(_) if name == schema::STREAM && column.holds() == Some(Type::Int) => {
                        Kind::Ignored
                    }
                    _ => guess(name, column.holds(), columns.are_digests),
                },
                |&(_, kind)| kind,
            ) {
                kind if is_named(&features) && !kind.may_be_feature() => Kind::Other,
                _ if is_named(&categories) && !is_named(&features) => Kind::Category,
                kind => kind,
            };
            let is_numeric = column.holds().is_some_and(Type::is_number);
            match kind {
                Kind::Ignored => {}
                Kind::Category if categories.is_empty() => columns.categories.push(name.to_owned()),
                Kind::Category => {}
                _ if is_numeric => columns.metrics.push((name.to_owned(), kind)),
                _ => return Err(Error::NotAMetric(name.to_owned())),
            }
            if is_named(&features) {
                columns.features.push(name.to_owned());
            }
        }
        match columns
            .metrics
            .iter()
            .any(|(_, kind)| kind.may_be_feature())
        {
            true => Ok(columns),
            false => Err(Error::NoMetrics),
        }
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
pub fn likely_latency(table: &DataFrame) -> Option<&str> {
    let columns: Vec<(&str, Cells<'_>)> = table::columns(table).collect();
    let latencies = columns
        .iter()
        .filter(|(name, column)| guess(name, column.holds(), false) == Kind::Latency);
    best_latency(
        latencies.map(|&(name, _)| name),
        Budgets::of(table).is_present(),
    )
}

fn best_latency<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    are_records: bool,
) -> Option<&'a str> {
    let has_word = |name: &str, wanted: &str| units::words(name).iter().any(|word| word == wanted);
    let by_word = |wanted: &str| names.clone().find(|name| has_word(name, wanted));
    let best = ["duration", "latency", "rtt"].into_iter().find_map(by_word);
    let own = names.clone().find(|&name| are_records && name == LATENCY);
    own.or(best).or(names.next())
}

/// The table's own spelling of a column that the user named.
pub fn resolve(table: &DataFrame, wanted: &str) -> Result<String> {
    let names = || table::columns(table).map(|(name, _)| name);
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
    if like.len() > SHOWN {
        like.splice(SHOWN.., ["..."]);
    }
    Err(Error::NoColumn {
        wanted: wanted.to_owned(),
        nearest: like.into_iter().map(str::to_owned).collect(),
    })
}

fn guess(name: &str, holds: Option<Type>, are_digests: bool) -> Kind {
    let percentile = digests::percentile_of(name).filter(|_| are_digests);
    if percentile.is_some_and(|(_, percentile)| !digests::FEATURE_PERCENTILES.contains(&percentile))
    {
        return Kind::Ignored;
    }
    let declared = schema::column(name)
        .or(percentile.map(|(metric, _)| metric))
        .or_else(|| schema::column(name.strip_prefix(schema::PEER_PREFIX)?));
    match (declared.map(|spec| spec.purpose), holds) {
        (Some(Purpose::Identity | Purpose::Budget), _) | (_, Some(Type::Time)) => Kind::Ignored,
        (Some(Purpose::Category), _) | (_, Some(Type::Text)) => Kind::Category,
        (Some(Purpose::Delay), _) => Kind::Latency,
        (Some(Purpose::Rate), _) => Kind::Rate,
        (Some(Purpose::Volume), _) => Kind::Volume,
        (Some(Purpose::Context), _) => Kind::Context,
        (None, _) if name == "blob" || name == BOOST => Kind::Ignored,
        (None, _) if are_digests && name == "rows" => Kind::Ignored,
        (None, _) => {
            let words = units::words(name);
            let is_hinted =
                |hints: &[&str]| words.iter().any(|word| hints.contains(&word.as_str()));
            // Fractions are measurements, whatever their column is called.
            let fits = |kind: Kind| holds == Some(Type::Int) || kind != Kind::Category;
            let hinted = HINTS
                .into_iter()
                .find(|&(kind, hints)| fits(kind) && is_hinted(hints));
            hinted.map_or(Kind::Other, |(kind, _)| kind)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_guessed_from_tcp_info_and_snake_case_names() {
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
            assert_eq!(guess(name, Some(Type::Int), false), kind, "{name}");
        }
    }
}
