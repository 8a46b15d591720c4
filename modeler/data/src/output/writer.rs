//! Writes tables as Parquet, Arrow, CSV or JSON Lines.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use polars_core::prelude::{Column, CompatLevel, DataFrame, DataType, PolarsResult, SchemaExt};
use polars_io::{
    SerWriter,
    csv::write::CsvWriter,
    ipc::{self, IpcCompression, IpcWriter},
    json::{JsonFormat, JsonWriter},
};
use polars_utils::compression::ZstdLevel;
use rayon::prelude::*;

use super::{formula::guard, parquet, pending::PendingFile};
use crate::{
    error::{Error, Result, WriteError},
    table::{self, Cells, Type, Value},
};

/// Rows are written about this many cells at a time. In Parquet that is a row group.
const BATCH_CELLS: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Arrow,
    Csv,
    JsonLines,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            Some("parquet") => Self::Parquet,
            Some("arrow" | "feather" | "ipc") => Self::Arrow,
            Some("csv") => Self::Csv,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            _ => return Err(Error::write(path, WriteError::Extension { also: "" })),
        })
    }

    /// A file's types do not depend on its values, so that the files of a lake agree.
    fn column(self, column: &Column) -> PolarsResult<Column> {
        let (name, cells) = (column.name(), Cells::new(column));
        let rows = 0..cells.len();
        let stored = match (cells.holds(), self) {
            (Some(Type::Int), _) => column.cast(&DataType::Int64)?,
            (Some(Type::Text), Self::Csv) => table::strings(
                name,
                rows.map(|row| cells.text(row).filter(|text| !text.is_empty()).map(guard)),
            ),
            (Some(Type::Text), _) => column.cast(&DataType::String)?,
            (Some(Type::Time), Self::Csv | Self::JsonLines) => table::strings(
                name,
                rows.map(|row| cells.int(row).map(|micros| Value::Time(micros).to_string())),
            ),
            _ => column.clone(),
        };
        Ok(match self {
            Self::Csv => stored.with_name(guard(name).as_ref().into()),
            _ => stored,
        })
    }
}

enum Encoder {
    Parquet(Box<parquet::Writer>),
    Arrow(Box<ipc::BatchedWriter<BufWriter<File>>>),
    Csv(BufWriter<File>),
    JsonLines(BufWriter<File>),
}

/// One file of many tables that all have the same columns.
pub struct TableWriter {
    format: Format,
    encoder: Encoder,
    pending: PendingFile,
}

impl TableWriter {
    /// The path's extension gives the format, and `like` the columns.
    pub fn create(path: &Path, like: &DataFrame) -> Result<Self> {
        let format = Format::of(path)?;
        let (pending, mut file) = PendingFile::create(path)?;
        let start = || {
            let mut empty = stored(format, &like.clear())?;
            Ok(match format {
                Format::Parquet => Encoder::Parquet(Box::new(parquet::Writer::new(file, &empty)?)),
                Format::Arrow => {
                    let writer = IpcWriter::new(file)
                        .with_compression(Some(IpcCompression::ZSTD(ZstdLevel::try_new(1)?)));
                    let schema = empty.schema();
                    let fields = polars_core::utils::arrow::io::ipc::write::default_ipc_fields(
                        schema.to_arrow(CompatLevel::oldest()).iter_values(),
                    );
                    Encoder::Arrow(Box::new(
                        writer
                            .with_compat_level(CompatLevel::oldest())
                            .batched(schema, fields)?,
                    ))
                }
                Format::Csv => {
                    CsvWriter::new(&mut file).finish(&mut empty)?;
                    Encoder::Csv(file)
                }
                Format::JsonLines => Encoder::JsonLines(file),
            })
        };
        let encoder: PolarsResult<Encoder> = start();
        Ok(Self {
            format,
            encoder: encoder.map_err(|error| Error::write(path, error))?,
            pending,
        })
    }

    pub fn write(&mut self, table: &DataFrame) -> Result<()> {
        let batch_rows = BATCH_CELLS.div_ceil(table.width().max(1));
        // Batches of one size leave no small one at the end.
        let batch_rows = table
            .height()
            .div_ceil(table.height().div_ceil(batch_rows).max(1))
            .max(1);
        for first in (0..table.height()).step_by(batch_rows) {
            let written = self.write_batch(&table.slice(first as i64, batch_rows));
            written.map_err(|error| Error::write(self.pending.path(), error))?;
        }
        Ok(())
    }

    fn write_batch(&mut self, table: &DataFrame) -> PolarsResult<()> {
        let stored = || stored(self.format, table);
        match &mut self.encoder {
            Encoder::Parquet(writer) => writer.write(table),
            Encoder::Arrow(writer) => writer.write_batch(&stored()?),
            Encoder::Csv(file) => CsvWriter::new(file)
                .include_header(false)
                .with_float_scientific(Some(false))
                .finish(&mut stored()?),
            Encoder::JsonLines(file) => JsonWriter::new(file)
                .with_json_format(JsonFormat::JsonLines)
                .finish(&mut stored()?),
        }
    }

    pub fn finish(mut self) -> Result<PendingFile> {
        let finished = match &mut self.encoder {
            Encoder::Parquet(writer) => writer.finish(),
            Encoder::Arrow(writer) => writer.finish(),
            Encoder::Csv(file) | Encoder::JsonLines(file) => file.flush().map_err(Into::into),
        };
        finished.map_err(|error| Error::write(self.pending.path(), error))?;
        Ok(self.pending)
    }
}

fn stored(format: Format, table: &DataFrame) -> PolarsResult<DataFrame> {
    let columns = table
        .columns()
        .par_iter()
        .map(|column| format.column(&column.rechunk()));
    DataFrame::new(table.height(), columns.collect::<PolarsResult<_>>()?)
}

pub fn pending_table(path: &Path, table: &DataFrame) -> Result<PendingFile> {
    let mut writer = TableWriter::create(path, table)?;
    writer.write(table)?;
    writer.finish()
}

pub fn write_table(path: &Path, table: &DataFrame) -> Result<()> {
    pending_table(path, table)?.commit()
}
