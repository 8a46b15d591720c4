//! What payload has shown of a connection, for those who write its turns.

use std::{cell::RefCell, rc::Rc};

use crate::{
    inspect::{Names, Sealing},
    record::{Flags, Kind, Record, Role},
    units::{Instant, Seq, Span},
};

/// A turn is written by the time that this many more requests have come.
const NAMED_TURNS: usize = 4;

pub(in crate::assembler) type SharedFindings = Rc<RefCell<Findings>>;

#[derive(Debug, Default)]
pub(in crate::assembler) struct Findings {
    /// Its rows are calls, and its turns get none.
    pub has_calls: bool,
    pub sealing: Sealing,
    /// The latest requests, by where each starts.
    names: Vec<(Seq, Names)>,
    /// From whichever tier last knew: the least round trip, and the first FIN or RST.
    pub min_rtt: Option<Span>,
    pub ended: Option<(Role, Instant)>,
}

impl Findings {
    pub fn name(&mut self, request_seq: Seq, names: &Names) {
        self.names.retain(|(seq, _)| *seq != request_seq);
        if self.names.len() >= NAMED_TURNS {
            self.names.remove(0);
        }
        self.names.push((request_seq, names.clone()));
    }

    pub fn names_of(&self, request_seq: Seq) -> Names {
        let named = self.names.iter().find(|(seq, _)| *seq == request_seq);
        named.map(|(_, names)| names.clone()).unwrap_or_default()
    }

    /// Whether its turns are told apart by no more than the kernel can count.
    pub fn can_be_counted(&self) -> bool {
        !self.has_calls && self.names.is_empty() && !self.hides_calls()
    }

    pub fn hides_calls(&self) -> bool {
        matches!(self.sealing, Sealing::Tls { is_http2: true, .. })
    }

    pub fn describe(&self, turn: &mut Record) {
        turn.names = self.names_of(turn.request_seq);
        turn.flags
            .set(Flags::TLS, matches!(self.sealing, Sealing::Tls { .. }));
        if self.hides_calls() && turn.is_plain() {
            turn.kind = Kind::Multiplexed;
        }
    }
}
