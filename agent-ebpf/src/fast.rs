//! The light tier's fast path: a connection's plain turns in one cache line, and their counts by latency and size.
//!
//! A request and its response are often handled on different cores, so what a hook costs is
//! mostly the lines that it shares. Anything but data in order and bare ACKs takes the slow path.

use bytemuck::{Pod, Zeroable};

use crate::events::{Turn, seen};

/// How many turns in progress the agent can see at once.
pub const MAX_OPEN_TURNS: usize = 1 << 15;

/// A socket's turn is in one of this many entries. The fast path looks only at the first two.
pub const CHOICES: u32 = 4;
pub const FAST_CHOICES: u32 = 2;

/// Cookies come in runs, so a socket's second choice is far from its first.
#[inline(always)]
pub const fn entry_index(cookie: u64, choice: u32) -> u32 {
    const STRIDE: u32 = 12_517;
    (cookie as u32).wrapping_add(choice * STRIDE) % MAX_OPEN_TURNS as u32
}

/// A turn that has been answered is at rest after this long.
pub const QUIET_NS: u64 = 1_000_000_000;

/// Linux delays an ACK by 40 ms or more, on a timer that may fire a tick early.
const LEAST_ACK_DELAY_NS: u32 = 35_000_000;

/// How many services can be counted in the kernel at once. Counter zero is none.
pub const COUNTERS: usize = 32;

/// Latencies are counted in the assembler's steps, from 10 µs to a second.
pub const STEPS_IN_DECADE: usize = 23;
pub const STEPS: usize = 5 * STEPS_IN_DECADE;
pub const SIZES: usize = 3;

/// One service's turns on one CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counts {
    /// They are here because another page would be another miss.
    pub classes: Classes,
    /// By size and then latency. The agent starts each below zero, and until it gets there each turn is reported by itself.
    pub cells: [i32; SIZES * STEPS + 1],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Classes {
    /// The most bytes that a small and a medium turn have in one direction.
    pub sizes: [u32; SIZES - 1],
    /// The step of each latency up to 100 µs.
    pub steps: [u8; 128],
}

/// The one entry of each index of the array `FAST_TURNS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FastTurn {
    /// When the turn began or, unless it [is whole](form::IS_WHOLE), when the fast path took it over.
    pub base_ns: u64,
    /// As in [`Turn`], after `base_ns`. Zero until they have come.
    pub asked: u32,
    pub answered: u32,
    pub moved: u32,
    pub acked: u32,
    /// Where each stream stood at `base_ns`, and where it stands.
    pub request: [u32; 2],
    pub response: [u32; 2],
    /// The low half of the socket's cookie.
    pub tag: u32,
    pub number: u32,
    pub rtt_min_ns: u32,
    pub weight: u16,
    /// The slow path describes the connection again at this [`Self::coarse`] time.
    pub until: u16,
    /// Two hooks can run at once, so each of these is a byte of its own.
    pub is_active: u8,
    pub is_server: u8,
    /// Of [`form`].
    pub form: u8,
    pub is_answered: u8,
    /// Of [`ack`].
    pub ack: u8,
    /// Nothing reads it. BPF has no prefetch, but to write this fetches the line.
    pub scratch: u8,
    /// The agent writes these: its service's counter, and whether it has found the turn at rest.
    pub counter: u8,
    pub is_taken: u8,
}

/// Bits of [`FastTurn::form`].
pub mod form {
    /// The fast path has had it from its start.
    pub const IS_WHOLE: u8 = 1;
    /// Its connection has not overlapped lately, so its turns may be counted as RPCs.
    pub const IS_PLAIN: u8 = 2;
}

/// Bits of [`FastTurn::ack`].
pub mod ack {
    pub const IS_LONE: u8 = 1;
    pub const IS_OF_ALL_WRITTEN: u8 = 2;
}

impl FastTurn {
    /// In about a second.
    #[inline(always)]
    pub const fn coarse(time_ns: u64) -> u16 {
        (time_ns >> 30) as u16
    }

    /// Begins at `now`, where both streams stand.
    #[inline(always)]
    pub fn restart(&mut self, now: u64) {
        self.base_ns = now;
        // Plain zeros would become a call of `memset`.
        let zero = core::hint::black_box(0);
        (self.asked, self.answered, self.moved, self.acked) = (zero, zero, zero, zero);
        (self.request[0], self.response[0]) = (self.request[1], self.response[1]);
    }

    /// Brings the slow path's view up to date. Doing so twice does no harm.
    #[inline(always)]
    pub fn apply(&self, turn: &mut Turn, number: &mut u32) {
        if *number != self.number {
            *number = self.number;
            turn.open(
                (self.request[0], self.response[0]),
                self.base_ns,
                self.weight,
            );
        }
        let (request_end, response_end) = turn.ends();
        let new = |end: u32, known: u32| (end.wrapping_sub(known) as i32).max(0) as u64;
        turn.request_bytes += new(self.request[1], request_end);
        turn.response_bytes += new(self.response[1], response_end);
        let time = |offset: u32| self.base_ns + u64::from(offset);
        if self.asked != 0 {
            turn.asked_ns = time(self.asked);
        }
        if self.moved != 0 {
            if turn.answered_ns == 0 {
                turn.answered_ns = time(self.answered);
            }
            (turn.moved_ns, turn.acked_ns) = (time(self.moved), 0);
            turn.seen &= !seen::LONE_ACK;
        }
        if self.acked != 0 && turn.acked_ns == 0 {
            turn.acked_ns = time(self.acked);
            turn.seen |= u16::from(self.ack & ack::IS_LONE) * seen::LONE_ACK;
        }
    }

    /// Where it counts, if the next request comes at `age`. The assembler has the same rule for when a response arrived.
    #[inline(always)]
    pub fn cell(&self, age: u32, classes: &Classes) -> usize {
        let soonest = self.moved.saturating_add(self.rtt_min_ns);
        let may_be_delayed = self.ack & ack::IS_LONE != 0
            && self.acked.saturating_sub(soonest) >= LEAST_ACK_DELAY_NS;
        let latency = match self.acked {
            _ if self.is_server == 0 => self.moved,
            1.. if !may_be_delayed => self.acked,
            _ => soonest.min(age),
        };
        let micros = (latency + 500) / 1_000;
        let (decade, unit) = match micros {
            ..=100 => (0, 1),
            101..=1_000 => (1, 10),
            1_001..=10_000 => (2, 100),
            10_001..=100_000 => (3, 1_000),
            _ => (4, 10_000),
        };
        let length = |[start, end]: [u32; 2]| end.wrapping_sub(start);
        let bytes = length(self.request).max(length(self.response));
        let step = classes.steps[micros.div_ceil(unit) as usize % classes.steps.len()];
        let size = usize::from(bytes > classes.sizes[0]) + usize::from(bytes > classes.sizes[1]);
        size * STEPS + decade * STEPS_IN_DECADE + usize::from(step)
    }
}

const _: () = assert!(size_of::<FastTurn>() == 64);
