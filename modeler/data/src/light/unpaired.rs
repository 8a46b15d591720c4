//! Clients' rows whose server was recorded, but was sampling and missed them.
//!
//! A client cannot see what its server waited for, so such a row is as good as a light one of that server's.

use foldhash::HashMap;
use narrows_telemetry::cause::Cause;
use polars_core::prelude::DataFrame;

use crate::{
    rows::{CauseTimes, Sorts},
    table::Cells,
};

/// For each that has no cause, some joined row of the same client and server.
pub fn joined_rows(table: &DataFrame) -> HashMap<usize, usize> {
    let (sorts, causes) = (Sorts::of(table), CauseTimes::of(table));
    let [of_joined, of_client] = [
        ["peer_host", "local_addr", "local_port"],
        ["host", "remote_addr", "remote_port"],
    ]
    .map(|names| names.map(|name| Cells::of(table, name)));
    fn ends<'a>(
        [client, address, port]: &[Cells<'a>; 3],
        row: usize,
    ) -> Option<(&'a str, &'a str, i64)> {
        Some((client.text(row)?, address.text(row)?, port.int(row)?))
    }
    let (clients, servers): (Vec<usize>, Vec<usize>) =
        (0..table.height()).partition(|&row| sorts.is_client(row));
    let joined: HashMap<_, usize> = servers
        .into_iter()
        .filter_map(|row| Some((ends(&of_joined, row)?, row)))
        .collect();
    let unexplained = clients
        .into_iter()
        .filter(|&row| causes.leading(row) == Cause::Unknown);
    unexplained
        .filter_map(|row| Some((row, *joined.get(&ends(&of_client, row)?)?)))
        .collect()
}
