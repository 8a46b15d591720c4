//! Values that check themselves as they are read, so that a bad one is reported with its line.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// No side of a topology has more hosts.
pub const MOST_HOSTS: u32 = 64;

/// A rate, a size or a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        let is_sane = (1e-3..=1e8).contains(&value);
        is_sane
            .then_some(Self(value))
            .ok_or("expected a number from 0.001 to 100,000,000")
    }
}

impl Amount {
    pub fn as_millis(self) -> Duration {
        Duration::from_secs_f64(self.0 / 1e3)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Percent(f64);

impl TryFrom<f64> for Percent {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        let is_sane = value > 0.0 && value <= 100.0;
        is_sane
            .then_some(Self(value))
            .ok_or("expected a percentage above 0 and at most 100")
    }
}

impl Percent {
    pub fn share(self) -> f64 {
        self.0 / 100.0
    }
}

/// A whole number from 1 to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Count<const MOST: u32>(pub u32);

impl<const MOST: u32> TryFrom<i64> for Count<MOST> {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        let count = u32::try_from(value)
            .ok()
            .filter(|count| (1..=MOST).contains(count));
        count
            .map(Self)
            .ok_or(format!("expected a whole number from 1 to {MOST}"))
    }
}

/// A name that is safe as a folder's, and as one word of a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Word(pub String);

impl TryFrom<String> for Word {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        let is_word = !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain);
        is_word
            .then_some(Self(text))
            .ok_or("expected a name of letters, digits, - and _")
    }
}

/// Hosts and links, written as `s1-7, c3, core>a3`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Places(pub Vec<String>);

impl TryFrom<String> for Places {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut places = Vec::new();
        for place in text.split(',').map(|place| place.replace(' ', "")) {
            let Some((first, last)) = place.split_once('-') else {
                places.push(place);
                continue;
            };
            let stem = first.trim_end_matches(|letter: char| letter.is_ascii_digit());
            let number = |name: &str| name.trim_start_matches(stem).parse::<u32>().ok();
            let range = number(first)
                .zip(number(last))
                .filter(|(first, last)| first <= last && *last <= MOST_HOSTS);
            let (first, last) = range.ok_or(format!("{place:?} is not a range such as s1-7"))?;
            places.extend((first..=last).map(|number| format!("{stem}{number}")));
        }
        Ok(Self(places))
    }
}

/// A fault that only shows once the file is read whole.
#[derive(Debug)]
pub struct Mistake {
    /// Such as `cause.2.on`.
    pub key: String,
    pub message: String,
}

impl Mistake {
    pub fn at(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self {
            key: key.into(),
            message: format!("{message:#}"),
        }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.key, self.message)
    }
}

impl std::error::Error for Mistake {}
