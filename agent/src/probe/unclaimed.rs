//! Holds the excerpts of a segment that came before its socket existed, until the socket claims them.

use foldhash::HashMap;
use narrows_telemetry::{
    inspect::Excerpt,
    units::{Instant, Span},
};

/// A socket claims them with its first ACK, which RFC 9293 (3.8.6.3) lets it delay by half a second.
const PATIENCE: Span = Span::secs(1);

/// Anyone can send a listener segments that get no socket. Past this, no more are held.
const MOST_BYTES: usize = 4 << 20;

/// What holding an excerpt takes, beside its bytes.
const ENTRY_BYTES: usize = 256;

/// An excerpt, with its bytes beside it.
type Held = (Excerpt<'static>, Box<[u8]>);

#[derive(Default)]
pub struct Unclaimed {
    /// By the cookie of the probe's stand-in for the socket.
    segments: HashMap<u64, Vec<Held>>,
    held_bytes: usize,
}

impl Unclaimed {
    pub fn hold(&mut self, excerpt: Excerpt<'_>) {
        if self.held_bytes >= MOST_BYTES {
            return;
        }
        let bare = Excerpt {
            bytes: &[],
            ..excerpt
        };
        let held = (bare, excerpt.bytes.into());
        self.held_bytes += size(&held);
        let segment = self.segments.entry(excerpt.connection).or_default();
        segment.push(held);
    }

    /// Hands on a stand-in's excerpts as a connection's.
    pub fn claim(&mut self, stand_in: u64, connection: u64, mut take: impl FnMut(Excerpt<'_>)) {
        for held in self.segments.remove(&stand_in).unwrap_or_default() {
            self.held_bytes -= size(&held);
            take(Excerpt {
                connection,
                bytes: &held.1,
                ..held.0
            });
        }
    }

    /// Every event from before `now` must have been taken in.
    pub fn expire(&mut self, now: Instant) {
        self.segments
            .retain(|_, segment| segment.iter().any(|(held, _)| now - held.at < PATIENCE));
        self.held_bytes = self.segments.values().flatten().map(size).sum();
    }
}

fn size((_, bytes): &Held) -> usize {
    ENTRY_BYTES + bytes.len()
}

#[cfg(test)]
mod tests {
    use narrows_telemetry::units::Seq;

    use super::*;

    fn excerpt(stand_in: u64, bytes: &[u8]) -> Excerpt<'_> {
        Excerpt {
            connection: stand_in,
            at: Instant(0),
            is_sent: false,
            seq: Seq(1),
            ack: Seq(1),
            bytes,
            skipped: 0,
            starts_segment: true,
            ends_segment: true,
        }
    }

    fn claimed(unclaimed: &mut Unclaimed, stand_in: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        unclaimed.claim(stand_in, 99, |excerpt| {
            assert_eq!(excerpt.connection, 99);
            bytes.extend(excerpt.bytes);
        });
        bytes
    }

    #[test]
    fn a_socket_gets_its_own_excerpts_once_and_in_order() {
        let mut unclaimed = Unclaimed::default();
        for (stand_in, bytes) in [(1, b"ab"), (2, b"xy"), (1, b"cd")] {
            unclaimed.hold(excerpt(stand_in, bytes));
        }
        unclaimed.expire(Instant(0) + Span::millis(500));
        assert_eq!(claimed(&mut unclaimed, 1), b"abcd");
        assert_eq!(claimed(&mut unclaimed, 1), b"");
    }

    #[test]
    fn a_flood_that_nothing_claims_is_bounded_and_passes() {
        let mut unclaimed = Unclaimed::default();
        (0..10_000).for_each(|stand_in| unclaimed.hold(excerpt(stand_in, &[0; 1_000])));
        assert_eq!(claimed(&mut unclaimed, 5_000), b"");
        unclaimed.expire(Instant(0) + Span::secs(2));
        assert_eq!(claimed(&mut unclaimed, 0), b"");
        unclaimed.hold(excerpt(0, b"later"));
        assert_eq!(claimed(&mut unclaimed, 0), b"later");
    }
}
