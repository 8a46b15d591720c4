//! The request that an RPC was made for, and every call that was made for that.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use narrows_data::{
    DataFrame, ReadOptions, Rows,
    rows::{self, CauseTimes, Sorts},
    table::{self, Cells},
    time::TimeRange,
};
use narrows_telemetry::{cause::Cause, schema};
use serde::Serialize;

use crate::{error::Result, services::Name};

/// Each round reads all rows once more, and goes one call up and one down.
const MOST_ROUNDS: usize = 16;

/// A tree is cut off at this many RPCs.
const MOST_BRANCHES: usize = 1_000;

/// Rows that a filter hid are looked for this long before and after.
const NEARBY_US: i64 = 600_000_000;

/// One RPC of a tree.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Branch {
    pub id: Option<String>,
    #[serde(flatten)]
    pub name: Name,
    /// Zero for the root.
    pub depth: usize,
    pub link: Option<String>,
    /// After the root began. Hosts' clocks differ, so it is moved to lie within its parent.
    pub start_us: f64,
    pub latency_us: f64,
    /// What is left without its wait on its calls, and the largest cause of that.
    pub own_us: f64,
    pub cause: &'static str,
    /// Its parent waited on it, and not only on a call beside it.
    pub is_critical: bool,
    /// If it failed.
    pub outcome: Option<String>,
}

/// Some rows with all their relatives.
pub struct Forest {
    table: DataFrame,
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
}

impl Forest {
    /// Its first rows are those of `chosen`. `read` is how the rows were opened.
    pub fn around(chosen: &DataFrame, rows: &Rows, read: &ReadOptions) -> Result<Self> {
        let is_filtered = !read.conditions.is_empty() || !read.time.is_open();
        let can_reopen = !rows.input.paths.is_empty()
            && rows.input.paths.iter().all(|path| path != Path::new("-"));
        let is_linked = [schema::PARENT, schema::CALLS]
            .iter()
            .any(|name| !Cells::of(chosen, name).is_all_null());
        let span = table::time_column(chosen).and_then(|times| times.span());
        let table = match span {
            _ if !is_linked => chosen.clone(),
            Some((first, last)) if is_filtered && can_reopen => {
                let time = TimeRange {
                    from: first.checked_sub(NEARBY_US),
                    until: last.checked_add(NEARBY_US),
                };
                let unfiltered = ReadOptions {
                    conditions: Vec::new(),
                    time,
                    ..read.clone()
                };
                with_relatives(chosen, &Rows::open(&rows.input.paths, &unfiltered)?)?
            }
            _ => with_relatives(chosen, rows)?,
        };
        let [id, parent] = [schema::ID, schema::PARENT].map(|name| Cells::of(&table, name));
        let rows: HashMap<&str, usize> = (0..table.height())
            .filter_map(|row| Some((id.text(row)?, row)))
            .collect();
        let parents: Vec<_> = (0..table.height())
            .map(|row| rows.get(parent.text(row)?).copied())
            .collect();
        let mut children = vec![Vec::new(); parents.len()];
        for (row, parent) in parents.iter().enumerate() {
            parent.inspect(|&parent| children[parent].push(row));
        }
        Ok(Self {
            table,
            parents,
            children,
        })
    }

    /// The whole tree that a row is in. Each RPC is followed by its calls, in order of time.
    pub fn tree_of(&self, row: usize) -> Vec<Branch> {
        let ancestors = std::iter::successors(Some(row), |&row| self.parents[row]);
        self.below(ancestors.take(MOST_ROUNDS + 1).last().unwrap_or(row))
    }

    pub fn below(&self, root: usize) -> Vec<Branch> {
        let (mut branches, mut seen) = (Vec::new(), HashSet::default());
        let mut coming = vec![(root, 0, 0.0)];
        while let Some((row, depth, start_us)) =
            coming.pop().filter(|_| branches.len() < MOST_BRANCHES)
        {
            if !seen.insert(row) {
                continue;
            }
            let place = |&call: &usize| {
                let room_us = (self.latency_us(row) - self.latency_us(call)).max(0.0);
                let offset_us = (self.began_us(call) - self.began_us(row)).clamp(0.0, room_us);
                (call, depth + 1, start_us + offset_us)
            };
            let mut calls: Vec<_> = self.children[row].iter().map(place).collect();
            calls.sort_by(|one, other| other.2.total_cmp(&one.2));
            coming.extend(calls);
            branches.push(Branch {
                depth,
                start_us,
                ..self.branch(row)
            });
        }
        branches
    }

    fn number(&self, name: &str, row: usize) -> Option<f64> {
        Cells::of(&self.table, name).number(row)
    }

    fn latency_us(&self, row: usize) -> f64 {
        self.number(rows::latency_column(&self.table), row)
            .unwrap_or_default()
    }

    /// With its set-up.
    fn began_us(&self, row: usize) -> f64 {
        let [start, duration] =
            ["start", "duration_us"].map(|name| self.number(name, row).unwrap_or_default());
        start + duration - self.latency_us(row)
    }

    fn branch(&self, row: usize) -> Branch {
        let text = |name: &str| Cells::of(&self.table, name).text(row).map(str::to_owned);
        let mut parts = CauseTimes::of(&self.table).parts(row);
        let calls_us = self
            .number(schema::CALLS, row)
            .filter(|_| !self.children[row].is_empty());
        let upstream = &mut parts[Cause::Upstream as usize];
        *upstream = (*upstream - calls_us.unwrap_or_default()).max(0.0);
        Branch {
            id: text(schema::ID),
            name: Name::of_row(&self.table, row),
            link: text(schema::LINK),
            latency_us: self.latency_us(row),
            own_us: (self.latency_us(row) - calls_us.unwrap_or_default()).max(0.0),
            cause: Cause::leading(&parts).name(),
            is_critical: self.number(schema::CRITICAL, row) != Some(0.0),
            outcome: text("outcome").filter(|_| Sorts::of(&self.table).has_failed(row)),
            ..Branch::default()
        }
    }
}

/// Where most of a tree's time ends.
pub fn bottleneck(tree: &[Branch]) -> Option<&Branch> {
    let critical = tree
        .iter()
        .filter(|branch| branch.is_critical || branch.depth == 0);
    critical.max_by(|one, other| one.own_us.total_cmp(&other.own_us))
}

fn with_relatives(chosen: &DataFrame, rows: &Rows) -> Result<DataFrame> {
    let mut known = chosen.clone();
    for _ in 0..MOST_ROUNDS {
        let [ids, parents] = [schema::ID, schema::PARENT].map(|name| {
            let cells = Cells::of(&known, name);
            HashSet::from_iter((0..known.height()).filter_map(|row| cells.text(row)))
        });
        let found = rows.gather("finding its calls", |table| {
            let [id, parent] = [schema::ID, schema::PARENT].map(|name| Cells::of(&table, name));
            let is_new_relative = |&row: &usize| {
                let is_child = parent.text(row).is_some_and(|parent| ids.contains(parent));
                id.text(row)
                    .is_some_and(|id| (is_child || parents.contains(id)) && !ids.contains(id))
            };
            let relatives = (0..table.height()).filter(is_new_relative);
            table::take(
                &table,
                &Vec::from_iter(relatives.take(MOST_BRANCHES * chosen.height())),
            )
        })?;
        if found.height() == 0 || known.height() >= MOST_BRANCHES * chosen.height() {
            break;
        }
        known = table::concat([known, found]);
    }
    Ok(known)
}
