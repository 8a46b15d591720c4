//! Brings together the rows of one RPC that lie in different batches.
//!
//! Its pieces, its two ends and any second recording of it all share `request_seq`.
//! Each batch also gets the rows of other batches with the same `request_seq`. It is then
//! stitched and joined as the whole would be, and keeps what comes of its own rows.
//! No clocks need agree.

use std::{collections::BTreeMap, path::Path};

use foldhash::HashMap;
use polars_core::prelude::DataFrame;

use super::{
    batches::in_order,
    index,
    intake::Raw,
    spool::{Spool, Ticket},
};
use crate::{
    error::Result,
    progress::Progress,
    table::{self, Concat},
};

/// For each batch, copies of the rows that it needs from each other batch.
pub struct Partners {
    spool: Spool,
    copies: Vec<Vec<(usize, Ticket)>>,
}

pub fn exchange(raw: &Raw, scratch: &Path, progress: &Progress) -> Result<Partners> {
    let shared = raw.index.shared(raw.batches.len());
    let spool = Spool::new(scratch)?;
    let copy = |from: usize| {
        if shared[from].is_empty() {
            return Ok((from, Vec::new()));
        }
        let starts = shared[from].iter();
        let starts: HashMap<u32, usize> = starts
            .map(|&start| (raw.index.number_at(start), start))
            .collect();
        let table = raw.spool.get(&raw.batches[from])?;
        let mut wanted = BTreeMap::<usize, Vec<usize>>::new();
        for (row, number) in index::numbers(&table) {
            let batches = starts
                .get(&number)
                .map(|&start| raw.index.batches_from(start));
            for to in batches.into_iter().flatten().filter(|&to| to != from) {
                wanted.entry(to).or_default().push(row);
            }
        }
        let tickets = wanted
            .into_iter()
            .map(|(to, rows)| Ok((to, spool.put(&table::take(&table, &rows))?)));
        Ok((from, tickets.collect::<Result<Vec<_>>>()?))
    };
    let mut copies: Vec<Vec<(usize, Ticket)>> = raw.batches.iter().map(|_| Vec::new()).collect();
    in_order(
        raw.batches.len(),
        (progress, "finding both ends of each RPC"),
        copy,
        |(from, tickets)| {
            tickets
                .into_iter()
                .for_each(|(to, ticket)| copies[to].push((from, ticket)));
            Ok(())
        },
    )?;
    Ok(Partners { spool, copies })
}

impl Partners {
    /// The rows that a batch gets from before it in the input, and from after it.
    pub fn of(&self, batch: usize) -> Result<[DataFrame; 2]> {
        let mut sides = [Concat::default(), Concat::default()];
        for (from, ticket) in &self.copies[batch] {
            sides[usize::from(*from > batch)].push(self.spool.get(ticket)?);
        }
        Ok(sides.map(Concat::finish))
    }
}
