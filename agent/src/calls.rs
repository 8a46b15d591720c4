//! Says which rows end an RPC, and how long that took in all. A slow RPC is written
//! in pieces, and must count once and at its full length.

use foldhash::HashMap;
use narrows_telemetry::{
    record::{Flags, Kind, Outcome, Record},
    units::{Instant, Span},
};

use crate::clock;

/// An open RPC has a piece written every 10 s.
const FORGET: Span = Span::secs(60);

/// The RPCs that are part written, by connection.
#[derive(Clone, Default)]
pub struct Calls(HashMap<u64, Open>);

#[derive(Clone)]
struct Open {
    so_far_us: u64,
    heard_at: Instant,
}

impl Calls {
    /// The duration in microseconds of the plain RPC that `record` ends, if it ends one.
    pub fn ended_by(&mut self, record: &Record) -> Option<u64> {
        let earlier_us = match record.piece {
            0 => 0,
            // With nothing open, this is more of a reply that has been counted.
            _ => self.0.remove(&record.connection)?.so_far_us,
        };
        if record.kind != Kind::Rpc || record.flags.contains(Flags::SETUP) {
            return None;
        }
        let so_far_us = earlier_us + record.budget.duration_us();
        if record.outcome != Outcome::Open {
            return Some(so_far_us);
        }
        let heard_at = clock::now();
        self.0.insert(
            record.connection,
            Open {
                so_far_us,
                heard_at,
            },
        );
        None
    }

    pub fn forget_stale(&mut self) {
        let now = clock::now();
        self.0.retain(|_, open| now - open.heard_at < FORGET);
    }
}
