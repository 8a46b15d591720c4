//! Reads the record's columns out of a table that may lack any of them.

use narrows_telemetry::{
    budget::{Constraint, Waits},
    cause::{Cause, Causes},
    inspect::Status,
    record::{self, Flags, Kind, Outcome, Role, Tier},
};
use polars_core::prelude::DataFrame;

use crate::{
    error::{Error, Result},
    table::{self, Cells, Value},
};

/// What the caller waited.
pub const LATENCY: &str = "latency_us";

/// In a sample, the column that says how many times likelier than usual a row was to be drawn.
pub const BOOST: &str = "sample_boost";

/// Whether a column is the one that records' latency is told by. Models of earlier releases have the duration.
pub fn is_own_latency(column: &str) -> bool {
    column == LATENCY || column == "duration_us"
}

/// The latency of records, or the duration of a table that has only that.
pub fn latency_column(table: &DataFrame) -> &'static str {
    match table::has(table, LATENCY) && Budgets::of(table).is_present() {
        true => LATENCY,
        false => "duration_us",
    }
}

/// The nine columns of the time budget, and the nine of the set-up before it.
#[derive(Clone, Copy)]
pub struct Budgets<'a> {
    budget: [Cells<'a>; Constraint::COUNT],
    setup: [Cells<'a>; Constraint::COUNT],
}

/// Microseconds by constraint.
pub type Parts = [f64; Constraint::COUNT];

impl<'a> Budgets<'a> {
    pub fn of(table: &'a DataFrame) -> Self {
        let cells = |name: fn(Constraint) -> String| {
            Constraint::ALL.map(|constraint| Cells::of(table, &name(constraint)))
        };
        Self {
            budget: cells(Constraint::column),
            setup: cells(Constraint::setup_column),
        }
    }

    pub fn is_present(&self) -> bool {
        self.budget.iter().any(|cells| cells.is_present())
    }

    /// Of the duration.
    pub fn parts(&self, row: usize) -> Parts {
        read(&self.budget, row)
    }

    pub fn setup(&self, row: usize) -> Parts {
        read(&self.setup, row)
    }

    /// Of the latency.
    pub fn with_setup(&self, row: usize) -> Parts {
        add(self.parts(row), self.setup(row))
    }

    /// The causes of a row's latency, as far as `claims` go.
    pub(crate) fn causes(&self, row: usize, claims: Causes) -> Causes {
        // Far below where a sum of them could overflow.
        let whole = |parts: Parts| {
            let mut waits = Waits::default();
            for (micros, part) in waits.0.iter_mut().zip(parts) {
                *micros = ((part + 0.5) as u64).min(1 << 56);
            }
            waits
        };
        Causes::of_latency(whole(self.parts(row)), whole(self.setup(row)), claims)
    }

    /// What a row is named after in a blob. Every new connection pays for a round
    /// trip or two, so its set-up counts only if it took longer than the RPC itself.
    pub fn for_naming(&self, row: usize) -> Parts {
        Self::naming(self.parts(row), self.setup(row))
    }

    /// The same from parts that have been read.
    pub fn naming(parts: Parts, setup: Parts) -> Parts {
        match setup.iter().sum::<f64>() > parts.iter().sum() {
            true => add(parts, setup),
            false => parts,
        }
    }
}

/// A part that is missing is zero.
#[inline]
fn read<const N: usize>(columns: &[Cells<'_>; N], row: usize) -> [f64; N] {
    let mut parts = [0.0; N];
    for (part, cells) in parts.iter_mut().zip(columns) {
        *part = cells.number(row).unwrap_or_default().max(0.0);
    }
    parts
}

fn add(one: Parts, other: Parts) -> Parts {
    std::array::from_fn(|index| one[index] + other[index])
}

/// The columns of the latency by cause.
#[derive(Clone, Copy)]
pub struct CauseTimes<'a>([Cells<'a>; Cause::COUNT]);

impl<'a> CauseTimes<'a> {
    pub fn of(table: &'a DataFrame) -> Self {
        Self(Cause::ALL.map(|cause| Cells::of(table, &cause.column())))
    }

    #[inline]
    pub fn part(&self, row: usize, cause: Cause) -> f64 {
        self.0[cause as usize]
            .number(row)
            .unwrap_or_default()
            .max(0.0)
    }

    pub fn parts(&self, row: usize) -> [f64; Cause::COUNT] {
        read(&self.0, row)
    }

    pub fn leading(&self, row: usize) -> Cause {
        Cause::leading(&self.parts(row))
    }

    /// Each cause's weighted sum over some rows.
    pub fn sums(&self, rows: &[(usize, f64)]) -> [f64; Cause::COUNT] {
        let sum = |cause: Cause| {
            rows.iter()
                .map(|&(row, weight)| weight * self.part(row, cause))
                .sum()
        };
        Cause::ALL.map(|cause| {
            if self.0[cause as usize].is_present() {
                sum(cause)
            } else {
                0.0
            }
        })
    }
}

/// How many RPCs each row stands for. A row without a weight stands for itself.
pub fn weights(table: &DataFrame) -> Result<Vec<f64>> {
    let cells = Cells::of(table, "weight");
    let weight = |row: usize| match cells.get(row) {
        Value::Null => Ok(1.0),
        Value::Int(weight @ 0..) => Ok(weight as f64),
        Value::Float(weight) if weight >= 0.0 && weight.is_finite() => Ok(weight),
        other => Err(Error::Weight {
            row: row + 1,
            weight: other.to_string(),
        }),
    };
    (0..table.height()).map(weight).collect()
}

/// The address and port of each row's server, whichever end recorded it.
pub(crate) struct ServerEnds<'a> {
    sorts: Sorts<'a>,
    ends: [[Cells<'a>; 2]; 2],
}

impl<'a> ServerEnds<'a> {
    pub fn of(table: &'a DataFrame) -> Self {
        let cells = |names: [&str; 2]| names.map(|name| Cells::of(table, name));
        Self {
            sorts: Sorts::of(table),
            ends: [["local_addr", "local_port"], ["remote_addr", "remote_port"]].map(cells),
        }
    }

    pub fn get(&self, row: usize) -> (Option<&'a str>, Option<i64>) {
        let [address, port] = &self.ends[usize::from(self.sorts.is_client(row))];
        (address.text(row), port.int(row))
    }
}

/// What sort of turn each row is. A table without these columns holds plain, complete RPCs.
#[derive(Clone, Copy)]
pub struct Sorts<'a> {
    role: Cells<'a>,
    kind: Cells<'a>,
    outcome: Cells<'a>,
    status: Cells<'a>,
    tier: Cells<'a>,
    flags: Cells<'a>,
    latency: Cells<'a>,
}

impl<'a> Sorts<'a> {
    pub fn of(table: &'a DataFrame) -> Self {
        let [role, kind, outcome, flags] =
            ["role", "kind", "outcome", "flags"].map(|name| Cells::of(table, name));
        Self {
            role,
            kind,
            outcome,
            status: Cells::of(table, narrows_telemetry::schema::STATUS),
            tier: Cells::of(table, narrows_telemetry::schema::TIER),
            flags,
            latency: Cells::of(table, latency_column(table)),
        }
    }

    /// A joined row is its server's.
    pub fn is_client(&self, row: usize) -> bool {
        self.role.text(row) == Some(Role::Client.name())
    }

    pub fn is_light(&self, row: usize) -> bool {
        self.tier.text(row) == Some(Tier::Light.name())
    }

    pub fn flags(&self, row: usize) -> Flags {
        self.flags
            .text(row)
            .filter(|names| !names.is_empty())
            .map_or(Flags::empty(), Flags::from_names)
    }

    /// Only plain RPCs feed counts and latency percentiles.
    pub fn is_plain(&self, row: usize) -> bool {
        let is_other = |kind: &str| kind == Kind::Multiplexed.name() || kind == Kind::Stream.name();
        !self.kind.text(row).is_some_and(is_other) && !self.flags(row).contains(Flags::SETUP)
    }

    pub fn has_failed(&self, row: usize) -> bool {
        let outcome = self.outcome.text(row);
        outcome.is_some_and(|outcome| Outcome::FAILURES.map(Outcome::name).contains(&outcome))
    }

    /// Its status, if that is HTTP's 5xx or any of gRPC's but `OK`.
    pub fn error(&self, row: usize) -> Option<&'a str> {
        self.status
            .text(row)
            .filter(|name| Status::from_name(name).is_some_and(Status::is_error))
    }

    /// Whether its latency belongs in percentiles: it was answered, given up, or is still waiting.
    pub fn is_timed(&self, row: usize) -> bool {
        let is_slow = || {
            record::is_slow_failure(
                self.flags(row),
                self.latency.number(row).unwrap_or_default(),
            )
        };
        self.is_plain(row) && (!self.has_failed(row) || is_slow())
    }

    /// Its part of all the time that was waited, in microseconds. A row of set-up has none: that is its first RPC's.
    pub fn time_us(&self, row: usize) -> f64 {
        let latency = self
            .latency
            .number(row)
            .filter(|_| !self.flags(row).contains(Flags::SETUP));
        latency.unwrap_or_default().max(0.0)
    }

    pub fn have_time(&self) -> bool {
        self.latency.is_present()
    }
}
