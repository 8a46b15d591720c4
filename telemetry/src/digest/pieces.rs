//! Holds the pieces of a long RPC until it ends, so that it is digested once and
//! at its full length.

use foldhash::HashMap;

use super::Layout;
use crate::{budget::Constraint, schema};

/// Past this many, a piece is digested by itself.
const MAX_HELD: usize = 16_384;

/// A row, apart from its table.
#[derive(Clone, Debug)]
pub(super) struct Loose {
    pub start_us: i64,
    pub categories: Vec<Option<String>>,
    pub weight: f64,
    pub budget_us: [f64; Constraint::COUNT],
    /// NaN is null.
    pub metrics: Vec<f64>,
}

impl Loose {
    fn duration_us(&self) -> f64 {
        self.budget_us.iter().sum()
    }
}

/// The host, the connection, and the request's first sequence number.
pub(super) type Turn = (Option<String>, Option<i64>, Option<i64>);

struct Held {
    so_far: Loose,
    longest_us: f64,
    last_start_us: i64,
}

pub(super) struct Pieces {
    is_additive: Vec<bool>,
    held: HashMap<Turn, Held>,
}

impl Pieces {
    pub fn new(layout: &Layout) -> Self {
        let is_additive = |name: &String| schema::ADDITIVE.contains(&name.as_str());
        Self {
            is_additive: layout.metrics.iter().map(is_additive).collect(),
            held: HashMap::default(),
        }
    }

    pub fn holds(&self, turn: &Turn) -> bool {
        self.held.contains_key(turn)
    }

    /// Gives the whole RPC, unless more of it is to come.
    pub fn add(&mut self, turn: Turn, piece: Loose, is_last: bool) -> Option<Loose> {
        let mut held = Held {
            longest_us: piece.duration_us(),
            last_start_us: piece.start_us,
            so_far: piece,
        };
        if let Some(earlier) = self.held.remove(&turn) {
            self.fold(&mut held, &earlier);
        }
        if is_last || self.held.len() >= MAX_HELD {
            return Some(held.so_far);
        }
        self.held.insert(turn, held);
        None
    }

    /// Stops waiting for the RPCs whose latest piece started before `time_us`.
    pub fn give_up_before(&mut self, time_us: i64) -> Vec<Loose> {
        let stale = self.held.extract_if(|_, held| held.last_start_us < time_us);
        stale.map(|(_, held)| held.so_far).collect()
    }

    fn fold(&self, latest: &mut Held, earlier: &Held) {
        let was_longer = earlier.longest_us > latest.longest_us;
        latest.longest_us = latest.longest_us.max(earlier.longest_us);
        let (whole, earlier) = (&mut latest.so_far, &earlier.so_far);
        whole.start_us = earlier.start_us;
        for (sum, part) in whole.budget_us.iter_mut().zip(earlier.budget_us) {
            *sum += part;
        }
        let pairs = whole.metrics.iter_mut().zip(&earlier.metrics);
        for ((value, &before), &is_additive) in pairs.zip(&self.is_additive) {
            if before.is_nan() {
                continue;
            }
            if value.is_nan() || (was_longer && !is_additive) {
                *value = before;
            } else if is_additive {
                *value += before;
            }
        }
    }
}
