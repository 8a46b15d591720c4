//! Builds the columns of causes.

use narrows_telemetry::{
    cause::{Cause, Causes},
    schema,
    table::{Column as BlockColumn, Ints, Texts},
};
use polars_core::prelude::Column;

use crate::table;

/// `cause` and every `cause_*_us`, of `rows` rows. Most causes have no time in any, and those share one column's memory.
pub(crate) fn columns(rows: usize, causes_of: impl Fn(usize) -> Causes) -> Vec<Column> {
    let mut times: [Option<Ints>; Cause::COUNT] = Default::default();
    let leading = |row: usize| {
        let causes = causes_of(row);
        for (column, micros) in times
            .iter_mut()
            .zip(causes.0)
            .filter(|(_, micros)| *micros > 0)
        {
            let column = column.get_or_insert_with(|| Ints::repeat(Some(0), rows));
            column.set(row, micros.try_into().ok());
        }
        Some(causes.leading())
    };
    let names = table::categorical(schema::CAUSE, &Texts::from_keys((0..rows).map(leading)));
    let zeros = table::ints("", std::iter::repeat_n(Some(0), rows));
    let column = |(cause, times): (Cause, Option<Ints>)| match times {
        Some(times) => table::from_block_column(&cause.column(), BlockColumn::Int(times)),
        None => zeros.clone().with_name(cause.column().into()),
    };
    let times = Cause::ALL.into_iter().zip(times).map(column);
    [names].into_iter().chain(times).collect()
}
