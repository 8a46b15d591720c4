//! Types for numbers that are easy to mix up.

use std::{
    ops::{Add, AddAssign, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// Every path carries a segment of this size (RFC 9293).
pub(crate) const LEAST_MSS: u32 = 536;

/// A moment on one clock, in nanoseconds since that clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(pub u64);

/// A length of time in nanoseconds. Subtraction stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    pub const fn secs(secs: u64) -> Self {
        Self(secs * 1_000_000_000)
    }

    /// To the nearest microsecond.
    pub const fn as_micros(self) -> u64 {
        self.0.saturating_add(500) / 1_000
    }

    pub fn as_secs(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Sub for Instant {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Span> for Instant {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// A TCP sequence number as it is on the wire. It wraps, so it has no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seq(pub u32);

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// A place in one direction's byte stream: a [`Seq`] that does not wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(i64);

impl Position {
    pub fn first(seq: Seq) -> Self {
        Self(seq.0.into())
    }

    /// The place within 2 GiB of this one that has the number `seq`.
    pub fn nearest(self, seq: Seq) -> Self {
        Self(self.0 + i64::from(seq.0.wrapping_sub(self.seq().0) as i32))
    }

    pub fn seq(self) -> Seq {
        Seq(self.0 as u32)
    }
}

impl Add<u32> for Position {
    type Output = Self;

    fn add(self, bytes: u32) -> Self {
        Self(self.0 + i64::from(bytes))
    }
}

impl Sub for Position {
    /// Bytes, or zero if `earlier` is in fact later.
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        (self.0 - earlier.0).max(0) as u64
    }
}

/// The name of the first of the largest parts, unless all are zero.
pub(crate) fn largest<Name: Copy, T: PartialOrd + Default + Copy, const N: usize>(
    names: [Name; N],
    parts: &[T; N],
) -> Option<Name> {
    let mut leader = (N, T::default());
    for (index, &part) in parts.iter().enumerate() {
        if part > leader.1 {
            leader = (index, part);
        }
    }
    names.get(leader.0).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_count_across_the_wrap_in_both_directions() {
        let before = Position::first(Seq(u32::MAX - 9));
        let after = before.nearest(Seq(20));
        assert_eq!(after - before, 30);
        assert_eq!(after.nearest(Seq(u32::MAX - 9)), before);
    }
}
