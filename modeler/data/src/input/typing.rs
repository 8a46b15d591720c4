//! Works out what columns of text hold: numbers as people spell them, with or without units, or times.

use narrows_telemetry::{budget::Constraint, schema, table::Column as BlockColumn};
use polars_core::prelude::{Column, DataType};
use rayon::prelude::*;

use super::numbers::{self, DecimalMark, Number};
use crate::{
    error::{CellError, ReadError, Result},
    output,
    table::{self, Cells, Type},
    time,
    units::Unit,
};

/// A column with this share of numbers is numeric, and its other cells are mistakes.
const NUMERIC_SHARE: f64 = 0.9;

/// A cell's row, and what is wrong with it.
type Fault = (usize, CellError);

/// What a file's format says of one column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Nothing: in CSV, all is text.
    Delimited,
    /// JSON strings, which may be ids that look like numbers.
    Quoted,
    /// JSON strings among JSON numbers.
    Mixed,
}

pub struct Typing<'a> {
    /// Each row's line in its file.
    pub lines: &'a [usize],
    /// The decimal mark if no cell shows one.
    pub mark: Option<DecimalMark>,
    /// Whether a column named like a record's has that column's type.
    pub knows_records: bool,
}

impl Typing<'_> {
    /// Columns that are not text stay as they are.
    pub fn settle(
        &self,
        columns: Vec<(Column, Origin)>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Column>, ReadError> {
        let survey = |(column, origin): &(Column, Origin)| {
            (column.dtype() == &DataType::String).then(|| Survey::of(Cells::new(column), *origin))
        };
        let surveys: Vec<Option<Survey>> = columns.par_iter().map(survey).collect();
        let mut marks = surveys.iter().flatten().filter_map(Survey::own_mark);
        let usual_mark = marks.next().map_or(self.mark, |first| {
            marks.all(|mark| mark == first).then_some(first)
        });

        // Among records, `200` is a status as `OK` is.
        let has = |name: &str| columns.iter().any(|(column, _)| column.name() == name);
        let has_names = has(schema::ENDPOINT) && has(&Constraint::Application.column());
        let settle = |((column, origin), survey): ((Column, Origin), Option<Survey>)| {
            let Some(survey) = survey else {
                return Ok((column, None));
            };
            let text = Text {
                name: column.name(),
                cells: Cells::new(&column),
                origin,
                mark: survey.own_mark().or(usual_mark),
                survey,
            };
            let explain = |(row, fault): Fault| ReadError::Cell {
                column: text.name.to_owned(),
                line: self.lines[row],
                cell: text.cell(row).unwrap_or_default().to_owned(),
                fault,
            };
            let declared = schema::column(text.name)
                .or_else(|| {
                    schema::record_column(text.name)
                        .filter(|spec| has_names && spec.name == schema::STATUS)
                })
                .filter(|_| self.knows_records)
                .map(|spec| match spec.empty() {
                    BlockColumn::Int(_) => Type::Int,
                    BlockColumn::Float(_) => Type::Float,
                    BlockColumn::Time(_) => Type::Time,
                    BlockColumn::Text(_) => Type::Text,
                });
            let (typed, remark) = text.typed(declared).map_err(explain)?;
            let warning = remark.map(|remark| match remark {
                Remark::LeftAsText(fault) => {
                    format!("{}, so the column is read as text", explain(fault))
                }
                Remark::In(unit) => {
                    format!("column {:?} is read as numbers of {}", text.name, unit.name)
                }
            });
            Ok((typed, warning))
        };
        let settled: Vec<Result<_, ReadError>> =
            columns.into_par_iter().zip(surveys).map(settle).collect();
        let (columns, remarks): (Vec<Column>, Vec<Option<String>>) =
            settled.into_iter().collect::<Result<_, _>>()?;
        warnings.extend(remarks.into_iter().flatten());
        Ok(columns)
    }
}

/// What one column's cells could be. Examples are rows.
#[derive(Default)]
struct Survey {
    filled: usize,
    start_with_digit: usize,
    with_point: Reading,
    with_comma: Reading,
    /// A cell that the two decimal marks read as different numbers.
    ambiguous: Option<usize>,
    first_unit: Option<Unit>,
    /// A whole number that would lose a leading zero, or its last digits.
    has_ids: bool,
}

#[derive(Default)]
struct Reading {
    numbers: usize,
    with_units: usize,
    has_fractions: bool,
    not_a_number: Option<usize>,
}

impl Survey {
    fn of(cells: Cells<'_>, origin: Origin) -> Self {
        let mut survey = Self::default();
        for row in 0..cells.len() {
            if let Some(cell) = cells
                .text(row)
                .map(str::trim)
                .filter(|cell| !numbers::is_blank(cell))
            {
                survey.add(row, cell, origin);
            }
        }
        survey
    }

    fn add(&mut self, row: usize, cell: &str, origin: Origin) {
        self.filled += 1;
        self.start_with_digit +=
            usize::from(cell.starts_with(|letter: char| letter.is_ascii_digit()));
        let (figures, unit) = Unit::split(cell);
        let point = numbers::number(figures, DecimalMark::Point);
        let comma = match origin == Origin::Delimited && figures.contains(['.', ',']) {
            true => numbers::number(figures, DecimalMark::Comma),
            false => point,
        };
        for (reading, number) in [(&mut self.with_point, point), (&mut self.with_comma, comma)] {
            reading.numbers += usize::from(number.is_some());
            reading.with_units += usize::from(number.is_some() && unit.is_some());
            reading.has_fractions |= matches!(number, Some(Number::Float(_)));
            if number.is_none() {
                reading.not_a_number.get_or_insert(row);
            }
        }
        if point
            .zip(comma)
            .is_some_and(|(point, comma)| point != comma)
        {
            self.ambiguous.get_or_insert(row);
        }
        self.first_unit = self.first_unit.or(unit);
        let is_id =
            (cell.len() > 1 && cell.starts_with('0')) || !matches!(point, Some(Number::Int(_)));
        self.has_ids |= is_id && cell.bytes().all(|byte| byte.is_ascii_digit());
    }

    /// The decimal mark, if only one reads every cell.
    fn own_mark(&self) -> Option<DecimalMark> {
        match (self.with_point.not_a_number, self.with_comma.not_a_number) {
            (None, Some(_)) => Some(DecimalMark::Point),
            (Some(_), None) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// What a user should know of how a column was read.
enum Remark {
    LeftAsText(Fault),
    /// Its cells had units, and its name has none.
    In(Unit),
}

struct Text<'a> {
    name: &'a str,
    cells: Cells<'a>,
    origin: Origin,
    survey: Survey,
    mark: Option<DecimalMark>,
}

impl<'a> Text<'a> {
    fn cell(&self, row: usize) -> Option<&'a str> {
        self.cells.text(row).map(str::trim)
    }

    fn filled(&self) -> impl Iterator<Item = Option<&'a str>> + Clone {
        (0..self.cells.len()).map(|row| self.cell(row).filter(|cell| !numbers::is_blank(cell)))
    }

    fn reading(&self) -> &Reading {
        match self.mark {
            Some(DecimalMark::Comma) => &self.survey.with_comma,
            _ => &self.survey.with_point,
        }
    }

    fn typed(&self, declared: Option<Type>) -> Result<(Column, Option<Remark>), Fault> {
        let (survey, reading) = (&self.survey, self.reading());
        let has_unit = Unit::of_column(self.name).is_some();
        let is_most = |cells: usize| 2 * cells > survey.filled;
        let must_be_numbers = declared.is_some_and(Type::is_number)
            || (has_unit && is_most(reading.numbers))
            || (self.origin != Origin::Quoted
                && (reading.numbers - reading.with_units) as f64
                    >= NUMERIC_SHARE * survey.filled as f64);
        let has_ids = self.origin == Origin::Quoted && survey.has_ids && !must_be_numbers;
        if declared == Some(Type::Text) || has_ids {
            return Ok((self.as_text(), None));
        }
        let fault = match reading.not_a_number {
            None => match (self.as_numbers(declared), survey.first_unit) {
                (Ok(column), unit) => {
                    return Ok((column, unit.filter(|_| !has_unit).map(Remark::In)));
                }
                (Err(fault), _) => fault,
            },
            Some(row) => match time::parse_all(self.filled()) {
                Ok(times) => return Ok((self.as_times(times, declared), None)),
                Err(fault) if declared == Some(Type::Time) && !must_be_numbers => {
                    return Err(fault);
                }
                Err(fault @ (_, CellError::DayOrder)) => fault,
                Err(fault)
                    if fault.0 > row
                        && is_most(survey.start_with_digit)
                        && reading.numbers == 0 =>
                {
                    fault
                }
                Err(_)
                    if must_be_numbers
                        || is_most(reading.numbers)
                        || (has_unit && is_most(survey.start_with_digit)) =>
                {
                    (row, CellError::NotANumber)
                }
                Err(_) => return Ok((self.as_text(), None)),
            },
        };
        match must_be_numbers || fault.1 == CellError::DecimalMark {
            true => Err(fault),
            false => Ok((self.as_text(), Some(Remark::LeftAsText(fault)))),
        }
    }

    fn as_text(&self) -> Column {
        let cell = |row: usize| match self.origin {
            Origin::Delimited => self
                .cell(row)
                .filter(|cell| !cell.is_empty())
                .map(output::unguard),
            Origin::Quoted | Origin::Mixed => self.cells.text(row),
        };
        let cells = (0..self.cells.len()).map(cell);
        match schema::is_reserved(self.name) {
            true => table::texts(self.name, cells),
            false => table::strings(self.name, cells),
        }
    }

    /// Dates with no time of day are a category, spelled as `2026-01-31`.
    fn as_times(&self, times: Vec<Option<i64>>, declared: Option<Type>) -> Column {
        match declared == Some(Type::Time) || self.filled().flatten().any(|cell| cell.contains(':'))
        {
            true => table::times(self.name, times),
            false => table::strings(
                self.name,
                times
                    .into_iter()
                    .map(|time| Some(time::date(time?)?.to_string())),
            ),
        }
    }

    /// In the unit of the column's name, or else of the first cell that has one.
    fn as_numbers(&self, declared: Option<Type>) -> Result<Column, Fault> {
        if let (Some(row), None) = (self.survey.ambiguous, self.mark) {
            return Err((row, CellError::DecimalMark));
        }
        let mark = self.mark.unwrap_or(DecimalMark::Point);
        let named = Unit::of_column(self.name);
        let Some(wanted) = self.survey.first_unit.map(|first| named.unwrap_or(first)) else {
            let numbers = self.filled().map(|cell| numbers::number(cell?, mark));
            return Ok(
                match self.reading().has_fractions || declared == Some(Type::Float) {
                    true => table::floats(
                        self.name,
                        numbers.map(|number| number.map(Number::as_float)),
                    ),
                    false => table::ints(self.name, numbers.map(|number| number?.as_int())),
                },
            );
        };
        let convert = |(row, cell): (usize, Option<&str>)| {
            let Some((figures, unit)) = cell.map(Unit::split) else {
                return Ok(None);
            };
            let value = numbers::number(figures, mark).map_or(f64::NAN, Number::as_float);
            match unit {
                Some(unit) if unit != wanted => unit
                    .convert(value, wanted)
                    .map(Some)
                    .ok_or((row, CellError::OtherUnit)),
                None if named.is_none() && value != 0.0 => Err((row, CellError::NoUnit)),
                _ => Ok(Some(value)),
            }
        };
        let values: Vec<Option<f64>> = self
            .filled()
            .enumerate()
            .map(convert)
            .collect::<Result<_, _>>()?;
        let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < 1e15;
        Ok(
            match values.iter().flatten().all(is_whole) && declared != Some(Type::Float) {
                true => table::ints(
                    self.name,
                    values.into_iter().map(|value| Some(value? as i64)),
                ),
                false => table::floats(self.name, values),
            },
        )
    }
}
