//! Time series for a causal map, from tables, Prometheus and RPC records, and the map in words.

pub mod cli;
pub mod findings;
pub mod groups;
mod prometheus;
mod rpcs;
mod tables;
pub mod written;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use narrows_causal::{Error, Grid, Series};

use self::cli::CausalOptions;
use crate::{input::Input, present};

/// Pairs of them are compared before `--max-metrics` applies.
const MOST_SERIES: usize = 5_000;

const SECOND_US: i64 = 1_000_000;

/// What the times of a source's points are. All count microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Calendar,
    /// From some start of their own.
    Elapsed,
    /// A second stands for a row.
    Rows,
}

/// One table's series, or one query's.
struct Source {
    name: String,
    clock: Clock,
    series: Vec<Series>,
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

pub fn gather(options: &CausalOptions) -> Result<Gathered> {
    let mut input = Input::default();
    let (mut sources, unused) = tables::read(&options.inputs, &options.read, &mut input)?;
    let records = match options.rpcs.is_empty() {
        true => None,
        false => Some(rpcs::open(&options.rpcs, &options.read, &unused)?),
    };
    if let (Some(condition), None) = (unused.first(), &records) {
        bail!("--where {condition} names a column that no table has");
    }
    if let Some(url) = &options.prometheus {
        let span = records.as_ref().and_then(|records| records.span);
        sources.extend(prometheus::read(url, options, span, &mut input.warnings)?);
    }
    present::warn(&input.warnings);

    let clock = common_clock(&sources, records.is_some(), options.step.is_some())?;
    let mut names: Vec<String> = sources.iter().map(|source| source.name.clone()).collect();
    let mut tables = without_clashes(sources)?;
    let grid = match (Grid::of(&tables), options.step) {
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
            return Err(Error::TooFewRows(1)).context(format!("cannot map {}", names.join(", ")));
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
        ensure!(series.len() < count, "--ignore {text:?} matches no metric");
    }
    ensure!(
        series.len() <= MOST_SERIES,
        "there are {} series, and the limit is {MOST_SERIES}: narrow them with --query or --ignore",
        series.len()
    );
    let mut seen = BTreeSet::new();
    if let Some(twin) = series.iter().find(|series| !seen.insert(&series.name)) {
        bail!("two metrics are named {:?}: rename one", twin.name);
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

fn common_clock(sources: &[Source], has_rpcs: bool, has_step: bool) -> Result<Clock> {
    let clocks = sources.iter().map(|source| source.clock);
    let clocks: Vec<Clock> = clocks.chain(has_rpcs.then_some(Clock::Calendar)).collect();
    for source in sources {
        let name = &source.name;
        match source.clock {
            Clock::Rows if clocks.len() > 1 || has_step => {
                bail!("{name} has no column of times, so it takes no --step and no other input")
            }
            Clock::Elapsed if clocks.contains(&Clock::Calendar) => {
                bail!(
                    "the times in {name} are not dates, so they cannot be matched with the other input's"
                )
            }
            _ => (),
        }
    }
    clocks.first().copied().context("there is nothing to read")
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
fn without_clashes(sources: Vec<Source>) -> Result<Vec<Vec<Series>>> {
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
                Some(_) if is_prefixed => bail!("{} is given twice", source.name),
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

fn ensure_overlap(tables: &[Vec<Series>], rpcs: Option<(i64, i64)>) -> Result<()> {
    let all = tables.iter().filter_map(|table| span(table));
    let metrics = all.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    let spell = |(first, last): (i64, i64)| -> Result<String> {
        let [first, last] = [first, last].map(jiff::Timestamp::from_microsecond);
        Ok(format!("from {:.0} to {:.0}", first?, last?))
    };
    match metrics.zip(rpcs) {
        Some((metrics, rpcs)) if metrics.1 < rpcs.0 || rpcs.1 < metrics.0 => bail!(
            "the metrics are {}, and the RPCs {}: they share no time. A time without a zone is UTC",
            spell(metrics)?,
            spell(rpcs)?
        ),
        _ => Ok(()),
    }
}

/// The metric of this name in any letter case, or else the only one whose name holds it.
pub fn resolve(series: &[Series], wanted: &str) -> Result<String> {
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
        Some(several) => bail!("--target {wanted:?} could be any of {}", list(several)),
        None => bail!(
            "there is no metric {wanted:?}; the input has {}",
            list(&those(&|_| true))
        ),
    }
}
