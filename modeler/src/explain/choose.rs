//! Picks the RPC to explain. Each choice is a table of one row.

use std::str::FromStr;

use anyhow::{Context, Result};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{budget::Constraint, table::Table};

use crate::{
    describe::Tally,
    rows::{self, Budgets, Cells, Sorts},
    stream::Rows,
};

#[derive(Clone, Debug)]
pub struct Id {
    host: String,
    connection: i64,
    turn: i64,
}

impl FromStr for Id {
    type Err = &'static str;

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
        parse().ok_or("expected HOST/CONNECTION/TURN, from the columns of those names")
    }
}

/// A stream may have no end, so a plain RPC comes before any other turn.
fn slowest_of(table: &Table, rows: impl Iterator<Item = usize>) -> Table {
    let (sorts, duration) = (
        Sorts::of(table),
        Cells::of(table, rows::latency_column(table)),
    );
    let slowest = rows.max_by_key(|&row| (sorts.is_plain(row), duration.int(row)));
    table.take(slowest.as_slice())
}

/// The slowest of the rows that have this id, or of them all.
pub fn slowest(rows: &Rows, id: Option<&Id>) -> Result<Table> {
    let finalists = rows.gather(|_, table| {
        let [host, connection, turn] =
            ["host", "connection", "turn"].map(|name| Cells::of(&table, name));
        let has_id = |&row: &usize| {
            id.is_none_or(|id| {
                (turn.int(row), connection.int(row), host.text(row))
                    == (Some(id.turn), Some(id.connection), Some(&id.host))
            })
        };
        Ok(slowest_of(&table, (0..table.rows()).filter(has_id)))
    })?;
    let chosen = slowest_of(&finalists, 0..finalists.rows());
    Some(chosen)
        .filter(|chosen| chosen.rows() > 0)
        .context(match id {
            Some(_) => "no RPC has that id; one that both ends recorded goes by the server's",
            None => "it has no rows",
        })
}

/// Of a blob's rows that have its constraint, the one with the median latency.
pub fn typical(table: &Table, members: &[usize]) -> Result<Option<usize>> {
    let weights = rows::weights(table)?;
    let leader = Tally::of(table, &weights, None, members)
        .mean_shares()
        .first()
        .map(|leader| leader.0);
    let (budgets, duration) = (
        Budgets::of(table),
        Cells::of(table, rows::latency_column(table)),
    );
    let is_alike = |row: &usize| Some(Constraint::leading(&budgets.telling(*row))) == leader;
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
