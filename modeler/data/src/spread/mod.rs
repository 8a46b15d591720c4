//! Gives a cause that some rows prove to the rows around them that could show only a vaguer one.

mod near;
mod overflow;
mod policer;

use narrows_telemetry::{
    cause::{Cause, Causes},
    schema,
};
use polars_core::prelude::DataFrame;

use self::near::Proofs;
use crate::{
    causes,
    rows::CauseTimes,
    table::{self, Cells},
};

pub fn spread(table: &mut DataFrame) {
    // A full queue drops the handshake's last ACK too, and the request with it.
    let dropped = [Cause::SynLoss, Cause::PacketLoss];
    rename(
        table,
        &overflow::proofs(table),
        &dropped,
        Cause::AcceptQueue,
    );
    rename(
        table,
        &policer::proofs(table),
        &[Cause::PacketLoss],
        Cause::Policer,
    );
}

/// Where `finer` then leads, a row takes its proof's evidence too.
fn rename(table: &mut DataFrame, proofs: &Proofs, vague: &[Cause], finer: Cause) {
    if proofs.is_empty() {
        return;
    }
    let times = CauseTimes::of(table);
    let columns = causes::columns(table.height(), |row| {
        let mut causes = Causes(times.parts(row).map(|micros| micros as u64));
        if proofs.contains_key(&row) {
            for &cause in vague {
                causes[finer] += std::mem::take(&mut causes[cause]);
            }
        }
        causes
    });
    let named = Cells::new(&columns[0]);
    let pairs = proofs.iter().map(|(&row, &proof)| (row, proof));
    let led = Vec::from_iter(pairs.filter(|&(row, _)| named.text(row) == Some(finer.name())));
    columns
        .into_iter()
        .for_each(|column| table::set(table, column));
    table::copy_cells(table, schema::EVIDENCE, &led);
}
