//! Keeps some of a table's rows: `--where`, and ranges of time.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, Result};
use narrows_telemetry::table::{Column, Table, Value};

use crate::{columns, input};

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

/// A row stays if, for every column named, it has one of that column's values.
pub fn apply(table: &mut Table, conditions: &[Condition]) -> Result<()> {
    let mut wanted = BTreeMap::<String, Vec<&str>>::new();
    for condition in conditions {
        wanted
            .entry(columns::resolve(table, &condition.column)?)
            .or_default()
            .push(&condition.value);
    }
    for (name, values) in wanted {
        let Some(column) = table.column(&name) else {
            continue;
        };
        let matches = |row: usize, value: &str| match column.get(row) {
            Value::Null => value.is_empty(),
            Value::Text(text) => text == value,
            Value::Int(own) => value.parse() == Ok(own),
            Value::Float(own) => value.parse() == Ok(own),
            Value::Time(own) => input::parse_time(value) == Some(own),
        };
        let rows: Vec<usize> = (0..table.rows())
            .filter(|&row| values.iter().any(|value| matches(row, value)))
            .collect();
        table.keep(&rows);
    }
    Ok(())
}

/// From one time up to, and not including, another.
#[derive(Clone, Copy, Debug)]
pub struct TimeRange {
    from: i64,
    until: i64,
}

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, until) = text
            .split_once("..")
            .ok_or("expected FROM..TO, such as 2026-03-01T12:00Z..2026-03-01T13:00Z")?;
        let end = |text: &str, open: i64| match text.trim() {
            "" => Ok(open),
            text => input::parse_time(text)
                .or_else(|| input::parse_time(&format!("{text}T00:00")))
                .ok_or(format!("{text:?} is not a time such as 2026-03-01T12:00Z")),
        };
        Ok(Self {
            from: end(from, i64::MIN)?,
            until: end(until, i64::MAX)?,
        })
    }
}

impl TimeRange {
    pub fn apply(self, table: &mut Table) -> Result<()> {
        let times = time_column(table).context("the input has no column of times to cut by")?;
        let is_inside = |row: &usize| {
            times
                .int(*row)
                .is_some_and(|time| (self.from..self.until).contains(&time))
        };
        table.keep(&(0..table.rows()).filter(is_inside).collect::<Vec<_>>());
        Ok(())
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
