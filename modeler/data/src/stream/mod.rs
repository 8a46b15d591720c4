//! Rows from any number of files, in bounded memory.
//!
//! ```text
//! read ─ intake ─┬─ few: one table ─────────────────── prepare ─ held
//!                └─ many: batches on disk ─ partners ─ prepare ─ spooled ─ sample
//! ```
//!
//! Calls are linked to their parents as they come in. To prepare is to stitch, join, add attributes and services, and filter.
//! Either way gives the
//! same rows in the same order, but for the cross-traffic columns and, at a batch's
//! edge, the name of a wait that only its neighbours explain, and the link of a call whose parent is far off.

mod batches;
mod index;
mod intake;
mod partners;
mod prepare;
pub mod sample;
mod spool;

use std::{
    env,
    path::{Path, PathBuf},
};

use narrows_telemetry::schema;
use polars_core::prelude::DataFrame;

use self::{
    batches::Batches,
    intake::{Intake, Raw, Taken},
    prepare::{Notes, Steps},
    spool::Spool,
};
use crate::{
    digests,
    error::{Error, Result},
    input::{self, Input},
    join::Joined,
    link,
    options::ReadOptions,
    table,
};

pub struct Rows {
    /// Every row or, if they wait on disk, only their columns until [`Self::draw_sample`].
    pub table: DataFrame,
    pub input: Input,
    /// What was paired, if both ends were there.
    pub joined: Option<Joined>,
    pub count: usize,
    /// The first and the last row's time.
    pub span: Option<(i64, i64)>,
    batches: Option<Batches>,
}

impl Rows {
    /// Reads files and folders. `-` is standard input.
    pub fn open(paths: &[impl AsRef<Path>], options: &ReadOptions) -> Result<Self> {
        let paths: Vec<PathBuf> = paths.iter().map(|path| path.as_ref().to_owned()).collect();
        let mut steps = Steps::new(options)?;
        let scratch = options.scratch.clone().unwrap_or_else(env::temp_dir);
        let mut intake = Intake::new(options.held_rows, &scratch);
        let input = input::read_each(&paths, options, &mut |table| intake.push(table))?;
        let taken;
        (taken, steps.directory) = intake.finish()?;
        match taken {
            Taken::Few(table) => Self::held(table, input, &steps, options),
            Taken::Many(raw) => Self::spooled(&raw, input, &steps, options, &scratch),
        }
    }

    /// From a table of the caller's own, which is prepared as a file's would be.
    pub fn from_table(table: DataFrame, options: &ReadOptions) -> Result<Self> {
        let table = table::imported(table).map_err(Error::Table)?;
        let mut steps = Steps::new(options)?;
        steps.directory.note(&table);
        Self::held(table, Input::default(), &steps, options)
    }

    fn held(
        mut table: DataFrame,
        input: Input,
        steps: &Steps<'_>,
        options: &ReadOptions,
    ) -> Result<Self> {
        options.progress.start("joining and filtering");
        link::link(&mut table, &[]);
        let (table, notes) = steps.apply(table, None)?;
        steps.check(&notes)?;
        Ok(Self::new(table, input, &notes, options))
    }

    fn spooled(
        raw: &Raw,
        input: Input,
        steps: &Steps<'_>,
        options: &ReadOptions,
        scratch: &Path,
    ) -> Result<Self> {
        let partners = partners::exchange(raw, scratch, &options.progress)?;
        let spool = Spool::new(scratch)?;
        let (mut tickets, mut notes) = (Vec::new(), Notes::default());
        let prepare = |index: usize| {
            let table = raw.spool.get(&raw.batches[index])?;
            let (mut table, notes) = steps.apply(table, Some(partners.of(index)?))?;
            // They are quicker to make again than to store.
            if notes.made_ids {
                table::remove(&mut table, schema::ID);
            }
            Ok((spool.put(&table)?, notes))
        };
        let doing = (&options.progress, "joining and filtering");
        batches::in_order(
            raw.batches.len(),
            doing,
            prepare,
            |(ticket, own)| -> Result<()> {
                tickets.push(ticket);
                notes.add(own);
                Ok(())
            },
        )?;
        steps.check(&notes)?;
        let mut rows = Self::new(notes.columns.clear(), input, &notes, options);
        let batches = Batches {
            spool,
            tickets,
            columns: notes.columns,
            most_held: raw.most_held,
            progress: options.progress.clone(),
        };
        match rows.count <= batches.most_held {
            true => rows.table = batches.gather("gathering the rows", |_, table| Ok(table))?,
            false => rows.batches = Some(batches),
        }
        Ok(rows)
    }

    fn new(table: DataFrame, mut input: Input, notes: &Notes, options: &ReadOptions) -> Self {
        input.warnings.extend(notes.warnings());
        let are_digests = digests::are_in(&notes.columns);
        let picks_an_end = options
            .conditions
            .iter()
            .any(|condition| condition.is_on("role"));
        if are_digests && notes.joined().is_some() && !picks_an_end {
            input.warnings.push(
                "digests cannot be joined, so an RPC that both ends recorded counts twice: --where role=server takes one end".to_owned(),
            );
        }
        Self {
            table,
            input,
            joined: notes.joined().filter(|_| !are_digests),
            count: notes.kept,
            span: notes.span,
            batches: None,
        }
    }

    pub fn are_held(&self) -> bool {
        self.batches.is_none()
    }

    /// The rows' own columns, which a sample adds to, with no rows.
    pub fn columns(&self) -> DataFrame {
        self.batches
            .as_ref()
            .map_or(&self.table, |batches| &batches.columns)
            .clear()
    }

    /// Works on a few batches at a time, and hands the results on in order. Rows that are held are one batch.
    pub fn for_each<T: Send, E: From<Error> + Send>(
        &self,
        doing: &str,
        work: impl Fn(DataFrame) -> Result<T, E> + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        match &self.batches {
            Some(batches) => batches.for_each(doing, |_, table| work(table), take),
            None => take(work(self.table.clone())?),
        }
    }

    /// One table of what `pick` takes from each batch.
    pub fn gather(
        &self,
        doing: &str,
        pick: impl Fn(DataFrame) -> DataFrame + Sync,
    ) -> Result<DataFrame> {
        match &self.batches {
            Some(batches) => batches.gather(doing, |_, table| Ok(pick(table))),
            None => Ok(pick(self.table.clone())),
        }
    }

    /// As [`Self::draw_sample`], but by stretches of time if there are links, so that RPCs keep their calls.
    pub fn draw_trees(&mut self, seed: u64) -> Result<()> {
        let Some((batches, span)) = self.batches.as_ref().zip(self.span) else {
            return self.draw_sample(seed);
        };
        self.table = match table::Cells::of(&batches.columns, schema::PARENT).is_all_null() {
            true => sample::draw(batches, self.count, seed)?,
            false => sample::draw_stretches(batches, self.count, span)?,
        };
        Ok(())
    }

    /// Makes the table a weighted sample, unless it has every row.
    pub fn draw_sample(&mut self, seed: u64) -> Result<()> {
        if let Some(batches) = &self.batches {
            self.table = sample::draw(batches, self.count, seed)?;
        }
        Ok(())
    }
}
