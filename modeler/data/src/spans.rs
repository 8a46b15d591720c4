//! Records as OpenTelemetry spans, in OTLP's file format: a JSON request on each line.

use std::{
    hash::BuildHasher,
    io::{self, Write},
    iter,
    path::Path,
};

use foldhash::{HashMap, quality::FixedState};
use narrows_otlp::{Batch, Ids, Lineage, Row};
use narrows_telemetry::schema;
use polars_core::prelude::DataFrame;

use crate::{
    digests,
    error::{Error, Result, WriteError},
    output::PendingFile,
    rows::{Budgets, Sorts},
    stream::Rows,
    table::{self, Cells, Value},
};

/// The Collector reads lines of up to 1 MiB by default, and a span with its resource takes about 2 kB.
const SPANS_ON_A_LINE: usize = 200;

/// A user's table may have a cycle of parents.
const MOST_DEPTH: usize = 64;

struct TableRow<'a> {
    columns: &'a HashMap<&'a str, Cells<'a>>,
    row: usize,
}

impl Row for TableRow<'_> {
    fn get(&self, column: &str) -> Value<'_> {
        self.columns
            .get(column)
            .map_or(Value::Null, |cells| cells.get(self.row))
    }
}

/// Each RPC's ids and its parent, by a hash of its `id`.
#[derive(Default)]
struct Trees(HashMap<u64, (Ids, Option<u64>)>);

impl Trees {
    fn key(row: &TableRow<'_>, column: &str) -> Option<u64> {
        Some(FixedState::default().hash_one(row.text(column)?))
    }

    fn of(rows: &Rows) -> Result<Self> {
        let mut trees = Self::default();
        let find = |table: DataFrame| {
            let member = |row: &TableRow<'_>| {
                Some((
                    Self::key(row, schema::ID)?,
                    (Ids::of(row), Self::key(row, schema::PARENT)),
                ))
            };
            let columns = table::columns(&table).collect();
            Ok(Vec::from_iter(
                plain_rows(&table, &columns).filter_map(|row| member(&row)),
            ))
        };
        rows.for_each("finding the traces", find, |members| -> Result<()> {
            trees.0.extend(members);
            Ok(())
        })?;
        Ok(trees)
    }

    /// A row whose parent was filtered out is a root.
    fn lineage(&self, row: &TableRow<'_>) -> Option<Lineage> {
        let parent = self.0.get(&Self::key(row, schema::PARENT)?)?;
        let ancestors = iter::successors(Some(parent), |(_, parent)| self.0.get(parent.as_ref()?));
        Some(Lineage {
            trace: ancestors.take(MOST_DEPTH).last()?.0.trace,
            parent: parent.0.span,
        })
    }
}

fn plain_rows<'a>(
    table: &'a DataFrame,
    columns: &'a HashMap<&'a str, Cells<'a>>,
) -> impl Iterator<Item = TableRow<'a>> {
    let sorts = Sorts::of(table);
    let rows = (0..table.height()).filter(move |&row| sorts.is_plain(row));
    rows.map(|row| TableRow { columns, row })
}

/// Writes a span for each plain RPC, and gives their number. Joined rows make whole traces.
pub fn write(rows: &Rows, path: &Path) -> Result<usize> {
    if !Budgets::of(&rows.table).is_present() || digests::are_in(&rows.table) {
        return Err(Error::write(path, WriteError::NoSpans));
    }
    let trees = Trees::of(rows)?;
    let (pending, mut file) = PendingFile::create(path)?;
    let mut write_lines = |table: &DataFrame| -> io::Result<usize> {
        let columns = table::columns(table).collect();
        let (mut rows, mut count) = (plain_rows(table, &columns).peekable(), 0);
        while rows.peek().is_some() {
            let mut batch = Batch::default();
            for row in rows.by_ref().take(SPANS_ON_A_LINE) {
                count += usize::from(batch.add(&row, trees.lineage(&row)));
            }
            serde_json::to_writer(&mut file, &batch.finish(&[]))?;
            file.write_all(b"\n")?;
        }
        file.flush().map(|()| count)
    };
    let mut count = 0;
    rows.for_each("writing", Ok, |table| -> Result<()> {
        count += write_lines(&table).map_err(|error| Error::write(path, error))?;
        Ok(())
    })?;
    pending.commit().map(|()| count)
}
