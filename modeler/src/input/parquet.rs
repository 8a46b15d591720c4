//! Reads Parquet.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use arrow_array::{
    Array, RecordBatch, RecordBatchReader,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_cast::{
    cast,
    display::{ArrayFormatter, FormatOptions},
};
use arrow_schema::{DataType, TimeUnit};
use narrows_telemetry::table::{Column, Ints, Table};
use parquet::arrow::arrow_reader::{
    ParquetRecordBatchReaderBuilder, statistics::StatisticsConverter,
};

use super::Sink;
use crate::filter;

const BATCH_ROWS: usize = 65_536;

/// The first and the last `start`, from the footer, if every row group states its own.
pub fn span_of_start(path: &Path) -> Option<(i64, i64)> {
    let file = ParquetRecordBatchReaderBuilder::try_new(File::open(path).ok()?).ok()?;
    let statistics =
        StatisticsConverter::try_new("start", file.schema(), file.parquet_schema()).ok()?;
    let groups = || file.metadata().row_groups().iter();
    let span = |ends: &dyn Array| {
        let ends = column(ends).ok().filter(|_| ends.null_count() == 0)?;
        filter::span(&ends).filter(|_| matches!(ends, Column::Time(_)))
    };
    let (firsts, lasts) = (
        statistics.row_group_mins(groups()).ok()?,
        statistics.row_group_maxes(groups()).ok()?,
    );
    Some((span(&firsts)?.0, span(&lasts)?.1))
}

pub fn read(file: File, sink: Sink<'_>) -> Result<()> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?
        .with_batch_size(BATCH_ROWS)
        .build()?;
    let schema = batches.schema();
    let names = super::column_names(schema.fields().iter().map(|field| field.name().as_str()))?;
    for batch in [Ok(RecordBatch::new_empty(schema))]
        .into_iter()
        .chain(batches)
    {
        let batch = batch?;
        let mut rows = Table::with_rows(batch.num_rows());
        for (name, array) in names.iter().zip(batch.columns()) {
            rows.set(
                name,
                column(array).with_context(|| format!("column {name:?}"))?,
            );
        }
        sink(rows)?;
    }
    Ok(())
}

fn column(array: &dyn Array) -> Result<Column> {
    let ints = |array: &dyn Array| -> Result<Ints> {
        Ok(cast(array, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .collect())
    };
    Ok(match array.data_type() {
        // Ids that use all 64 bits would not survive as numbers.
        DataType::UInt64 if cast(array, &DataType::Int64)?.null_count() > array.null_count() => {
            printed(array)?
        }
        kind if kind.is_integer() => Column::Int(ints(array)?),
        kind if kind.is_numeric() => {
            let floats = cast(array, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().iter();
            Column::Float(floats.map(|value| value.unwrap_or(f64::NAN)).collect())
        }
        DataType::Timestamp(_, zone) => Column::Time(ints(&cast(
            array,
            &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        )?)?),
        DataType::Duration(_) => Column::Int(ints(&cast(
            array,
            &DataType::Duration(TimeUnit::Microsecond),
        )?)?),
        DataType::Utf8 => Column::Text(array.as_string::<i32>().iter().collect()),
        DataType::Dictionary(_, values) => column(&cast(array, values)?)?,
        _ => printed(array)?,
    })
}

fn printed(array: &dyn Array) -> Result<Column> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
    let nulls = array.logical_nulls();
    let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let cells = (0..array.len()).map(|row| is_valid(row).then(|| formatter.value(row).to_string()));
    Ok(Column::Text(cells.collect()))
}
