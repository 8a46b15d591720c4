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
pub struct Index(Vec<Entry>);

/// From the highest bits: a number, a batch, whether the row is a later piece, and the top of its `response_seq`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u64);

impl Entry {
    const RESPONSE_BITS: u32 = 10;
    const PIECE: u64 = 1 << Self::RESPONSE_BITS;

    fn new(number: u32, batch: usize, is_later_piece: bool, response_seq: u32) -> Self {
        let response = u64::from(response_seq >> (u32::BITS - Self::RESPONSE_BITS));
        let piece = if is_later_piece { Self::PIECE } else { 0 };
        Self(
            u64::from(number) << u32::BITS
                | (batch as u64) << (Self::RESPONSE_BITS + 1)
                | piece
                | response,
        )
    }

    fn number(self) -> u32 {
        (self.0 >> u32::BITS) as u32
    }

    fn batch(self) -> usize {
        (self.0 as u32 >> (Self::RESPONSE_BITS + 1)) as usize
    }

    /// Among millions of rows, many share a number by chance. Two whole views of
    /// one RPC also agree, or nearly, on where its response starts.
    fn may_go_with(self, other: Self) -> bool {
        let apart = self.0.wrapping_sub(other.0).wrapping_add(1) % Self::PIECE;
        self.batch() != other.batch() && ((self.0 | other.0) & Self::PIECE != 0 || apart <= 2)
    }
}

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
    /// As many as an entry has bits for.
    pub const MAX_BATCHES: usize = 1 << (u32::BITS - Entry::RESPONSE_BITS - 1);

    pub fn add(&mut self, batch: usize, table: &Table) {
        let [piece, response] = ["piece", "response_seq"].map(|name| Cells::of(table, name));
        self.0.extend(numbers(table).map(|(row, number)| {
            Entry::new(
                number,
                batch,
                piece.int(row) > Some(0),
                response.int(row).unwrap_or_default() as u32,
            )
        }));
    }

    pub fn settle(&mut self) {
        self.0.par_sort_unstable();
        self.0.dedup();
    }

    /// For each batch, where the entries start of each number that it shares.
    fn shared(&self, batches: usize) -> Vec<Vec<usize>> {
        let mut shared = vec![Vec::new(); batches];
        let mut start = 0;
        for entries in self.0.chunk_by(|one, other| one.number() == other.number()) {
            let has_partner = |one: &Entry| entries.iter().any(|&other| one.may_go_with(other));
            if entries.len() > 1
                && self.batches_from(start).count() <= MOST_BATCHES
                && entries.iter().any(has_partner)
            {
                self.batches_from(start)
                    .for_each(|batch| shared[batch].push(start));
            }
            start += entries.len();
        }
        shared
    }

    /// Each batch that has the number of the entry at `start`, once.
    fn batches_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let runs = self.0[start..]
            .chunk_by(|one, other| (one.number(), one.batch()) == (other.number(), other.batch()));
        let runs = runs.take_while(move |run| run[0].number() == self.0[start].number());
        runs.map(|run| run[0].batch())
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
        let starts: HashMap<u32, usize> = starts
            .map(|&start| (raw.index.0[start].number(), start))
            .collect();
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
