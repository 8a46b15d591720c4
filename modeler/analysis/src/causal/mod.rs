//! Time series for a causal map, from tables, Prometheus and RPC records, and the map in words.

mod error;
pub mod findings;
mod metric_group;
mod rpcs;
mod source;
mod tables;

use std::{collections::BTreeSet, path::PathBuf};

use narrows_causal::{Grid, Series};
use narrows_data::{
    ReadOptions,
    input::Input,
    prometheus::{Queries, Server},
    time::TimeRange,
};

use self::source::{SECOND_US, Source};
pub use self::{error::CausalError, metric_group::MetricGroup, source::Clock};
use crate::error::Result;

/// Pairs of them are compared before `--max-metrics` applies.
const MOST_SERIES: usize = 5_000;

/// Where series come from.
#[derive(Clone, Debug, Default)]
pub struct GatherOptions {
    /// With a row for each time and a column for each metric.
    pub tables: Vec<PathBuf>,
    /// Records, for their RPCs' rate, latency and time by constraint.
    pub rpcs: Vec<PathBuf>,
    /// A Prometheus server's URL, and what to ask it.
    pub prometheus: Option<String>,
    pub queries: Vec<String>,
    /// The time between rows. By default, that of the input that was read least often.
    pub step_us: Option<i64>,
    /// Leaves out the metrics whose names hold one of these.
    pub ignore: Vec<String>,
    pub read: ReadOptions,
}

pub struct Gathered {
    pub series: Vec<Series>,
    /// The names of those that are known to be effects, in stages.
    pub outcomes: Vec<Vec<String>>,
    pub grid: Grid,
    pub clock: Clock,
    /// What they were read from, fit to be shown.
    pub sources: Vec<String>,
    /// The files, and what the user should know.
    pub input: Input,
}

pub fn gather(options: &GatherOptions) -> Result<Gathered, CausalError> {
    let mut input = Input::default();
    let (mut sources, unused) = tables::read(&options.tables, &options.read, &mut input)?;
    let records = match options.rpcs.is_empty() {
        true => None,
        false => Some(rpcs::open(&options.rpcs, &options.read, &unused)?),
    };
    if let (Some(condition), None) = (unused.first(), &records) {
        return Err(CausalError::UnusedCondition(condition.to_string()));
    }
    if let Some(url) = &options.prometheus {
        let span = records.as_ref().and_then(|records| records.span);
        sources.extend(query(url, options, span, &mut input.warnings)?);
    }

    let clock = common_clock(&sources, records.is_some(), options.step_us.is_some())?;
    let mut names: Vec<String> = sources.iter().map(|source| source.name.clone()).collect();
    let mut tables = without_clashes(sources)?;
    let grid = match (Grid::of(&tables), options.step_us) {
        (own, Some(step)) => Grid {
            origin: own.map_or(0, |own| own.origin),
            step,
        },
        (Some(own), None) => own,
        (None, None) if tables.is_empty() => Grid {
            origin: 0,
            step: SECOND_US,
        },
        (None, None) => {
            return Err(
                CausalError::from(narrows_causal::Error::TooFewRows(1)).within(names.join(", "))
            );
        }
    };
    let outcomes = if records.is_some() {
        rpcs::outcomes()
    } else {
        Vec::new()
    };
    if let Some(records) = records {
        ensure_overlap(&tables, records.span)?;
        tables.push(rpcs::series(&records, grid)?);
        names.extend(options.rpcs.iter().map(|path| path.display().to_string()));
        input.files.extend(records.input.files);
        input.warnings.extend(records.input.warnings);
    }

    let mut series: Vec<Series> = tables.into_iter().flatten().collect();
    for text in &options.ignore {
        let (count, part) = (series.len(), text.to_lowercase());
        series.retain(|series| !series.name.to_lowercase().contains(&part));
        if series.len() == count {
            return Err(CausalError::UnusedIgnore(text.clone()));
        }
    }
    if series.len() > MOST_SERIES {
        return Err(CausalError::TooManySeries {
            series: series.len(),
            limit: MOST_SERIES,
        });
    }
    let mut seen = BTreeSet::new();
    if let Some(twin) = series.iter().find(|series| !seen.insert(&series.name)) {
        return Err(CausalError::SameName(twin.name.clone()));
    }
    names.dedup();
    Ok(Gathered {
        series,
        outcomes,
        grid,
        clock,
        sources: names,
        input,
    })
}

/// A source for each query. `of_rpcs` is the time that the records span.
fn query(
    url: &str,
    options: &GatherOptions,
    of_rpcs: Option<(i64, i64)>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Source>, CausalError> {
    let server = Server::new(url).map_err(CausalError::Url)?;
    let TimeRange { from, until } = options.read.time;
    let queries = Queries {
        queries: &options.queries,
        time: TimeRange {
            from: from.or(of_rpcs.map(|span| span.0)),
            until: until.or(of_rpcs.map(|span| span.1)),
        },
        step_us: options.step_us,
        most_series: MOST_SERIES,
    };
    let answers = server.read(&queries, &options.read.progress, warnings);
    let answers = answers.map_err(|source| CausalError::Prometheus {
        server: server.shown.clone(),
        source,
    })?;
    let source = |answer: Vec<(String, Vec<(i64, f64)>)>| Source {
        name: server.shown.clone(),
        clock: Clock::Calendar,
        series: answer
            .into_iter()
            .map(|(name, points)| Series { name, points })
            .collect(),
    };
    Ok(answers.into_iter().map(source).collect())
}

fn common_clock(sources: &[Source], has_rpcs: bool, has_step: bool) -> Result<Clock, CausalError> {
    let clocks = sources.iter().map(|source| source.clock);
    let clocks: Vec<Clock> = clocks.chain(has_rpcs.then_some(Clock::Calendar)).collect();
    for source in sources {
        let name = &source.name;
        match source.clock {
            Clock::Rows if clocks.len() > 1 || has_step => {
                return Err(CausalError::NoTimes(name.clone()));
            }
            Clock::Elapsed if clocks.contains(&Clock::Calendar) => {
                return Err(CausalError::NotDates(name.clone()));
            }
            _ => (),
        }
    }
    clocks.first().copied().ok_or(CausalError::NoInput)
}

fn span(series: &[Series]) -> Option<(i64, i64)> {
    let times = || {
        series.iter().flat_map(|series| {
            series
                .points
                .first()
                .into_iter()
                .chain(series.points.last())
        })
    };
    times()
        .map(|point| point.0)
        .min()
        .zip(times().map(|point| point.0).max())
}

/// Tables of different times continue each other's series. Where two have one metric at
/// the same time, as two hosts' would, each of their series is named for its table.
fn without_clashes(sources: Vec<Source>) -> Result<Vec<Vec<Series>>, CausalError> {
    let spans: Vec<_> = sources
        .iter()
        .map(|source| span(&source.series).unwrap_or_default())
        .collect();
    let names = |source: &Source| {
        source
            .series
            .iter()
            .map(|series| series.name.clone())
            .collect()
    };
    let names: Vec<BTreeSet<String>> = sources.iter().map(names).collect();
    let clashes = |one: usize| {
        let meets = |other: usize| spans[one].0 < spans[other].1 && spans[other].0 < spans[one].1;
        (0..spans.len())
            .any(|other| other != one && meets(other) && !names[one].is_disjoint(&names[other]))
    };
    let mut tables: Vec<Vec<Series>> = Vec::new();
    let mut places = foldhash::HashMap::<String, (usize, usize)>::default();
    for (index, source) in sources.into_iter().enumerate() {
        tables.push(Vec::new());
        let is_prefixed = clashes(index);
        for mut series in source.series {
            if is_prefixed {
                series.name = format!("{}: {}", source.name, series.name);
            }
            match places.get(&series.name) {
                Some(_) if is_prefixed => return Err(CausalError::GivenTwice(source.name)),
                Some(&(table, place)) => tables[table][place].points.append(&mut series.points),
                None => {
                    places.insert(series.name.clone(), (index, tables[index].len()));
                    tables[index].push(series);
                }
            }
        }
    }
    for series in tables.iter_mut().flatten() {
        series.points.sort_by_key(|&(time, _)| time);
    }
    Ok(tables)
}

fn ensure_overlap(tables: &[Vec<Series>], rpcs: Option<(i64, i64)>) -> Result<(), CausalError> {
    let all = tables.iter().filter_map(|table| span(table));
    let metrics = all.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    let range = |(first, last): (i64, i64)| TimeRange {
        from: Some(first),
        until: Some(last),
    };
    match metrics.zip(rpcs) {
        Some((metrics, rpcs)) if metrics.1 < rpcs.0 || rpcs.1 < metrics.0 => {
            Err(CausalError::NoOverlap {
                metrics: range(metrics),
                rpcs: range(rpcs),
            })
        }
        _ => Ok(()),
    }
}

/// The metric of this name in any letter case, or else the only one whose name holds it.
pub fn resolve(series: &[Series], wanted: &str) -> Result<String, CausalError> {
    const SHOWN: usize = 8;
    let lower = wanted.trim().to_lowercase();
    let those = |is_meant: &dyn Fn(&str) -> bool| -> Vec<&str> {
        series
            .iter()
            .map(|series| series.name.as_str())
            .filter(|name| is_meant(name))
            .collect()
    };
    let list = |names: &[&str]| match names.split_at_checked(SHOWN) {
        Some((first, [_, ..])) => format!("{}, ...", first.join(", ")),
        _ => names.join(", "),
    };
    let tries = [
        those(&|name| name == wanted),
        those(&|name| name.to_lowercase() == lower),
        those(&|name| name.to_lowercase().contains(&lower)),
    ];
    match tries
        .iter()
        .find(|names| !names.is_empty())
        .map(Vec::as_slice)
    {
        Some([only]) => Ok((*only).to_owned()),
        Some(several) => Err(CausalError::AmbiguousTarget {
            wanted: wanted.to_owned(),
            names: list(several),
        }),
        None => Err(CausalError::NoTarget {
            wanted: wanted.to_owned(),
            names: list(&those(&|_| true)),
        }),
    }
}
