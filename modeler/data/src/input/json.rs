//! Reads JSON: an object a line, or an array of objects.
//!
//! polars takes a column's type from its first rows, and names no line in an error. So a
//! first pass finds each object and the type of each key, and polars then reads the values.

use std::{borrow::Cow, fmt};

use foldhash::HashMap;
use polars_core::prelude::{DataFrame, DataType, Field, Schema};
use polars_io::ndjson::core::parse_ndjson;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    numbers::DecimalMark,
    typing::{Origin, Typing},
};
use crate::{
    error::{ReadError, Result},
    table::{self, Concat, MAX_COLUMNS},
};

/// polars is handed this many objects at a time, so that the text is not held twice.
const BATCH_ROWS: usize = 65_536;

/// Whether text starts as a table in JSON does.
pub fn is_json(head: &[u8]) -> bool {
    let start = head
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(head)
        .trim_ascii_start();
    start
        .strip_prefix(b"[")
        .unwrap_or(start)
        .trim_ascii_start()
        .starts_with(b"{")
}

/// With `knows_records`, a column with the name of a record's has that column's type.
pub fn read(
    text: String,
    knows_records: bool,
    warnings: &mut Vec<String>,
) -> Result<DataFrame, ReadError> {
    let mended = without_non_finite(&text);
    let (objects, lines) = objects(&mended)?;
    let mut keys = Keys::default();
    for (object, &line) in objects.iter().zip(&lines) {
        let seen = serde_json::Deserializer::from_str(object.get()).deserialize_map(&mut keys);
        if keys.list.len() > MAX_COLUMNS {
            return Err(ReadError::TooWide { limit: MAX_COLUMNS });
        }
        seen.map_err(|source| ReadError::Json { line, source })?;
    }
    if keys.list.is_empty() {
        return Err(ReadError::NoRows);
    }
    let names = table::column_names(keys.list.iter().map(|(key, _)| key.as_str()))?;
    let schema = Schema::from_iter(
        keys.list
            .iter()
            .map(|(key, seen)| Field::new(key.into(), seen.dtype())),
    );
    let mut cells = Concat::default();
    for batch in objects.chunks(BATCH_ROWS) {
        // JSON has line breaks only where a space would do.
        let one_a_line: String = batch
            .iter()
            .map(|object| object.get().replace(['\n', '\r'], " ") + "\n")
            .collect();
        cells.push(parse_ndjson(
            one_a_line.as_bytes(),
            Some(batch.len()),
            &schema,
            false,
        )?);
    }
    drop(text);

    let columns = cells
        .finish()
        .into_columns()
        .into_iter()
        .zip(names)
        .zip(&keys.list);
    let columns = columns.map(|((column, name), (_, seen))| {
        let origin = if seen.has_ints || seen.has_floats {
            Origin::Mixed
        } else {
            Origin::Quoted
        };
        (column.with_name(name.into()), origin)
    });
    let typing = Typing {
        lines: &lines,
        mark: Some(DecimalMark::Point),
        knows_records,
    };
    Ok(table::from_columns(
        lines.len(),
        typing.settle(columns.collect(), warnings)?,
    ))
}

/// Each row's text, and the line that it starts on.
fn objects(text: &str) -> Result<(Vec<&RawValue>, Vec<usize>), ReadError> {
    let objects = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text).map_err(|source| ReadError::Json {
            line: source.line(),
            source,
        })?,
        false => {
            let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
            let objects: Result<Vec<_>, _> = stream.by_ref().collect();
            // A line that was cut short shows as a fault in the next.
            let start = text.len() - text[stream.byte_offset()..].trim_start().len();
            objects.map_err(|source| ReadError::Json {
                line: 1 + text[..start].matches('\n').count(),
                source,
            })?
        }
    };
    let (mut line, mut counted) = (1, 0);
    let line_of = |object: &&RawValue| {
        let start = object.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, start)..start]
            .matches('\n')
            .count();
        line
    };
    let lines = objects.iter().map(line_of).collect();
    Ok((objects, lines))
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Outside strings they become null.
fn without_non_finite(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let (mut mended, mut in_string) = (String::new(), false);
    for part in text.split_inclusive('"') {
        match in_string {
            true => mended += part,
            false => {
                mended += &part
                    .replace("-Infinity", "null")
                    .replace("Infinity", "null")
                    .replace("NaN", "null")
            }
        }
        let backslashes = part
            .bytes()
            .rev()
            .skip(1)
            .take_while(|&byte| byte == b'\\')
            .count();
        in_string ^= backslashes % 2 == 0;
    }
    mended.into()
}

/// The sorts of value that one key has had.
#[derive(Default)]
struct Seen {
    has_ints: bool,
    has_floats: bool,
    has_others: bool,
}

impl Seen {
    fn dtype(&self) -> DataType {
        match (self.has_others, self.has_floats) {
            (true, _) => DataType::String,
            (false, true) => DataType::Float64,
            (false, false) => DataType::Int64,
        }
    }
}

/// In order of first appearance.
#[derive(Default)]
struct Keys {
    list: Vec<(String, Seen)>,
    positions: HashMap<String, usize>,
}

impl<'de> Visitor<'de> for &mut Keys {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while self.list.len() <= MAX_COLUMNS
            && let Some((key, value)) = object.next_entry::<String, &RawValue>()?
        {
            let position = *self.positions.entry(key).or_insert_with_key(|key| {
                self.list.push((key.clone(), Seen::default()));
                self.list.len() - 1
            });
            let seen = &mut self.list[position].1;
            match value.get() {
                "null" => {}
                value if value.parse::<i64>().is_ok() => seen.has_ints = true,
                value if value.parse::<f64>().is_ok() => seen.has_floats = true,
                _ => seen.has_others = true,
            }
        }
        Ok(())
    }
}
