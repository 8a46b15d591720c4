//! Times as people, logs and spreadsheets spell them. All are microseconds since 1970, and without a zone UTC.

use std::{fmt, str::FromStr};

use jiff::{
    Span, Timestamp,
    civil::{Date, DateTime, Time},
    fmt::rfc2822,
    tz::TimeZone,
};

use crate::error::{CellError, Result};

/// Spellings in which day and month cannot be confused, beside ISO 8601's and RFC 2822's.
const FORMATS: [&str; 2] = ["%d %b %Y %H:%M:%S%.f", "%b %d, %Y %H:%M:%S%.f"];
const WEB_LOG_FORMAT: &str = "%d/%b/%Y:%H:%M:%S %z";

const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// Which comes first in a date such as 01/02/2026.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    DayFirst,
    MonthFirst,
}

/// With no `order`, only a spelling that needs none is read.
fn parse(text: &str, order: Option<Order>) -> Option<i64> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let named_month = || {
        FORMATS
            .iter()
            .find_map(|format| DateTime::strptime(format, text).ok())
    };
    let civil = || {
        TimeZone::UTC
            .to_timestamp(text.parse().ok().or_else(named_month)?)
            .ok()
    };
    let time = text
        .parse()
        .ok()
        .or_else(civil)
        .or_else(|| in_figures(text, order));
    let time = time
        .or_else(|| Timestamp::strptime(WEB_LOG_FORMAT, text).ok())
        .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok());
    time.map(Timestamp::as_microsecond)
}

/// A date of three numbers, and perhaps a time of day.
fn in_figures(text: &str, order: Option<Order>) -> Option<Timestamp> {
    let (date, clock) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let (date, clock) = (date.trim_end_matches(','), clock.trim());
    let separator = date
        .chars()
        .find(|letter| matches!(letter, '/' | '.' | '-'))?;
    let [first, second, third] = date.split(separator).collect::<Vec<_>>()[..] else {
        return None;
    };
    // Dots are used only where the day comes first.
    let order = if separator == '.' {
        Some(Order::DayFirst)
    } else {
        order
    };
    let [year, month, day] = match first.len() {
        4 => [first, second, third],
        _ if order? == Order::DayFirst => [third, second, first],
        _ => [third, first, second],
    };
    // A spreadsheet's short year. Without the slashes and the clock it is as likely a version number.
    let century = match year.len() {
        4 => 0,
        2 if separator == '/' && !clock.is_empty() => 2_000,
        _ => return None,
    };
    let date = Date::new(
        century + year.parse::<i16>().ok()?,
        month.parse().ok()?,
        day.parse().ok()?,
    )
    .ok()?;
    let time = match clock {
        "" => Some(Time::midnight()),
        _ => CLOCK_FORMATS
            .iter()
            .find_map(|format| Time::strptime(format, clock).ok()),
    };
    match time {
        Some(time) => TimeZone::UTC.to_timestamp(date.to_datetime(time)).ok(),
        None => format!("{date}T{}", clock.replace(' ', "")).parse().ok(),
    }
}

/// Reads a column of times or dates. Any row that can be read only day first, or only month
/// first, settles all. An error has the row that shows the fault.
pub fn parse_all<'a>(
    cells: impl Iterator<Item = Option<&'a str>> + Clone,
) -> Result<Vec<Option<i64>>, (usize, CellError)> {
    let read = |order: Option<Order>| -> Result<Vec<Option<i64>>, usize> {
        let time = |(row, cell): (usize, Option<&str>)| {
            cell.map(|cell| parse(cell, order).ok_or(row)).transpose()
        };
        cells.clone().enumerate().map(time).collect()
    };
    read(None).or_else(
        |_| match (read(Some(Order::DayFirst)), read(Some(Order::MonthFirst))) {
            (Ok(one), Ok(other)) => {
                match one.iter().zip(&other).position(|(one, other)| one != other) {
                    Some(row) => Err((row, CellError::DayOrder)),
                    None => Ok(one),
                }
            }
            (Ok(times), Err(_)) | (Err(_), Ok(times)) => Ok(times),
            (Err(one), Err(other)) => Err((one.max(other), CellError::NotATime)),
        },
    )
}

/// One time or date, if it can be read in only one way.
pub fn parse_one(text: &str) -> Option<i64> {
    parse_all([Some(text)].into_iter()).ok()?[0]
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{0:?} is not a time such as 2026-03-01T12:00Z, or a while ago such as 2h")]
    Moment(String),
    #[error("expected FROM..TO, such as 2026-03-01T12:00Z..2026-03-01T13:00Z")]
    Range,
}

/// A time, a date, or a length of time before now.
pub fn moment(text: &str) -> Result<i64, ParseError> {
    let ago = || {
        let length: Span = text.parse().ok()?;
        let then = Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .checked_sub(length.abs());
        Some(then.ok()?.timestamp().as_microsecond())
    };
    parse_one(text)
        .or_else(ago)
        .ok_or_else(|| ParseError::Moment(text.to_owned()))
}

/// As `2026-01-31`.
pub fn date(micros: i64) -> Option<Date> {
    Some(
        TimeZone::UTC
            .to_datetime(Timestamp::from_microsecond(micros).ok()?)
            .date(),
    )
}

/// From one time up to, and not including, another. Either end may be open.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeRange {
    pub from: Option<i64>,
    pub until: Option<i64>,
}

impl FromStr for TimeRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (from, until) = text.split_once("..").ok_or(ParseError::Range)?;
        let end = |text: &str| {
            Some(text.trim())
                .filter(|text| !text.is_empty())
                .map(moment)
                .transpose()
        };
        Ok(Self {
            from: end(from)?,
            until: end(until)?,
        })
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ends = [("from", self.from), ("until", self.until)].into_iter();
        let ends = ends.filter_map(|(word, time)| {
            Some(format!(
                "{word} {}",
                Timestamp::from_microsecond(time?).ok()?
            ))
        });
        formatter.write_str(&ends.collect::<Vec<_>>().join(" "))
    }
}

impl TimeRange {
    pub fn is_open(self) -> bool {
        self.from.is_none() && self.until.is_none()
    }

    /// Whether any time from `first` to `last` is inside.
    pub fn meets(self, first: i64, last: i64) -> bool {
        self.from.is_none_or(|from| last >= from) && self.until.is_none_or(|until| first < until)
    }

    /// The time that is in both.
    pub fn intersect(self, other: Self) -> Self {
        Self {
            from: self.from.max(other.from),
            until: self.until.into_iter().chain(other.until).min(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `date -u -d 2026-02-01T03:04:05 +%s`
    const FIRST_OF_FEBRUARY: i64 = 1_769_915_045_000_000;

    fn first_of(cells: &[&str]) -> Result<Option<i64>, (usize, CellError)> {
        parse_all(cells.iter().copied().map(Some)).map(|times| times[0])
    }

    #[test]
    fn spellings_that_are_sure_need_no_other_row() {
        for spelling in [
            "2026-02-01T03:04:05Z",
            "2026-02-01 04:04:05+01:00",
            "2026/02/01 03:04:05",
            "01.02.2026 03:04:05",
            "01/Feb/2026:04:04:05 +0100",
            "Sun, 01 Feb 2026 03:04:05 GMT",
        ] {
            assert_eq!(parse_one(spelling), Some(FIRST_OF_FEBRUARY), "{spelling}");
        }
        assert_eq!(parse_one("1.2.26"), None);
    }

    #[test]
    fn any_row_settles_the_order_of_day_and_month() {
        for cells in [
            ["01/02/2026 03:04:05", "13/02/2026 00:00"],
            ["2/1/2026 3:04:05 AM", "2/13/2026 1:00 PM"],
            ["02-01-2026 04:04:05 +01:00", "02-13-2026"],
            ["1/2/26 3:04:05", "28/2/26 3:04"],
        ] {
            assert_eq!(first_of(&cells), Ok(Some(FIRST_OF_FEBRUARY)), "{cells:?}");
        }
        assert_eq!(
            first_of(&["01/01/2026", "01/02/2026"]),
            Err((1, CellError::DayOrder))
        );
        assert_eq!(
            first_of(&["13/01/2026", "01/13/2026"]),
            Err((1, CellError::NotATime))
        );
    }
}
