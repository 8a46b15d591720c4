//! A column's values, row by row. The modeler's rules look at a few columns of each row in turn,
//! so a column's buffers are found once, and a cell is then an index into them.

use narrows_telemetry::table::{Texts, Value};
use polars_core::{
    prelude::{
        AnyValue, CategoricalMapping, ChunkedArray, Column, DataFrame, DataType, PolarsNumericType,
        TimeUnit,
    },
    utils::arrow::{
        array::{Array, Utf8ViewArray},
        bitmap::Bitmap,
    },
};

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Float,
    Time,
    Text,
}

impl Type {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float)
    }
}

/// A column, which reads as null if it is absent.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    values: Values<'a>,
    /// Which rows are not null, if any is.
    validity: Option<&'a Bitmap>,
    column: Option<&'a Column>,
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Absent,
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
    Time(&'a [i64]),
    Float(&'a [f64]),
    Coded(&'a [u32], &'a CategoricalMapping),
    Text(&'a Utf8ViewArray),
    /// A caller's own column, of another type or in several chunks. It is slower to read.
    Other(&'a Column),
}

fn buffers<T: PolarsNumericType>(
    values: &ChunkedArray<T>,
) -> Option<(&[T::Native], Option<&Bitmap>)> {
    let array = values.downcast_iter().next()?;
    Some((array.values().as_slice(), array.validity()))
}

impl<'a> Cells<'a> {
    pub fn of(table: &'a DataFrame, name: &str) -> Self {
        match table.get_column_index(name) {
            Some(index) => Self::new(&table.columns()[index]),
            None => Self {
                values: Values::Absent,
                validity: None,
                column: None,
            },
        }
    }

    pub fn new(column: &'a Column) -> Self {
        let direct =
            || {
                (column.as_materialized_series().n_chunks() == 1).then_some(())?;
                match column.dtype() {
                    DataType::Int32 => buffers(column.try_i32()?)
                        .map(|(values, valid)| (Values::Narrow(values), valid)),
                    DataType::Int64 => buffers(column.try_i64()?)
                        .map(|(values, valid)| (Values::Wide(values), valid)),
                    DataType::Float64 => buffers(column.try_f64()?)
                        .map(|(values, valid)| (Values::Float(values), valid)),
                    DataType::Datetime(TimeUnit::Microseconds, _) => {
                        buffers(column.try_datetime()?.physical())
                            .map(|(values, valid)| (Values::Time(values), valid))
                    }
                    DataType::Categorical(_, mapping) => buffers(column.try_cat32()?.physical())
                        .map(|(codes, valid)| (Values::Coded(codes, mapping), valid)),
                    DataType::String => {
                        let array = column.try_str()?.downcast_iter().next()?;
                        Some((Values::Text(array), array.validity()))
                    }
                    _ => None,
                }
            };
        let (values, validity) = direct().unwrap_or((Values::Other(column), None));
        Self {
            values,
            validity,
            column: Some(column),
        }
    }

    pub fn is_present(&self) -> bool {
        self.column.is_some()
    }

    /// Itself, if it is there.
    pub fn present(self) -> Option<Self> {
        self.column.map(|_| self)
    }

    pub fn len(&self) -> usize {
        self.column.map_or(0, Column::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_all_null(&self) -> bool {
        self.column
            .is_none_or(|column| column.null_count() == column.len())
    }

    pub fn holds(&self) -> Option<Type> {
        Some(match self.column?.dtype() {
            dtype if dtype.is_integer() => Type::Int,
            dtype if dtype.is_float() => Type::Float,
            DataType::Datetime(..) => Type::Time,
            _ => Type::Text,
        })
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.validity.is_some_and(|validity| !validity.get_bit(row))
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'a> {
        match self.values {
            _ if self.is_null(row) => Value::Null,
            Values::Absent => Value::Null,
            Values::Narrow(values) => Value::Int(values[row].into()),
            Values::Wide(values) => Value::Int(values[row]),
            Values::Time(values) => Value::Time(values[row]),
            Values::Float(values) if values[row].is_nan() => Value::Null,
            Values::Float(values) => Value::Float(values[row]),
            Values::Coded(codes, mapping) => mapping
                .cat_to_str(codes[row])
                .map_or(Value::Null, Value::Text),
            Values::Text(values) => Value::Text(values.value(row)),
            Values::Other(column) => any_value(column, row).unwrap_or(Value::Null),
        }
    }

    /// A whole number, or a time in microseconds since 1970. A float is rounded.
    #[inline(always)]
    pub fn int(&self, row: usize) -> Option<i64> {
        match self.values {
            Values::Narrow(values) => (!self.is_null(row)).then(|| values[row].into()),
            _ => match self.get(row) {
                Value::Int(value) | Value::Time(value) => Some(value),
                Value::Float(value) => Some(value.round() as i64),
                Value::Null | Value::Text(_) => None,
            },
        }
    }

    /// A finite number, or a time.
    #[inline(always)]
    pub fn number(&self, row: usize) -> Option<f64> {
        match self.values {
            Values::Absent => None,
            Values::Narrow(values) => (!self.is_null(row)).then(|| values[row].into()),
            Values::Float(values) => {
                Some(values[row]).filter(|value| value.is_finite() && !self.is_null(row))
            }
            _ => match self.get(row) {
                Value::Int(value) | Value::Time(value) => Some(value as f64),
                Value::Float(value) => value.is_finite().then_some(value),
                Value::Null | Value::Text(_) => None,
            },
        }
    }

    #[inline]
    pub fn text(&self, row: usize) -> Option<&'a str> {
        match self.get(row) {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The least and the greatest of its whole numbers or times.
    pub fn span(&self) -> Option<(i64, i64)> {
        let known = || (0..self.len()).filter_map(|row| self.int(row));
        known().min().zip(known().max())
    }

    /// The column as it prints, with each distinct value once.
    pub fn to_texts(&self) -> Texts {
        let rows = 0..self.len();
        match (self.values, self.holds()) {
            (Values::Coded(codes, mapping), _) => Texts::from_keys(
                rows.map(|row| (!self.is_null(row)).then(|| Code(codes[row], mapping))),
            ),
            (_, Some(Type::Int)) => Texts::from_keys(rows.map(|row| self.int(row))),
            (_, Some(Type::Text)) => rows.map(|row| self.text(row)).collect(),
            _ => {
                let cells = rows.map(|row| self.get(row));
                cells
                    .map(|value| (value != Value::Null).then(|| value.to_string()))
                    .collect()
            }
        }
    }
}

/// A category, which compares by its code and prints as its text.
#[derive(Clone, Copy)]
struct Code<'a>(u32, &'a CategoricalMapping);

impl PartialEq for Code<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Code<'_> {}

impl std::hash::Hash for Code<'_> {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl std::fmt::Display for Code<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.1.cat_to_str(self.0).unwrap_or_default())
    }
}

#[cold]
fn any_value(column: &Column, row: usize) -> Option<Value<'_>> {
    Some(match column.as_materialized_series().get(row).ok()? {
        AnyValue::String(text) => Value::Text(text),
        AnyValue::Boolean(flag) => Value::Text(if flag { "true" } else { "false" }),
        AnyValue::Categorical(code, mapping) | AnyValue::Enum(code, mapping) => {
            Value::Text(mapping.cat_to_str(code)?)
        }
        AnyValue::Datetime(time, TimeUnit::Nanoseconds, _) => Value::Time(time / 1_000),
        AnyValue::Datetime(time, TimeUnit::Microseconds, _) => Value::Time(time),
        AnyValue::Datetime(time, TimeUnit::Milliseconds, _) => {
            Value::Time(time.checked_mul(1_000)?)
        }
        value if value.is_integer() => Value::Int(value.extract()?),
        value if value.is_float() => {
            Value::Float(value.extract().filter(|value: &f64| !value.is_nan())?)
        }
        _ => return None,
    })
}

pub fn columns(table: &DataFrame) -> impl ExactSizeIterator<Item = (&str, Cells<'_>)> {
    let columns = table.columns().iter();
    columns.map(|column| (column.name().as_str(), Cells::new(column)))
}

pub fn has(table: &DataFrame, name: &str) -> bool {
    table.get_column_index(name).is_some()
}

/// When each row began: `start`, or an analyst's first column of times.
pub fn time_column(table: &DataFrame) -> Option<Cells<'_>> {
    let all = columns(table).map(|(_, cells)| cells);
    let mut candidates = [Cells::of(table, "start")].into_iter().chain(all);
    candidates.find(|cells| cells.holds() == Some(Type::Time))
}
