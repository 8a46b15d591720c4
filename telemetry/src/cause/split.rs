//! Divides a latency among the causes.

use std::ops::{AddAssign, Index, IndexMut};

use super::Cause;
use crate::budget::{Constraint, Waits};

/// Keys, a fork and a password's hash take about this long. What a set-up waited beyond it, for no known reason, was not for those.
const HANDSHAKE_WORK_US: u64 = 20_000;

/// Microseconds by cause, in the order of [`Cause::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Causes(pub [u64; Cause::COUNT]);

impl Causes {
    pub fn only(cause: Cause, micros: u64) -> Self {
        let mut causes = Self::default();
        causes[cause] = micros;
        causes
    }

    pub fn total_us(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn leading(&self) -> Cause {
        Cause::leading(&self.0)
    }

    /// Causes that sum to `budget`. What is granted is taken out of `claims`.
    pub fn of_budget(mut budget: Waits, claims: &mut Self) -> Self {
        let mut causes = Self::default();
        for cause in Cause::ALL {
            if claims[cause] == 0 {
                continue;
            }
            for &constraint in cause.spec().under {
                let granted = claims[cause].min(budget[constraint]);
                budget.0[constraint as usize] -= granted;
                claims[cause] -= granted;
                causes[cause] += granted;
            }
        }
        for constraint in Constraint::ALL {
            causes[constraint.spec().plain_cause] += budget[constraint];
        }
        causes
    }

    /// The same for a connect and a set-up, whose ordinary costs are the `handshake`.
    pub fn of_setup(setup: Waits, claims: &mut Self) -> Self {
        let mut causes = Self::of_budget(setup, claims);
        let mut take = |cause: Cause| std::mem::take(&mut causes[cause]);
        let ordinary = take(Cause::Cpu) + take(Cause::Distance) + take(Cause::SlowStart);
        let unexplained = take(Cause::Unknown) + take(Cause::PeerPause);
        let work = unexplained.min(claims[Cause::Handshake].max(HANDSHAKE_WORK_US));
        causes[Cause::Handshake] = ordinary + work;
        causes[Cause::Unknown] = unexplained - work;
        causes
    }

    /// Causes that sum to the latency.
    pub fn of_latency(budget: Waits, setup: Waits, mut claims: Self) -> Self {
        if setup == Waits::default() {
            return Self::of_budget(budget, &mut claims);
        }
        let lost_syns = std::mem::take(&mut claims[Cause::SynLoss]);
        let mut causes = Self::of_budget(budget, &mut claims);
        claims[Cause::SynLoss] = lost_syns;
        causes += &Self::of_setup(setup, &mut claims);
        causes
    }
}

impl AddAssign<&Self> for Causes {
    fn add_assign(&mut self, other: &Self) {
        let parts = self.0.iter_mut().zip(other.0);
        parts.for_each(|(sum, part)| *sum = sum.saturating_add(part));
    }
}

impl Index<Cause> for Causes {
    type Output = u64;

    fn index(&self, cause: Cause) -> &u64 {
        &self.0[cause as usize]
    }
}

impl IndexMut<Cause> for Causes {
    fn index_mut(&mut self, cause: Cause) -> &mut u64 {
        &mut self.0[cause as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{array::*, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn causes_sum_to_the_latency_whatever_is_claimed(
            budget in uniform9(0..100_000_u64),
            setup in uniform9(0..100_000_u64),
            claims in uniform(0..200_000_u64),
        ) {
            let (budget, setup) = (Waits(budget), Waits(setup));
            let causes = Causes::of_latency(budget, setup, Causes(claims));
            prop_assert_eq!(causes.total_us(), budget.total_us() + setup.total_us());
        }
    }

    #[test]
    fn a_claim_gets_no_time_from_a_constraint_that_it_cannot_explain() {
        let mut budget = Waits::default();
        budget.add(Constraint::Application, 300);
        budget.add(Constraint::Delay, 700);
        let causes = Causes::of_budget(budget, &mut Causes::only(Cause::Disk, 900));
        assert_eq!((causes[Cause::Disk], causes[Cause::Distance]), (300, 700));
    }
}
