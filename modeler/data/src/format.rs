//! Numbers and columns' names as people read them.

use narrows_telemetry::schema;
use serde::Serialize;

use crate::digests;

/// Never rounds a share to nothing, or to everything.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        points if points <= 0.0 => "0%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        points @ (..0.95 | 99.5..99.95) => format!("{points:.1}%"),
        points if (99.95..100.0 - 1e-9).contains(&points) => ">99.9%".to_owned(),
        points => format!("{points:.0}%"),
    }
}

pub fn count(value: f64) -> String {
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// Three significant figures.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size if !(1e-3..1e15).contains(&size) => format!("{value:.2e}"),
        size => {
            let text = format!("{value:.*}", (2.0 - size.log10().floor()).max(0.0) as usize);
            if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            } else {
                text
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Micros,
    /// Bits a second.
    Rate,
    Bytes,
    Share,
}

impl Unit {
    /// A column's name gives its unit.
    pub fn of(column: &str) -> Option<Self> {
        let column = digests::percentile_of(column).map_or(column, |(metric, _)| &metric.name);
        match column.rsplit('_').next() {
            Some("share") => Some(Self::Share),
            Some("us") => Some(Self::Micros),
            Some("bps") => Some(Self::Rate),
            _ => (column.ends_with("_bytes") || column.starts_with("bytes_in_flight"))
                .then_some(Self::Bytes),
        }
    }
}

/// One of Narrows's own columns in words, without its unit. Any other keeps its name.
pub fn title(column: &str) -> String {
    if let Some((metric, percentile)) = digests::percentile_of(column) {
        return format!("{}, p{percentile}", title(&metric.name));
    }
    if schema::column(column).is_none() {
        return column.to_owned();
    }
    let words = column
        .split('_')
        .filter(|word| !matches!(*word, "us" | "bps"));
    let words = words.map(|word| {
        if matches!(word, "rtt" | "tcp" | "ack") {
            word.to_uppercase()
        } else {
            word.to_owned()
        }
    });
    sentence(&words.collect::<Vec<_>>().join(" "))
}

/// With a capital letter.
pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).collect()
}

/// A column's value with its unit.
pub fn quantity(column: &str, value: f64) -> String {
    let units: &[&str] = match Unit::of(column) {
        Some(Unit::Share) => return percent(value),
        Some(Unit::Micros) => &["µs", "ms", "s"],
        Some(Unit::Rate) => &["bit/s", "kbit/s", "Mbit/s", "Gbit/s"],
        Some(Unit::Bytes) => &["B", "kB", "MB", "GB", "TB"],
        None => return number(value),
    };
    let step = (0..units.len())
        .rfind(|&step| value.abs() >= 0.9995 * 1e3_f64.powi(step as i32))
        .unwrap_or_default();
    format!(
        "{} {}",
        number(value / 1e3_f64.powi(step as i32)),
        units[step]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_carry_a_readable_unit() {
        assert_eq!(quantity("duration_us", 161_081.0), "161 ms");
        assert_eq!(quantity("duration_us", 999.9), "1 ms");
        assert_eq!(quantity("throughput_bps", 19_201_198.0), "19.2 Mbit/s");
        assert_eq!(quantity("RTT", 0.012_34), "0.0123");
        assert_eq!(count(1_234_567.0), "1,234,567");
    }

    #[test]
    fn a_share_never_rounds_to_nothing_or_everything() {
        assert_eq!(
            [0.0, 1e-5, 0.004, 0.48, 0.997, 0.99999, 1.0].map(percent),
            ["0%", "<0.1%", "0.4%", "48%", "99.7%", ">99.9%", "100%"]
        );
    }
}
