//! Prepared rows on disk, worked on a few batches at a time.

use narrows_telemetry::schema;
use polars_core::prelude::DataFrame;
use rayon::prelude::*;

use super::spool::{Spool, Ticket};
use crate::{
    error::{Error, Result},
    ids,
    progress::Progress,
    table::{self, Concat},
};

/// However many cores there are, at most this many batches are in memory.
const MOST_BATCHES_AT_ONCE: usize = 4;

pub struct Batches {
    pub spool: Spool,
    pub tickets: Vec<Ticket>,
    /// Has every column that any batch has, in a type that holds all of its values.
    pub columns: DataFrame,
    pub most_held: usize,
    pub progress: Progress,
}

impl Batches {
    pub fn for_each<T: Send, E: From<Error> + Send>(
        &self,
        doing: &str,
        work: impl Fn(usize, DataFrame) -> Result<T, E> + Sync,
        take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_with(&self.columns, doing, work, take)
    }

    /// The same with only the columns that `like` has.
    pub fn for_each_with<T: Send, E: From<Error> + Send>(
        &self,
        like: &DataFrame,
        doing: &str,
        work: impl Fn(usize, DataFrame) -> Result<T, E> + Sync,
        take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let fetch = |index: usize| {
            let mut table = self
                .spool
                .get_some(&self.tickets[index], |name| table::has(like, name))?;
            if table::has(like, schema::ID) && !table::has(&table, schema::ID) {
                ids::add(&mut table);
            }
            work(index, table::conformed_to(&table, like))
        };
        in_order(self.tickets.len(), (&self.progress, doing), fetch, take)
    }

    /// One table of what `pick` takes from each batch.
    pub fn gather(
        &self,
        doing: &str,
        pick: impl Fn(usize, DataFrame) -> Result<DataFrame> + Sync,
    ) -> Result<DataFrame> {
        let mut gathered = Concat::default();
        self.for_each(doing, pick, |table| {
            gathered.push(table);
            Ok(())
        })?;
        Ok(gathered.finish())
    }
}

pub fn in_order<T: Send, E: Send>(
    count: usize,
    (progress, doing): (&Progress, &str),
    work: impl Fn(usize) -> Result<T, E> + Sync,
    mut take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let at_once = rayon::current_num_threads().min(MOST_BATCHES_AT_ONCE);
    for first in (0..count).step_by(at_once) {
        progress.count(doing, first, count);
        let group = (first..count.min(first + at_once)).into_par_iter();
        let results: Vec<T> = group.map(&work).collect::<Result<_, E>>()?;
        results.into_iter().try_for_each(&mut take)?;
    }
    Ok(())
}
