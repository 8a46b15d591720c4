//! A table with all that is worked out about it before any fit.

use anyhow::Result;
use narrows_telemetry::table::Table;

use super::Categories;
use crate::{cli::FitOptions, columns::Columns, input::HostRecords, rows};

pub struct Dataset<'a> {
    pub table: &'a Table,
    pub weights: Vec<f64>,
    pub columns: Columns,
    pub categories: Categories,
    pub host_records: &'a HostRecords,
}

impl<'a> Dataset<'a> {
    pub fn new(
        table: &'a Table,
        host_records: &'a HostRecords,
        options: &FitOptions,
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
}
