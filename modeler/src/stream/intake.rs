//! Takes in rows as they are read: in memory while they are few, and then in batches on disk.

use std::{mem, num::NonZeroUsize, path::Path};

use anyhow::{Result, ensure};
use narrows_telemetry::table::Table;

use super::{
    partners::Index,
    spool::{Spool, Ticket},
};
use crate::present::{self, count};

/// Without `--held-rows`: 1.2 million records, or 10 million rows of a narrow table.
const HELD_CELLS: usize = 128_000_000;

/// A batch is this fraction of what may be held, since several are worked on at once.
const BATCHES_HELD: usize = 6;

const PROGRESS_ROWS: usize = 5_000_000;

pub struct Intake<'a> {
    limit: Option<NonZeroUsize>,
    scratch: &'a Path,
    pending: Table,
    raw: Option<Raw>,
}

/// Rows as they were read, in batches.
pub struct Raw {
    pub spool: Spool,
    pub batches: Vec<Ticket>,
    pub index: Index,
    pub most_held: usize,
    rows: usize,
}

pub enum Taken {
    Few(Table),
    Many(Raw),
}

impl<'a> Intake<'a> {
    pub fn new(limit: Option<NonZeroUsize>, scratch: &'a Path) -> Self {
        Self {
            limit,
            scratch,
            pending: Table::default(),
            raw: None,
        }
    }

    pub fn push(&mut self, table: Table) -> Result<()> {
        self.pending.append(table);
        let by_cells = HELD_CELLS / self.pending.columns().len().max(1);
        let most_held = self.limit.map_or(by_cells, usize::from);
        if self.raw.is_none() && self.pending.rows() > most_held {
            self.raw = Some(Raw {
                spool: Spool::new(self.scratch)?,
                batches: Vec::new(),
                index: Index::default(),
                most_held,
                rows: 0,
            });
        }
        match &mut self.raw {
            Some(raw) if self.pending.rows() >= raw.batch_rows() => {
                raw.add(mem::take(&mut self.pending))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Result<Taken> {
        let Some(mut raw) = self.raw else {
            return Ok(Taken::Few(self.pending));
        };
        raw.add(self.pending)?;
        raw.index.settle();
        Ok(Taken::Many(raw))
    }
}

impl Raw {
    fn batch_rows(&self) -> usize {
        self.most_held.div_ceil(BATCHES_HELD)
    }

    fn add(&mut self, table: Table) -> Result<()> {
        let parts = table.rows() / self.batch_rows();
        if parts > 1 {
            let rows: Vec<usize> = (0..table.rows()).collect();
            let mut batches = rows.chunks(table.rows().div_ceil(parts));
            return batches.try_for_each(|rows| self.add(table.take(rows)));
        }
        if table.rows() > 0 {
            ensure!(
                self.batches.len() < Index::MAX_BATCHES,
                "there are too many rows: raise --held-rows, or use `narrows sql`"
            );
            self.index.add(self.batches.len(), &table);
            self.batches.push(self.spool.put(&table)?);
        }
        if (self.rows + table.rows()) / PROGRESS_ROWS > self.rows / PROGRESS_ROWS {
            present::note(&format!(
                "... read {} rows",
                count((self.rows + table.rows()) as f64)
            ));
        }
        self.rows += table.rows();
        Ok(())
    }
}
