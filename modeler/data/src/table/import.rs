//! Gives a table from elsewhere the names and the types that the modeler keeps.

use foldhash::HashSet;
use narrows_telemetry::{schema, table::Value};
use polars_core::prelude::{Column, DataFrame, DataType, IntoColumn, Series, TimeUnit};
use serde_json::Value as Json;

use super::{build, cells::Cells, frame};
use crate::error::ReadError;

/// Wider tables are almost always rows and columns the wrong way round.
pub const MAX_COLUMNS: usize = 2_000;

/// A struct's fields become columns such as `timing.rtt_ms`, and a list becomes JSON text.
pub fn imported(table: DataFrame) -> Result<DataFrame, ReadError> {
    let rows = table.height();
    let mut flat = Vec::new();
    for column in table.into_columns() {
        flatten(column.take_materialized_series(), &mut flat);
    }
    let names = column_names(flat.iter().map(|series| series.name().as_str()))?;
    let columns = names
        .iter()
        .zip(flat)
        .map(|(name, series)| column(name, &series));
    Ok(frame::from_columns(
        rows,
        columns.collect::<Result<Vec<_>, _>>()?,
    ))
}

fn flatten(series: Series, flat: &mut Vec<Series>) {
    let Some(fields) = series.try_struct() else {
        return flat.push(series);
    };
    for field in fields.fields_as_series() {
        let name = format!("{}.{}", series.name(), field.name());
        flatten(field.with_name(name.into()), flat);
    }
}

fn column(name: &str, series: &Series) -> Result<Column, ReadError> {
    let series = series.rechunk().with_name(name.into());
    let rows = 0..series.len();
    let whole = |series: &Series| -> Result<Column, ReadError> {
        Ok(series.cast(&DataType::Int64)?.into_column())
    };
    let micros = |unit: &TimeUnit, value: Option<i64>| match unit {
        TimeUnit::Nanoseconds => Some(value? / 1_000),
        TimeUnit::Microseconds => value,
        TimeUnit::Milliseconds => value?.checked_mul(1_000),
    };
    Ok(match series.dtype() {
        dtype if dtype.is_integer() => {
            let wide = whole(&series)?;
            let cells = Cells::new(&wide);
            match wide.null_count() == series.null_count() {
                true => build::ints(name, rows.map(|row| cells.int(row))),
                // Ids that use all 64 bits would not survive as numbers.
                false => text(name, &series.cast(&DataType::String)?.into_column()),
            }
        }
        dtype if dtype.is_float() || dtype.is_decimal() => {
            let floats = series.cast(&DataType::Float64)?;
            let values = floats.f64()?;
            let has_nan = values
                .downcast_iter()
                .any(|array| array.values().iter().any(|value| value.is_nan()));
            match has_nan {
                true => build::floats(name, values.iter()),
                false => floats.into_column(),
            }
        }
        DataType::Datetime(unit, _) | DataType::Duration(unit) => {
            let physical = whole(&series.to_physical_repr())?;
            let cells = Cells::new(&physical);
            let values = rows.map(|row| micros(unit, cells.int(row)));
            match series.dtype() {
                DataType::Duration(_) => build::ints(name, values),
                _ => build::times(name, values),
            }
        }
        DataType::List(_) | DataType::Array(..) => {
            let lists = json(&series)?.into_iter();
            build::strings(
                name,
                lists.map(|list| (!list.is_null()).then(|| list.to_string())),
            )
        }
        DataType::Binary => {
            let hex = |bytes: &[u8]| {
                bytes
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>()
            };
            build::strings(name, series.binary()?.iter().map(|bytes| bytes.map(hex)))
        }
        DataType::Null => build::ints(name, rows.map(|_| None)),
        DataType::Categorical(..) | DataType::Enum(..) => text(name, &series.into_column()),
        _ => text(name, &series.cast(&DataType::String)?.into_column()),
    })
}

/// A record's own columns have few values.
fn text(name: &str, column: &Column) -> Column {
    let cells = Cells::new(column);
    let values = (0..cells.len()).map(|row| cells.text(row));
    match column.dtype() {
        _ if schema::is_reserved(name) => build::texts(name, values),
        DataType::String => column.clone(),
        _ => build::strings(name, values),
    }
}

fn json(series: &Series) -> Result<Vec<Json>, ReadError> {
    let rows = 0..series.len();
    if let Some(fields) = series.try_struct() {
        let mut objects = vec![serde_json::Map::new(); series.len()];
        for field in fields.fields_as_series() {
            for (object, value) in objects.iter_mut().zip(json(&field)?) {
                object.insert(field.name().to_string(), value);
            }
        }
        return Ok(objects.into_iter().map(Json::Object).collect());
    }
    if let Some(inner) = series.dtype().inner_dtype() {
        let lists = series.cast(&DataType::List(Box::new(inner.clone())))?;
        let lists = lists.list()?;
        let list = |row: usize| {
            lists
                .get_as_series(row)
                .map_or(Ok(Json::Null), |items| json(&items).map(Json::Array))
        };
        return rows.map(list).collect();
    }
    let column = column("", series)?;
    let cells = Cells::new(&column);
    let cell = |row: usize| match cells.get(row) {
        Value::Null => Json::Null,
        Value::Int(value) => value.into(),
        Value::Float(value) => value.into(),
        other => other.to_string().into(),
    };
    Ok(rows.map(cell).collect())
}

/// Narrows's own names are known in any letter case, and a column without a name gets its number.
pub fn column_names<'a>(
    names: impl ExactSizeIterator<Item = &'a str>,
) -> Result<Vec<String>, ReadError> {
    if names.len() > MAX_COLUMNS {
        return Err(ReadError::TooWide { limit: MAX_COLUMNS });
    }
    let tidy = |(index, name): (usize, &str)| {
        let plain = name.trim().to_lowercase().replace([' ', '-'], "_");
        match name.trim() {
            "" => format!("column_{}", index + 1),
            _ if schema::column(&plain).is_some() => plain,
            name => name.to_owned(),
        }
    };
    let tidied: Vec<String> = names.enumerate().map(tidy).collect();
    let mut seen = HashSet::default();
    match tidied.iter().find(|&name| !seen.insert(name)) {
        Some(name) => Err(ReadError::SameName(name.clone())),
        None => Ok(tidied),
    }
}
