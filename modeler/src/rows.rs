//! Reads the record's columns out of a table that may lack any of them.

use anyhow::{Result, bail};
use narrows_telemetry::{
    budget::Constraint,
    record::{self, Flags, Kind, Outcome, Role},
    table::{Column, Table, Value},
};

/// What the caller waited.
pub const LATENCY: &str = "latency_us";

/// Whether a column is the one that records' latency is told by. Models of earlier releases have the duration.
pub fn is_own_latency(column: &str) -> bool {
    column == LATENCY || column == "duration_us"
}

/// The latency of records, or the duration of a table that has only that.
pub fn latency_column(table: &Table) -> &'static str {
    match table.column(LATENCY).is_some() && Budgets::of(table).is_present() {
        true => LATENCY,
        false => "duration_us",
    }
}

/// A column, which reads as null if it is absent.
#[derive(Clone, Copy)]
pub struct Cells<'a>(Option<&'a Column>);

impl<'a> Cells<'a> {
    pub fn of(table: &'a Table, name: &str) -> Self {
        Self(table.column(name))
    }

    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn int(self, row: usize) -> Option<i64> {
        self.0?.int(row)
    }

    pub fn number(self, row: usize) -> Option<f64> {
        self.0?.number(row).filter(|value| value.is_finite())
    }

    pub fn text(self, row: usize) -> Option<&'a str> {
        self.0?.text(row)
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
    pub fn of(table: &'a Table) -> Self {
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
        Self::read(&self.budget, row)
    }

    pub fn setup(&self, row: usize) -> Parts {
        Self::read(&self.setup, row)
    }

    /// Of the latency.
    pub fn with_setup(&self, row: usize) -> Parts {
        add(self.parts(row), self.setup(row))
    }

    /// What a row is named after in a blob. Every new connection pays for a round
    /// trip or two, so its set-up counts only if it took longer than the RPC itself.
    pub fn telling(&self, row: usize) -> Parts {
        let (parts, setup) = (self.parts(row), self.setup(row));
        match setup.iter().sum::<f64>() > parts.iter().sum() {
            true => add(parts, setup),
            false => parts,
        }
    }

    fn read(cells: &[Cells<'a>; Constraint::COUNT], row: usize) -> Parts {
        cells.map(|cells| cells.number(row).unwrap_or_default().max(0.0))
    }
}

fn add(one: Parts, other: Parts) -> Parts {
    std::array::from_fn(|index| one[index] + other[index])
}

/// Takes some rows out of a table, and keeps the others in order.
pub fn remove(table: &mut Table, rows: &[usize]) {
    if rows.is_empty() {
        return;
    }
    let mut is_kept = vec![true; table.rows()];
    rows.iter().for_each(|&row| is_kept[row] = false);
    let kept: Vec<usize> = (0..table.rows()).filter(|&row| is_kept[row]).collect();
    table.keep(&kept);
}

/// How many RPCs each row stands for. A row without a weight stands for itself.
pub fn weights(table: &Table) -> Result<Vec<f64>> {
    let column = table.column("weight");
    let weight = |row: usize| match column.map_or(Value::Null, |column| column.get(row)) {
        Value::Null => Ok(1.0),
        Value::Int(weight @ 0..) => Ok(weight as f64),
        Value::Float(weight) if weight >= 0.0 && weight.is_finite() => Ok(weight),
        other => bail!(
            "row {} has the weight {other}, and weights are numbers from zero up",
            row + 1
        ),
    };
    (0..table.rows()).map(weight).collect()
}

/// What sort of turn each row is. A table without these columns holds plain, complete RPCs.
#[derive(Clone, Copy)]
pub struct Sorts<'a> {
    role: Cells<'a>,
    kind: Cells<'a>,
    outcome: Cells<'a>,
    flags: Cells<'a>,
    latency: Cells<'a>,
}

impl<'a> Sorts<'a> {
    pub fn of(table: &'a Table) -> Self {
        let [role, kind, outcome, flags] =
            ["role", "kind", "outcome", "flags"].map(|name| Cells::of(table, name));
        Self {
            role,
            kind,
            outcome,
            flags,
            latency: Cells::of(table, latency_column(table)),
        }
    }

    /// A joined row is its server's.
    pub fn is_client(&self, row: usize) -> bool {
        self.role.text(row) == Some(Role::Client.name())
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

/// At most `most` of `rows`, spread over all of them. The golden ratio's steps
/// fall in with no period that the rows may have.
pub fn thin(rows: &[usize], most: usize) -> Vec<usize> {
    if rows.len() <= most {
        return rows.to_vec();
    }
    let stretch = rows.len() as f64 / most as f64;
    let pick = |index: usize| {
        (index as f64 + (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()) * stretch
    };
    (0..most)
        .map(|index| rows[(pick(index) as usize).min(rows.len() - 1)])
        .collect()
}
