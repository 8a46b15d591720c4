//! The user's own sizes: a CDF, or a trace of flows.
//!
//! `narrows export` reads them, so they may be in any form that it takes.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use narrows_telemetry::schema::TIME_NAMES;

use super::rows::Rows;
use crate::{nginx::OBJECT_BYTES, sizes::Cdf};

/// Sizes in order, each with its second if the trace has times.
pub type Flows = Vec<(Option<f64>, u64)>;

/// The columns `bytes` and `cdf`. Shares may end at 1, at 100, or anywhere else.
pub fn cdf(path: &Path) -> Result<Cdf> {
    let rows = Rows::read(path)?;
    let read = || {
        let mut points: Vec<(f64, f64)> = numbers(&rows, "bytes")?
            .into_iter()
            .zip(numbers(&rows, "cdf")?)
            .collect();
        let falls = points
            .array_windows()
            .position(|[one, next]| next.0 < one.0 || next.1 < one.1);
        ensure!(
            falls.is_none(),
            "sizes and shares must rise, and row {} falls",
            falls.unwrap_or_default() + 2
        );
        let (first, last) = points
            .first()
            .zip(points.last())
            .context("it has no rows")?;
        ensure!(last.1 > 0.0, "every share is zero");
        points.insert(0, (first.0, 0.0));
        Ok(Cdf(points))
    };
    read().with_context(|| format!("cannot use {} as a CDF", path.display()))
}

/// The columns `src`, `dst`, `bytes` and perhaps `start`, by server and client. A
/// name that is none of these hosts' is dealt to one of them in turn.
pub fn trace(
    path: &Path,
    servers: &[String],
    clients: &[String],
) -> Result<BTreeMap<(String, String), Flows>> {
    let rows = Rows::read(path)?;
    let read = || {
        let (sources, sinks) = (deal(&rows, "src", servers)?, deal(&rows, "dst", clients)?);
        // Days are too coarse to put flows in order.
        let starts = TIME_NAMES
            .into_iter()
            .find(|&name| name != "date" && rows.has(name))
            .map(|name| seconds(&rows, name))
            .transpose()?;
        let mut pairs = BTreeMap::<_, Flows>::new();
        for (row, bytes) in numbers(&rows, "bytes")?.into_iter().enumerate() {
            ensure!(
                (1.0..=OBJECT_BYTES as f64).contains(&bytes),
                "row {} has {bytes} bytes, and a reply has from 1 to {OBJECT_BYTES}",
                row + 1
            );
            let flow = (starts.as_ref().map(|starts| starts[row]), bytes as u64);
            pairs
                .entry((sources[row].clone(), sinks[row].clone()))
                .or_default()
                .push(flow);
        }
        ensure!(!pairs.is_empty(), "it has no rows");
        pairs.values_mut().for_each(|flows| {
            flows.sort_by(|one, other| one.0.unwrap_or(0.0).total_cmp(&other.0.unwrap_or(0.0)))
        });
        Ok(pairs)
    };
    read().with_context(|| format!("cannot use {} as a trace", path.display()))
}

fn cells<'a, T>(
    rows: &'a Rows,
    name: &str,
    what: &str,
    parse: impl Fn(&'a str) -> Option<T>,
) -> Result<Vec<T>> {
    ensure!(rows.has(name), "it has no column `{name}`");
    let cell = |row: usize| {
        let text = rows.text(row, name);
        parse(text).with_context(|| {
            format!(
                "row {} has {text:?} under `{name}`, which is not {what}",
                row + 1
            )
        })
    };
    (0..rows.len()).map(cell).collect()
}

fn numbers(rows: &Rows, name: &str) -> Result<Vec<f64>> {
    cells(rows, name, "a number from zero up", |text| {
        text.parse()
            .ok()
            .filter(|number: &f64| (0.0..f64::INFINITY).contains(number))
    })
}

/// From the earliest.
fn seconds(rows: &Rows, name: &str) -> Result<Vec<f64>> {
    let as_time = |text: &str| {
        Some(
            text.parse::<jiff::Timestamp>()
                .ok()?
                .as_duration()
                .as_secs_f64(),
        )
    };
    let as_number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    let starts = cells(rows, name, "seconds or a time", |text| {
        as_number(text).or_else(|| as_time(text))
    })?;
    let earliest = starts.iter().copied().fold(f64::INFINITY, f64::min);
    Ok(starts.into_iter().map(|start| start - earliest).collect())
}

fn deal<'a>(rows: &Rows, name: &str, hosts: &'a [String]) -> Result<Vec<&'a String>> {
    let mut dealt = BTreeMap::new();
    let names = cells(rows, name, "a name", |text| {
        Some(text).filter(|text| !text.is_empty())
    })?;
    let host = |name| {
        let next = &hosts[dealt.len() % hosts.len()];
        hosts
            .iter()
            .find(|host| *host == name)
            .unwrap_or_else(|| dealt.entry(name).or_insert(next))
    };
    Ok(names.into_iter().map(host).collect())
}
