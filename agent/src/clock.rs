//! The clocks that the agent reads.

use std::time::Duration;

use narrows_telemetry::units::Instant;
use nix::time::ClockId;

/// These clocks exist on every Linux, so reading one cannot fail.
fn read(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}

/// On the clock that the probe stamps events with.
pub fn now() -> Instant {
    Instant(read(ClockId::CLOCK_MONOTONIC).as_nanos() as u64)
}

pub fn unix_micros() -> i64 {
    read(ClockId::CLOCK_REALTIME).as_micros() as i64
}

/// When [`now`] read zero, in nanoseconds since 1970. It moves when the date is set.
pub fn origin_ns() -> i64 {
    read(ClockId::CLOCK_REALTIME).as_nanos() as i64 - now().0 as i64
}

pub fn cpu_used() -> Duration {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}
