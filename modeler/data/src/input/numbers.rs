//! Numbers as people and spreadsheets spell them.

use std::borrow::Cow;

const BLANKS: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"];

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
    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(_) => None,
        }
    }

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
}
