//! Range queries against Prometheus's HTTP API.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::BufReader,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use narrows_causal::Series;
use serde::Deserialize;
use ureq::{
    Agent,
    http::Uri,
    tls::{RootCerts, TlsConfig},
};

use super::{Clock, MOST_SERIES, SECOND_US, Source, cli::CausalOptions};
use crate::present::{self, count};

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

/// A source for each query. `of_rpcs` is the time that the records span.
pub fn read(
    url: &str,
    options: &CausalOptions,
    of_rpcs: Option<(i64, i64)>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Source>> {
    let server = Server::new(url)?;
    // Prometheus counts whole milliseconds.
    let step = options.step.unwrap_or(USUAL_STEP_US) / 1_000 * 1_000;
    let last = options
        .read
        .until
        .or(of_rpcs.map(|span| span.1))
        .unwrap_or(Timestamp::now().as_microsecond());
    let first = options
        .read
        .since
        .or(of_rpcs.map(|span| span.0))
        .unwrap_or(last - USUAL_SPAN_US);
    ensure!(
        first < last,
        "the time to query ends before it starts: check --since and --until"
    );
    let (first, last) = (first.div_euclid(step), last.div_euclid(step));
    ensure!(
        last - first <= MOST_STEPS,
        "the time to query is over {MOST_STEPS} steps: take a longer --step"
    );

    let ask = |text: &str| -> Result<Source> {
        let (name, query) = split_name(text);
        let mut found = Found::new();
        for start in (first..=last).step_by(POINTS_A_QUERY as usize) {
            let end = last.min(start + POINTS_A_QUERY - 1);
            present::note(&format!(
                "... querying {query}: {} of {} times",
                count((end - first + 1) as f64),
                count((last - first + 1) as f64)
            ));
            for Samples { metric, values } in
                server.range(query, [start * step, end * step, step], warnings)?
            {
                let point = |(seconds, value): (f64, String)| {
                    Some(((seconds * 1e3).round() as i64 * 1_000, value.parse().ok()?))
                };
                found
                    .entry(metric)
                    .or_default()
                    .extend(values.into_iter().filter_map(point));
            }
            ensure!(
                found.len() <= MOST_SERIES
                    && found.values().map(Vec::len).sum::<usize>() <= MOST_SAMPLES,
                "{query} gives over {MOST_SERIES} series or {MOST_SAMPLES} samples: pick one host, as in --query '{{instance=\"web1:9100\"}}'"
            );
        }
        let [first, last] = [first, last].map(|slot| Timestamp::from_microsecond(slot * step));
        ensure!(
            !found.is_empty(),
            "{query} gives no series from {} to {}",
            first?,
            last?
        );
        drop_repeats(&mut found);
        Ok(Source {
            name: server.shown.clone(),
            clock: Clock::Calendar,
            series: named(found, name, query),
        })
    };
    let queries = options
        .queries
        .iter()
        .map(String::as_str)
        .chain(options.queries.is_empty().then_some(NODE_METRICS));
    let sources: Result<Vec<Source>> = queries.map(ask).collect();
    let mut sources =
        sources.with_context(|| format!("cannot query Prometheus at {}", server.shown))?;
    // Queries may overlap.
    let mut seen = BTreeSet::new();
    sources.iter_mut().for_each(|source| {
        source
            .series
            .retain(|series| seen.insert(series.name.clone()))
    });
    warnings.dedup();
    Ok(sources)
}

struct Server {
    agent: Agent,
    url: String,
    /// Without a user and password.
    shown: String,
}

impl Server {
    fn new(url: &str) -> Result<Self> {
        const EXPECTED: &str = "--prometheus takes a URL such as http://localhost:9090";
        let uri: Uri = url.parse().ok().context(EXPECTED)?;
        let scheme = uri
            .scheme_str()
            .filter(|scheme| ["http", "https"].contains(scheme))
            .context(EXPECTED)?;
        let authority = uri.authority().context(EXPECTED)?.as_str();
        let host = authority
            .rsplit_once('@')
            .map_or(authority, |(_, host)| host);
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
            url: format!("{scheme}://{authority}{path}/api/v1/query_range"),
            shown: format!("{scheme}://{host}{path}"),
        })
    }

    fn range(
        &self,
        query: &str,
        times_us: [i64; 3],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Samples>> {
        let [start, end, step] = times_us.map(|micros| format!("{:.3}", micros as f64 / 1e6));
        let request = self.agent.get(&self.url).query_pairs([
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", &step),
        ]);
        let response = request.call().context("it cannot be reached")?;
        let status = response.status();
        match serde_json::from_reader(BufReader::new(response.into_body().into_reader())) {
            Ok(Answer {
                error: Some(error), ..
            }) => bail!("it refuses {query}: {error}"),
            Ok(Answer {
                data: Some(matrix),
                warnings: own,
                ..
            }) => {
                warnings.extend(own);
                Ok(matrix.result)
            }
            Err(error) if error.is_io() => Err(error).context("its answer was cut off"),
            _ => bail!("it answers {status}, and not as Prometheus's API does"),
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

/// As `name{label="value"}`, with only the labels that tell a name's series apart.
fn named(found: Found, given: Option<&str>, query: &str) -> Vec<Series> {
    let mut families = BTreeMap::<String, Vec<(Labels, Vec<(i64, f64)>)>>::new();
    for (labels, points) in found {
        let name = given
            .or(labels.get("__name__").map(String::as_str))
            .unwrap_or(query);
        families
            .entry(name.to_owned())
            .or_default()
            .push((labels, points));
    }
    let mut series = Vec::new();
    for (name, family) in families {
        let is_shared = |label: &String, value: &String| {
            family
                .iter()
                .all(|(labels, _)| labels.get(label) == Some(value))
        };
        let spell = |(labels, _): &(Labels, _)| {
            let own = labels
                .iter()
                .filter(|(label, value)| !is_shared(label, value));
            match own
                .map(|(label, value)| format!("{label}={value:?}"))
                .collect::<Vec<_>>()
                .join(",")
                .as_str()
            {
                "" => name.clone(),
                labels => format!("{name}{{{labels}}}"),
            }
        };
        let names: Vec<String> = family.iter().map(spell).collect();
        series.extend(
            names
                .into_iter()
                .zip(family)
                .map(|(name, (_, points))| Series { name, points }),
        );
    }
    series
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
