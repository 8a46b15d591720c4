//! Picks the RPC to explain. Each choice is a table of its rows.

use std::{collections::BinaryHeap, str::FromStr};

use foldhash::HashSet;
use narrows_data::{
    DataFrame, Rows,
    rows::{self, Budgets, Sorts},
    table::{self, Cells},
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{budget::Constraint, schema};

use crate::{
    error::{Error, Result},
    services::idle_rows,
    totals::Sums,
};

#[derive(Clone, Debug)]
pub struct Id {
    host: String,
    connection: i64,
    turn: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("expected HOST/CONNECTION/TURN, as in the column id")]
pub struct ParseIdError;

impl FromStr for Id {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (rest, turn) = text.rsplit_once('/')?;
            let (host, connection) = rest.rsplit_once('/')?;
            Some(Self {
                host: host.to_owned(),
                connection: connection.parse().ok()?,
                turn: turn.parse().ok()?,
            })
        };
        parse().ok_or(ParseIdError)
    }
}

/// The slowest first. A wait by design, or a stream that may have no end, comes after any other RPC.
/// A call is passed over if its parent is taken, since they are one wait.
fn slowest_of(
    table: &DataFrame,
    rows: impl Iterator<Item = usize>,
    count: usize,
    is_idle: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let sorts = Sorts::of(table);
    let [latency, id, parent] = [rows::latency_column(table), schema::ID, schema::PARENT]
        .map(|name| Cells::of(table, name));
    let rank = |row: usize| (!is_idle(row), sorts.is_plain(row), latency.int(row), row);
    let mut ranked: BinaryHeap<_> = rows.map(rank).collect();
    let (mut taken, mut seen) = (Vec::new(), HashSet::default());
    while let Some((.., row)) = ranked.pop().filter(|_| taken.len() < count) {
        seen.extend(id.text(row));
        if parent.text(row).is_none_or(|parent| !seen.contains(parent)) {
            taken.push(row);
        }
    }
    taken
}

/// The `count` slowest of the rows that have this id, or of them all.
pub fn slowest(rows: &Rows, id: Option<&Id>, count: usize) -> Result<DataFrame> {
    const IS_IDLE: &str = "is idle";
    let mut finalists = rows.gather("finding the RPC", |table| {
        let [host, connection, turn] =
            ["host", "connection", "turn"].map(|name| Cells::of(&table, name));
        let has_id = |&row: &usize| {
            id.is_none_or(|id| {
                (turn.int(row), connection.int(row), host.text(row))
                    == (Some(id.turn), Some(id.connection), Some(&id.host))
            })
        };
        let are_idle = idle_rows(&table);
        let taken = slowest_of(&table, (0..table.height()).filter(has_id), count, |row| {
            are_idle[row]
        });
        let mut finalists = table::take(&table, &taken);
        table::set(
            &mut finalists,
            table::ints(IS_IDLE, taken.iter().map(|&row| Some(are_idle[row].into()))),
        );
        finalists
    })?;
    let is_idle = |row: usize| Cells::of(&finalists, IS_IDLE).int(row) == Some(1);
    let taken = slowest_of(&finalists, 0..finalists.height(), count, is_idle);
    table::remove(&mut finalists, IS_IDLE);
    match (taken.is_empty(), id) {
        (false, _) => Ok(table::take(&finalists, &taken)),
        (true, Some(_)) => Err(Error::NoSuchRpc),
        (true, None) => Err(Error::NoRows),
    }
}

/// Of a blob's rows that have its constraint, the one with the median latency.
pub fn typical(table: &DataFrame, members: &[usize]) -> Result<Option<usize>> {
    let weights = rows::weights(table)?;
    let leader = Sums::of(table, &weights, None, members)
        .mean_shares()
        .first()
        .map(|leader| leader.0);
    let (budgets, duration) = (
        Budgets::of(table),
        Cells::of(table, rows::latency_column(table)),
    );
    let is_alike = |row: &usize| Some(Constraint::leading(&budgets.for_naming(*row))) == leader;
    let alike: Vec<usize> = members.iter().copied().filter(is_alike).collect();
    let rows = if alike.is_empty() { members } else { &alike };
    let durations = rows
        .iter()
        .filter_map(|&row| Some((duration.number(row)?, weights[row])));
    let median = Empirical::new(durations).map(|durations| durations.quantile(0.5));
    Ok(rows
        .iter()
        .copied()
        .find(|&row| duration.number(row) == median))
}
