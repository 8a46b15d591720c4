//! Wide tables: a row for each time, and a column for each metric.

use std::path::{Path, PathBuf};

use narrows_causal::Series;
use narrows_data::{
    DataFrame, ReadOptions,
    filter::Condition,
    input::{self, Input},
    table::{self, Type},
    time,
};
use narrows_telemetry::schema::TIME_NAMES;

use super::{
    error::CausalError,
    source::{Clock, SECOND_US, Source},
};
use crate::error::Result;

/// A number from here up is a date: in seconds, this is 1973.
const EARLIEST_DATE: f64 = 1e8;

/// A clock that was set back repeats a few times. More are several hosts' rows.
const MOST_REPEATS: f64 = 0.1;

/// Also gives the conditions whose column no table has.
pub fn read(
    paths: &[PathBuf],
    options: &ReadOptions,
    all: &mut Input,
) -> Result<(Vec<Source>, Vec<Condition>), CausalError> {
    let mut unused = options.conditions.clone();
    let mut sources = Vec::new();
    for path in paths {
        let (table, input) = input::read_table(
            path,
            &ReadOptions {
                metrics: true,
                ..ReadOptions::default()
            },
        )?;
        all.files.extend(input.files);
        all.warnings.extend(input.warnings);

        let applies =
            |condition: &Condition| table::columns(&table).any(|(name, _)| condition.is_on(name));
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
        sources.push(source.map_err(|error| error.within(path.display()))?);
    }
    Ok((sources, unused))
}

fn source(
    path: &Path,
    mut table: DataFrame,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) -> Result<Source, CausalError> {
    if table.height() == 0 {
        return Err(narrows_causal::Error::TooFewRows(0).into());
    }
    let clock = settle_times(&mut table)?;
    let filter = options.filter();
    filter.check(&table)?;
    filter.apply(&mut table);
    if table.height() == 0 {
        return Err(CausalError::NoRowPasses);
    }

    let mut rows: Vec<(i64, usize)> = match table::time_column(&table) {
        Some(times) => (0..table.height())
            .filter_map(|row| Some((times.int(row)?, row)))
            .collect(),
        None => (0..table.height())
            .map(|row| (row as i64 * SECOND_US, row))
            .collect(),
    };
    rows.sort_unstable();
    let repeats = rows
        .windows(2)
        .filter(|pair| pair[0].0 == pair[1].0)
        .count();
    if repeats as f64 > MOST_REPEATS * rows.len() as f64 {
        return Err(CausalError::RepeatedTimes(repeats));
    }

    let (mut series, mut texts) = (Vec::new(), Vec::new());
    for (name, column) in table::columns(&table) {
        match column.holds() {
            Some(Type::Int | Type::Float) => {
                let points = rows
                    .iter()
                    .filter_map(|&(time, row)| Some((time, column.number(row)?)));
                series.push(Series {
                    name: name.to_owned(),
                    points: points.collect(),
                });
            }
            Some(Type::Text)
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
    if series.iter().all(|series| series.points.is_empty()) {
        return Err(CausalError::NoNumbers);
    }
    let name = path.display().to_string();
    if !texts.is_empty() {
        warnings.push(format!(
            "{name}: left out the columns that hold text: {}",
            texts.join(", ")
        ));
    }
    if rows.len() < table.height() {
        warnings.push(format!(
            "{name}: left out {} rows that have no time",
            table.height() - rows.len()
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
fn settle_times(table: &mut DataFrame) -> Result<Clock, CausalError> {
    if table::time_column(table).is_some() {
        return Ok(Clock::Calendar);
    }
    let named =
        |wanted: &&str| table::columns(table).find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let Some((name, cells)) = TIME_NAMES.iter().find_map(named) else {
        return Ok(Clock::Rows);
    };
    let rows = 0..cells.len();
    let (clock, times) = match cells.holds() {
        Some(Type::Text) => {
            let times = time::parse_all(rows.map(|row| cells.text(row)));
            let explain = |(row, fault)| CausalError::Time {
                column: name.to_owned(),
                cell: cells.get(row).to_string(),
                fault,
            };
            (Clock::Calendar, times.map_err(explain)?)
        }
        _ => of_numbers(&Vec::from_iter(
            rows.map(|row| cells.number(row).unwrap_or(f64::NAN)),
        )),
    };
    let times = table::times(name, times);
    table::set(table, times);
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
