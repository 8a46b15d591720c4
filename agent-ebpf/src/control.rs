//! Settings that the agent gives the probe, and counters that it reads back.

use bytemuck::{Pod, Zeroable};

/// How many ring buffers the probe declares. A connection keeps to one, so
/// its events stay in order.
pub const MAX_RINGS: usize = 8;

/// How many ports can be named as servers' ports.
pub const MAX_SERVER_PORTS: usize = 16;

/// The probe describes a connection again when it has not done so for this
/// long, so the agent may forget idle connections.
pub const DESCRIBE_EVERY_NS: u64 = 30_000_000_000;

/// The weight of a turn that is recorded only because the request that it was made for is.
pub const KEPT_FOR_PARENT: u16 = u16::MAX;

/// Fixed at load time, as the global `SETTINGS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// One less than the number of rings in use, which is a power of two.
    pub ring_mask: u32,
    /// Non-zero if the scheduler's hooks are attached, and if the hook for writes is.
    pub follows_threads: u16,
    pub sees_writes: u16,
    /// Ports that belong to servers. Unused entries are zero.
    pub server_ports: [u16; MAX_SERVER_PORTS],
    /// Non-zero under `--sample auto`, when every turn is timed and the probe measures its own cost.
    pub has_tiers: u16,
    /// One of [`level`](crate::framing::level).
    pub inspects: u16,
}

/// How many ports can be thinned at once.
pub const MAX_THINNED_PORTS: usize = 1_024;

/// What to record now. The agent rewrites it, as the one entry of the array `CONTROL`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Control {
    /// Turns that open in it are counted and timed.
    pub light: Window,
    /// Turns that open in it may be recorded in detail.
    pub detail: Window,
    /// Without tiers, one turn in this many is recorded, and zero pauses the probe.
    /// With them, above 1 means that the map `THINNED` has such a number for some servers' ports.
    pub one_in: u32,
    /// How many turns each counted one stands for.
    pub light_weight: u16,
    /// Non-zero if the window and that weight are only for connections that have a counter. Every other turn then stands for itself.
    pub spares_quiet: u16,
    /// These rise when the packet hooks or the tracepoints are detached. State from an earlier epoch has a gap in it.
    pub light_epoch: u32,
    pub detail_epoch: u32,
    /// Non-zero while the tracepoints are attached.
    pub has_tracepoints: u32,
    /// Which half of `COUNTS` is in use: 0 or 1.
    pub half: u32,
}

impl Control {
    /// Whether busy services' connections rest between windows.
    #[inline(always)]
    pub const fn may_rest(&self) -> bool {
        self.spares_quiet != 0 && self.light_weight > 1
    }
}

/// On the monotonic clock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Window {
    pub from_ns: u64,
    pub until_ns: u64,
}

impl Window {
    pub const ALWAYS: Self = Self {
        from_ns: 0,
        until_ns: u64::MAX,
    };

    #[inline(always)]
    pub const fn holds(&self, now_ns: u64) -> bool {
        self.from_ns <= now_ns && now_ns < self.until_ns
    }
}

/// What a run of a hook was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// What the light tier does with no tracepoints attached, and could not pass over.
    Light,
    /// The fast path, following a busy service's turn and passing over one.
    Counting,
    Resting,
    /// What attaching them adds, in turns that are not detailed.
    Tracepoint,
    /// Any hook, in a detailed turn.
    Detail,
}

impl Work {
    pub const KINDS: usize = Self::Detail as usize + 1;
}

/// One run in this many is timed. A prime does not fall in step with the hooks of an RPC.
pub const TIME_ONE_RUN_IN: u64 = 61;

/// The one entry of the per-CPU array `METER`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Meter {
    pub runs_left: u64,
    pub started_ns: u64,
    /// By [`Work`]: how many runs were timed, and how long they took.
    pub timed: [[u64; 2]; Work::KINDS],
}

/// Indexes of the per-CPU array `LOSSES`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// An event did not fit in its ring.
    RingFull,
    /// The kernel had no memory for a socket's state.
    NoStorage,
    /// A packet's TCP header could not be found.
    Unparsed,
}

impl Loss {
    pub const ALL: [Self; 3] = [Self::RingFull, Self::NoStorage, Self::Unparsed];
}

/// Whether to record the turn whose request starts at raw sequence number
/// `request_seq`, when one turn in `one_in` is wanted.
///
/// Both ends of a connection see the same number, through NAT too, so they
/// choose the same turns. A turn chosen at one rate is chosen at every higher
/// rate.
#[inline(always)]
pub const fn is_sampled(request_seq: u32, one_in: u32) -> bool {
    (mix(request_seq) as u64) * (one_in as u64) < (1 << 32)
}

/// MurmurHash3's finaliser: requests of equal size must not hash in step.
#[inline(always)]
pub const fn mix(value: u32) -> u32 {
    let value = (value ^ (value >> 16)).wrapping_mul(0x85eb_ca6b);
    let value = (value ^ (value >> 13)).wrapping_mul(0xc2b2_ae35);
    value ^ (value >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_sized_requests_are_sampled_at_the_rate_asked() {
        for request_size in [1u32, 64, 78, 4096] {
            let chosen = (0..200_000u32)
                .filter(|turn| is_sampled(turn.wrapping_mul(request_size), 100))
                .count();
            // Binomial: mean 2,000 and standard deviation 44.
            assert!((1_820..2_180).contains(&chosen), "{request_size}: {chosen}");
        }
    }

    #[test]
    fn low_rates_nest_in_high_ones() {
        for seq in 0..100_000 {
            assert!(is_sampled(seq, 1));
            assert!(!is_sampled(seq, 70) || is_sampled(seq, 9));
        }
    }
}
