//! Range queries against Prometheus's HTTP API.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::BufReader,
    sync::Arc,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::{
    Agent,
    http::Uri,
    tls::{RootCerts, TlsConfig},
};

use crate::{error::Result, progress::Progress, time::TimeRange};

const SECOND_US: i64 = 1_000_000;

const NODE_METRICS: &str = r#"{__name__=~"node_.+"}"#;
const USUAL_STEP_US: i64 = 15 * SECOND_US;
const USUAL_SPAN_US: i64 = 6 * 3_600 * SECOND_US;

/// Prometheus refuses over 11,000 points a series, and by default 50 million samples a query.
const POINTS_A_QUERY: i64 = 2_000;
const MOST_STEPS: i64 = 1_000_000;
const MOST_SAMPLES: usize = 100_000_000;

/// Of a target with this many moving series, some move at every scrape.
const FEWEST_TO_SEE_SCRAPES: usize = 10;

type Labels = BTreeMap<String, String>;
type Found = BTreeMap<Labels, Vec<(i64, f64)>>;

/// By name and labels: the number of the query that gave a series, and its points.
type Families = BTreeMap<String, BTreeMap<Labels, (usize, Vec<(i64, f64)>)>>;

#[derive(Deserialize)]
struct Answer {
    data: Option<Matrix>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Samples>,
}

#[derive(Deserialize)]
struct Samples {
    metric: Labels,
    /// A native histogram has none.
    #[serde(default)]
    values: Vec<(f64, String)>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    #[error("--prometheus takes a URL such as http://localhost:9090")]
    Url,
    #[error("the time to query ends before it starts: check --since and --until")]
    Backwards,
    #[error("the time to query is over {MOST_STEPS} steps: take a longer --step")]
    TooManySteps,
    #[error(
        "{query} gives over {most_series} series or {MOST_SAMPLES} samples: pick one host, as in --query '{{instance=\"web1:9100\"}}'"
    )]
    TooLarge { query: String, most_series: usize },
    #[error("{query} gives no series {times}")]
    NoSeries { query: String, times: TimeRange },
    #[error("two queries give different series the name {0}: put another NAME= before one")]
    SameName(String),
    #[error("it cannot be reached")]
    Unreachable(#[source] Box<ureq::Error>),
    #[error("it refuses {query}: {reason}")]
    Refused { query: String, reason: String },
    #[error("its answer was cut off")]
    CutOff(#[source] serde_json::Error),
    #[error("it answers {0}, and not as Prometheus's API does")]
    NotPrometheus(ureq::http::StatusCode),
}

pub struct Queries<'a> {
    /// PromQL, each perhaps after `NAME=`. With none, every `node_` metric is asked for.
    pub queries: &'a [String],
    /// By default it ends now, and is six hours long.
    pub time: TimeRange,
    pub step_us: Option<i64>,
    pub most_series: usize,
}

/// A name, and values by their time in microseconds.
pub type Series = (String, Vec<(i64, f64)>);

pub struct Server {
    agent: Agent,
    url: String,
    authorization: Option<String>,
    /// Its URL without a user and password.
    pub shown: String,
}

impl Server {
    pub fn new(url: &str) -> Result<Self, QueryError> {
        let uri: Uri = url.parse().ok().ok_or(QueryError::Url)?;
        let scheme = uri
            .scheme_str()
            .filter(|scheme| ["http", "https"].contains(scheme))
            .ok_or(QueryError::Url)?;
        let authority = uri.authority().ok_or(QueryError::Url)?.as_str();
        let (login, host) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, host)| (Some(login), host));
        let authorization = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let decoded = percent_decode_str(user)
                .chain(*b":")
                .chain(percent_decode_str(password));
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(decoded.collect::<Vec<u8>>())
            )
        });
        let path = uri.path().trim_end_matches('/');
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_global(Some(Duration::from_secs(300)));
        Ok(Self {
            agent: config.build().into(),
            url: format!("{scheme}://{host}{path}/api/v1/query_range"),
            authorization,
            shown: format!("{scheme}://{host}{path}"),
        })
    }

    /// The series of each query. One that an earlier query gave is left out.
    pub fn read(
        &self,
        queries: &Queries<'_>,
        progress: &Progress,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Vec<Series>>, QueryError> {
        let texts = queries.queries.iter().map(String::as_str);
        let texts = texts.chain(queries.queries.is_empty().then_some(NODE_METRICS));
        let mut families = Families::new();
        let (mut count, mut given_names) = (0, BTreeSet::new());
        for (number, text) in texts.enumerate() {
            let (name, query) = split_name(text);
            if let Some(name) = name.filter(|&name| !given_names.insert(name)) {
                return Err(QueryError::SameName(name.to_owned()));
            }
            for (labels, points) in self.query(query, queries, progress, warnings)? {
                let name = name
                    .or(labels.get("__name__").map(String::as_str))
                    .unwrap_or(query);
                match families.entry(name.to_owned()).or_default().get(&labels) {
                    // Queries may overlap. But `up` and `up offset 1h` have the same name and labels too.
                    Some((_, known)) if agree(known, &points) => {}
                    Some(_) => return Err(QueryError::SameName(name.to_owned())),
                    None => drop(
                        families
                            .entry(name.to_owned())
                            .or_default()
                            .insert(labels, (number, points)),
                    ),
                }
            }
            count += 1;
        }
        warnings.dedup();
        let mut by_query = vec![Vec::new(); count];
        named(families).for_each(|(number, series)| by_query[number].push(series));
        Ok(by_query)
    }

    fn query(
        &self,
        query: &str,
        queries: &Queries<'_>,
        progress: &Progress,
        warnings: &mut Vec<String>,
    ) -> Result<Found, QueryError> {
        // Prometheus counts whole milliseconds.
        let step = (queries.step_us.unwrap_or(USUAL_STEP_US) / 1_000).max(1) * 1_000;
        let last = queries
            .time
            .until
            .unwrap_or(Timestamp::now().as_microsecond());
        let first = queries.time.from.unwrap_or(last - USUAL_SPAN_US);
        if first >= last {
            return Err(QueryError::Backwards);
        }
        let (first, last) = (first.div_euclid(step), last.div_euclid(step));
        if last - first > MOST_STEPS {
            return Err(QueryError::TooManySteps);
        }
        let mut found = Found::new();
        for start in (first..=last).step_by(POINTS_A_QUERY as usize) {
            let end = last.min(start + POINTS_A_QUERY - 1);
            progress.count(
                &format!("querying {query}"),
                (start - first) as usize,
                (last - first + 1) as usize,
            );
            for Samples { metric, values } in
                self.range(query, [start * step, end * step, step], warnings)?
            {
                let point = |(seconds, value): (f64, String)| {
                    Some(((seconds * 1e3).round() as i64 * 1_000, value.parse().ok()?))
                };
                found
                    .entry(metric)
                    .or_default()
                    .extend(values.into_iter().filter_map(point));
            }
            if found.len() > queries.most_series
                || found.values().map(Vec::len).sum::<usize>() > MOST_SAMPLES
            {
                return Err(QueryError::TooLarge {
                    query: query.to_owned(),
                    most_series: queries.most_series,
                });
            }
        }
        if found.is_empty() {
            let times = TimeRange {
                from: Some(first * step),
                until: Some(last * step),
            };
            return Err(QueryError::NoSeries {
                query: query.to_owned(),
                times,
            });
        }
        drop_repeats(&mut found);
        Ok(found)
    }

    fn range(
        &self,
        query: &str,
        times_us: [i64; 3],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Samples>, QueryError> {
        let [start, end, step] = times_us.map(|micros| format!("{:.3}", micros as f64 / 1e6));
        let mut request = self.agent.get(&self.url).query_pairs([
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", &step),
        ]);
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = request
            .call()
            .map_err(|error| QueryError::Unreachable(Box::new(error)))?;
        let status = response.status();
        match serde_json::from_reader(BufReader::new(response.into_body().into_reader())) {
            Ok(Answer {
                error: Some(error), ..
            }) => Err(QueryError::Refused {
                query: query.to_owned(),
                reason: error,
            }),
            Ok(Answer {
                data: Some(matrix),
                warnings: own,
                ..
            }) => {
                warnings.extend(own);
                Ok(matrix.result)
            }
            Err(error) if error.is_io() => Err(QueryError::CutOff(error)),
            _ => Err(QueryError::NotPrometheus(status)),
        }
    }
}

/// PromQL has no `=` straight after a name, but for `==`.
fn split_name(text: &str) -> (Option<&str>, &str) {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|letter| letter.is_alphanumeric() || letter == '_')
    };
    match text.split_once('=') {
        Some((name, query)) if is_name(name) && !query.starts_with('=') => (Some(name), query),
        _ => (None, text),
    }
}

/// Between scrapes, and for minutes after a target's last, Prometheus repeats the latest values.
fn drop_repeats(found: &mut Found) {
    let target = |labels: &Labels| ["job", "instance"].map(|name| labels.get(name).cloned());
    let mut targets = BTreeMap::<_, (usize, BTreeSet<i64>)>::new();
    for (labels, points) in found.iter() {
        let moves = points
            .windows(2)
            .filter(|pair| pair[0].1.to_bits() != pair[1].1.to_bits());
        let mut times = moves.map(|pair| pair[1].0).peekable();
        let (moving, scrapes) = targets.entry(target(labels)).or_default();
        *moving += usize::from(times.peek().is_some());
        scrapes.extend(times);
    }
    for (labels, points) in found {
        if let (FEWEST_TO_SEE_SCRAPES.., scrapes) = &targets[&target(labels)] {
            points.retain(|(time, _)| scrapes.contains(time));
        }
    }
}

/// Whether two series have the same value wherever both have one.
fn agree(one: &[(i64, f64)], other: &[(i64, f64)]) -> bool {
    one.iter().all(|&(time, value)| {
        let same_time = other.binary_search_by_key(&time, |point| point.0).ok();
        same_time.is_none_or(|index| other[index].1.to_bits() == value.to_bits())
    })
}

/// As `name{label="value"}`, with only the labels that tell a name's series apart. Each comes with its query's number.
fn named(families: Families) -> impl Iterator<Item = (usize, Series)> {
    families.into_iter().flat_map(|(name, family)| {
        let mut shared = family.keys().next().cloned().unwrap_or_default();
        shared.retain(|label, value| family.keys().all(|labels| labels.get(label) == Some(value)));
        family.into_iter().map(move |(labels, (number, points))| {
            let own = labels
                .iter()
                .filter(|&(label, _)| !shared.contains_key(label));
            let own: Vec<String> = own
                .map(|(label, value)| format!("{label}={value:?}"))
                .collect();
            let name = if own.is_empty() {
                name.clone()
            } else {
                format!("{name}{{{}}}", own.join(","))
            };
            (number, (name, points))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_from_a_comparison_and_a_label() {
        assert_eq!(
            split_name("busy=rate(cpu{mode=\"user\"}[1m])"),
            (Some("busy"), "rate(cpu{mode=\"user\"}[1m])")
        );
        for query in ["up==1", "up{job=\"node\"}", "up >= 1"] {
            assert_eq!(split_name(query), (None, query));
        }
    }
}
