//! An RPC's `id`: `HOST/CONNECTION/TURN`.

use std::fmt::Write;

use narrows_telemetry::schema;
use polars_core::prelude::{Column, DataFrame, IntoColumn, StringChunkedBuilder};

use crate::{
    rows::Budgets,
    table::{self, Cells},
};

pub fn column<'a>(
    name: &str,
    ids: impl ExactSizeIterator<Item = Option<(&'a str, i64, i64)>>,
) -> Column {
    let mut builder = StringChunkedBuilder::new(name.into(), ids.len());
    let mut text = String::new();
    for id in ids {
        text.clear();
        let id =
            id.and_then(|(host, connection, turn)| write!(text, "{host}/{connection}/{turn}").ok());
        builder.append_option(id.map(|()| &text));
    }
    builder.finish().into_column()
}

/// Gives records their ids, where they lack any. Says whether all did, so that the column can be made again.
pub fn add(table: &mut DataFrame) -> bool {
    let [host, connection, turn, given] =
        ["host", "connection", "turn", schema::ID].map(|name| Cells::of(table, name));
    if !Budgets::of(table).is_present() || !connection.is_present() {
        return false;
    }
    let id = |row: usize| Some((host.text(row)?, connection.int(row)?, turn.int(row)?));
    let (ids, are_new) = (
        column(schema::ID, (0..table.height()).map(id)),
        !given.is_present(),
    );
    let ids = match are_new {
        true => ids,
        false => table::choose(table, &ids, |row| given.get(row) == table::Value::Null),
    };
    table::set(table, ids);
    are_new
}
