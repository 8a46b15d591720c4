//! Takes in rows as they are read: in memory while they are few, and then in batches on disk.

use std::{mem, num::NonZeroUsize, path::Path};

use polars_core::prelude::DataFrame;

use super::{
    index::Index,
    spool::{Spool, Ticket},
};
use crate::{
    error::{Error, Result},
    link::{self, Spans},
    services::Directory,
    table::{self, Concat},
};

/// Without `--held-rows`: 1.2 million records, or 10 million rows of a narrow table.
const HELD_CELLS: usize = 128_000_000;

/// A batch is this fraction of what may be held, since several are worked on at once.
const BATCHES_HELD: usize = 6;

pub struct Intake<'a> {
    limit: Option<NonZeroUsize>,
    scratch: &'a Path,
    pending: Concat,
    raw: Option<Raw>,
    directory: Directory,
}

/// Rows as they were read, and linked, in batches.
pub struct Raw {
    pub spool: Spool,
    pub batches: Vec<Ticket>,
    pub index: Index,
    pub most_held: usize,
    /// The last batch waits for the start of the next, with the end of the one before it.
    unlinked: Option<(DataFrame, Spans)>,
}

pub enum Taken {
    Few(DataFrame),
    Many(Box<Raw>),
}

impl<'a> Intake<'a> {
    pub fn new(limit: Option<NonZeroUsize>, scratch: &'a Path) -> Self {
        Self {
            limit,
            scratch,
            pending: Concat::default(),
            raw: None,
            directory: Directory::default(),
        }
    }

    pub fn push(&mut self, table: DataFrame) -> Result<()> {
        self.directory.note(&table);
        self.pending.push(table);
        let by_cells = HELD_CELLS / self.pending.width().max(1);
        let most_held = self.limit.map_or(by_cells, usize::from);
        if self.raw.is_none() && self.pending.height() > most_held {
            self.raw = Some(Raw {
                spool: Spool::new(self.scratch)?,
                batches: Vec::new(),
                index: Index::default(),
                most_held,
                unlinked: None,
            });
        }
        match &mut self.raw {
            Some(raw) if self.pending.height() >= raw.batch_rows() => {
                raw.add(mem::take(&mut self.pending).finish())
            }
            _ => Ok(()),
        }
    }

    /// Also gives the services that the rows name.
    pub fn finish(self) -> Result<(Taken, Directory)> {
        let Some(mut raw) = self.raw else {
            return Ok((Taken::Few(self.pending.finish()), self.directory));
        };
        raw.add(self.pending.finish())?;
        raw.store(&Spans::default())?;
        raw.index.settle();
        Ok((Taken::Many(Box::new(raw)), self.directory))
    }
}

impl Raw {
    fn batch_rows(&self) -> usize {
        self.most_held.div_ceil(BATCHES_HELD)
    }

    fn add(&mut self, table: DataFrame) -> Result<()> {
        let parts = table.height() / self.batch_rows();
        if parts > 1 {
            let rows: Vec<usize> = (0..table.height()).collect();
            let mut batches = rows.chunks(table.height().div_ceil(parts));
            return batches.try_for_each(|rows| self.add(table::take(&table, rows)));
        }
        if table.height() > 0 {
            let before = self.store(&link::head(&table))?;
            self.unlinked = Some((table, before));
        }
        Ok(())
    }

    /// Links the batch that was waiting, and sets it aside. Gives its end.
    fn store(&mut self, next: &Spans) -> Result<Spans> {
        let Some((mut table, before)) = self.unlinked.take() else {
            return Ok(Spans::default());
        };
        if self.batches.len() >= Index::MAX_BATCHES {
            return Err(Error::TooManyRows);
        }
        let tail = link::tail(&table);
        link::link(&mut table, &[&before, next]);
        self.index.add(self.batches.len(), &table);
        self.batches.push(self.spool.put(&table)?);
        Ok(tail)
    }
}
