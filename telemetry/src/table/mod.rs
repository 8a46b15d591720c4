//! Rows held by column: a block of an `.rpcs` file, as the agent writes and digests it.
//! The modeler turns these into polars' `DataFrame`, which the agent does without.

mod column;
mod packed;
mod text;

pub use column::{Column, Ints, Storage, Value};
pub use text::Texts;

/// Named columns of equal length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    rows: usize,
    columns: Vec<(String, Column)>,
}

impl Table {
    /// A table that has rows, and as yet no columns.
    pub fn with_rows(rows: usize) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, &Column)> {
        self.columns
            .iter()
            .map(|(name, column)| (name.as_str(), column))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|index| &self.columns[index].1)
    }

    /// The caller must leave the column's length as it is.
    pub fn column_mut(&mut self, name: &str) -> Option<&mut Column> {
        self.position(name).map(|index| &mut self.columns[index].1)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(known, _)| known == name)
    }

    /// Adds a column, or replaces the one of that name where it stands.
    ///
    /// # Panics
    ///
    /// If its length is not the table's.
    pub fn set(&mut self, name: &str, column: Column) {
        assert_eq!(column.len(), self.rows, "length of column {name}");
        match self.position(name) {
            Some(index) => self.columns[index].1 = column,
            None => self.columns.push((name.to_owned(), column)),
        }
    }

    /// Sets a cell, if the table has that column.
    pub fn put(&mut self, name: &str, row: usize, value: Value<'_>) {
        if let Some(column) = self.column_mut(name) {
            column.put(row, value);
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Column> {
        self.position(name)
            .map(|index| self.columns.remove(index).1)
    }

    /// Adds `other`'s rows. A column that either lacks is null there.
    pub fn append(&mut self, other: Self) {
        let rows = self.rows + other.rows;
        for (index, (name, column)) in other.columns.into_iter().enumerate() {
            let in_place = self
                .columns
                .get(index)
                .is_some_and(|(known, _)| *known == name);
            match in_place.then_some(index).or_else(|| self.position(&name)) {
                Some(index) => self.columns[index].1.append(column),
                None if self.rows == 0 => self.columns.push((name, column)),
                None => {
                    let mut padded = column.nulls(self.rows);
                    padded.append(column);
                    self.columns.push((name, padded));
                }
            }
        }
        for (_, column) in &mut self.columns {
            if column.len() < rows {
                column.append(column.nulls(rows - column.len()));
            }
        }
        self.rows = rows;
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[usize]) -> Self {
        let columns = self.columns.iter();
        Self {
            rows: rows.len(),
            columns: columns
                .map(|(name, column)| (name.clone(), column.take(rows)))
                .collect(),
        }
    }

    /// One row that has a value in every column that has any. Appending such rows
    /// gives the types that appending their tables would.
    #[deprecated = "the modeler's tables are DataFrames: see `narrows_data::table::type_sample`"]
    pub fn witness(&self) -> Self {
        let mut sample = Self::with_rows(1);
        for (name, column) in self.columns() {
            let row = (0..self.rows).find(|&row| column.get(row) != Value::Null);
            sample.set(
                name,
                row.map_or_else(|| column.nulls(1), |row| column.take(&[row])),
            );
        }
        sample
    }

    /// The same rows with `like`'s columns, in its order and its types, which must hold these values.
    pub fn conformed_to(mut self, like: &Self) -> Self {
        let rows = self.rows;
        let conform = |(name, like): &(String, Column)| {
            let column = self
                .remove(name)
                .map_or_else(|| like.nulls(rows), |column| column.cast(like));
            (name.clone(), column)
        };
        Self {
            rows,
            columns: like.columns.iter().map(conform).collect(),
        }
    }

    /// Keeps only the given rows, needing room for one more column at a time.
    pub fn keep(&mut self, rows: &[usize]) {
        if rows.iter().copied().eq(0..self.rows) {
            return;
        }
        self.rows = rows.len();
        for (_, column) in &mut self.columns {
            *column = column.take(rows);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_pads_absent_columns_and_widens_mixed_ones() {
        let mut first = Table::with_rows(1);
        first.set("only_first", Column::Int([Some(7)].into_iter().collect()));
        first.set("mixed", Column::Int([Some(2)].into_iter().collect()));
        let mut second = Table::with_rows(1);
        second.set("mixed", Column::Float(vec![0.5]));
        second.set(
            "only_second",
            Column::Text([Some("b")].into_iter().collect()),
        );

        first.append(second);

        let row = |row| {
            first
                .columns()
                .map(|(_, column)| column.get(row))
                .collect::<Vec<_>>()
        };
        assert_eq!(row(0), [Value::Int(7), Value::Float(2.0), Value::Null]);
        assert_eq!(row(1), [Value::Null, Value::Float(0.5), Value::Text("b")]);
    }
}
