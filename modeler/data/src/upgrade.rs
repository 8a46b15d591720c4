//! Gives records of earlier releases their latency and their causes, from the columns that they do have.

use narrows_telemetry::{
    budget::{Constraint, is_queue},
    cause::{Cause, Causes},
    record::{Flags, Outcome},
    schema,
    units::Span,
};
use polars_core::prelude::DataFrame;

use crate::{
    causes,
    rows::{Budgets, LATENCY, Sorts},
    table::{self, Cells},
};

/// They have a client's connect, and not the time of any set-up after it.
pub fn add_latency(table: &mut DataFrame) {
    let [latency, duration, connect, min_rtt] =
        [LATENCY, "duration_us", "connect_us", "min_rtt_us"].map(|name| Cells::of(table, name));
    let lacks = |&row: &usize| latency.number(row).is_none();
    let is_old = !latency.is_present() || (0..table.height()).any(|row| lacks(&row));
    if !duration.is_present() || !Budgets::of(table).is_present() || !is_old {
        return;
    }
    let sorts = Sorts::of(table);
    let derive = |row: usize| {
        let connect_us = connect
            .int(row)
            .filter(|_| !sorts.flags(row).contains(Flags::SETUP));
        let (connect_us, min_rtt_us) = (
            connect_us.unwrap_or_default().max(0),
            min_rtt.int(row).unwrap_or_default(),
        );
        let [took, minimum] =
            [connect_us, min_rtt_us].map(|micros| Span::micros(micros.unsigned_abs()));
        let cause = if is_queue(took - minimum, minimum) {
            Constraint::Unknown
        } else {
            Constraint::Delay
        };
        (cause, connect_us)
    };
    let rows = || 0..table.height();
    let connects: Vec<(Constraint, i64)> = rows().map(derive).collect();
    let whole = |row: usize| Some(duration.int(row)?.saturating_add(connects[row].1));
    let mut derived = vec![table::ints(LATENCY, rows().map(whole))];
    for constraint in Constraint::ALL {
        let name = constraint.setup_column();
        let part = |&(cause, connect_us): &(Constraint, i64)| {
            Some(if cause == constraint { connect_us } else { 0 })
        };
        if connect.is_present() || table::has(table, &name) {
            derived.push(table::ints(&name, connects.iter().map(part)));
        }
    }
    let are_old: Vec<bool> = rows().map(|row| lacks(&row)).collect();
    for column in derived {
        let filled = table::choose(table, &column, |row| are_old[row]);
        table::set(table, filled);
    }
}

/// Each of these measured a cause before causes had columns.
const STAND_INS: [(Cause, &str); 3] = [
    (Cause::AcceptQueue, "accept_wait_us"),
    (Cause::SendBuffer, "send_buffer_latency_us"),
    (Cause::ReceiveWindow, "peer_window_latency_us"),
];

/// A connect that took this long sent its SYN again (RFC 6298).
const SYN_TIMEOUT_US: f64 = 1e6;

/// Their budgets settle the network's causes. What went on inside a host is `unknown`.
pub fn add_causes(table: &mut DataFrame) {
    let budgets = Budgets::of(table);
    if !budgets.is_present() {
        return;
    }
    let named = Cells::of(table, schema::CAUSE);
    let [unknown, latency] = [&Cause::Unknown.column(), LATENCY].map(|name| Cells::of(table, name));
    let has_times = Cause::ALL
        .iter()
        .any(|cause| table::has(table, &cause.column()));
    // Among newer digests, an older one has zeros.
    let is_old = |row: usize| match named.text(row).filter(|_| has_times) {
        Some(name) => {
            name == Cause::Unknown.name()
                && unknown.number(row) == Some(0.0)
                && latency.number(row) != Some(0.0)
        }
        None => true,
    };
    let are_old: Vec<bool> = (0..table.height()).map(is_old).collect();
    if named.is_present() && !are_old.contains(&true) {
        return;
    }
    let stand_ins = STAND_INS.map(|(cause, name)| (cause, Cells::of(table, name)));
    let [outcome, connect] = ["outcome", "connect_us"].map(|name| Cells::of(table, name));
    let derive = |row: usize| {
        let mut claims = Causes::default();
        for (cause, cells) in &stand_ins {
            claims[*cause] = cells.number(row).unwrap_or_default() as u64;
        }
        let connect_us = match outcome.text(row) == Some(Outcome::ConnectFailed.name()) {
            true => budgets.parts(row)[Constraint::Loss as usize],
            false => connect.number(row).unwrap_or_default(),
        };
        claims[Cause::SynLoss] = if connect_us >= SYN_TIMEOUT_US {
            connect_us as u64
        } else {
            0
        };
        budgets.causes(row, claims)
    };
    let are_all_old = !are_old.contains(&false);
    for column in causes::columns(table.height(), derive) {
        let filled = match are_all_old {
            true => column,
            false => table::choose(table, &column, |row| are_old[row]),
        };
        table::set(table, filled);
    }
}
