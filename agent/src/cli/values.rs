//! Reads options' values.

use std::{net::IpAddr, num::NonZeroU16, ops::RangeInclusive, str::FromStr, time::Duration};

use bytesize::ByteSize;
use ipnet::IpNet;
use narrows_telemetry::schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    Auto,
    OneIn(NonZeroU16),
}

impl FromStr for Sample {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            _ => text
                .parse()
                .map(Self::OneIn)
                .map_err(|_| format!("expected `auto` or a whole number from 1 to {}", u16::MAX)),
        }
    }
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let value = text.trim_end_matches('%').parse::<f64>().ok();
    value
        .filter(|value| *value > 0.0 && *value <= 100.0)
        .ok_or("expected a number above 0 and at most 100")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let span: Option<jiff::Span> = text.parse().ok();
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    span.and_then(|span| Duration::try_from(span.to_duration(days).ok()?).ok())
        .ok_or("expected a length of time with its unit, such as 30s, 5m or 2h")
}

pub fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("expected KEY=VALUE".to_owned()),
        Some((key, _)) if schema::is_reserved(key) => Err(format!(
            "`{key}` is a column of Narrows's own: choose another key"
        )),
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}

/// A duration at which something recurs or expires.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let period = Some(duration(text)?).filter(|period| period.as_secs() >= 1);
    period.ok_or("expected at least 1s")
}

pub fn size<const LEAST: u64>(text: &str) -> Result<u64, String> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes);
    bytes.filter(|&bytes| bytes >= LEAST).ok_or_else(|| {
        let least = ByteSize(LEAST);
        format!("expected a size of at least {least}, with its unit, such as 500MB or 2GiB")
    })
}

pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a port, or a range such as 8000-8099"),
    }
}

pub fn address_range(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let single = |address: IpAddr| address.to_canonical().into();
    text.parse()
        .or_else(|_| text.parse().map(single))
        .map_err(|_| "expected an address, or a range such as 10.0.0.0/8")
}
