//! Between a `DataFrame` and the blocks of rows that `telemetry` reads, stitches and digests.
//! A block marks a null by a value, and polars by a bit.

use narrows_telemetry::table::{Column as BlockColumn, Storage, Table as Block, Texts};
use polars_core::{
    prelude::{
        Categorical32Chunked, Categories, ChunkedArray, Column, DataFrame, DataType, Float64Type,
        Int32Type, Int64Type, IntoColumn, IntoSeries, PolarsNumericType, Series, TimeUnit,
        TimeZone, UInt32Type,
    },
    utils::arrow::bitmap::Bitmap,
};

use super::{
    cells::{Cells, Type},
    frame,
};

pub fn from_block(mut block: Block) -> DataFrame {
    let names: Vec<String> = block.columns().map(|(name, _)| name.to_owned()).collect();
    let rows = block.rows();
    let columns = names
        .iter()
        .filter_map(|name| Some(from_block_column(name, block.remove(name)?)));
    frame::from_columns(rows, columns)
}

pub fn to_block(table: &DataFrame) -> Block {
    let mut block = Block::with_rows(table.height());
    for column in table.columns() {
        block.set(column.name(), to_block_column(column));
    }
    block
}

fn masked<T: PolarsNumericType>(
    name: &str,
    values: Vec<T::Native>,
    is_valid: impl Fn(T::Native) -> bool,
) -> ChunkedArray<T> {
    let has_nulls = values
        .iter()
        .fold(false, |any, &value| any | !is_valid(value));
    let byte = |values: &[T::Native]| {
        values
            .iter()
            .rfold(0_u8, |bits, &value| bits << 1 | u8::from(is_valid(value)))
    };
    let validity =
        has_nulls.then(|| Bitmap::from_u8_vec(values.chunks(8).map(byte).collect(), values.len()));
    ChunkedArray::from_vec_validity(name.into(), values, validity)
}

pub fn from_block_column(name: &str, column: BlockColumn) -> Column {
    let wide = |values: Vec<i64>| masked::<Int64Type>(name, values, |value| value != i64::MIN);
    match column {
        BlockColumn::Int(values) => match values.into() {
            Storage::Narrow(values) => {
                masked::<Int32Type>(name, values, |value| value != i32::MIN).into_column()
            }
            Storage::Wide(values) => wide(values).into_column(),
        },
        BlockColumn::Time(values) => {
            let micros = wide(
                values
                    .iter()
                    .map(|value| value.unwrap_or(i64::MIN))
                    .collect(),
            );
            micros
                .into_datetime(TimeUnit::Microseconds, Some(TimeZone::UTC))
                .into_series()
                .into_column()
        }
        BlockColumn::Float(values) => {
            masked::<Float64Type>(name, values, |value| !value.is_nan()).into_column()
        }
        BlockColumn::Text(texts) => categorical(name, &texts),
    }
}

/// All columns share one set of categories, so tables are put together without recoding.
pub fn categorical(name: &str, texts: &Texts) -> Column {
    const NULL: u32 = u32::MAX;
    let categories = Categories::global();
    let mapping = categories.mapping();
    let code = |text: &String| {
        mapping
            .insert_cat(text)
            .expect("memory runs out before the codes do")
    };
    let recoded: Vec<u32> = texts.values().iter().map(code).collect();
    let dtype = DataType::Categorical(categories, mapping);
    // polars checks each code that it is given, so it gets each once.
    let distinct = Categorical32Chunked::from_cats_and_dtype(
        ChunkedArray::from_vec(name.into(), recoded),
        dtype,
    )
    .into_series();
    if distinct.is_empty() {
        return Series::full_null(name.into(), texts.len(), distinct.dtype()).into_column();
    }
    let codes = (0..texts.len()).map(|row| texts.code(row).map_or(NULL, |code| code as u32));
    let codes = masked::<UInt32Type>(name, codes.collect(), |code| code != NULL);
    frame::take_column(&distinct.into_column(), &codes)
}

fn unmasked<T: PolarsNumericType>(values: &ChunkedArray<T>, null: T::Native) -> Vec<T::Native> {
    let mut plain = Vec::with_capacity(values.len());
    for array in values.downcast_iter() {
        let first = plain.len();
        plain.extend_from_slice(array.values());
        match array.validity() {
            Some(validity) if validity.set_bits() == 0 => plain[first..].fill(null),
            Some(validity) => (!validity)
                .true_idx_iter()
                .for_each(|row| plain[first + row] = null),
            None => {}
        }
    }
    plain
}

pub fn to_block_column(column: &Column) -> BlockColumn {
    let cells = Cells::new(column);
    let ints = || (0..cells.len()).map(|row| cells.int(row)).collect();
    match (cells.holds(), column.try_i32(), column.try_f64()) {
        (_, Some(values), _) => {
            BlockColumn::Int(Storage::Narrow(unmasked(values, i32::MIN)).into())
        }
        (_, _, Some(values)) => BlockColumn::Float(unmasked(values, f64::NAN)),
        (Some(Type::Int), ..) => BlockColumn::Int(ints()),
        (Some(Type::Time), ..) => BlockColumn::Time(ints()),
        (Some(Type::Float), ..) => BlockColumn::Float(
            (0..cells.len())
                .map(|row| cells.number(row).unwrap_or(f64::NAN))
                .collect(),
        ),
        _ => BlockColumn::Text(cells.to_texts()),
    }
}
