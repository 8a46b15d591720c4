//! Wide tables: a row for each time, and a column for each metric.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use narrows_causal::{Error, Series};
use narrows_telemetry::table::{Column, Table};

use super::{Clock, SECOND_US, Source};
use crate::{
    cli::ReadOptions,
    filter::{self, Condition, Filter},
    input::{self, Input},
    rows::Budgets,
};

/// A column of numbers or text holds the times if it has one of these names.
const TIME_NAMES: [&str; 8] = [
    "time",
    "timestamp",
    "ts",
    "date",
    "datetime",
    "epoch",
    "start",
    "t",
];

/// A number from here up is a date: in seconds, this is 1973.
const EARLIEST_DATE: f64 = 1e8;

/// A clock that was set back repeats a few times. More are several hosts' rows.
const MOST_REPEATS: f64 = 0.1;

/// Also gives the conditions whose column no table has.
pub fn read(
    paths: &[PathBuf],
    options: &ReadOptions,
    all: &mut Input,
) -> Result<(Vec<Source>, Vec<Condition>)> {
    let mut unused = options.conditions.clone();
    let mut sources = Vec::new();
    for path in paths {
        let mut table = Table::default();
        let whole = ReadOptions {
            foreign: true,
            ..ReadOptions::default()
        };
        let input = input::read_each(std::slice::from_ref(path), &whole, false, &mut |part| {
            ensure!(
                !Budgets::of(&part).is_present(),
                "it holds RPCs, and not metrics: name it with --rpcs"
            );
            table.append(part);
            Ok(())
        })?;
        all.files.extend(input.files);
        all.warnings.extend(input.warnings);

        let applies =
            |condition: &Condition| table.columns().any(|(name, _)| condition.is_on(name));
        unused.retain(|condition| !applies(condition));
        let conditions = options
            .conditions
            .iter()
            .filter(|condition| applies(condition))
            .cloned()
            .collect();
        let own = ReadOptions {
            conditions,
            ..options.clone()
        };
        let source = source(path, table, &own, &mut all.warnings);
        sources.push(source.with_context(|| format!("cannot map {}", path.display()))?);
    }
    Ok((sources, unused))
}

fn source(
    path: &Path,
    mut table: Table,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) -> Result<Source> {
    ensure!(table.rows() > 0, Error::TooFewRows(0));
    let clock = settle_times(&mut table)?;
    let filter = Filter::new(options);
    filter.check(&table)?;
    filter.apply(&mut table);
    ensure!(
        table.rows() > 0,
        "no row passes --where, --since and --until"
    );

    let mut rows: Vec<(i64, usize)> = match filter::time_column(&table) {
        Some(times) => (0..table.rows())
            .filter_map(|row| Some((times.int(row)?, row)))
            .collect(),
        None => (0..table.rows())
            .map(|row| (row as i64 * SECOND_US, row))
            .collect(),
    };
    rows.sort_unstable();
    let repeats = rows
        .windows(2)
        .filter(|pair| pair[0].0 == pair[1].0)
        .count();
    ensure!(
        repeats as f64 <= MOST_REPEATS * rows.len() as f64,
        "{repeats} rows repeat another's time: give each metric a column, or pick one host's rows with --where"
    );

    let (mut series, mut texts) = (Vec::new(), Vec::new());
    for (name, column) in table.columns() {
        match column {
            Column::Int(_) | Column::Float(_) => {
                let points = rows
                    .iter()
                    .filter_map(|&(time, row)| Some((time, column.number(row)?)));
                series.push(Series {
                    name: name.to_owned(),
                    points: points.collect(),
                });
            }
            Column::Text(_)
                if !options
                    .conditions
                    .iter()
                    .any(|condition| condition.is_on(name)) =>
            {
                texts.push(name)
            }
            _ => (),
        }
    }
    ensure!(
        series.iter().any(|series| !series.points.is_empty()),
        "it has no numeric columns"
    );
    let name = path.display().to_string();
    if !texts.is_empty() {
        warnings.push(format!(
            "{name}: left out the columns that hold text: {}",
            texts.join(", ")
        ));
    }
    if rows.len() < table.rows() {
        warnings.push(format!(
            "{name}: left out {} rows that have no time",
            table.rows() - rows.len()
        ));
    }
    warnings.extend(match clock {
        Clock::Calendar => None,
        Clock::Elapsed => Some(format!(
            "{name}: its times are too small to be dates, and are taken as seconds"
        )),
        Clock::Rows => Some(format!(
            "{name} has no column of times, so its rows are taken as evenly spaced, in order"
        )),
    });
    Ok(Source {
        name,
        clock,
        series,
    })
}

/// Makes a column of times of one that spells them as numbers or as days.
fn settle_times(table: &mut Table) -> Result<Clock> {
    if filter::time_column(table).is_some() {
        return Ok(Clock::Calendar);
    }
    let named = |wanted: &&str| {
        table
            .columns()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
    };
    let Some((name, column)) = TIME_NAMES.iter().find_map(named) else {
        return Ok(Clock::Rows);
    };
    let (clock, times) = match column {
        Column::Text(texts) => {
            let day = |text: &str| match input::parse_time(&format!("{text}T00:00")) {
                Some(time) => Ok(time),
                None => bail!("column {name:?}: {text:?} {}", input::NOT_A_TIME),
            };
            let day = |text: &str| input::parse_time(text).map_or_else(|| day(text), Ok);
            let days = (0..texts.len()).map(|row| texts.get(row).map(day).transpose());
            (Clock::Calendar, days.collect::<Result<Vec<_>>>()?)
        }
        _ => of_numbers(&column.to_floats()),
    };
    let name = name.to_owned();
    table.set(&name, Column::Time(times.into_iter().collect()));
    Ok(clock)
}

/// Their size tells seconds since 1970 from milliseconds, microseconds and nanoseconds.
fn of_numbers(numbers: &[f64]) -> (Clock, Vec<Option<i64>>) {
    let sizes = || {
        numbers
            .iter()
            .filter(|number| number.is_finite())
            .map(|number| number.abs())
    };
    let (least, largest) = (
        sizes().fold(f64::INFINITY, f64::min),
        sizes().fold(0.0, f64::max),
    );
    let thousands = (largest / EARLIEST_DATE).log(1e3).floor().max(0.0);
    let micros = 1e6 / 1e3_f64.powf(thousands);
    let times = numbers
        .iter()
        .map(|number| number.is_finite().then(|| (number * micros).round() as i64));
    (
        if least >= EARLIEST_DATE {
            Clock::Calendar
        } else {
            Clock::Elapsed
        },
        times.collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_known_in_any_unit() {
        for unit in [1.0, 1e3, 1e6, 1e9] {
            let expected = (Clock::Calendar, vec![Some(1_769_915_045_000_000), None]);
            assert_eq!(of_numbers(&[1_769_915_045.0 * unit, f64::NAN]), expected);
        }
        assert_eq!(
            of_numbers(&[0.0, 1.5]),
            (Clock::Elapsed, vec![Some(0), Some(1_500_000)])
        );
    }
}
