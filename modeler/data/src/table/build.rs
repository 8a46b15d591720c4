//! New columns, of the types that the modeler keeps.

use narrows_telemetry::table::Column as BlockColumn;
use polars_core::prelude::{Column, IntoColumn, StringChunkedBuilder};

use super::blocks::from_block_column;

/// Of 32 bits if all fit, as most metrics do.
pub fn ints(name: &str, values: impl IntoIterator<Item = Option<i64>>) -> Column {
    from_block_column(name, BlockColumn::Int(values.into_iter().collect()))
}

/// NaN is null too.
pub fn floats(name: &str, values: impl IntoIterator<Item = Option<f64>>) -> Column {
    let values = values.into_iter().map(|value| value.unwrap_or(f64::NAN));
    from_block_column(name, BlockColumn::Float(values.collect()))
}

/// From microseconds since 1970.
pub fn times(name: &str, micros: impl IntoIterator<Item = Option<i64>>) -> Column {
    from_block_column(name, BlockColumn::Time(micros.into_iter().collect()))
}

/// Text that has few distinct values, as a `Categorical`.
pub fn texts(name: &str, values: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> Column {
    from_block_column(name, BlockColumn::Text(values.into_iter().collect()))
}

/// Text that may differ in every row, which as categories would stay in memory after its batch had gone.
pub fn strings(name: &str, values: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> Column {
    let values = values.into_iter();
    let mut builder = StringChunkedBuilder::new(name.into(), values.size_hint().0);
    values.for_each(|value| builder.append_option(value));
    builder.finish().into_column()
}
