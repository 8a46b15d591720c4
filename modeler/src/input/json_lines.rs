//! Reads JSON Lines: one object a line.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail, ensure};
use foldhash::HashMap;
use narrows_telemetry::table::{Column, Table, Texts};
use serde_json::{Map, Value};

use super::{MAX_COLUMNS, cells};

/// Lines are parsed this many at a time, so that memory follows the table and not the text.
const BATCH_LINES: usize = 8_192;

pub fn read(text: &str) -> Result<Table> {
    let mut lines = text
        .lines()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
        .peekable();
    ensure!(lines.peek().is_some(), "it has no rows");
    let mut table = Table::default();
    while lines.peek().is_some() {
        let parse = |(index, line): (usize, &str)| {
            serde_json::from_str(&without_non_finite(line))
                .map_err(|error| anyhow!("line {} is not one JSON object: {error}", index + 1))
        };
        let objects: Vec<Map<String, Value>> = lines
            .by_ref()
            .take(BATCH_LINES)
            .map(parse)
            .collect::<Result<_>>()?;
        table.append(tabulate(&objects)?);
        ensure!(
            table.columns().len() <= MAX_COLUMNS,
            "it has over {MAX_COLUMNS} different keys"
        );
    }
    Ok(table)
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Outside strings they become null.
fn without_non_finite(line: &str) -> Cow<'_, str> {
    if !line.contains("NaN") && !line.contains("Infinity") {
        return line.into();
    }
    let (mut mended, mut in_string) = (String::new(), false);
    for part in line.split_inclusive('"') {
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

fn tabulate(objects: &[Map<String, Value>]) -> Result<Table> {
    let mut positions = HashMap::<&str, usize>::default();
    let mut keys: Vec<(&str, Vec<&Value>)> = Vec::new();
    for (row, object) in objects.iter().enumerate() {
        for (key, value) in object {
            let position = *positions.entry(key).or_insert(keys.len());
            if position == keys.len() {
                ensure!(
                    position < MAX_COLUMNS,
                    "it has over {MAX_COLUMNS} different keys"
                );
                keys.push((key, vec![&Value::Null; objects.len()]));
            }
            keys[position].1[row] = value;
        }
    }
    let mut table = Table::with_rows(objects.len());
    let names = super::column_names(keys.iter().map(|(key, _)| *key))?;
    for (name, (_, values)) in names.iter().zip(&keys) {
        let is_no_time = |text: &&str| name == "start" && cells::time(text).is_none();
        if let Some(text) = values
            .iter()
            .filter_map(|value| value.as_str())
            .find(is_no_time)
        {
            bail!("the start {text:?} {}", cells::NOT_A_TIME);
        }
        table.set(name, column(values));
    }
    Ok(table)
}

fn column(values: &[&Value]) -> Column {
    let all =
        |is_kind: fn(&Value) -> bool| values.iter().all(|value| value.is_null() || is_kind(value));
    let time = |value: &Value| cells::time(value.as_str()?);
    if all(Value::is_i64) {
        Column::Int(values.iter().map(|value| value.as_i64()).collect())
    } else if all(Value::is_number) {
        Column::Float(
            values
                .iter()
                .map(|value| value.as_f64().unwrap_or(f64::NAN))
                .collect(),
        )
    } else if values
        .iter()
        .all(|value| value.is_null() || time(value).is_some())
    {
        Column::Time(values.iter().map(|value| time(value)).collect())
    } else {
        let mut texts = Texts::default();
        for value in values {
            match value {
                Value::Null => texts.push(None),
                Value::String(text) => texts.push(Some(text)),
                other => texts.push(Some(&other.to_string())),
            }
        }
        Column::Text(texts)
    }
}
