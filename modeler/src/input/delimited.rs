//! Reads CSV as people really save it: with any usual separator, a title above
//! the header, empty rows, and either decimal mark.
//!
//! One pass works out each column's type, and a second builds the columns.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use narrows_telemetry::{
    schema,
    table::{Column, Ints, Table, Texts},
};

use super::cells::{self, DecimalMark, Number};
use crate::output::unguard;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The separator and the header are looked for in this many rows.
const OPENING_ROWS: usize = 50;

/// A column with this share of numbers is numeric, and its other cells are mistakes.
const NUMERIC_SHARE: f64 = 0.9;

/// Unless the table is `foreign`, a column with the name of a record's has that column's type.
pub fn read(text: &str, foreign: bool) -> Result<Table> {
    let layout = Layout::find(text)?;
    let mut surveys = vec![Survey::default(); layout.names.len()];
    let mut rows = 0;
    layout.for_each_row(text, |line, row| {
        rows += 1;
        surveys
            .iter_mut()
            .zip(row)
            .for_each(|(survey, cell)| survey.add(line, cell));
    })?;

    let usual_mark = usual_mark(&surveys, layout.separator);
    let mut builders = Vec::new();
    for (name, survey) in layout.names.iter().zip(&surveys) {
        let declared = schema::column(name).filter(|_| !foreign);
        builders.push(
            survey
                .builder(declared.map(|spec| spec.empty()), usual_mark)
                .with_context(|| format!("column {name:?}"))?,
        );
    }
    layout.for_each_row(text, |_, row| {
        builders
            .iter_mut()
            .zip(row)
            .for_each(|(builder, cell)| builder.add(cell));
    })?;

    let mut table = Table::with_rows(rows);
    for ((name, builder), header) in layout.names.iter().zip(builders).zip(&layout.header) {
        // A separator at the end of every line makes a column with nothing in it.
        if !(header.is_empty() && builder.column.is_all_null()) {
            table.set(name, builder.column);
        }
    }
    Ok(table)
}

struct Layout {
    separator: u8,
    header: StringRecord,
    header_index: usize,
    names: Vec<String>,
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All);
    let is_empty = |record: &StringRecord| record.iter().all(str::is_empty);
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .filter(move |record| !record.as_ref().is_ok_and(is_empty))
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.is_empty()).count()
}

impl Layout {
    /// The separator is the one that gives the most rows of one width, and the
    /// header is the first row of that width with most of its cells filled.
    fn find(text: &str) -> Result<Self> {
        let shapes = SEPARATORS.map(|separator| {
            let opening: Vec<StringRecord> = records(text, separator)
                .take(OPENING_ROWS)
                .flatten()
                .collect();
            let as_wide = |width: usize| {
                opening
                    .iter()
                    .filter(|record| record.len() == width)
                    .count()
            };
            let widths = opening
                .iter()
                .map(|record| (record.len() > 1, as_wide(record.len()), record.len()));
            (widths.max().unwrap_or_default(), separator, opening)
        });
        let best = shapes.into_iter().rev().max_by_key(|(shape, ..)| *shape);
        let ((_, _, width), separator, opening) = best.unwrap_or_default();
        let fullest = opening.iter().map(filled).max().unwrap_or_default();
        let is_header =
            |record: &StringRecord| record.len() + 1 >= width && 2 * filled(record) > fullest;
        let header_index = opening
            .iter()
            .position(is_header)
            .context("it has no header row")?;
        let header = opening[header_index].clone();
        let is_number = |cell: &str| cells::number(cell, DecimalMark::Point).is_some();
        ensure!(
            !header.iter().all(|cell| cell.is_empty() || is_number(cell)),
            "its first row holds numbers: add a header row that names the columns"
        );
        let names: Vec<&str> = header.iter().map(unguard).collect();
        Ok(Self {
            separator,
            names: super::column_names(names.into_iter())?,
            header,
            header_index,
        })
    }

    /// Gives each row's line number, and one cell for each column.
    fn for_each_row(
        &self,
        text: &str,
        mut visit: impl FnMut(u64, &mut dyn Iterator<Item = &str>),
    ) -> Result<()> {
        let width = self.names.len();
        let named = self
            .header
            .iter()
            .collect::<Vec<_>>()
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        for record in records(text, self.separator).skip(self.header_index + 1) {
            let record = record?;
            let line = record.position().map_or(0, csv::Position::line);
            // Files that were joined end to end repeat their header, and a row of dashes is no row.
            if record == self.header || record.iter().all(cells::is_blank) {
                continue;
            }
            let fits = record.len() >= named && record.iter().skip(width).all(str::is_empty);
            ensure!(
                fits,
                "line {line} has {} cells, and the header has {width}",
                record.len()
            );
            visit(
                line,
                &mut record.iter().chain(std::iter::repeat("")).take(width),
            );
        }
        Ok(())
    }
}

/// What one column's cells could be. Examples are a line number and a cell.
#[derive(Clone, Default)]
struct Survey {
    filled: usize,
    with_point: Reading,
    with_comma: Reading,
    /// A cell that the two decimal marks read as different numbers.
    ambiguous: Option<(u64, String)>,
    not_a_time: Option<(u64, String)>,
}

#[derive(Clone, Default)]
struct Reading {
    numbers: usize,
    has_fractions: bool,
    not_a_number: Option<(u64, String)>,
}

impl Survey {
    fn add(&mut self, line: u64, cell: &str) {
        if cells::is_blank(cell) {
            return;
        }
        self.filled += 1;
        let example = || (line, cell.to_owned());
        let point = cells::number(cell, DecimalMark::Point);
        let comma = if cell.contains(['.', ',']) {
            cells::number(cell, DecimalMark::Comma)
        } else {
            point
        };
        for (reading, number) in [(&mut self.with_point, point), (&mut self.with_comma, comma)] {
            reading.numbers += usize::from(number.is_some());
            reading.has_fractions |= matches!(number, Some(Number::Float(_)));
            if number.is_none() {
                reading.not_a_number.get_or_insert_with(example);
            }
        }
        if point
            .zip(comma)
            .is_some_and(|(point, comma)| point != comma)
        {
            self.ambiguous.get_or_insert_with(example);
        }
        if self.not_a_time.is_none() && cells::time(cell).is_none() {
            self.not_a_time = Some(example());
        }
    }

    /// The decimal mark, if only one reads every cell.
    fn own_mark(&self) -> Option<DecimalMark> {
        match (&self.with_point.not_a_number, &self.with_comma.not_a_number) {
            (None, Some(_)) => Some(DecimalMark::Point),
            (Some(_), None) => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    fn builder(
        &self,
        declared: Option<Column>,
        usual_mark: Option<DecimalMark>,
    ) -> Result<Builder> {
        let mark = self.own_mark().or(usual_mark);
        let reading = if mark == Some(DecimalMark::Comma) {
            &self.with_comma
        } else {
            &self.with_point
        };
        let builder = |column: Column| {
            Ok(Builder {
                column,
                mark: mark.unwrap_or(DecimalMark::Point),
            })
        };
        let is_numeric = match &declared {
            Some(Column::Int(_) | Column::Float(_)) => true,
            Some(Column::Text(_)) => return builder(Column::Text(Texts::default())),
            _ => reading.numbers as f64 >= NUMERIC_SHARE * self.filled as f64,
        };
        match (&reading.not_a_number, &self.not_a_time, &self.ambiguous) {
            (_, None, _) if self.filled > 0 => builder(Column::Time(Ints::with_capacity(0))),
            (None, _, Some((line, cell))) if mark.is_none() => bail!(
                "{cell:?} on line {line} may have a decimal mark or a thousands separator: \
                 save the file without thousands separators, with commas between cells"
            ),
            (None, ..) if reading.has_fractions || matches!(declared, Some(Column::Float(_))) => {
                builder(Column::Float(Vec::new()))
            }
            (None, ..) => builder(Column::Int(Ints::with_capacity(0))),
            (Some((line, cell)), ..) if is_numeric => {
                bail!("{cell:?} on line {line} is not a number")
            }
            (_, Some((line, cell)), _) if matches!(declared, Some(Column::Time(_))) => {
                bail!("{cell:?} on line {line} {}", cells::NOT_A_TIME)
            }
            _ => builder(Column::Text(Texts::default())),
        }
    }
}

/// The decimal mark of the columns that show one, if they agree.
fn usual_mark(surveys: &[Survey], separator: u8) -> Option<DecimalMark> {
    let mut marks = surveys.iter().filter_map(Survey::own_mark);
    match marks.next() {
        Some(first) => marks.all(|mark| mark == first).then_some(first),
        None => (separator == b',').then_some(DecimalMark::Point),
    }
}

struct Builder {
    column: Column,
    mark: DecimalMark,
}

impl Builder {
    fn add(&mut self, cell: &str) {
        let number = || cells::number(cell, self.mark);
        match &mut self.column {
            Column::Int(values) => values.push(match number() {
                Some(Number::Int(value)) => Some(value),
                _ => None,
            }),
            Column::Float(values) => values.push(number().map_or(f64::NAN, Number::as_float)),
            Column::Time(values) => values.push(cells::time(cell)),
            Column::Text(values) => values.push((!cell.is_empty()).then(|| unguard(cell))),
        }
    }
}
