//! One column of a table.

use std::{fmt, mem, ops::Range};

use super::Texts;

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Int(Ints),
    /// NaN is null.
    Float(Vec<f64>),
    /// Microseconds since 1970, UTC.
    Time(Ints),
    Text(Texts),
}

/// One cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Float(f64),
    Time(i64),
    Text(&'a str),
}

/// Null prints as nothing, and a time as RFC 3339.
impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => Ok(()),
            Self::Int(value) => value.fmt(formatter),
            Self::Float(value) => value.fmt(formatter),
            Self::Text(text) => formatter.write_str(text),
            Self::Time(micros) => match jiff::Timestamp::from_microsecond(micros) {
                Ok(time) => write!(formatter, "{time:.6}"),
                Err(_) => micros.fmt(formatter),
            },
        }
    }
}

impl Column {
    pub fn len(&self) -> usize {
        match self {
            Self::Int(values) | Self::Time(values) => values.len(),
            Self::Float(values) => values.len(),
            Self::Text(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, row: usize) -> Value<'_> {
        let value = match self {
            Self::Int(values) => values.get(row).map(Value::Int),
            Self::Time(values) => values.get(row).map(Value::Time),
            Self::Float(_) => self.number(row).map(Value::Float),
            Self::Text(values) => values.get(row).map(Value::Text),
        };
        value.unwrap_or(Value::Null)
    }

    pub fn number(&self, row: usize) -> Option<f64> {
        match self {
            Self::Int(values) | Self::Time(values) => values.get(row).map(|value| value as f64),
            Self::Float(values) => Some(values[row]).filter(|value| !value.is_nan()),
            Self::Text(_) => None,
        }
    }

    /// A whole number or a time. A float is rounded.
    pub fn int(&self, row: usize) -> Option<i64> {
        match self {
            Self::Int(values) | Self::Time(values) => values.get(row),
            _ => self.number(row).map(|value| value.round() as i64),
        }
    }

    pub fn text(&self, row: usize) -> Option<&str> {
        match self {
            Self::Text(values) => values.get(row),
            _ => None,
        }
    }

    /// A column of this type with nothing in it.
    pub fn nulls(&self, rows: usize) -> Self {
        match self {
            Self::Int(_) => Self::Int(Ints::repeat(None, rows)),
            Self::Time(_) => Self::Time(Ints::repeat(None, rows)),
            Self::Float(_) => Self::Float(vec![f64::NAN; rows]),
            Self::Text(_) => Self::Text(Texts::repeat(None, rows)),
        }
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        let ints = |values: &Ints| match &values.0 {
            Storage::Narrow(values) => Ints(Storage::Narrow(
                rows.iter().map(|&row| values[row]).collect(),
            )),
            Storage::Wide(_) => rows.iter().map(|&row| values.get(row)).collect(),
        };
        match self {
            Self::Int(values) => Self::Int(ints(values)),
            Self::Time(values) => Self::Time(ints(values)),
            Self::Float(values) => Self::Float(rows.iter().map(|&row| values[row]).collect()),
            Self::Text(values) => Self::Text(values.take(rows)),
        }
    }

    /// Sets one cell, widening the column if the value needs it.
    pub fn put(&mut self, row: usize, value: Value<'_>) {
        match (&mut *self, value) {
            (Self::Int(values) | Self::Time(values), Value::Null) => values.set(row, None),
            (Self::Int(values), Value::Int(value)) | (Self::Time(values), Value::Time(value)) => {
                values.set(row, Some(value));
            }
            (Self::Float(values), Value::Null) => values[row] = f64::NAN,
            (Self::Float(values), Value::Float(value)) => values[row] = value,
            (Self::Float(values), Value::Int(value)) => values[row] = value as f64,
            (Self::Text(values), Value::Null) => values.set(row, None),
            (Self::Text(values), value) => values.set(row, Some(&value.to_string())),
            (Self::Int(_), Value::Float(_)) => {
                *self = Self::Float(self.to_floats());
                self.put(row, value);
            }
            _ => {
                *self = Self::Text(self.to_texts());
                self.put(row, value);
            }
        }
    }

    /// Columns of different types meet in the narrowest type that holds both.
    pub(super) fn append(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Int(ours), Self::Int(theirs)) | (Self::Time(ours), Self::Time(theirs)) => {
                ours.append(&theirs)
            }
            (Self::Float(ours), Self::Float(theirs)) => ours.extend(theirs),
            (Self::Text(ours), Self::Text(theirs)) => ours.append(&theirs),
            (_, other) if other.is_all_null() => self.append(self.nulls(other.len())),
            (_, other) => {
                let is_number = |column: &Self| matches!(column, Self::Int(_) | Self::Float(_));
                let other = if self.is_all_null() {
                    *self = other.nulls(self.len());
                    other
                } else if is_number(self) && is_number(&other) {
                    *self = Self::Float(self.to_floats());
                    Self::Float(other.to_floats())
                } else {
                    *self = Self::Text(self.to_texts());
                    Self::Text(other.to_texts())
                };
                self.append(other);
            }
        }
    }

    pub(super) fn cast(self, like: &Self) -> Self {
        match like {
            _ if mem::discriminant(&self) == mem::discriminant(like) => self,
            Self::Float(_) => Self::Float(self.to_floats()),
            Self::Text(_) => Self::Text(self.to_texts()),
            // Only a column with no values gives way to these.
            Self::Int(_) | Self::Time(_) => like.nulls(self.len()),
        }
    }

    pub fn is_all_null(&self) -> bool {
        (0..self.len()).all(|row| self.get(row) == Value::Null)
    }

    /// The column as numbers, with NaN for null and for text.
    pub fn to_floats(&self) -> Vec<f64> {
        (0..self.len())
            .map(|row| self.number(row).unwrap_or(f64::NAN))
            .collect()
    }

    /// The column as it prints.
    pub fn to_texts(&self) -> Texts {
        match self {
            Self::Text(values) => values.clone(),
            Self::Int(values) => Texts::from_keys(values.iter()),
            _ => {
                let cells = (0..self.len()).map(|row| self.get(row));
                cells
                    .map(|value| (value != Value::Null).then(|| value.to_string()))
                    .collect()
            }
        }
    }
}

/// Whole numbers, some of them null. Most metrics fit four bytes, and take
/// eight only from the first value that does not.
#[derive(Clone, Debug)]
pub struct Ints(pub(super) Storage);

/// The values of [`Ints`], for a caller that moves whole columns.
#[derive(Clone, Debug)]
pub enum Storage {
    /// `i32::MIN` is null.
    Narrow(Vec<i32>),
    /// `i64::MIN` is null.
    Wide(Vec<i64>),
}

impl Ints {
    pub fn with_capacity(rows: usize) -> Self {
        Self(Storage::Narrow(Vec::with_capacity(rows)))
    }

    /// As `collect`, in a loop with no branch: the agent runs this for every column of every row.
    pub(crate) fn gather<T>(rows: &[T], get: impl Fn(&T) -> Option<i64>) -> Self {
        let mut fits = true;
        let squeeze = |row: &T| {
            let value = narrow(get(row));
            fits &= value.is_some();
            value.unwrap_or_default()
        };
        let values = rows.iter().map(squeeze).collect();
        match fits {
            true => Self(Storage::Narrow(values)),
            false => rows.iter().map(get).collect(),
        }
    }

    pub fn repeat(value: Option<i64>, rows: usize) -> Self {
        Self(match narrow(value) {
            Some(value) => Storage::Narrow(vec![value; rows]),
            None => Storage::Wide(vec![value.unwrap_or(i64::MIN); rows]),
        })
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Storage::Narrow(values) => values.len(),
            Storage::Wide(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        match &self.0 {
            Storage::Narrow(values) => (values[row] != i32::MIN).then(|| values[row].into()),
            Storage::Wide(values) => (values[row] != i64::MIN).then(|| values[row]),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<i64>> + '_ {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Some rows' values at full width and, if any is null, which are present.
    pub fn widened(&self, rows: Range<usize>) -> (Vec<i64>, Option<Vec<bool>>) {
        let (values, null): (Vec<i64>, i64) = match &self.0 {
            Storage::Narrow(values) => (
                values[rows].iter().map(|&value| value.into()).collect(),
                i32::MIN.into(),
            ),
            Storage::Wide(values) => (values[rows].to_vec(), i64::MIN),
        };
        let present = values
            .contains(&null)
            .then(|| values.iter().map(|&value| value != null).collect());
        (values, present)
    }

    /// The value of every row, if they all have the same.
    pub fn constant(&self) -> Option<Option<i64>> {
        let is_constant = match &self.0 {
            Storage::Narrow(values) => values.get(1..)? == &values[..values.len() - 1],
            Storage::Wide(values) => values.get(1..)? == &values[..values.len() - 1],
        };
        is_constant.then(|| self.get(0))
    }

    #[inline]
    pub fn push(&mut self, value: Option<i64>) {
        match (&mut self.0, narrow(value)) {
            (Storage::Narrow(values), Some(value)) => values.push(value),
            _ => self.wide().push(value.unwrap_or(i64::MIN)),
        }
    }

    pub fn set(&mut self, row: usize, value: Option<i64>) {
        match (&mut self.0, narrow(value)) {
            (Storage::Narrow(values), Some(value)) => values[row] = value,
            _ => self.wide()[row] = value.unwrap_or(i64::MIN),
        }
    }

    fn append(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Storage::Narrow(ours), Storage::Narrow(theirs)) => ours.extend(theirs),
            _ => self
                .wide()
                .extend(other.iter().map(|value| value.unwrap_or(i64::MIN))),
        }
    }

    fn wide(&mut self) -> &mut Vec<i64> {
        if let Storage::Narrow(_) = self.0 {
            self.0 = Storage::Wide(self.iter().map(|value| value.unwrap_or(i64::MIN)).collect());
        }
        match &mut self.0 {
            Storage::Wide(values) => values,
            Storage::Narrow(_) => unreachable!("just widened"),
        }
    }
}

#[inline]
fn narrow(value: Option<i64>) -> Option<i32> {
    match value {
        None => Some(i32::MIN),
        Some(value) => i32::try_from(value).ok().filter(|&value| value != i32::MIN),
    }
}

impl From<Storage> for Ints {
    fn from(storage: Storage) -> Self {
        Self(storage)
    }
}

impl From<Ints> for Storage {
    fn from(values: Ints) -> Self {
        values.0
    }
}

impl PartialEq for Ints {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromIterator<Option<i64>> for Ints {
    fn from_iter<I: IntoIterator<Item = Option<i64>>>(values: I) -> Self {
        let values = values.into_iter();
        let mut ints = Self::with_capacity(values.size_hint().0);
        values.for_each(|value| ints.push(value));
        ints
    }
}
