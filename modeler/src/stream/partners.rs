//! Brings together the rows of one RPC that lie in different batches.
//!
//! Its pieces, its two ends and any second recording of it all share `request_seq`.
//! Each batch is lent a copy of the other batches' rows that share a number with
//! one of its own. It is then stitched and joined as the whole would be, and keeps
//! what comes of its own rows. No clocks need agree.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use foldhash::HashMap;
use narrows_telemetry::table::Table;
use rayon::prelude::*;

use super::{
    intake::Raw,
    spool::{Spool, Ticket},
};
use crate::{present, rows::Cells};

/// A number in more batches than this belongs to an endless stream, or was zeroed. It is not followed.
const MOST_BATCHES: usize = 32;

/// Which batches have each number: eight bytes a row, and the only memory that grows with the input.
#[derive(Default)]
pub struct Index(Vec<(u32, u32)>);

/// For each batch, the rows that it is lent by each other batch.
pub struct Guests {
    spool: Spool,
    lent: Vec<Vec<(usize, Ticket)>>,
}

fn numbers(table: &Table) -> impl Iterator<Item = (usize, u32)> {
    let numbers = Cells::of(table, "request_seq");
    (0..table.rows()).filter_map(move |row| Some((row, numbers.int(row)? as u32)))
}

impl Index {
    pub fn add(&mut self, batch: usize, table: &Table) {
        self.0
            .extend(numbers(table).map(|(_, number)| (number, batch as u32)));
    }

    pub fn settle(&mut self) {
        self.0.par_sort_unstable();
        self.0.dedup();
    }

    /// For each batch, where the entries start of each number that it shares.
    fn shared(&self, batches: usize) -> Vec<Vec<usize>> {
        let mut shared = vec![Vec::new(); batches];
        let mut start = 0;
        for entries in self.0.chunk_by(|one, other| one.0 == other.0) {
            if (2..=MOST_BATCHES).contains(&entries.len()) {
                entries
                    .iter()
                    .for_each(|&(_, batch)| shared[batch as usize].push(start));
            }
            start += entries.len();
        }
        shared
    }

    fn batches_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let entries = self.0[start..].iter();
        let entries = entries.take_while(move |entry| entry.0 == self.0[start].0);
        entries.map(|&(_, batch)| batch as usize)
    }
}

pub fn exchange(raw: &Raw, scratch: &Path) -> Result<Guests> {
    present::note("... finding both ends of each RPC");
    let shared = raw.index.shared(raw.batches.len());
    let spool = Spool::new(scratch)?;
    let lend = |from: usize| {
        if shared[from].is_empty() {
            return Ok((from, Vec::new()));
        }
        let starts = shared[from].iter();
        let starts: HashMap<u32, usize> =
            starts.map(|&start| (raw.index.0[start].0, start)).collect();
        let table = raw.spool.get(&raw.batches[from])?;
        let mut wanted = BTreeMap::<usize, Vec<usize>>::new();
        for (row, number) in numbers(&table) {
            let batches = starts
                .get(&number)
                .map(|&start| raw.index.batches_from(start));
            for to in batches.into_iter().flatten().filter(|&to| to != from) {
                wanted.entry(to).or_default().push(row);
            }
        }
        let parcels = wanted
            .into_iter()
            .map(|(to, rows)| Ok((to, spool.put(&table.take(&rows))?)));
        Ok((from, parcels.collect::<Result<Vec<_>>>()?))
    };
    let mut lent: Vec<Vec<(usize, Ticket)>> = raw.batches.iter().map(|_| Vec::new()).collect();
    super::in_order(raw.batches.len(), lend, |(from, parcels)| {
        parcels
            .into_iter()
            .for_each(|(to, ticket)| lent[to].push((from, ticket)));
        Ok(())
    })?;
    Ok(Guests { spool, lent })
}

impl Guests {
    /// The rows that a batch is lent from before it in the input, and from after it.
    pub fn of(&self, batch: usize) -> Result<[Table; 2]> {
        let mut sides = [Table::default(), Table::default()];
        for (from, ticket) in &self.lent[batch] {
            sides[usize::from(*from > batch)].append(self.spool.get(ticket)?);
        }
        Ok(sides)
    }
}
