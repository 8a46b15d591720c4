//! Finds the rows that started at about the same time as another.

use std::hash::Hash;

use foldhash::HashMap;
use polars_core::prelude::DataFrame;

use crate::table::Cells;

/// A row explains those of this long before and after it.
const NEAR_US: i64 = 10_000_000;

/// Rows with a vague cause, each with the row that proves a finer one.
pub type Proofs = HashMap<usize, usize>;

/// Rows by some key, and then by time.
pub struct Timelines<'a, Key> {
    start: Cells<'a>,
    pub rows: HashMap<Key, Vec<usize>>,
}

impl<'a, Key: Eq + Hash> Timelines<'a, Key> {
    pub fn of(table: &'a DataFrame, key: impl Fn(usize) -> Option<Key>) -> Self {
        let start = Cells::of(table, "start");
        let mut rows = HashMap::<Key, Vec<usize>>::default();
        for (key, row) in (0..table.height()).filter_map(|row| Some((key(row)?, row))) {
            rows.entry(key).or_default().push(row);
        }
        rows.values_mut()
            .for_each(|rows| rows.sort_by_key(|&row| start.int(row)));
        Self { start, rows }
    }

    /// Those of `key` that started near `row`.
    pub fn near(&self, key: &Key, row: usize) -> &[usize] {
        let Some((rows, at)) = self.rows.get(key).zip(self.start.int(row)) else {
            return &[];
        };
        let before = |time: i64| rows.partition_point(|&other| self.start.int(other) < Some(time));
        &rows[before(at.saturating_sub(NEAR_US))..before(at.saturating_add(NEAR_US + 1))]
    }
}
