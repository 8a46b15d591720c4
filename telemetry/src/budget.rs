//! The time budget: each instant of an RPC is charged to exactly one constraint.

use std::ops::{AddAssign, Index};

pub use crate::constraint::{Colour, Constraint, ConstraintSpec, Phase};
use crate::units::Span;

/// Rises when a change to the rules would charge the same events differently.
/// `tests/rules.rs` fails until it has.
pub const RULES_VERSION: u32 = 4;

/// Round trips that have been longer than before, and all alike, for this long have taken another route.
pub const NEW_ROUTE_AFTER: Span = Span::secs(10);

/// Whether two round trips differ by no more than those of an empty path do.
pub fn is_alike(one: Span, other: Span) -> bool {
    const JITTER: Span = Span::micros(300);
    one.max(other) - one.min(other) <= JITTER + Span(one.min(other).0 / 10)
}

/// Whether one round trip's excess over the path's minimum was spent in a queue. It
/// must pass a quarter of that minimum, plus what an idle host takes to wake and answer.
pub fn is_queue(excess: Span, minimum_rtt: Span) -> bool {
    const WAKING: Span = Span::micros(500);
    excess > WAKING + Span(minimum_rtt.0 / 4)
}

/// The same within a stream of ACKs, whose hosts are awake and add only the jitter of offloads.
pub(crate) fn is_queue_in_stream(excess: Span, minimum_rtt: Span) -> bool {
    const JITTER: Span = Span::micros(100);
    excess > JITTER + Span(minimum_rtt.0 / 4)
}

/// A finished budget, in whole microseconds that sum exactly to the duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    phases: [[u32; Constraint::COUNT]; 3],
    totals: [u64; Constraint::COUNT],
}

impl Budget {
    /// Rounds a running sum rather than each part, so that no time is lost.
    /// A part holds 71 minutes, and a row is cut off long before that.
    pub(crate) fn round(spans: &[[Span; Constraint::COUNT]; 3]) -> Self {
        let mut budget = Self::default();
        let (mut sum, mut rounded) = (Span::ZERO, 0);
        for (spans, parts) in spans.iter().zip(&mut budget.phases) {
            for (index, &span) in spans.iter().enumerate() {
                if span != Span::ZERO {
                    sum += span;
                    parts[index] = u32::try_from(sum.as_micros() - rounded).unwrap_or(u32::MAX);
                    budget.totals[index] += u64::from(parts[index]);
                    rounded = sum.as_micros();
                }
            }
        }
        budget
    }

    pub fn in_phase(&self, phase: Phase, constraint: Constraint) -> u64 {
        self.phases[phase as usize][constraint as usize].into()
    }

    pub fn phase_us(&self, phase: Phase) -> u64 {
        let parts = self.phases[phase as usize];
        parts.into_iter().map(u64::from).sum()
    }

    pub fn duration_us(&self) -> u64 {
        self.totals.iter().sum()
    }

    pub fn constraint(&self) -> Constraint {
        Constraint::leading(&self.totals)
    }

    pub fn waits(&self) -> Waits {
        Waits(self.totals)
    }

    /// The rate at which `bytes` moved in the request and response phases.
    pub(crate) fn throughput_bps(&self, bytes: u64) -> Option<u64> {
        let moving_us = self.phase_us(Phase::Request) + self.phase_us(Phase::Response);
        let bps = (u128::from(bytes) * 8_000_000).checked_div(moving_us.into())?;
        bps.try_into().ok()
    }
}

impl AddAssign<&Self> for Budget {
    fn add_assign(&mut self, other: &Self) {
        let parts = self
            .phases
            .iter_mut()
            .flatten()
            .zip(other.phases.iter().flatten());
        parts.for_each(|(sum, part)| *sum = sum.saturating_add(*part));
        let totals = self.totals.iter_mut().zip(other.totals);
        totals.for_each(|(sum, part)| *sum += part);
    }
}

/// Microseconds by constraint, in the order of [`Constraint::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits(pub [u64; Constraint::COUNT]);

impl Waits {
    pub fn total_us(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn add(&mut self, constraint: Constraint, micros: u64) {
        self.0[constraint as usize] += micros;
    }

    /// Cut down to at most `room_us`. The network's part gives way first.
    pub(crate) fn within(mut self, room_us: u64) -> Self {
        let mut excess = self.total_us().saturating_sub(room_us);
        for part in self.0.iter_mut().rev() {
            let taken = excess.min(*part);
            (*part, excess) = (*part - taken, excess - taken);
        }
        self
    }
}

impl AddAssign for Waits {
    fn add_assign(&mut self, other: Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(sum, part)| *sum += part);
    }
}

impl Index<Constraint> for Waits {
    type Output = u64;

    fn index(&self, constraint: Constraint) -> &u64 {
        &self.0[constraint as usize]
    }
}

impl Index<Constraint> for Budget {
    type Output = u64;

    fn index(&self, constraint: Constraint) -> &u64 {
        &self.totals[constraint as usize]
    }
}
