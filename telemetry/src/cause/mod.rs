//! Causes: what a wait was for, in terms that say what to change.
//!
//! A cause refines the time budget. Whoever has evidence makes a claim, and [`Causes::of_budget`]
//! grants each claim only as much as its constraints were charged. The rest stays unknown.

mod evidence;
mod list;
mod split;

use std::fmt;

pub use self::{
    evidence::{Evidence, Subject, word},
    list::{Cause, CauseSpec, Nature, Wording},
    split::Causes,
};
use crate::{budget::Constraint, units::largest};

/// Rows of earlier rules were recorded without causes.
pub const FIRST_RULES_VERSION: u32 = 4;

impl Cause {
    /// Waits for a server's workers, which grow with whatever holds those.
    pub const QUEUES: [Self; 2] = [Self::BusyWorker, Self::AcceptQueue];

    /// Waits that belong to the path between two ends, and to neither's program.
    pub const OF_PATHS: [Self; 7] = [
        Self::SynLoss,
        Self::Shaper,
        Self::Mtu,
        Self::Policer,
        Self::PacketLoss,
        Self::Queue,
        Self::Distance,
    ];
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }

    pub fn column(self) -> String {
        format!("cause_{}_us", self.name().replace('-', "_"))
    }

    /// The constraint whose colour it takes.
    pub fn usual_constraint(self) -> Constraint {
        let first = self.spec().under.first();
        first.copied().unwrap_or(Constraint::Delay)
    }

    /// The cause with the largest part, or `Unknown` if all are zero.
    pub fn leading<T: PartialOrd + Default + Copy>(parts: &[T; Self::COUNT]) -> Self {
        largest(Self::ALL, parts).unwrap_or(Self::Unknown)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
