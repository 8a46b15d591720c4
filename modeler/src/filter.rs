//! Keeps some of a table's rows: `--where`, and ranges of time.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};
use jiff::{Span, Timestamp, tz::TimeZone};
use narrows_telemetry::table::{Column, Table, Value};

use crate::{cli::ReadOptions, columns, input};

#[derive(Clone, Debug)]
pub struct Condition {
    column: String,
    value: String,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (column, value) = text.split_once('=').ok_or("expected COLUMN=VALUE")?;
        Ok(Self {
            column: column.to_owned(),
            value: value.to_owned(),
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.column, self.value)
    }
}

impl Condition {
    pub fn is_on(&self, column: &str) -> bool {
        self.column.trim().eq_ignore_ascii_case(column)
    }
}

/// A row stays if it began in the time and, for every column named, has one of that column's values.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    conditions: &'a [Condition],
    pub time: TimeRange,
}

impl<'a> Filter<'a> {
    pub fn new(options: &'a ReadOptions) -> Self {
        Self {
            conditions: &options.conditions,
            time: TimeRange {
                from: options.since,
                until: options.until,
            },
        }
    }

    /// At any time.
    pub fn on(conditions: &'a [Condition]) -> Self {
        let time = TimeRange {
            from: None,
            until: None,
        };
        Self { conditions, time }
    }

    /// Refuses to filter by a column that the input lacks.
    pub fn check(&self, columns: &Table) -> Result<()> {
        for condition in self.conditions {
            columns::resolve(columns, &condition.column)?;
        }
        ensure!(
            self.time.is_open() || time_column(columns).is_some(),
            "the input has no column of times to cut by"
        );
        Ok(())
    }

    /// A column that the table lacks is null, since other batches may have it.
    pub fn apply(&self, table: &mut Table) {
        if self.has_conditions() || !self.time.is_open() {
            table.keep(&self.rows(table));
        }
    }

    pub fn rows(&self, table: &Table) -> Vec<usize> {
        let times = time_column(table);
        let is_in_time = |&row: &usize| {
            let time = times.and_then(|times| times.int(row));
            self.time.is_open() || time.is_some_and(|time| self.time.meets(time, time))
        };
        let mut rows: Vec<usize> = (0..table.rows()).filter(is_in_time).collect();
        for (name, values) in self.by_column(table) {
            let column = table.column(&name);
            rows.retain(|&row| {
                is_one_of(
                    column.map_or(Value::Null, |column| column.get(row)),
                    &values,
                )
            });
        }
        rows
    }

    /// Whether rows can match that have the values in this table's one row, whatever else they have.
    pub fn may_match(&self, known: &Table) -> bool {
        self.by_column(known).into_iter().all(|(name, values)| {
            known
                .column(&name)
                .is_none_or(|column| is_one_of(column.get(0), &values))
        })
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    fn by_column(&self, table: &Table) -> foldhash::HashMap<String, Vec<&'a str>> {
        let mut wanted = foldhash::HashMap::<String, Vec<&str>>::default();
        for Condition { column, value } in self.conditions {
            let name = columns::resolve(table, column).unwrap_or(column.to_lowercase());
            wanted.entry(name).or_default().push(value);
        }
        wanted
    }
}

fn is_one_of(cell: Value<'_>, values: &[&str]) -> bool {
    values.iter().any(|&value| match cell {
        Value::Null => value.is_empty(),
        Value::Text(text) => text == value,
        Value::Int(own) => value.parse() == Ok(own),
        Value::Float(own) => value.parse() == Ok(own),
        Value::Time(own) => input::parse_time(value) == Some(own),
    })
}

/// Microseconds since 1970, from a time, a date, or a length of time before now.
pub fn moment(text: &str) -> Result<i64, String> {
    let ago = || {
        let length: Span = text.parse().ok()?;
        let then = Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .checked_sub(length.abs());
        Some(then.ok()?.timestamp().as_microsecond())
    };
    input::parse_time(text)
        .or_else(|| input::parse_time(&format!("{text}T00:00")))
        .or_else(ago)
        .ok_or(format!(
            "{text:?} is not a time such as 2026-03-01T12:00Z, or a while ago such as 2h"
        ))
}

/// From one time up to, and not including, another. Either end may be open.
#[derive(Clone, Copy, Debug)]
pub struct TimeRange {
    from: Option<i64>,
    until: Option<i64>,
}

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, until) = text
            .split_once("..")
            .ok_or("expected FROM..TO, such as 2026-03-01T12:00Z..2026-03-01T13:00Z")?;
        let end = |text: &str| {
            Some(text.trim())
                .filter(|text| !text.is_empty())
                .map(moment)
                .transpose()
        };
        Ok(Self {
            from: end(from)?,
            until: end(until)?,
        })
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ends = [("from", self.from), ("until", self.until)].into_iter();
        let ends = ends.filter_map(|(word, time)| {
            Some(format!(
                "{word} {}",
                Timestamp::from_microsecond(time?).ok()?
            ))
        });
        formatter.write_str(&ends.collect::<Vec<_>>().join(" "))
    }
}

impl TimeRange {
    pub fn is_open(self) -> bool {
        self.from.is_none() && self.until.is_none()
    }

    /// Whether any time from `first` to `last` is inside.
    pub fn meets(self, first: i64, last: i64) -> bool {
        self.from.is_none_or(|from| last >= from) && self.until.is_none_or(|until| first < until)
    }

    /// Makes `--since` and `--until` keep to this range too.
    pub fn narrow(self, options: &mut ReadOptions) {
        options.since = options.since.max(self.from);
        options.until = options.until.into_iter().chain(self.until).min();
    }
}

/// When each row began: `start`, or an analyst's first column of times.
pub fn time_column(table: &Table) -> Option<&Column> {
    let columns = table
        .column("start")
        .into_iter()
        .chain(table.columns().map(|(_, column)| column));
    columns
        .into_iter()
        .find(|column| matches!(column, Column::Time(_)))
}

/// The first and the last of some times.
pub fn span(times: &Column) -> Option<(i64, i64)> {
    let known = || (0..times.len()).filter_map(|row| times.int(row));
    known().min().zip(known().max())
}
