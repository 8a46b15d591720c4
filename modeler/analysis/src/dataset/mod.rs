//! A table with all that is worked out about it before any fit.

mod categories;
mod names;

use narrows_data::{
    DataFrame,
    columns::{ColumnOptions, Columns},
    input::HostRecords,
    rows,
    table::Cells,
};
use narrows_mixture::distance::{Empirical, cosine};
use narrows_telemetry::budget::Constraint;

pub use self::categories::{Categories, Category, Composition, Share};
pub(crate) use self::categories::{NONE, findings};
use crate::{
    error::Result,
    totals::{Sums, Totals},
};

pub struct Dataset<'a> {
    pub table: &'a DataFrame,
    pub weights: Vec<f64>,
    pub columns: Columns,
    pub categories: Categories,
    pub host_records: &'a HostRecords,
}

impl<'a> Dataset<'a> {
    pub fn new(
        table: &'a DataFrame,
        host_records: &'a HostRecords,
        options: &ColumnOptions,
    ) -> Result<Self> {
        let columns = Columns::of(table, options)?;
        Ok(Self {
            table,
            weights: rows::weights(table)?,
            categories: Categories::of(table, &columns.categories, !options.categories.is_empty()),
            columns,
            host_records,
        })
    }

    pub fn totals(&self, rows: &[usize]) -> Totals {
        let latency = self.columns.main_latency();
        Sums::of(self.table, &self.weights, latency, rows).totals(latency)
    }

    pub fn values(&self, column: &str, rows: &[usize]) -> Option<Empirical> {
        let cells = Cells::of(self.table, column);
        Empirical::new(
            rows.iter()
                .filter_map(|&row| Some((cells.number(row)?, self.weights[row]))),
        )
    }

    /// For each category that says who, the cosine similarity of two sets of rows.
    pub fn similarities(&self, one: &[usize], other: &[usize]) -> impl Iterator<Item = f64> {
        self.categories.who().map(move |category| {
            let shares = |rows: &[usize]| category.shares(rows, &self.weights);
            cosine(shares(one).into_iter().zip(shares(other)))
        })
    }

    /// Each constraint's mean share of some rows' budgets, largest first.
    pub fn mean_shares(&self, rows: &[usize]) -> Vec<(Constraint, f64)> {
        Sums::of(self.table, &self.weights, None, rows).mean_shares()
    }
}
