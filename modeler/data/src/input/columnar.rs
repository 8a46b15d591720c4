//! Reads Parquet and Arrow.

use std::{
    fs::File,
    io::BufReader,
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use polars_core::prelude::{ArrowDataType, ArrowTimeUnit, DataFrame, PolarsResult};
use polars_io::{
    SerReader,
    ipc::{IpcReader, IpcStreamReader},
    parquet::read::{ParallelStrategy, ParquetReader},
};

use super::found::Sink;
use crate::{
    error::{ReadError, Result},
    table,
};

/// Parquet is decoded about this many cells at a time, however large its row groups.
const BATCH_CELLS: usize = 4_000_000;

static DECODING: AtomicUsize = AtomicUsize::new(0);

/// Whether polars is decoding a file. It panics on some damage, which then becomes an error, so a panic hook may keep quiet.
pub fn is_decoding() -> bool {
    DECODING.load(Ordering::SeqCst) > 0
}

fn guarded<T>(read: impl FnOnce() -> PolarsResult<T>) -> Result<T, ReadError> {
    DECODING.fetch_add(1, Ordering::SeqCst);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    DECODING.fetch_sub(1, Ordering::SeqCst);
    Ok(result.map_err(|_| ReadError::Damaged)??)
}

pub fn parquet(file: &File, sink: Sink<'_>) -> Result<(), ReadError> {
    let reader = || ParquetReader::new(BufReader::new(file));
    let metadata = guarded(|| reader().get_metadata().cloned())?;
    let mut read = |first: usize, rows: usize| -> Result<(), ReadError> {
        let mut reader = reader()
            .with_slice(Some((first, rows)))
            .read_parallel(ParallelStrategy::Columns);
        reader.set_metadata(metadata.clone());
        Ok(sink(table::imported(guarded(|| reader.finish())?)?)?)
    };
    // A file with no rows still has its columns.
    read(0, 0)?;
    let mut first = 0;
    for group in &metadata.row_groups {
        let end = first + group.num_rows();
        let batch_rows = BATCH_CELLS.div_ceil(group.n_columns().max(1));
        while first < end {
            let rows = batch_rows.min(end - first);
            read(first, rows)?;
            first += rows;
        }
    }
    Ok(())
}

/// The first and the last `start`, from the footer, if every row group states its own.
pub fn span_of_start(path: &Path) -> Option<(i64, i64)> {
    let mut reader = ParquetReader::new(File::open(path).ok()?);
    let (schema, metadata) =
        guarded(|| Ok((reader.schema()?, reader.get_metadata()?.clone()))).ok()?;
    let ArrowDataType::Timestamp(unit, _) = schema.get("start")?.dtype else {
        return None;
    };
    let micros = |time: i64| match unit {
        ArrowTimeUnit::Nanosecond => Some(time / 1_000),
        ArrowTimeUnit::Microsecond => Some(time),
        ArrowTimeUnit::Millisecond => time.checked_mul(1_000),
        ArrowTimeUnit::Second => None,
    };
    let mut spans = Vec::new();
    for group in &metadata.row_groups {
        let statistics = group
            .columns_under_root_iter("start")?
            .next()?
            .statistics(&metadata.footer_buf)?
            .ok()?;
        let ends = statistics.as_int64()?;
        spans.push((micros(ends.min_value?)?, micros(ends.max_value?)?));
    }
    spans
        .into_iter()
        .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}

/// An Arrow file, also known as Feather. It is read whole.
pub fn arrow(file: &File) -> Result<DataFrame, ReadError> {
    table::imported(guarded(|| IpcReader::new(BufReader::new(file)).finish())?)
}

pub fn arrow_stream(file: &File) -> Result<DataFrame, ReadError> {
    table::imported(guarded(|| {
        IpcStreamReader::new(BufReader::new(file)).finish()
    })?)
}
