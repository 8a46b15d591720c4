//! Finds the table in a CSV file as people really save it: with any usual separator,
//! a title above the header, and empty rows.

use std::iter;

use super::numbers::{self, DecimalMark};
use crate::error::{ReadError, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The separator and the header are looked for in this many rows.
const OPENING_ROWS: usize = 50;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    /// If no cell starts with a quote, those within cells are letters like any other.
    pub has_quotes: bool,
}

/// One row's text, and the line that it starts on.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: usize,
    pub text: &'a str,
}

impl Dialect {
    fn new(text: &str, separator: u8) -> Self {
        let starts_cell = |(at, _): (usize, &str)| {
            at.checked_sub(1)
                .is_none_or(|before| [separator, b'\n', b'\r'].contains(&text.as_bytes()[before]))
        };
        Self {
            separator,
            has_quotes: text.match_indices('"').any(starts_cell),
        }
    }

    /// Cuts text at each such byte that is not between quotes.
    fn cut(self, text: &str, is_end: impl Fn(u8) -> bool) -> impl Iterator<Item = &str> {
        let mut rest = Some(text);
        iter::from_fn(move || {
            let (text, mut is_quoted) = (rest?, false);
            let end = text.bytes().position(|byte| {
                is_quoted ^= self.has_quotes && byte == b'"';
                !is_quoted && is_end(byte)
            });
            rest = end.map(|end| &text[end + 1..]);
            Some(&text[..end.unwrap_or(text.len())])
        })
    }

    /// Each without its outer quotes and spaces.
    pub fn cells<'a>(self, row: Row<'a>) -> impl Iterator<Item = &'a str> {
        let unquoted = |cell: &'a str| Some(cell.strip_prefix('"')?.strip_suffix('"')?.trim());
        let cells = self
            .cut(row.text, move |byte| byte == self.separator)
            .map(str::trim);
        cells.map(move |cell| unquoted(cell).unwrap_or(cell))
    }

    fn filled(self, row: Row<'_>) -> usize {
        self.cells(row).filter(|cell| !cell.is_empty()).count()
    }

    /// Those that have anything in them.
    fn rows(self, text: &str) -> impl Iterator<Item = Row<'_>> {
        let newline = if text.contains('\n') { b'\n' } else { b'\r' };
        let mut next_line = 1;
        let rows = self
            .cut(text, move |byte| byte == newline)
            .map(move |text| {
                let line = next_line;
                next_line += 1 + text.bytes().filter(|&byte| byte == newline).count();
                Row {
                    line,
                    text: text.trim_end_matches('\r'),
                }
            });
        rows.filter(move |&row| self.cells(row).any(|cell| !cell.is_empty()))
    }
}

pub struct Layout<'a> {
    text: &'a str,
    pub dialect: Dialect,
    pub header: Vec<&'a str>,
    header_line: usize,
}

impl<'a> Layout<'a> {
    /// The separator is the one that gives the most rows of one width, and the
    /// header is the first row of that width with most of its cells filled.
    pub fn find(text: &'a str) -> Result<Self, ReadError> {
        let shapes = SEPARATORS.map(|separator| {
            let dialect = Dialect::new(text, separator);
            let opening: Vec<Row<'_>> = dialect.rows(text).take(OPENING_ROWS).collect();
            let widths: Vec<usize> = opening
                .iter()
                .map(|&row| dialect.cells(row).count())
                .collect();
            let as_wide = |width: usize| widths.iter().filter(|&&own| own == width).count();
            let shapes = widths
                .iter()
                .map(|&width| (width > 1, as_wide(width), width));
            (shapes.max().unwrap_or_default(), dialect, opening)
        });
        let best = shapes.into_iter().rev().max_by_key(|(shape, ..)| *shape);
        let ((_, _, width), dialect, opening) = best.ok_or(ReadError::NoHeader)?;
        let fullest = opening
            .iter()
            .map(|&row| dialect.filled(row))
            .max()
            .unwrap_or_default();
        let is_header = |&row: &Row<'_>| {
            dialect.cells(row).count() + 1 >= width && 2 * dialect.filled(row) > fullest
        };
        let row = opening
            .into_iter()
            .find(is_header)
            .ok_or(ReadError::NoHeader)?;
        let header: Vec<&str> = dialect.cells(row).collect();
        let is_number = |cell: &str| numbers::number(cell, DecimalMark::Point).is_some();
        if header.iter().all(|cell| cell.is_empty() || is_number(cell)) {
            return Err(ReadError::NumericHeader);
        }
        Ok(Self {
            text,
            dialect,
            header,
            header_line: row.line,
        })
    }

    /// The rows below the header, each of which must have a cell for every named column, and no more.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'a>, ReadError>> {
        let (dialect, header) = (self.dialect, self.header.len());
        let named = self
            .header
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        // Files that were joined end to end repeat their header, and a row of dashes is no row.
        let is_data = move |&row: &Row<'_>| {
            row.line > self.header_line
                && !dialect.cells(row).eq(self.header.iter().copied())
                && !dialect.cells(row).all(numbers::is_blank)
        };
        dialect.rows(self.text).filter(is_data).map(move |row| {
            let count = |(cells, used): (usize, usize), cell: &str| {
                (cells + 1, if cell.is_empty() { used } else { cells + 1 })
            };
            let (cells, used) = dialect.cells(row).fold((0, 0), count);
            let line = row.line;
            if dialect.has_quotes && row.text.matches('"').count() % 2 == 1 {
                Err(ReadError::OpenQuote { line })
            } else if cells < named || used > header {
                Err(ReadError::Ragged {
                    line,
                    cells,
                    header,
                })
            } else {
                Ok(row)
            }
        })
    }
}
