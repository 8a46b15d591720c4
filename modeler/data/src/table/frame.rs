//! Changes to a table's columns and rows.
//!
//! # Panics
//!
//! As indexing a slice does, these panic on a row that is not there or a column of another length.

use std::mem;

use polars_core::prelude::{Column, DataFrame, IdxCa, IdxSize};

/// The names must differ.
pub fn from_columns(rows: usize, columns: impl IntoIterator<Item = Column>) -> DataFrame {
    DataFrame::new(rows, columns.into_iter().collect())
        .expect("columns of one length, and of different names")
}

/// Adds a column, or replaces the one of that name where it stands.
pub fn set(table: &mut DataFrame, column: Column) {
    assert_eq!(column.len(), table.height(), "length of {}", column.name());
    table
        .with_column(column)
        .expect("its length is the table's");
}

pub fn remove(table: &mut DataFrame, name: &str) -> Option<Column> {
    table.get_column_index(name)?;
    table.drop_in_place(name).ok()
}

pub(super) fn indices(rows: impl IntoIterator<Item = usize>) -> IdxCa {
    IdxCa::from_vec(
        "".into(),
        rows.into_iter().map(|row| row as IdxSize).collect(),
    )
}

pub(super) fn take_column(column: &Column, rows: &IdxCa) -> Column {
    column.take(rows).expect("rows of this table")
}

/// The given rows, in the given order.
pub fn take(table: &DataFrame, rows: &[usize]) -> DataFrame {
    let indices = indices(rows.iter().copied());
    from_columns(
        rows.len(),
        table
            .columns()
            .iter()
            .map(|column| take_column(column, &indices)),
    )
}

/// From the second row of each pair to the first, in those of the columns that are there.
pub fn copy_cells<'a>(
    table: &mut DataFrame,
    names: impl IntoIterator<Item = &'a str>,
    pairs: &[(usize, usize)],
) {
    let mut sources = Vec::from_iter(0..table.height());
    pairs.iter().for_each(|&(row, like)| sources[row] = like);
    let named = names
        .into_iter()
        .filter_map(|name| table.column(name).ok().cloned());
    let named = take(&from_columns(table.height(), named), &sources);
    for column in named.into_columns() {
        set(table, column);
    }
}

/// A table for each set of rows. It needs room for one more column at a time.
pub fn split<const N: usize>(table: DataFrame, sets: [&[usize]; N]) -> [DataFrame; N] {
    let mut parts = sets.map(|rows| (indices(rows.iter().copied()), Vec::new()));
    for column in table.into_columns() {
        for (rows, columns) in &mut parts {
            columns.push(take_column(&column, rows));
        }
    }
    parts.map(|(rows, columns)| from_columns(rows.len(), columns))
}

/// Keeps only the given rows.
pub fn keep(table: &mut DataFrame, rows: &[usize]) {
    if !rows.iter().copied().eq(0..table.height()) {
        [*table] = split(mem::take(table), [rows]);
    }
}

/// Takes some rows out, and keeps the others in order.
pub fn remove_rows(table: &mut DataFrame, rows: &[usize]) {
    if !rows.is_empty() {
        keep(table, &other_rows(table.height(), rows));
    }
}

/// Of `count` rows, in order, those that are not among `rows`.
pub fn other_rows(count: usize, rows: &[usize]) -> Vec<usize> {
    let mut is_other = vec![true; count];
    rows.iter().for_each(|&row| is_other[row] = false);
    (0..count).filter(|&row| is_other[row]).collect()
}
