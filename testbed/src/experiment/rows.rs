//! A table as `narrows export` writes it. The testbed judges the product by what a user gets.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    process::Command,
};

use anyhow::Result;
use csv::StringRecord;

use crate::programs;

/// Columns, and the value that a row must have in each.
pub type Selection = BTreeMap<String, toml::Value>;

pub struct Rows {
    /// By name in lower case.
    columns: HashMap<String, usize>,
    records: Vec<StringRecord>,
}

impl Rows {
    pub fn read(path: &Path) -> Result<Self> {
        Self::export(path, &[])
    }

    /// With one row for an RPC that both ends recorded.
    pub fn joined(path: &Path) -> Result<Self> {
        Self::export(path, &["--join"])
    }

    fn export(path: &Path, options: &[&str]) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let file = scratch.path().join("rows.csv");
        programs::complaining(
            narrows()?
                .arg("export")
                .arg(path)
                .args(options)
                .arg("-o")
                .arg(&file),
        )?;
        let mut reader = csv::Reader::from_path(file)?;
        let names = reader.headers()?.iter().map(str::to_lowercase);
        Ok(Self {
            columns: names.zip(0..).collect(),
            records: reader.records().collect::<Result<_, _>>()?,
        })
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    /// Empty for a null, and for a column that is absent.
    pub fn text(&self, row: usize, column: &str) -> &str {
        self.columns
            .get(column)
            .map_or("", |&index| &self.records[row][index])
    }

    pub fn number(&self, row: usize, column: &str) -> Option<f64> {
        self.text(row, column).parse().ok()
    }

    pub fn add(&mut self, column: &str, value: impl Fn(&Self, usize) -> String) {
        let values: Vec<String> = (0..self.len()).map(|row| value(self, row)).collect();
        let width = self.records.first().map_or(0, StringRecord::len);
        self.records
            .iter_mut()
            .zip(values)
            .for_each(|(record, value)| record.push_field(&value));
        self.columns.insert(column.to_owned(), width);
    }

    pub fn select(&self, selection: &Selection) -> Result<Vec<usize>> {
        let mut rows: Vec<usize> = (0..self.len()).collect();
        for (column, wanted) in selection {
            anyhow::ensure!(self.has(column), "the records have no column `{column}`");
            let wanted = wanted
                .as_str()
                .map_or_else(|| wanted.to_string(), str::to_owned);
            rows.retain(|&row| self.text(row, column) == wanted);
        }
        Ok(rows)
    }
}

pub fn narrows() -> Result<Command> {
    Ok(Command::new(programs::sibling("narrows")?))
}

/// By nearest rank. NaN if there are no values.
pub fn percentile(mut values: Vec<f64>, percent: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * percent / 100.0).ceil() as usize;
    values
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}
