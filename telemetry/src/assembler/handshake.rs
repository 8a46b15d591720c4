//! What a connection's opening shows: starting numbers, segment size, and times.

use super::outgoing::USUAL_MSS;
use crate::{
    event::Segment,
    units::{Instant, Seq, Span},
};

/// The bytes that the timestamp option takes from every segment.
const TIMESTAMP_LEN: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub(super) struct Syn {
    /// The number of the first byte of data.
    pub data_seq: Seq,
    pub at: Instant,
    pub repeated: bool,
    mss: Option<u16>,
    has_timestamps: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    pub sent: Option<Syn>,
    pub received: Option<Syn>,
    pub established_at: Option<Instant>,
    /// The first request arrived before the application had accepted.
    pub unaccepted: bool,
    pub first_read_at: Option<Instant>,
}

impl Handshake {
    pub fn note(syn: &mut Option<Syn>, segment: &Segment, now: Instant) {
        match syn {
            Some(syn) => syn.repeated = true,
            None => {
                *syn = Some(Syn {
                    data_seq: segment.seq + 1,
                    at: now,
                    repeated: false,
                    mss: segment.options.mss,
                    has_timestamps: segment.options.has_timestamps,
                });
            }
        }
    }

    /// The payload of a full segment.
    pub fn mss(&self) -> u32 {
        let offered = self.sent.zip(self.received).and_then(|(ours, theirs)| {
            let options = if ours.has_timestamps && theirs.has_timestamps {
                TIMESTAMP_LEN
            } else {
                0
            };
            u32::from(ours.mss?.min(theirs.mss?)).checked_sub(options)
        });
        offered.unwrap_or(USUAL_MSS).max(1)
    }

    /// From this host's SYN to the end of the handshake.
    pub fn connect_time(&self) -> Option<Span> {
        Some(self.established_at? - self.sent?.at)
    }

    /// No hook marks `accept`, so the first read stands in for it.
    pub fn accept_wait(&self) -> Option<Span> {
        Some(self.first_read_at.filter(|_| self.unaccepted)? - self.established_at?)
    }
}
