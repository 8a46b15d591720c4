//! Numbers and times as people and spreadsheets spell them.

use std::borrow::Cow;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

const BLANKS: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"];

/// Spellings in which day and month cannot be confused. Without a zone, a time is UTC.
const TIME_FORMATS: [&str; 4] = [
    "%Y/%m/%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
];

pub const NOT_A_TIME: &str =
    "is not a time with a sure order of day and month: write 2026-01-31 23:59:59";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn as_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

/// Whether a cell stands for a missing number.
pub fn is_blank(cell: &str) -> bool {
    cell.len() <= 4 && BLANKS.iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

pub fn number(cell: &str, mark: DecimalMark) -> Option<Number> {
    let is_plain = |byte: u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'+')
            || (byte == b'.' && mark == DecimalMark::Point)
    };
    let plain = if cell.bytes().all(is_plain) {
        Cow::Borrowed(cell)
    } else {
        Cow::Owned(ungroup(cell, mark)?)
    };
    plain
        .parse()
        .map(Number::Int)
        .or_else(|_| plain.parse().map(Number::Float))
        .ok()
}

/// Takes out thousands separators, if they stand where such separators may.
fn ungroup(cell: &str, mark: DecimalMark) -> Option<String> {
    let (decimal, separator) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let cell = cell.replace('\u{2212}', "-");
    let (whole, fraction) = cell
        .split_once(decimal)
        .map_or((&*cell, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<&str> = whole
        .split([separator, ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'])
        .collect();
    let (first, rest) = groups.split_first()?;
    let leading = first.trim_start_matches(['-', '+']);
    let is_grouped = (1..=3).contains(&leading.len())
        && !leading.starts_with('0')
        && rest.iter().all(|group| group.len() == 3);
    (rest.is_empty() || is_grouped).then(|| match fraction {
        Some(fraction) => format!("{}.{fraction}", groups.concat()),
        None => groups.concat(),
    })
}

/// Microseconds since 1970.
pub fn time(cell: &str) -> Option<i64> {
    if !cell.contains(':') {
        return None;
    }
    let cell = cell.strip_suffix(" UTC").unwrap_or(cell);
    let civil = || {
        let spelled = || {
            TIME_FORMATS
                .iter()
                .find_map(|format| DateTime::strptime(format, cell).ok())
        };
        TimeZone::UTC
            .to_timestamp(cell.parse().ok().or_else(spelled)?)
            .ok()
    };
    cell.parse()
        .ok()
        .or_else(civil)
        .map(Timestamp::as_microsecond)
}

#[cfg(test)]
mod tests {
    use super::{DecimalMark::*, Number::*, *};

    #[test]
    fn numbers_are_read_in_either_convention() {
        assert_eq!(number("1,234.5", Point), Some(Float(1234.5)));
        assert_eq!(number("1.234,5", Comma), Some(Float(1234.5)));
        assert_eq!(number("1\u{202f}234", Comma), Some(Int(1234)));
        assert_eq!(number("-1,5E-3", Comma), Some(Float(-0.0015)));
        assert_eq!(number("1,5", Point), None);
        assert_eq!(number("0.125", Comma), None);
        assert_eq!(number("10.0.0.1", Comma), None);
    }

    #[test]
    fn times_are_read_unless_day_and_month_could_be_swapped() {
        // `date -u -d 2026-02-01T03:04:05 +%s`
        let expected = Some(1_769_915_045_000_000);
        for spelling in [
            "2026-02-01T03:04:05Z",
            "2026-02-01 04:04:05+01:00",
            "2026/02/01 03:04:05",
            "01.02.2026 03:04:05",
        ] {
            assert_eq!(time(spelling), expected, "{spelling}");
        }
        assert_eq!(time("01/02/2026 03:04:05"), None);
    }
}
