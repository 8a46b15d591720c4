//! The classes of rows that are sampled and modelled apart.

use narrows_telemetry::record::SizeClass;
use polars_core::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use crate::{rows::Sorts, table::Cells};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    Small,
    Larger,
    /// Multiplexed turns, streams and set-up.
    Turns,
    Failed,
}

pub struct Sorter<'a> {
    sorts: Sorts<'a>,
    size_class: Cells<'a>,
}

impl<'a> Sorter<'a> {
    /// All that it reads of a table.
    pub const COLUMNS: [&'static str; 5] = ["role", "kind", "outcome", "flags", "size_class"];

    pub fn of(table: &'a DataFrame) -> Self {
        Self {
            sorts: Sorts::of(table),
            size_class: Cells::of(table, "size_class"),
        }
    }

    pub fn sort(&self, row: usize) -> (Side, Sort) {
        let sort = if self.sorts.has_failed(row) {
            Sort::Failed
        } else if !self.sorts.is_plain(row) {
            Sort::Turns
        } else if self.size_class.text(row) == Some(SizeClass::Small.name()) {
            Sort::Small
        } else {
            Sort::Larger
        };
        (
            if self.sorts.is_client(row) {
                Side::Client
            } else {
                Side::Server
            },
            sort,
        )
    }
}
