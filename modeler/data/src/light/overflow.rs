//! Clients' repeated SYNs that their server did not record, while it recorded others that met its full listen queue.
//!
//! A client alone cannot tell that from a drop on the path, and calls both `syn-loss`.

use foldhash::HashMap;
use narrows_telemetry::{
    cause::{Cause, Causes, word},
    schema,
};
use polars_core::prelude::DataFrame;

use super::between::copy_cells;
use crate::{
    causes,
    rows::{CauseTimes, ServerEnds, Sorts},
    table::{self, Cells},
};

/// An overflow explains the SYNs of this long before and after it.
const NEAR_US: i64 = 10_000_000;

/// Gives such rows the cause and the evidence of the server's.
pub fn spread(table: &mut DataFrame) {
    let likes = overflows_near(table);
    if likes.is_empty() {
        return;
    }
    let times = CauseTimes::of(table);
    let columns = causes::columns(table.height(), |row| {
        let mut causes = Causes(times.parts(row).map(|micros| micros as u64));
        if likes.contains_key(&row) {
            // A full queue drops the handshake's last ACK too, and the request with it.
            for cause in [Cause::SynLoss, Cause::PacketLoss] {
                causes[Cause::AcceptQueue] += std::mem::take(&mut causes[cause]);
            }
        }
        causes
    });
    let named = Cells::new(&columns[0]);
    let is_led = |&(&row, _): &(&usize, &usize)| named.text(row) == Some(Cause::AcceptQueue.name());
    let led = Vec::from_iter(likes.iter().filter(is_led).map(|(&row, &like)| (row, like)));
    columns
        .into_iter()
        .for_each(|column| table::set(table, column));
    copy_cells(table, schema::EVIDENCE, &led);
}

/// For each such client's row, a row of its server's that overflowed.
fn overflows_near(table: &DataFrame) -> HashMap<usize, usize> {
    let (sorts, times) = (Sorts::of(table), CauseTimes::of(table));
    let [start, subject] = ["start", schema::EVIDENCE[1]].map(|name| Cells::of(table, name));
    let servers = ServerEnds::of(table);
    let listener = |row: usize| {
        let (address, port) = servers.get(row);
        address.zip(port)
    };
    let mut overflows = HashMap::<_, Vec<usize>>::default();
    for row in (0..table.height())
        .filter(|&row| !sorts.is_client(row) && subject.text(row) == Some(word::OVERFLOW))
    {
        overflows.entry(listener(row)).or_default().push(row);
    }
    overflows
        .values_mut()
        .for_each(|rows| rows.sort_by_key(|&row| start.int(row)));
    let near = |row: usize| {
        let (rows, at) = (overflows.get(&listener(row))?, start.int(row)?);
        let first =
            rows.partition_point(|&other| start.int(other) < Some(at.saturating_sub(NEAR_US)));
        let like = *rows.get(first)?;
        (start.int(like)? <= at.saturating_add(NEAR_US)).then_some((row, like))
    };
    (0..table.height())
        .filter(|&row| sorts.is_client(row) && times.part(row, Cause::SynLoss) > 0.0)
        .filter_map(near)
        .collect()
}
