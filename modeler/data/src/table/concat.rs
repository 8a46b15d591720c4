//! Puts tables one after another. A column that one lacks is null there, and columns of
//! different types meet in the narrowest that holds both.

use foldhash::HashMap;
use polars_core::prelude::{Column, DataFrame, DataType, IntoColumn, PlSmallStr, Series};

use super::{
    build,
    cells::{Cells, Type},
    frame::{self, from_columns},
};

/// Tables so far. Each is copied onto the end of the columns, so that its memory can be used again.
#[derive(Default)]
pub struct Concat {
    columns: Vec<Column>,
    positions: HashMap<PlSmallStr, usize>,
    rows: usize,
}

impl Concat {
    pub fn height(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn push(&mut self, table: DataFrame) {
        let rows = self.rows + table.height();
        for column in table.into_columns() {
            match self.positions.get(column.name()) {
                Some(&position) => append(&mut self.columns[position], column),
                None => {
                    self.positions
                        .insert(column.name().clone(), self.columns.len());
                    let mut padded = nulls(&column, self.rows);
                    append(&mut padded, column);
                    self.columns.push(padded);
                }
            }
        }
        for column in self.columns.iter_mut().filter(|column| column.len() < rows) {
            append(column, nulls(column, rows - column.len()));
        }
        self.rows = rows;
    }

    pub fn finish(self) -> DataFrame {
        from_columns(
            self.rows,
            self.columns.into_iter().map(|column| column.rechunk()),
        )
    }
}

pub fn concat(tables: impl IntoIterator<Item = DataFrame>) -> DataFrame {
    let mut all = Concat::default();
    tables.into_iter().for_each(|table| all.push(table));
    all.finish()
}

fn nulls(like: &Column, rows: usize) -> Column {
    Series::full_null(like.name().clone(), rows, like.dtype()).into_column()
}

fn append(ours: &mut Column, mut theirs: Column) {
    if ours.dtype() != theirs.dtype() {
        let dtype = common_type(ours, &theirs);
        (*ours, theirs) = (cast(ours, &dtype), cast(&theirs, &dtype));
    }
    if ours.is_empty() {
        *ours = theirs;
    } else if !theirs.is_empty() {
        ours.extend(&theirs).expect("columns of one type");
    }
}

fn common_type(one: &Column, other: &Column) -> DataType {
    let [ours, theirs] = [one, other].map(Cells::new);
    match (ours.holds(), theirs.holds()) {
        _ if theirs.is_all_null() => one.dtype().clone(),
        _ if ours.is_all_null() => other.dtype().clone(),
        (Some(Type::Int), Some(Type::Int)) => DataType::Int64,
        (Some(Type::Int | Type::Float), Some(Type::Int | Type::Float)) => DataType::Float64,
        _ => DataType::String,
    }
}

/// To a type that [`common_type`] gave.
fn cast(column: &Column, dtype: &DataType) -> Column {
    let cells = Cells::new(column);
    match dtype {
        _ if column.dtype() == dtype => column.clone(),
        _ if cells.is_all_null() => {
            Series::full_null(column.name().clone(), column.len(), dtype).into_column()
        }
        DataType::String => {
            let texts = cells.to_texts();
            build::strings(column.name(), (0..texts.len()).map(|row| texts.get(row)))
        }
        _ => column.cast(dtype).expect("a number widens"),
    }
}

/// Some rows of two tables, numbered as if one came after the other. It needs room for one more column at a time.
pub fn append_and_take(first: DataFrame, mut second: DataFrame, rows: &[usize]) -> DataFrame {
    let (first_rows, second_rows) = (first.height(), second.height());
    let indices = frame::indices(rows.iter().copied());
    let take = |mut ours: Column, theirs: Column| {
        append(&mut ours, theirs);
        frame::take_column(&ours.rechunk(), &indices)
    };
    let mut columns = Vec::new();
    for ours in first.into_columns() {
        let theirs =
            frame::remove(&mut second, ours.name()).unwrap_or_else(|| nulls(&ours, second_rows));
        columns.push(take(ours, theirs));
    }
    let added = second.into_columns().into_iter();
    columns.extend(added.map(|theirs| take(nulls(&theirs, first_rows), theirs)));
    from_columns(rows.len(), columns)
}

/// Row by row, `other`'s value where `wants_other`, and otherwise that of `table`'s column of the same name.
pub fn choose(table: &DataFrame, other: &Column, wants_other: impl Fn(usize) -> bool) -> Column {
    let rows = other.len();
    let own = table.column(other.name());
    let mut both = own.map_or_else(|_| nulls(other, rows), Column::clone);
    if (0..rows).any(&wants_other) {
        append(&mut both, other.clone());
        let chosen = (0..rows).map(|row| if wants_other(row) { rows + row } else { row });
        both = frame::take_column(&both.rechunk(), &frame::indices(chosen));
    }
    both
}

/// One row that has a value in every column that has any. Putting such rows
/// together gives the types that putting their tables together would.
pub fn type_sample(table: &DataFrame) -> DataFrame {
    let sample = |column: &Column| match column.first_non_null() {
        // A copy, since a slice would keep the whole column in memory.
        Some(_) if column.dtype() == &DataType::String => build::strings(column.name(), [Some("")]),
        Some(row) => frame::take_column(column, &frame::indices([row])),
        None => nulls(column, 1),
    };
    from_columns(1, table.columns().iter().map(sample))
}

/// The same rows with `like`'s columns, in its order and its types, which must hold these values.
pub fn conformed_to(table: &DataFrame, like: &DataFrame) -> DataFrame {
    let conform = |like: &Column| match table.column(like.name()) {
        Ok(column) => cast(column, like.dtype()),
        Err(_) => nulls(like, table.height()),
    };
    from_columns(table.height(), like.columns().iter().map(conform))
}

#[cfg(test)]
mod tests {
    use narrows_telemetry::table::Value::*;

    use super::*;
    use crate::table::cells;

    #[test]
    fn absent_columns_are_padded_and_mixed_ones_widened() {
        let first = [
            build::ints("only_first", [Some(7)]),
            build::ints("wide", [Some(2)]),
            build::ints("fraction", [Some(2)]),
            build::times("word", [Some(0)]),
            build::texts("empty", [None::<&str>]),
        ];
        let second = [
            build::floats("fraction", [Some(0.5)]),
            build::ints("wide", [Some(1 << 40)]),
            build::texts("word", [Some("b")]),
            build::ints("empty", [Some(3)]),
        ];
        let both = concat([from_columns(1, first), from_columns(1, second)]);
        let row = |row| Vec::from_iter(cells::columns(&both).map(|(_, cells)| cells.get(row)));
        assert_eq!(
            row(0),
            [
                Int(7),
                Int(2),
                Float(2.0),
                Text("1970-01-01T00:00:00.000000Z"),
                Null
            ]
        );
        assert_eq!(row(1), [Null, Int(1 << 40), Float(0.5), Text("b"), Int(3)]);
    }
}
