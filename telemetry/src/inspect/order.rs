//! Puts one direction's excerpts in order, and gives each byte once.

use std::{cell::Cell, collections::BTreeMap, rc::Rc};

use super::excerpt::Excerpt;
use crate::units::{Instant, Position, Seq, Span};

/// What all connections together may hold behind holes. Past it, a hole is given up.
const MOST_HELD_BYTES: usize = 16 << 20;

/// What holding an excerpt takes, beside its bytes.
const ENTRY_BYTES: usize = 128;

/// TCP has tried five times to fill a hole that is this old.
const PATIENCE: Span = Span::secs(8);

/// TCP's largest window (RFC 7323). Data beyond it is not this connection's.
const MAX_WINDOW: u64 = 1 << 30;

pub(super) struct Order {
    next: Option<Position>,
    has_given: bool,
    /// The excerpts that came early, each with its bytes beside it.
    early: BTreeMap<Position, (Excerpt<'static>, Vec<u8>)>,
    held_bytes: Rc<Cell<usize>>,
}

impl Order {
    /// `held_bytes` is shared by all connections.
    pub fn new(held_bytes: Rc<Cell<usize>>) -> Self {
        Self {
            next: None,
            has_given: false,
            early: BTreeMap::new(),
            held_bytes,
        }
    }

    /// Unless it `waits` for holes to be filled, a hole is given as bytes that were not read.
    /// One at the very start, which an empty excerpt shows, is always waited for.
    pub fn add(&mut self, excerpt: Excerpt<'_>, waits: bool, take: &mut impl FnMut(Excerpt<'_>)) {
        let next = *self.next.get_or_insert(Position::first(excerpt.seq));
        let start = next.nearest(excerpt.seq);
        if start <= next || (self.has_given && !waits) {
            self.give(excerpt, take);
            return self.give_held(excerpt.at, take);
        }
        let is_longer = |(held, bytes): &(Excerpt<'_>, Vec<u8>)| {
            held.len() + (bytes.len() as u32) < excerpt.len()
        };
        if start - next <= MAX_WINDOW && self.early.get(&start).is_none_or(is_longer) {
            let held = (
                Excerpt {
                    bytes: &[],
                    ..excerpt
                },
                excerpt.bytes.to_vec(),
            );
            self.held_bytes.update(|sum| sum + size(&held.1));
            let shorter = self.early.insert(start, held);
            shorter.inspect(|(_, bytes)| self.release(bytes));
        }
        if self.held_bytes.get() > MOST_HELD_BYTES {
            self.give_up(take);
        }
    }

    /// The other end has all before `ack`, so any hole before it is in what we saw, and will never be filled.
    pub fn note_ack(&mut self, ack: Seq, take: &mut impl FnMut(Excerpt<'_>)) {
        while let Some((&start, _)) = self.early.first_key_value()
            && start <= start.nearest(ack)
        {
            self.give_first(Instant::default(), take);
        }
        self.give_held(Instant::default(), take);
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        let first = self.early.first_key_value();
        first.is_some_and(|(_, (excerpt, _))| now - excerpt.at > PATIENCE)
    }

    /// Gives all that is held, holes and all.
    pub fn give_up(&mut self, take: &mut impl FnMut(Excerpt<'_>)) {
        while !self.early.is_empty() {
            self.give_first(Instant::default(), take);
        }
    }

    /// What a hole held back could be read only `now`.
    fn give_held(&mut self, now: Instant, take: &mut impl FnMut(Excerpt<'_>)) {
        while self
            .early
            .first_key_value()
            .is_some_and(|(&start, _)| Some(start) <= self.next)
        {
            self.give_first(now, take);
        }
    }

    fn give_first(&mut self, now: Instant, take: &mut impl FnMut(Excerpt<'_>)) {
        if let Some((_, (excerpt, bytes))) = self.early.pop_first() {
            self.release(&bytes);
            let at = excerpt.at.max(now);
            self.give(
                Excerpt {
                    bytes: &bytes,
                    at,
                    ..excerpt
                },
                take,
            );
        }
    }

    fn give(&mut self, mut excerpt: Excerpt<'_>, take: &mut impl FnMut(Excerpt<'_>)) {
        let Some(next) = self.next else { return };
        let start = next.nearest(excerpt.seq);
        self.has_given |= excerpt.len() > 0;
        if start > next {
            take(Excerpt {
                seq: next.seq(),
                bytes: &[],
                skipped: (start - next) as u32,
                starts_segment: false,
                ends_segment: false,
                ..excerpt
            });
        }
        self.next = Some(next.max(start + excerpt.len()));
        excerpt.pass(next - start);
        if excerpt.len() > 0 {
            take(excerpt);
        }
    }

    fn release(&self, bytes: &[u8]) {
        self.held_bytes.update(|sum| sum - size(bytes));
    }
}

fn size(bytes: &[u8]) -> usize {
    ENTRY_BYTES + bytes.len()
}

impl Drop for Order {
    fn drop(&mut self) {
        self.early
            .values()
            .for_each(|(_, bytes)| self.release(bytes));
    }
}
