//! When one tier's hooks are attached: for its windows, and after each until its RPCs have ended.

use std::collections::VecDeque;

use narrows_agent_ebpf::control::{Window, mix};
use narrows_telemetry::units::{Instant, Span};

use super::plan::Share;

/// Attaching begins this long before a window.
const LEAD: Span = Span::millis(2);

const SECOND_NS: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Duty {
    pub is_attached: bool,
    /// The latest to have opened.
    pub window: Window,
    coming: VecDeque<Window>,
}

impl Duty {
    pub fn always() -> Self {
        Self {
            is_attached: true,
            window: Window::ALWAYS,
            coming: VecDeque::new(),
        }
    }

    /// Lays out the second of the date that began at `start`.
    pub fn plan(&mut self, share: Share, unix_second: u64, start: Instant, now: Instant) {
        let is_always = self.window.until_ns == u64::MAX;
        match share {
            Share::Always if is_always => {}
            Share::Always => {
                self.coming = [Window {
                    from_ns: now.0,
                    until_ns: u64::MAX,
                }]
                .into()
            }
            Share::Windows { period, length } => {
                if is_always {
                    self.close(now);
                }
                let windows = windows(unix_second, period, (length * 1e9) as u64);
                let moved = |(from, until): (u64, u64)| Window {
                    from_ns: start.0 + from,
                    until_ns: start.0 + until,
                };
                self.coming.extend(windows.map(moved));
            }
        }
    }

    pub fn close(&mut self, now: Instant) {
        self.window.until_ns = self.window.until_ns.min(now.0);
    }

    /// When the next window should be opened. One that is open runs to its end first.
    pub fn opens_at(&self) -> Option<Instant> {
        let next = self.coming.front()?;
        let soonest = Instant(next.from_ns.saturating_sub(LEAD.0));
        Some(soonest.max(Instant(self.window.until_ns)))
    }

    /// A window that opens late keeps its length, on which weights depend.
    pub fn open(&mut self, now: Instant) {
        if let Some(next) = self.coming.pop_front() {
            let late = now.0.saturating_sub(next.from_ns);
            self.window = Window {
                from_ns: next.from_ns + late,
                until_ns: next.until_ns.saturating_add(late),
            };
        }
    }

    /// How long it has stayed attached since its window closed.
    pub fn lingered(&self, now: Instant) -> Option<Span> {
        (self.is_attached && now.0 >= self.window.until_ns)
            .then(|| now - Instant(self.window.until_ns))
    }
}

/// The windows that begin in a second, in nanoseconds from its start. Every host draws the same place, and
/// each second has another, so that no periodic job is always missed. Past the second's end it goes round.
fn windows(unix_second: u64, period: u32, length: u64) -> impl Iterator<Item = (u64, u64)> {
    let from = (u64::from(mix(unix_second as u32)) * SECOND_NS) >> 32;
    let excess = if period == 1 {
        (from + length).saturating_sub(SECOND_NS)
    } else {
        0
    };
    let is_due = unix_second.is_multiple_of(period.into());
    [(0, excess), (from, from + length - excess)]
        .into_iter()
        .filter(move |(from, until)| is_due && until > from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: u64 = 1_000_000;

    fn covers(second: u64, period: u32, length: u64, moment: u64) -> bool {
        windows(second, period, length).any(|(from, until)| (from..until).contains(&moment))
    }

    #[test]
    fn every_part_of_a_second_is_watched_as_often() {
        for moment in [0, 3 * MILLI, 500 * MILLI, 999 * MILLI] {
            let seconds = 1_800_000_000..1_800_010_000;
            let watched = seconds
                .filter(|&second| covers(second, 1, 100 * MILLI, moment))
                .count();
            // Binomial: mean 1,000 and standard deviation 30.
            assert!((880..1_120).contains(&watched), "{moment}: {watched}");
        }
    }

    #[test]
    fn a_host_that_records_less_records_when_the_others_do() {
        for second in 1_800_000_000..1_800_000_200 {
            for moment in (0..1_000).map(|millis| millis * MILLI) {
                let by_fuller = covers(second, 1, 200 * MILLI, moment);
                assert!(by_fuller || !covers(second, 1, 30 * MILLI, moment));
                assert!(by_fuller || !covers(second, 4, 30 * MILLI, moment));
            }
        }
    }
}
