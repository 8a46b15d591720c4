//! Lines that are set out in columns.

use narrows_telemetry::text::printable;
use unicode_width::UnicodeWidthStr;

/// A longer cell runs over.
const WIDEST_COLUMN: usize = 48;

/// An indented line with its label.
pub fn labelled((label, text): (&str, String)) -> String {
    format!("  {label:<10}{text}")
}

/// The columns in `figures` are set to the right.
pub fn columns<const N: usize>(
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    figures: std::ops::Range<usize>,
) -> Vec<String> {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<[String; N]> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].width()).max();
        widest.unwrap_or_default().min(WIDEST_COLUMN)
    });
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(widths[column].saturating_sub(text.width()));
        match figures.contains(&column) {
            true => padding + text,
            false => format!("{text}{padding}"),
        }
    };
    let line = |row: &[String; N]| Vec::from_iter(row.iter().enumerate().map(cell)).join("  ");
    rows.iter().map(line).collect()
}
