//! Losses on a connection that showed a policer at about that time.
//!
//! It takes a sender several runs of drops to tell a policer from random loss. So a connection's first RPCs read as
//! `packet-loss`, as do the first of each window of detail, and those that only the receiver detailed.

use narrows_telemetry::{cause::Cause, schema};
use polars_core::prelude::DataFrame;

use super::near::{Proofs, Timelines};
use crate::{rows::CauseTimes, table::Cells};

/// Random loss can pass for a policer now and then, so one row explains no more than this many.
const MOST_EXPLAINED: usize = 10;

/// For each such row, one of the same connection and sender that was policed.
pub fn proofs(table: &DataFrame) -> Proofs {
    let cells = |name: &str| Cells::of(table, name);
    let texts = ["host", "local_addr", "remote_addr", schema::EVIDENCE[0]].map(cells);
    let ports = ["local_port", "remote_port"].map(cells);
    let sender = |row: usize| {
        let [local, remote] = ports.each_ref().map(|port| port.int(row));
        Some((
            texts.each_ref().map(|cells| cells.text(row)),
            local?,
            remote?,
        ))
    };
    let times = CauseTimes::of(table);
    let is_led =
        |row: usize, cause: Cause| times.part(row, cause) > 0.0 && times.leading(row) == cause;
    let [policed, lossy] = [Cause::Policer, Cause::PacketLoss]
        .map(|cause| Timelines::of(table, |row| is_led(row, cause).then(|| sender(row))?));
    let mut proofs = Proofs::default();
    for (sender, rows) in &lossy.rows {
        for &row in rows {
            let near = policed.near(sender, row);
            if let Some(&proof) = near.get(near.len() / 2)
                && lossy.near(sender, row).len() <= MOST_EXPLAINED * near.len()
            {
                proofs.insert(row, proof);
            }
        }
    }
    proofs
}
