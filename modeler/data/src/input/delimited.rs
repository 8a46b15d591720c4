//! Reads CSV. Once its table has been found, polars reads every cell as text.

use std::{io::Cursor, sync::Arc};

use polars_core::prelude::{DataFrame, DataType, Field, Schema};
use polars_io::{
    SerReader,
    csv::read::{CsvParseOptions, CsvReadOptions},
};

use super::{
    layout::Layout,
    numbers::DecimalMark,
    typing::{Origin, Typing},
};
use crate::{
    error::ReadError,
    output::unguard,
    table::{self, Cells, Concat},
};

/// polars is handed the rows in pieces of about this size, so that the text is not held twice.
const PIECE_BYTES: usize = 16 << 20;

/// With `knows_records`, a column with the name of a record's has that column's type.
pub fn read(
    text: String,
    knows_records: bool,
    warnings: &mut Vec<String>,
) -> Result<DataFrame, ReadError> {
    let layout = Layout::find(&text)?;
    let dialect = layout.dialect;
    let header: Vec<String> = layout
        .header
        .iter()
        .map(|name| unguard(name).replace("\"\"", "\""))
        .collect();
    let names = table::column_names(header.iter().map(String::as_str))?;
    let schema = Schema::from_iter(
        names
            .iter()
            .map(|name| Field::new(name.into(), DataType::String)),
    );
    let parsing = CsvParseOptions::default()
        .with_separator(dialect.separator)
        .with_quote_char(dialect.has_quotes.then_some(b'"'))
        .with_truncate_ragged_lines(true);
    let options = CsvReadOptions::default()
        .with_schema(Some(Arc::new(schema)))
        .with_parse_options(parsing);
    // Any header will do, since the schema has the names. Without one, a first cell could pass for a compressed file's mark.
    let start = vec!["_"; names.len()].join(&char::from(dialect.separator).to_string()) + "\n";

    let (mut cells, mut lines) = (Concat::default(), Vec::new());
    let mut rows = layout.rows().peekable();
    while cells.width() == 0 || rows.peek().is_some() {
        let mut piece = start.clone();
        while piece.len() < PIECE_BYTES
            && let Some(row) = rows.next().transpose()?
        {
            lines.push(row.line);
            piece.extend([row.text, "\n"]);
        }
        cells.push(
            options
                .clone()
                .into_reader_with_file_handle(Cursor::new(piece))
                .finish()?,
        );
    }
    drop(rows);
    drop(text);
    if cells.height() != lines.len() {
        return Err(ReadError::Damaged);
    }

    let typing = Typing {
        lines: &lines,
        mark: (dialect.separator == b',').then_some(DecimalMark::Point),
        knows_records,
    };
    let columns = cells
        .finish()
        .into_columns()
        .into_iter()
        .map(|column| (column, Origin::Delimited));
    let columns = typing
        .settle(columns.collect(), warnings)?
        .into_iter()
        .zip(header);
    // A separator at the end of every line makes a column with nothing in it.
    let kept =
        columns.filter(|(column, name)| !(name.is_empty() && Cells::new(column).is_all_null()));
    Ok(table::from_columns(
        lines.len(),
        kept.map(|(column, _)| column),
    ))
}
