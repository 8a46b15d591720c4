//! Clients' repeated SYNs that their server did not record, while it recorded others that met its full listen queue.
//!
//! A client alone cannot tell that from a drop on the path, and calls both `syn-loss`.

use narrows_telemetry::{
    cause::{Cause, word},
    schema,
};
use polars_core::prelude::DataFrame;

use super::near::{Proofs, Timelines};
use crate::{
    rows::{CauseTimes, ServerEnds, Sorts},
    table::Cells,
};

/// For each such client's row, a row of its server's that overflowed.
pub fn proofs(table: &DataFrame) -> Proofs {
    let (sorts, times) = (Sorts::of(table), CauseTimes::of(table));
    let (subject, servers) = (Cells::of(table, schema::EVIDENCE[1]), ServerEnds::of(table));
    let listener = |row: usize| {
        let (address, port) = servers.get(row);
        address.zip(port)
    };
    let overflows = Timelines::of(table, |row| {
        (!sorts.is_client(row) && subject.text(row) == Some(word::OVERFLOW)).then_some(())?;
        listener(row)
    });
    (0..table.height())
        .filter(|&row| sorts.is_client(row) && times.part(row, Cause::SynLoss) > 0.0)
        .filter_map(|row| Some((row, *overflows.near(&listener(row)?, row).first()?)))
        .collect()
}
