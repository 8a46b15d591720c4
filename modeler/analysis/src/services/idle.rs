//! Finds the turns that wait by design.
//!
//! A long poll asks again and again, and after a whole number of seconds hears that there is nothing.
//! Whatever passes it on waits as long. An idle stream is open for seconds, and carries next to nothing.

use foldhash::{HashMap, HashSet};
use narrows_data::{
    DataFrame, digests,
    rows::{Budgets, CauseTimes, LATENCY, Sorts},
    table::Cells,
};
use narrows_telemetry::{budget::Constraint, cause::Cause, digest, schema};

const SECOND_US: f64 = 1e6;

/// A server's timeout fires up to this late. Redis looks at its own ten times a second.
const LATE_US: f64 = 150_000.0;
const EARLY_US: f64 = 10_000.0;

/// A nil, or an HTTP response's headers.
const EMPTY_BYTES: f64 = 512.0;

/// A connection polls if this many of its RPCs are such, and they hold this share of its time.
const FEWEST_POLLS: usize = 2;
const MOSTLY: f64 = 0.5;

/// A stream that carries less than 10 kB a second is idle, unless the network holds it.
const IDLE_BYTES_PER_US: f64 = 0.01;

/// A poll is followed up through this many proxies.
const MOST_HOPS: usize = 8;

/// Whether each row is such a wait. A failure never is.
pub fn idle_rows(table: &DataFrame) -> Vec<bool> {
    let sorts = Sorts::of(table);
    let long: Vec<usize> = (0..table.height())
        .filter(|&row| sorts.time_us(row) + EARLY_US >= SECOND_US)
        .collect();
    let mut are_idle = vec![false; table.height()];
    let streams = long.iter().copied().filter(is_idle_stream(table));
    for row in polls(table, &long).into_iter().chain(streams) {
        are_idle[row] = !sorts.has_failed(row);
    }
    add_parents(table, &mut are_idle);
    are_idle
}

/// Every row of the connections that poll.
fn polls(table: &DataFrame, long: &[usize]) -> Vec<usize> {
    let (sorts, times) = (Sorts::of(table), CauseTimes::of(table));
    let [host, connection, response] =
        ["host", "connection", "response_bytes"].map(|name| Cells::of(table, name));
    let [endpoint, stream] = [schema::ENDPOINT, schema::STREAM].map(|name| Cells::of(table, name));
    let median = Cells::of(table, &digest::percentile_column(LATENCY, 50));
    let is_empty_poll = |row: usize| {
        (median.number(row).unwrap_or(sorts.time_us(row)) + EARLY_US) % SECOND_US
            <= EARLY_US + LATE_US
            && response
                .number(row)
                .is_some_and(|bytes| bytes > 0.0 && bytes <= EMPTY_BYTES)
            && matches!(times.leading(row), Cause::Sleep | Cause::Unknown)
    };
    // A digest has no connections. It is one peer's RPCs of one size, and is judged by their median.
    if digests::are_in(table) {
        let weight = Cells::of(table, "weight");
        let is_of_polls = |&row: &usize| {
            weight.number(row) >= Some(FEWEST_POLLS as f64)
                && median.number(row) >= Some(SECOND_US - EARLY_US)
                && is_empty_poll(row)
        };
        let [address, port] =
            ["remote_addr", schema::SERVER_PORT].map(|name| Cells::of(table, name));
        let peer = |row: usize| (host.text(row), address.text(row), port.int(row));
        let polling: HashSet<_> = (0..table.height()).filter(is_of_polls).map(peer).collect();
        // The last poll is still open when the recording ends.
        let is_last =
            |&row: &usize| response.number(row) == Some(0.0) && polling.contains(&peer(row));
        return (0..table.height())
            .filter(|row| is_of_polls(row) || is_last(row))
            .collect();
    }
    let key = |row: usize| Some((host.text(row), connection.int(row)?, endpoint.text(row)));
    // For each connection that has any: its polls, and their time less that share of all its time.
    let mut connections = HashMap::<_, (usize, f64)>::default();
    for &row in long.iter().filter(|&&row| is_empty_poll(row)) {
        if let Some(key) = key(row) {
            let (polls, margin_us) = connections.entry(key).or_default();
            (*polls, *margin_us) = (*polls + 1, *margin_us + sorts.time_us(row));
        }
    }
    if connections.is_empty() {
        return Vec::new();
    }
    for row in 0..table.height() {
        if let Some((_, margin_us)) = key(row).and_then(|key| connections.get_mut(&key)) {
            *margin_us -= MOSTLY * sorts.time_us(row);
        }
    }
    connections.retain(|_, &mut (polls, margin_us)| polls >= FEWEST_POLLS && margin_us > 0.0);
    // Calls of no known name may be anybody's.
    let may_poll = |row: usize| {
        stream.int(row).is_none()
            || endpoint.text(row).is_some()
            || (long.binary_search(&row).is_ok() && is_empty_poll(row))
    };
    let is_polling =
        |&row: &usize| key(row).is_some_and(|key| connections.contains_key(&key)) && may_poll(row);
    (0..table.height()).filter(is_polling).collect()
}

fn is_idle_stream(table: &DataFrame) -> impl Fn(&usize) -> bool {
    let (sorts, budgets) = (Sorts::of(table), Budgets::of(table));
    let sizes = ["request_bytes", "response_bytes"].map(|name| Cells::of(table, name));
    move |&row| {
        let bytes: f64 = sizes.iter().filter_map(|cells| cells.number(row)).sum();
        !sorts.is_plain(row)
            && bytes < IDLE_BYTES_PER_US * sorts.time_us(row)
            && matches!(
                Constraint::leading(&budgets.parts(row)),
                Constraint::Application | Constraint::RemoteHost
            )
    }
}

/// A request that spent most of its time on idle calls is idle too.
fn add_parents(table: &DataFrame, are_idle: &mut [bool]) {
    let sorts = Sorts::of(table);
    let [id, parent, critical] =
        [schema::ID, schema::PARENT, schema::CRITICAL].map(|name| Cells::of(table, name));
    let mut newest: HashSet<usize> = (0..are_idle.len()).filter(|&row| are_idle[row]).collect();
    for _ in 0..MOST_HOPS {
        let waits = newest
            .iter()
            .filter_map(|&row| parent.text(row).zip(critical.number(row)));
        let waits: HashMap<&str, f64> = waits.collect();
        if waits.is_empty() {
            return;
        }
        let waits_on_one = |&row: &usize| {
            let waited_us = id.text(row).and_then(|id| waits.get(id));
            waited_us.is_some_and(|&waited_us| waited_us > MOSTLY * sorts.time_us(row))
                && !sorts.has_failed(row)
        };
        newest = (0..are_idle.len()).filter(waits_on_one).collect();
        newest.iter().for_each(|&row| are_idle[row] = true);
    }
}
