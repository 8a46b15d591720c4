//! Stitches one connection's records as they are made, in constant memory.

use super::add_flags;
use crate::record::{Kind, Metrics, Record};

/// An upload may yet be answered, and become an RPC. After this long it is taken for an endless stream.
const LONGEST_UPLOAD_US: u64 = 15 * 60_000_000;

#[derive(Debug, Default)]
pub(crate) struct Stitcher {
    /// The turn's pieces up to the last that is no stream, and the streams since.
    rpc: Option<Box<Folded>>,
    streams: Option<Box<Folded>>,
}

/// Some pieces as one, with the duration of the longest.
type Folded = (Record, u64);

impl Stitcher {
    pub fn is_empty(&self) -> bool {
        self.rpc.is_none() && self.streams.is_none()
    }

    /// Adds to `whole` what `piece` completes.
    pub fn add(&mut self, piece: &Record, may_continue: bool, whole: &mut Vec<Record>) {
        let is_endless = |streams: &Folded| streams.0.budget.duration_us() >= LONGEST_UPLOAD_US;
        if piece.piece == 0 || self.streams.as_deref().is_some_and(is_endless) {
            self.finish(whole);
        }
        if piece.piece == 0 && !may_continue {
            return whole.push(piece.clone());
        }
        fold(
            &mut self.streams,
            Box::new((piece.clone(), piece.budget.duration_us())),
        );
        if let Some(latest) = self.streams.take_if(|_| piece.kind != Kind::Stream) {
            fold(&mut self.rpc, latest);
        }
        if !may_continue {
            self.finish(whole);
        }
    }

    pub fn finish(&mut self, whole: &mut Vec<Record>) {
        let held = self.rpc.take().into_iter().chain(self.streams.take());
        whole.extend(held.map(|held| held.0));
    }
}

fn fold(held: &mut Option<Box<Folded>>, later: Box<Folded>) {
    match held {
        Some(held) => absorb(held, &later),
        None => *held = Some(later),
    }
}

fn absorb((whole, longest_us): &mut Folded, (piece, its_longest_us): &Folded) {
    let mut longest = &whole.metrics;
    if its_longest_us >= longest_us {
        *longest_us = *its_longest_us;
        longest = &piece.metrics;
        whole.owner.clone_from(&piece.owner);
        (whole.evidence, whole.tier) = (piece.evidence, piece.tier);
        (whole.dscp, whole.congestion_control) = (piece.dscp, piece.congestion_control);
    }
    whole.metrics = Metrics::stitched(&whole.metrics, &piece.metrics, longest);
    whole.request_bytes += piece.request_bytes;
    whole.response_bytes += piece.response_bytes;
    whole.budget += &piece.budget;
    whole.causes += &piece.causes;
    whole.flags = add_flags(whole.flags, piece.flags);
    (whole.kind, whole.outcome) = (piece.kind, piece.outcome);
    whole.names.clone_from(&piece.names);
    whole.metrics.throughput_bps = whole
        .budget
        .throughput_bps(whole.request_bytes + whole.response_bytes);
}
