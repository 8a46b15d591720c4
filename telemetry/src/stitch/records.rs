//! Stitches one connection's records as they are made, in constant memory.

use super::{add_flags, add_metrics};
use crate::record::{Kind, Record};

/// An upload may yet be answered, and become an RPC. After this long it is taken for an endless stream.
const LONGEST_UPLOAD_US: u64 = 15 * 60_000_000;

/// The RPC that may have more pieces to come, with the duration of its longest.
#[derive(Debug, Default)]
pub(crate) struct Stitcher(Option<Box<(Record, u64)>>);

impl Stitcher {
    /// Adds to `whole` what `piece` completes.
    pub fn add(&mut self, piece: &Record, may_continue: bool, whole: &mut Vec<Record>) {
        let goes_on = |held: &Record| {
            let is_upload =
                held.kind == Kind::Stream && held.budget.duration_us() < LONGEST_UPLOAD_US;
            held.turn == piece.turn && (piece.kind != Kind::Stream || is_upload)
        };
        match self.0.as_deref_mut() {
            Some((held, longest_us)) if goes_on(held) => absorb(held, longest_us, piece),
            _ => {
                self.finish(whole);
                if !may_continue {
                    return whole.push(piece.clone());
                }
                self.0 = Some(Box::new((piece.clone(), piece.budget.duration_us())));
            }
        }
        if !may_continue {
            self.finish(whole);
        }
    }

    pub fn finish(&mut self, whole: &mut Vec<Record>) {
        whole.extend(self.0.take().map(|held| held.0));
    }
}

fn absorb(whole: &mut Record, longest_us: &mut u64, piece: &Record) {
    let earlier = whole.metrics;
    if piece.budget.duration_us() >= *longest_us {
        *longest_us = piece.budget.duration_us();
        whole.metrics = piece.metrics;
        whole.owner.clone_from(&piece.owner);
        (whole.dscp, whole.congestion_control) = (piece.dscp, piece.congestion_control);
    }
    add_metrics(&mut whole.metrics, [earlier, piece.metrics]);
    whole.request_bytes += piece.request_bytes;
    whole.response_bytes += piece.response_bytes;
    whole.budget += &piece.budget;
    whole.flags = add_flags(whole.flags, piece.flags);
    (whole.kind, whole.outcome) = (piece.kind, piece.outcome);

    let metrics = &mut whole.metrics;
    (metrics.connect_us, metrics.accept_wait_us) = (earlier.connect_us, earlier.accept_wait_us);
    metrics.late_ack_us = piece.metrics.late_ack_us;
    metrics.throughput_bps = whole
        .budget
        .throughput_bps(whole.request_bytes + whole.response_bytes);
}
