//! Finds the RPCs that wait by design: a connection asks again and again, and after a whole number of seconds hears that there is nothing.

use foldhash::HashMap;
use narrows_data::{
    rows::{CauseTimes, Sorts},
    table::Cells,
};
use narrows_telemetry::cause::Cause;

use crate::dataset::Dataset;

/// A server's timeout fires up to this late. Redis looks at its own ten times a second.
const LATE_US: f64 = 150_000.0;
const EARLY_US: f64 = 10_000.0;

/// A nil, or an HTTP response's headers.
const EMPTY_BYTES: f64 = 512.0;

/// A connection polls if this many of its RPCs are such, and they hold this share of its time.
const FEWEST_POLLS: usize = 2;
const MOSTLY: f64 = 0.5;

/// Of one service's rows, those of connections that poll, and the others. A failure is never set aside.
pub fn split(data: &Dataset<'_>, rows: Vec<usize>) -> (Vec<usize>, Vec<usize>) {
    let (sorts, times) = (Sorts::of(data.table), CauseTimes::of(data.table));
    let [host, connection, response] =
        ["host", "connection", "response_bytes"].map(|name| Cells::of(data.table, name));
    let is_empty_poll = |row: usize| {
        let waited_us = sorts.time_us(row) + EARLY_US;
        waited_us >= 1e6
            && waited_us % 1e6 <= EARLY_US + LATE_US
            && response
                .number(row)
                .is_some_and(|bytes| bytes > 0.0 && bytes <= EMPTY_BYTES)
            && matches!(times.leading(row), Cause::Sleep | Cause::Unknown)
    };
    let key = |row: usize| Some((host.text(row), connection.int(row)?));
    // For each connection that has any: its polls, and their time less that share of all its time.
    let mut connections = HashMap::<_, (usize, f64)>::default();
    for &row in rows.iter().filter(|&&row| is_empty_poll(row)) {
        if let Some(key) = key(row) {
            let (polls, margin_us) = connections.entry(key).or_default();
            (*polls, *margin_us) = (*polls + 1, *margin_us + sorts.time_us(row));
        }
    }
    if connections.is_empty() {
        return (Vec::new(), rows);
    }
    for &row in &rows {
        if let Some((_, margin_us)) = key(row).and_then(|key| connections.get_mut(&key)) {
            *margin_us -= MOSTLY * sorts.time_us(row);
        }
    }
    connections.retain(|_, &mut (polls, margin_us)| polls >= FEWEST_POLLS && margin_us > 0.0);
    let polls = |row: usize| key(row).is_some_and(|key| connections.contains_key(&key));
    rows.into_iter()
        .partition(|&row| polls(row) && !sorts.has_failed(row))
}
