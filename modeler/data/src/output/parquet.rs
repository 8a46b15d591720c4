//! Parquet, with each column's encoding chosen here.
//!
//! polars' own writer tries a dictionary for every column of numbers, turns categories into strings and back,
//! and compresses on one thread. On a large input, that would be a third of `model`'s time.

use std::{fs::File, io::BufWriter, sync::Mutex};

use narrows_telemetry::schema;
use polars_core::{
    prelude::{ArrowDataType, Column, CompatLevel, DataFrame, DataType, PolarsResult, SchemaExt},
    utils::arrow::array::{Array, DictionaryArray, PrimitiveArray, Utf8ViewArray},
};
use polars_io::parquet::write::BatchedWriter;
use polars_parquet::write::{
    CompressedPage, CompressionOptions, Encoding, FileWriter, ParquetType, StatisticsOptions,
    Version, WriteOptions, ZstdLevel, array_to_columns, compress,
};
use rayon::prelude::*;

use crate::table::{Cells, Type};

pub struct Writer {
    file: BatchedWriter<BufWriter<File>>,
    options: WriteOptions,
}

impl Writer {
    /// `like` has the columns in the types that the file is to give them.
    pub fn new(file: BufWriter<File>, like: &DataFrame) -> PolarsResult<Self> {
        let options = WriteOptions {
            statistics: StatisticsOptions::default(),
            compression: CompressionOptions::Zstd(Some(ZstdLevel::try_new(1)?)),
            version: Version::V1,
            data_page_size: None,
        };
        // Every reader knows this type of text, and polars' own is recent.
        let mut schema = like.schema().to_arrow(CompatLevel::newest());
        let texts = schema
            .iter_values_mut()
            .filter(|field| field.dtype == ArrowDataType::Utf8View);
        texts.for_each(|field| field.dtype = ArrowDataType::Utf8);
        let file = Mutex::new(FileWriter::try_new(file, schema, options)?);
        Ok(Self {
            file: BatchedWriter::new(file, Default::default(), options, false, None),
            options,
        })
    }

    /// As one row group.
    pub fn write(&mut self, table: &DataFrame) -> PolarsResult<()> {
        let (fields, options) = (self.file.parquet_schema().fields().to_vec(), self.options);
        let columns = table.columns().par_iter().zip(fields);
        let pages = columns.map(|(column, field)| pages(&column.rechunk(), field, options));
        let pages: Vec<Vec<CompressedPage>> = pages.collect::<PolarsResult<_>>()?;
        self.file.write_row_group(table.height() as u64, &pages)
    }

    pub fn finish(&self) -> PolarsResult<()> {
        self.file.finish().map(drop)
    }
}

fn pages(
    column: &Column,
    field: ParquetType,
    options: WriteOptions,
) -> PolarsResult<Vec<CompressedPage>> {
    let cells = Cells::new(column);
    let plain = |column: &Column| {
        column
            .as_materialized_series()
            .to_arrow(0, CompatLevel::newest())
    };
    let (array, encoding) = match cells.holds() {
        Some(Type::Text) if column.dtype().is_categorical() => {
            (dictionary(cells)?, Encoding::RleDictionary)
        }
        // Few ids repeat, so a dictionary of them would only take time.
        Some(Type::Text) if [schema::ID, schema::PARENT].contains(&column.name().as_str()) => {
            (plain(&column.cast(&DataType::String)?), Encoding::Plain)
        }
        Some(Type::Text) => (
            plain(&column.cast(&DataType::String)?),
            Encoding::RleDictionary,
        ),
        Some(Type::Int) if let Some(value) = constant(column) => {
            (repeated(value, column.len())?, Encoding::RleDictionary)
        }
        Some(Type::Int) => (
            plain(&column.cast(&DataType::Int64)?),
            Encoding::DeltaBinaryPacked,
        ),
        Some(Type::Time) => (plain(column), Encoding::DeltaBinaryPacked),
        _ => (plain(column), Encoding::Plain),
    };
    let pages = array_to_columns(array, field, options, &[encoding])?
        .into_iter()
        .flatten();
    pages
        .map(|page| Ok(compress(page?, Vec::new(), options.compression)?))
        .collect()
}

/// With only the values that these rows have, since categories are shared by all columns.
fn dictionary(cells: Cells<'_>) -> PolarsResult<Box<dyn Array>> {
    let texts = cells.to_texts();
    let codes = (0..texts.len()).map(|row| texts.code(row).map(|code| code as u32));
    let values = Utf8ViewArray::from_slice_values(texts.values());
    Ok(
        DictionaryArray::try_from_keys(PrimitiveArray::from_iter(codes), values.boxed(), false)?
            .boxed(),
    )
}

/// Most parts of a latency are zero in every row.
fn constant(column: &Column) -> Option<i64> {
    let values = column.try_i32()?.cont_slice().ok()?;
    let first = *values.first()?;
    let differing = values.iter().fold(0, |bits, value| bits | (value ^ first));
    (differing == 0).then_some(first.into())
}

fn repeated(value: i64, rows: usize) -> PolarsResult<Box<dyn Array>> {
    let (codes, values) = (
        PrimitiveArray::from_vec(vec![0_u8; rows]),
        PrimitiveArray::from_slice([value]),
    );
    Ok(DictionaryArray::try_from_keys(codes, values.boxed(), false)?.boxed())
}
