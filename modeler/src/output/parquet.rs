//! Writes Parquet.

use std::{io::Write, ops::Range, sync::Arc};

use anyhow::Result;
use arrow_array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use narrows_telemetry::table::{Column, Table};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};

const BATCH_ROWS: usize = 65_536;

pub fn write(table: &Table, output: impl Write + Send) -> Result<()> {
    let batch = |rows: Range<usize>| {
        let arrays = table
            .columns()
            .map(|(name, column)| (name, array(column, rows.clone()), true));
        RecordBatch::try_from_iter_with_nullable(arrays)
    };
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let mut writer = ArrowWriter::try_new(output, batch(0..0)?.schema(), Some(properties.build()))?;
    for start in (0..table.rows()).step_by(BATCH_ROWS) {
        writer.write(&batch(start..table.rows().min(start + BATCH_ROWS))?)?;
    }
    writer.close()?;
    Ok(())
}

fn array(column: &Column, rows: Range<usize>) -> ArrayRef {
    match column {
        Column::Int(values) => Arc::new(rows.map(|row| values.get(row)).collect::<Int64Array>()),
        Column::Float(_) => Arc::new(rows.map(|row| column.number(row)).collect::<Float64Array>()),
        Column::Text(values) => Arc::new(rows.map(|row| values.get(row)).collect::<StringArray>()),
        Column::Time(values) => {
            let times: TimestampMicrosecondArray = rows.map(|row| values.get(row)).collect();
            Arc::new(times.with_timezone("UTC"))
        }
    }
}
