//! A change, and the part of each RPC's time that it takes away.

use narrows_data::rows::Parts;
use narrows_telemetry::{budget::Constraint, cause::Cause};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    LinkSpeed(f64),
    Lift(#[serde(serialize_with = "names")] Vec<Constraint>),
    #[serde(rename = "lift")]
    LiftCauses(#[serde(serialize_with = "names")] Vec<Cause>),
}

fn names<S: serde::Serializer>(lifted: &[impl ToString], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(lifted.iter().map(ToString::to_string))
}

/// Microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Relief {
    /// Of the duration, by constraint.
    pub parts: Parts,
    /// How much of that came before the response began, and so hid nothing.
    pub in_service: f64,
    pub in_setup: f64,
    /// Time that may have been such a wait, for all that was recorded.
    pub unseen: f64,
}

/// Microseconds that a change further down could take away.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    /// At most this long went to its calls.
    pub on_calls: f64,
    /// It waited this long for a worker.
    pub in_queue: f64,
    /// At most this long, after it was read, went to waiting for other requests of its process.
    pub on_others: f64,
}

impl Exposure {
    /// `unread` is the service phase's wait in the host, which is a queue unless it has another cause.
    pub fn of(causes: &[f64; Cause::COUNT], unread: f64) -> Self {
        let [upstream, unknown] =
            [Cause::Upstream, Cause::Unknown].map(|cause| causes[cause as usize]);
        let named: f64 = Cause::QUEUES
            .map(|cause| causes[cause as usize])
            .iter()
            .sum();
        let unnamed = (unread - named).clamp(0.0, unknown);
        Self {
            on_calls: upstream + unknown - unnamed,
            in_queue: named + unnamed,
            on_others: causes[Cause::Lock as usize] + unknown - unnamed,
        }
    }

    /// What is left once the RPC has itself been changed.
    pub fn after(self, change: &Change) -> Self {
        let (lifts_calls, lifts_queue) = match change {
            Change::LinkSpeed(_) => (false, false),
            Change::Lift(lifted) => (
                lifted.contains(&Constraint::Application),
                lifted.contains(&Constraint::LocalHost),
            ),
            Change::LiftCauses(lifted) => (
                lifted.contains(&Cause::Upstream),
                Cause::QUEUES.iter().any(|cause| lifted.contains(cause)),
            ),
        };
        Self {
            on_calls: if lifts_calls { 0.0 } else { self.on_calls },
            in_queue: if lifts_queue { 0.0 } else { self.in_queue },
            ..self
        }
    }
}

/// An RPC's time, as its row has it.
pub struct Spent<'a> {
    pub parts: &'a Parts,
    pub in_service: &'a Parts,
    pub setup: &'a Parts,
    pub causes: [f64; Cause::COUNT],
    pub is_client: bool,
}

impl Change {
    /// The constraints that no longer bound an RPC.
    pub(super) fn unbound(&self) -> Vec<Constraint> {
        let bounds = |cause: &&Cause| {
            matches!(
                cause,
                Cause::SlowStart | Cause::ReceiveWindow | Cause::Distance
            )
        };
        match self {
            Self::LinkSpeed(_) => vec![Constraint::Bandwidth],
            Self::Lift(lifted) => lifted.clone(),
            Self::LiftCauses(causes) => causes
                .iter()
                .filter(bounds)
                .map(|cause| cause.usual_constraint())
                .collect(),
        }
    }

    pub(super) fn relief(&self, spent: &Spent<'_>) -> Relief {
        match self {
            Self::LiftCauses(causes) => spent.without_causes(causes),
            Self::Lift(lifted) => spent.without_constraints(lifted),
            Self::LinkSpeed(_) => spent.without_constraints(&[Constraint::Bandwidth]),
        }
    }
}

impl Spent<'_> {
    fn without_constraints(&self, lifted: &[Constraint]) -> Relief {
        let mut relief = Relief::default();
        for constraint in Constraint::ALL {
            let index = constraint as usize;
            if lifted.contains(&constraint) {
                relief.parts[index] = self.parts[index];
                relief.in_service += self.in_service[index];
                relief.in_setup += self.setup[index];
            } else if constraint == Constraint::Unknown
                || (constraint == Constraint::RemoteHost && self.is_client)
            {
                relief.unseen += self.parts[index];
            }
        }
        relief
    }

    /// A row does not keep which constraint each cause's time is under, so it is found as it was granted.
    fn without_causes(&self, lifted: &[Cause]) -> Relief {
        let mut relief = Relief::default();
        for cause in Cause::ALL
            .into_iter()
            .filter(|cause| lifted.contains(cause))
        {
            let mut left = self.causes[cause as usize];
            let is_of_setup = cause == Cause::SynLoss;
            for index in cause
                .spec()
                .under
                .iter()
                .filter(|_| !is_of_setup)
                .map(|&under| under as usize)
            {
                let taken = left.min(self.parts[index] - relief.parts[index]);
                (relief.parts[index], left) = (relief.parts[index] + taken, left - taken);
            }
            relief.in_setup = (relief.in_setup + left).min(self.setup.iter().sum());
        }
        let parts = relief.parts.iter().zip(self.in_service);
        relief.in_service = parts
            .map(|(lifted, in_service)| lifted.min(*in_service))
            .sum();
        relief.unseen = self.causes[Cause::Unknown as usize].min(self.parts.iter().sum());
        relief
    }
}
