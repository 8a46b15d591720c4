//! The clocks that the agent reads.

use std::time::Duration;

use jiff::SignedDuration;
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

pub fn thread_cpu_used() -> Duration {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// Notices when the date is set, or the machine wakes from sleep.
pub struct Steps {
    origin_ns: i64,
    count: u64,
}

impl Steps {
    /// NTP slews both clocks alike. Less than this may be a pause between reading the two.
    const SMALLEST: SignedDuration = SignedDuration::from_secs(1);

    pub fn new() -> Self {
        Self {
            origin_ns: origin_ns(),
            count: 0,
        }
    }

    /// How far the date has jumped since the last look, to the second.
    pub fn look(&mut self) -> Option<SignedDuration> {
        let last = std::mem::replace(&mut self.origin_ns, origin_ns());
        let step = SignedDuration::from_nanos(self.origin_ns.saturating_sub(last));
        if step.abs() < Self::SMALLEST {
            return None;
        }
        self.count += 1;
        step.round(jiff::Unit::Second).ok()
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}
