//! Which version of the rules charged each row's time. Files say so in their header, and tables in a column.

use std::{collections::BTreeSet, iter};

use narrows_telemetry::{
    budget::RULES_VERSION,
    schema::{OF_CALLS, RULES},
};
use polars_core::prelude::DataFrame;

use crate::table::{self, Cells};

/// What digests of rows that did not say have in their header.
pub const UNKNOWN: u32 = 0;

pub fn stamped(mut table: DataFrame, version: u32) -> DataFrame {
    let version = (version != UNKNOWN).then_some(version.into());
    let versions = table::ints(RULES, iter::repeat_n(version, table.height()));
    table::set(&mut table, versions);
    table
}

/// The same for rows that were recorded. Without `--inspect` they leave its columns' names free for labels and attributes.
pub fn recorded(mut table: DataFrame, version: u32) -> DataFrame {
    for name in OF_CALLS {
        if Cells::of(&table, name).is_all_null() {
            table::remove(&mut table, name);
        }
    }
    stamped(table, version)
}

pub fn versions(table: &DataFrame) -> BTreeSet<u32> {
    let cells = Cells::of(table, RULES);
    let mut versions = BTreeSet::new();
    let mut last: Option<u32> = None;
    for row in (0..table.height()).filter(|_| cells.is_present()) {
        let version = cells.int(row).and_then(|version| version.try_into().ok());
        if version != last {
            versions.extend(version);
            last = version;
        }
    }
    versions
}

pub fn warning(version: u32) -> Option<String> {
    (version != RULES_VERSION).then(|| {
        format!("its time was charged by version {version} of the rules, and this release has {RULES_VERSION}")
    })
}
