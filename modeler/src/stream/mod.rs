//! Rows from any number of files, in bounded memory.
//!
//! ```text
//! read ─ intake ─┬─ few: one table ─────────────────── prepare ─ held
//!                └─ many: batches on disk ─ partners ─ prepare ─ spooled ─ sample
//! ```
//!
//! To prepare is to stitch, join, add attributes and filter. Either way gives the
//! same rows in the same order, but for the cross-traffic columns and, at a batch's
//! edge, the name of a wait that only its neighbours explain.

mod intake;
mod partners;
mod prepare;
pub mod sample;
mod spool;

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use anyhow::Result;
use narrows_telemetry::table::Table;
use rayon::prelude::*;

use self::{
    intake::{Intake, Taken},
    prepare::{Notes, Steps},
    spool::{Spool, Ticket},
};
use crate::{
    cli::ReadOptions,
    digests,
    input::{self, Input},
    join::Joined,
    present::{self, count},
};

/// However many cores there are, at most this many batches are in memory.
const MOST_BATCHES_AT_ONCE: usize = 4;

pub struct Rows {
    /// Its table has every row or, if they are spooled, their columns until [`Self::draw_sample`].
    pub input: Input,
    /// What was paired, if both ends were there.
    pub joined: Option<Joined>,
    pub count: usize,
    /// The first and the last row's time.
    pub span: Option<(i64, i64)>,
    spooled: Option<Spooled>,
}

struct Spooled {
    spool: Spool,
    batches: Vec<Ticket>,
    /// Has every column that any batch has, in a type that holds all of its values.
    columns: Table,
    most_held: usize,
}

/// Rows that do not fit in memory wait in `scratch`, in files that have no name.
pub fn open(
    paths: &[PathBuf],
    options: &ReadOptions,
    should_join: bool,
    scratch: &Path,
) -> Result<Rows> {
    let steps = Steps::new(options, should_join)?;
    let mut intake = Intake::new(options.held_rows, scratch);
    let mut input = input::read_each(paths, options, should_join, &mut |table| intake.push(table))?;
    let mut notes = Notes::default();
    let spooled = match intake.finish()? {
        Taken::Few(table) => {
            present::progress(
                table.rows(),
                &format!("read {} rows", count(table.rows() as f64)),
            );
            (input.table, notes) = steps.apply(table, None)?;
            None
        }
        Taken::Many(raw) => {
            let guests = partners::exchange(&raw, scratch)?;
            present::note("... joining and filtering");
            let spool = Spool::new(scratch)?;
            let mut batches = Vec::new();
            let prepare = |index: usize| {
                let table = raw.spool.get(&raw.batches[index])?;
                let (table, notes) = steps.apply(table, Some(&guests.of(index)?))?;
                Ok((spool.put(&table)?, notes))
            };
            in_order(raw.batches.len(), prepare, |(ticket, own)| {
                batches.push(ticket);
                notes.add(own);
                Ok(())
            })?;
            input.table = notes.columns.take(&[]);
            let columns = notes.columns.clone();
            Some(Spooled {
                spool,
                batches,
                columns,
                most_held: raw.most_held,
            })
        }
    };
    steps.check(&notes)?;
    input.warnings.extend(notes.warnings());
    let are_digests = digests::are_in(&notes.columns);
    if are_digests
        && notes.joined().is_some()
        && !options
            .conditions
            .iter()
            .any(|condition| condition.is_on("role"))
    {
        input.warnings.push(
            "digests cannot be joined, so an RPC that both ends recorded counts twice: --where role=server takes one end".to_owned(),
        );
    }
    present::warn(&input.warnings);
    let mut rows = Rows {
        input,
        joined: notes.joined().filter(|_| !are_digests),
        count: notes.kept,
        span: notes.span,
        spooled,
    };
    if rows
        .spooled
        .as_ref()
        .is_some_and(|spooled| rows.count <= spooled.most_held)
    {
        rows.input.table = rows.gather(|_, table| Ok(table.into_owned()))?;
        rows.spooled = None;
    }
    Ok(rows)
}

impl Rows {
    pub fn are_held(&self) -> bool {
        self.spooled.is_none()
    }

    /// The names of the rows' own columns, which a sample adds to.
    pub fn columns(&self) -> Vec<String> {
        let table = self
            .spooled
            .as_ref()
            .map_or(&self.input.table, |spooled| &spooled.columns);
        table.columns().map(|(name, _)| name.to_owned()).collect()
    }

    /// Works on a few batches at a time, each with its number, and hands the results on in order.
    /// Rows that are held are one batch.
    pub fn for_each<'a, T: Send>(
        &'a self,
        work: impl Fn(usize, Cow<'a, Table>) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let Some(spooled) = &self.spooled else {
            return take(work(0, Cow::Borrowed(&self.input.table))?);
        };
        let fetch = |index: usize| {
            let table = spooled.spool.get(&spooled.batches[index])?;
            work(index, Cow::Owned(table.conformed_to(&spooled.columns)))
        };
        in_order(spooled.batches.len(), fetch, take)
    }

    /// One table of what `pick` takes from each batch.
    pub fn gather(
        &self,
        pick: impl Fn(usize, Cow<'_, Table>) -> Result<Table> + Sync,
    ) -> Result<Table> {
        let mut gathered = Table::default();
        self.for_each(pick, |table| {
            gathered.append(table);
            Ok(())
        })?;
        Ok(gathered)
    }

    /// Makes the input's table a weighted sample, unless it has every row.
    pub fn draw_sample(&mut self, seed: u64) -> Result<()> {
        if let Some(spooled) = &self.spooled {
            present::note(&format!("... sampling {} rows", count(self.count as f64)));
            self.input.table = sample::draw(self, spooled.most_held / 2, seed)?;
        }
        Ok(())
    }
}

fn in_order<T: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let at_once = rayon::current_num_threads().min(MOST_BATCHES_AT_ONCE);
    for first in (0..count).step_by(at_once) {
        let group = (first..count.min(first + at_once)).into_par_iter();
        let results: Vec<T> = group.map(&work).collect::<Result<_>>()?;
        results.into_iter().try_for_each(&mut take)?;
    }
    Ok(())
}
