//! How much is read of a connection's bytes, and the pieces that they come in.

use std::{fmt, str::FromStr};

use crate::units::{Instant, Seq};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// No payload.
    #[default]
    None,
    /// The framing of HTTP/2, gRPC and TLS.
    Frames,
    /// Also HTTP/2's header blocks and HTTP/1, for endpoints and statuses.
    Names,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::None, Self::Frames, Self::Names];

    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Frames => "frames",
            Self::Names => "names",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected none, frames or names")]
pub struct ParseLevelError;

impl FromStr for Level {
    type Err = ParseLevelError;

    fn from_str(text: &str) -> Result<Self, ParseLevelError> {
        let named = Self::ALL.into_iter().find(|level| level.name() == text);
        named.ok_or(ParseLevelError)
    }
}

/// Some of a segment's payload. It comes after that segment's event, if there is one.
/// An empty one, before any other, says where its stream starts.
#[derive(Clone, Copy)]
pub struct Excerpt<'a> {
    pub connection: u64,
    pub at: Instant,
    /// By this end.
    pub is_sent: bool,
    /// The number of its first byte, and its segment's ACK.
    pub seq: Seq,
    pub ack: Seq,
    pub bytes: &'a [u8],
    /// How many bytes follow that were not read.
    pub skipped: u32,
    pub starts_segment: bool,
    pub ends_segment: bool,
}

impl<'a> Excerpt<'a> {
    pub(super) fn len(&self) -> u32 {
        (self.bytes.len() as u32).saturating_add(self.skipped)
    }

    /// Takes up to `most` of the bytes that were read.
    pub(super) fn read(&mut self, most: usize) -> &'a [u8] {
        let (taken, rest) = self.bytes.split_at(most.min(self.bytes.len()));
        (self.bytes, self.seq) = (rest, self.seq + taken.len() as u32);
        self.starts_segment &= taken.is_empty();
        taken
    }

    /// Passes over up to `most` bytes, read or not, and says how many.
    pub(super) fn pass(&mut self, most: u64) -> u32 {
        let count = most.min(self.len().into()) as u32;
        let unread = count - self.read(count as usize).len() as u32;
        (self.skipped, self.seq) = (self.skipped - unread, self.seq + unread);
        self.starts_segment &= unread == 0;
        count
    }
}

/// A header of `N` bytes, which may come in several parts.
#[derive(Clone, Copy)]
pub(super) struct Partial<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Default for Partial<N> {
    fn default() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }
}

impl<const N: usize> Partial<N> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Gives the header once it is whole, and starts on the next.
    pub fn fill(&mut self, excerpt: &mut Excerpt<'_>) -> Option<[u8; N]> {
        let more = excerpt.read(N - self.len);
        self.bytes[self.len..][..more.len()].copy_from_slice(more);
        self.len += more.len();
        (self.len == N).then(|| std::mem::take(self).bytes)
    }
}
