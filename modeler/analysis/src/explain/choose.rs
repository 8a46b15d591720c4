//! Picks the RPC to explain. Each choice is a table of one row.

use std::str::FromStr;

use narrows_data::{
    DataFrame, Rows,
    rows::{self, Budgets, Sorts},
    table::{self, Cells},
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::budget::Constraint;

use crate::{
    error::{Error, Result},
    totals::Sums,
};

#[derive(Clone, Debug)]
pub struct Id {
    host: String,
    connection: i64,
    turn: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("expected HOST/CONNECTION/TURN, from the columns of those names")]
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

/// A stream may have no end, so a plain RPC comes before any other turn.
fn slowest_of(table: &DataFrame, rows: impl Iterator<Item = usize>) -> DataFrame {
    let (sorts, duration) = (
        Sorts::of(table),
        Cells::of(table, rows::latency_column(table)),
    );
    let slowest = rows.max_by_key(|&row| (sorts.is_plain(row), duration.int(row)));
    table::take(table, slowest.as_slice())
}

/// The slowest of the rows that have this id, or of them all.
pub fn slowest(rows: &Rows, id: Option<&Id>) -> Result<DataFrame> {
    let finalists = rows.gather("finding the RPC", |table| {
        let [host, connection, turn] =
            ["host", "connection", "turn"].map(|name| Cells::of(&table, name));
        let has_id = |&row: &usize| {
            id.is_none_or(|id| {
                (turn.int(row), connection.int(row), host.text(row))
                    == (Some(id.turn), Some(id.connection), Some(&id.host))
            })
        };
        slowest_of(&table, (0..table.height()).filter(has_id))
    })?;
    let chosen = slowest_of(&finalists, 0..finalists.height());
    Some(chosen)
        .filter(|chosen| chosen.height() > 0)
        .ok_or(match id {
            Some(_) => Error::NoSuchRpc,
            None => Error::NoRows,
        })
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
