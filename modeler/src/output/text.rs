//! Writes CSV and JSON Lines.

use std::{borrow::Cow, fmt::Write as _, io::Write};

use anyhow::Result;
use narrows_telemetry::table::{Table, Value};

/// A spreadsheet runs a cell that starts with one of these as a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// Keeps a process's name from running in a spreadsheet, with a leading apostrophe.
fn guard(text: &str) -> Cow<'_, str> {
    if needs_guard(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Undoes [`guard`].
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|text| needs_guard(text))
        .unwrap_or(cell)
}

pub fn write_csv(table: &Table, with_header: bool, output: impl Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(output);
    if with_header {
        writer.write_record(table.columns().map(|(name, _)| guard(name).into_owned()))?;
    }
    let mut cell = String::new();
    for row in 0..table.rows() {
        for (_, column) in table.columns() {
            cell.clear();
            match column.get(row) {
                Value::Text(text) => cell.push_str(&guard(text)),
                value => write!(cell, "{value}")?,
            }
            writer.write_field(&cell)?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(writer.flush()?)
}

pub fn write_json_lines(table: &Table, mut output: impl Write) -> Result<()> {
    let keys: Vec<String> = table
        .columns()
        .map(|(name, _)| serde_json::to_string(name))
        .collect::<Result<_, _>>()?;
    for row in 0..table.rows() {
        for (index, (key, (_, column))) in keys.iter().zip(table.columns()).enumerate() {
            write!(output, "{}{key}:", if index == 0 { '{' } else { ',' })?;
            match column.get(row) {
                Value::Null => output.write_all(b"null")?,
                Value::Int(value) => serde_json::to_writer(&mut output, &value)?,
                Value::Float(value) => serde_json::to_writer(&mut output, &value)?,
                Value::Text(text) => serde_json::to_writer(&mut output, text)?,
                time @ Value::Time(_) => write!(output, "\"{time}\"")?,
            }
        }
        output.write_all(b"}\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_and_come_back_unchanged() {
        assert_eq!(guard("=cmd|calc"), "'=cmd|calc");
        assert_eq!(guard("nginx"), "nginx");
        for text in ["=1+1", "'=1+1", "-bash", "'quoted'", ""] {
            assert_eq!(unguard(&guard(text)), text);
        }
    }
}
