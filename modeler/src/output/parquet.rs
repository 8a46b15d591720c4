//! Writes Parquet, encoding a row group's columns in parallel.

use std::{io::Write, ops::Range, sync::Arc};

use anyhow::Result;
use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow_schema::{Field, Schema};
use narrows_telemetry::table::{Column, Table};
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves},
    },
    basic::{Compression, Encoding},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};
use rayon::prelude::*;

const GROUP_ROWS: usize = 500_000;

pub struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    groups: ArrowRowGroupWriterFactory,
    fields: Vec<Field>,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(columns: &Table, output: W) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_write_batch_size(8_192);
        let mut fields = Vec::new();
        for (name, column) in columns.columns() {
            fields.push(Field::new(
                name,
                array(column, 0..0).data_type().clone(),
                true,
            ));
            // Measurements seldom repeat, so a dictionary of them is slow to build and saves nothing.
            if matches!(column, Column::Int(_) | Column::Time(_)) {
                properties = properties
                    .set_column_dictionary_enabled(name.into(), false)
                    .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = Arc::new(Schema::new(fields.clone()));
        let (file, groups) = ArrowWriter::try_new(output, schema, Some(properties.build()))?
            .into_serialized_writer()?;
        Ok(Self {
            file,
            groups,
            fields,
        })
    }

    /// The table must have the columns that the writer was made with.
    pub fn write(&mut self, table: &Table) -> Result<()> {
        let columns: Vec<&Column> = table.columns().map(|(_, column)| column).collect();
        for start in (0..table.rows()).step_by(GROUP_ROWS) {
            let rows = start..table.rows().min(start + GROUP_ROWS);
            let encode = |(index, mut writer): (usize, ArrowColumnWriter)| {
                for leaf in
                    compute_leaves(&self.fields[index], &array(columns[index], rows.clone()))?
                {
                    writer.write(&leaf)?;
                }
                Ok(writer.close()?)
            };
            let writers = self
                .groups
                .create_column_writers(self.file.flushed_row_groups().len())?;
            let chunks: Vec<_> = writers
                .into_par_iter()
                .enumerate()
                .map(encode)
                .collect::<Result<_>>()?;
            let mut group = self.file.next_row_group()?;
            chunks
                .into_iter()
                .try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.file.close()?;
        Ok(())
    }
}

fn array(column: &Column, rows: Range<usize>) -> ArrayRef {
    match column {
        Column::Int(values) => {
            let (values, present) = values.widened(rows);
            Arc::new(Int64Array::new(values.into(), present.map(Into::into)))
        }
        Column::Float(_) => Arc::new(rows.map(|row| column.number(row)).collect::<Float64Array>()),
        Column::Text(values) => Arc::new(rows.map(|row| values.get(row)).collect::<StringArray>()),
        Column::Time(values) => {
            let times: TimestampMicrosecondArray = rows.map(|row| values.get(row)).collect();
            Arc::new(times.with_timezone("UTC"))
        }
    }
}
