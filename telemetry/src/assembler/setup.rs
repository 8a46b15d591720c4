//! Tells a TLS handshake from RPCs by its sizes, since payload is never read.
//!
//! A connection is taken for TLS when its first request is the size of a
//! ClientHello and its second begins with a segment the size of a Finished.

use std::ops::RangeInclusive;

/// From a bare hello to one with a post-quantum key share and a resumption ticket.
const CLIENT_HELLO: RangeInclusive<u64> = 150..=4_096;

/// TLS 1.3 (RFC 8446): a Finished record is 58 bytes with SHA-256 and 74 with
/// SHA-384, after an optional ChangeCipherSpec of 6.
const FINISHED_1_3: [u64; 4] = [58, 64, 74, 80];

/// TLS 1.2: key exchange (X25519 or P-256), ChangeCipherSpec, and Finished
/// (AES-GCM or ChaCha20).
const FINISHED_1_2: [u64; 4] = [85, 93, 118, 126];

/// A `close_notify` alert is 24 bytes in TLS 1.3, and at most 31 with 1.2's AEADs.
pub(super) const MAX_ALERT: u64 = 31;

/// The largest message that counts as a greeting when the server speaks first.
pub(super) const MAX_GREETING: u64 = 4_096;

pub(super) fn is_tls_handshake(first_request: u64, next_segment: u64) -> bool {
    CLIENT_HELLO.contains(&first_request) && is_finished(next_segment)
}

pub(super) fn is_finished(len: u64) -> bool {
    FINISHED_1_3.contains(&len) || FINISHED_1_2.contains(&len)
}
