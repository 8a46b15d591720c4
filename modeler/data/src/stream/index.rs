//! Which batches have rows with the same `request_seq`.

use polars_core::prelude::DataFrame;
use rayon::prelude::*;

use crate::table::Cells;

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

pub fn numbers(table: &DataFrame) -> impl Iterator<Item = (usize, u32)> {
    let numbers = Cells::of(table, "request_seq");
    (0..table.height()).filter_map(move |row| Some((row, numbers.int(row)? as u32)))
}

impl Index {
    /// As many as an entry has bits for.
    pub const MAX_BATCHES: usize = 1 << (u32::BITS - Entry::RESPONSE_BITS - 1);

    pub fn add(&mut self, batch: usize, table: &DataFrame) {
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
    pub fn shared(&self, batches: usize) -> Vec<Vec<usize>> {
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

    pub fn number_at(&self, start: usize) -> u32 {
        self.0[start].number()
    }

    /// Each batch that has the number of the entry at `start`, once.
    pub fn batches_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let runs = self.0[start..]
            .chunk_by(|one, other| (one.number(), one.batch()) == (other.number(), other.batch()));
        let runs = runs.take_while(move |run| run[0].number() == self.0[start].number());
        runs.map(|run| run[0].batch())
    }
}
