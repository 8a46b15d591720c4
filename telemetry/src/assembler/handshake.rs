//! What a connection's opening shows: starting numbers, segment size, and times.

use super::{outgoing::USUAL_MSS, path::Path};
use crate::{
    budget::{Constraint, Waits, is_queue},
    cause::{Cause, Evidence, word},
    event::Segment,
    record::Role,
    units::{Instant, Seq, Span},
};

/// The bytes that the timestamp option takes from every segment.
const TIMESTAMP_LEN: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub(super) struct Syn {
    /// The number of the first byte of data.
    pub data_seq: Seq,
    pub at: Instant,
    /// When it was last sent again.
    last_at: Instant,
    mss: Option<u16>,
    has_timestamps: bool,
    is_cut: bool,
}

impl Syn {
    pub fn is_repeated(&self) -> bool {
        self.last_at > self.at
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ListenQueue {
    pub backlog: u32,
    pub was_full: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    pub listen_queue: Option<ListenQueue>,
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
            Some(syn) => syn.last_at = now,
            None => {
                *syn = Some(Syn {
                    data_seq: segment.seq + 1,
                    at: now,
                    last_at: now,
                    mss: segment.options.mss,
                    has_timestamps: segment.options.has_timestamps,
                    is_cut: segment.options.is_cut,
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

    pub fn is_cut(&self) -> bool {
        self.sent.iter().chain(&self.received).any(|syn| syn.is_cut)
    }

    /// The client's.
    pub fn first_syn(&self, role: Role) -> Option<Syn> {
        match role {
            Role::Client => self.sent,
            Role::Server => self.received,
        }
    }

    /// When the client's first SYN was seen, and what the time from then to the handshake's end went to.
    pub fn waits(&self, role: Role, path: &Path) -> Option<(Instant, Waits)> {
        let (first, end) = (self.first_syn(role)?, self.established_at?);
        let repeats = self
            .sent
            .iter()
            .chain(&self.received)
            .filter(|syn| syn.is_repeated());
        let last_try = repeats
            .map(|syn| syn.last_at)
            .filter(|&at| at < end)
            .max()
            .unwrap_or(first.at);
        let round_trip = end - last_try;
        let distance = path
            .minimum()
            .filter(|&minimum| is_queue(round_trip - minimum, minimum));
        let distance = distance.unwrap_or(round_trip);
        let lateness = match path.queue_persists(end) {
            true => Constraint::Bandwidth,
            false => Constraint::Unknown,
        };
        let mut waits = Waits::default();
        waits.add(Constraint::Loss, (last_try - first.at).as_micros());
        waits.add(lateness, (round_trip - distance).as_micros());
        // Rounded last, so that the parts sum to `connect_us`.
        waits.add(
            Constraint::Delay,
            (end - first.at)
                .as_micros()
                .saturating_sub(waits.total_us()),
        );
        Some((first.at, waits))
    }

    /// Why a SYN had to be sent again.
    pub fn cause_of_repeats(&self, role: Role) -> Evidence {
        let overflow = Evidence::at(Role::Server, Cause::AcceptQueue).word(word::OVERFLOW);
        let lost = Evidence::at(Role::Client, Cause::SynLoss);
        let was_ignored = |syn: Syn| self.sent.is_none_or(|answer| answer.at >= syn.last_at);
        match (role, self.listen_queue) {
            (Role::Client, _) => lost,
            (_, Some(queue)) if queue.was_full => overflow.value(Some(queue.backlog)),
            (_, Some(_)) => lost.word(word::SYN_ACK),
            // A capture sees a SYN before the host's firewall does, so it cannot tell that from a full queue.
            (_, None) if self.received.is_some_and(was_ignored) => lost,
            (_, None) => lost.word(word::SYN_ACK),
        }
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
