//! Which rows are modelled together.
//!
//! Client rows speak of another "local" host than server rows do. Small RPCs
//! lack some metrics and would swamp the others (thesis, 7.1). Failures and
//! streams have no latency to compare with an RPC's.

use std::fmt;

use narrows_data::{
    DataFrame,
    class::{Side, Sort, Sorter},
    digests,
};
use serde::{Deserialize, Serialize};

/// Sizes are modelled apart only if each side of the divide has this many rows.
const FEWEST_TO_DIVIDE: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    pub side: Side,
    pub sorts: Vec<Sort>,
}

impl Selector {
    pub(super) fn admits(&self, (side, sort): (Side, Sort)) -> bool {
        self.side == side && self.sorts.contains(&sort)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.sorts[..] {
            [Sort::Small] => "small RPCs",
            [Sort::Larger] => "medium and large RPCs",
            [Sort::Turns] => "multiplexed turns, streams and set-up",
            [Sort::Failed] => "failed RPCs",
            _ => "RPCs",
        };
        write!(
            formatter,
            "{what}{}",
            if self.side == Side::Client {
                ", seen from the client"
            } else {
                ""
            }
        )
    }
}

/// The groups that have rows with any weight. Without `by_sort`, only the sides are apart.
pub(super) fn split(
    table: &DataFrame,
    weights: &[f64],
    by_sort: bool,
) -> Vec<(Selector, Vec<usize>)> {
    use Sort::{Failed, Larger, Small, Turns};
    let sorter = Sorter::of(table);
    let sorted: Vec<(Side, Sort)> = (0..table.height()).map(|row| sorter.sort(row)).collect();
    let fewest = if digests::are_in(table) {
        1
    } else {
        FEWEST_TO_DIVIDE
    };
    let mut groups = Vec::new();
    for side in [Side::Server, Side::Client] {
        let has_enough = |sort: Sort| {
            sorted
                .iter()
                .filter(|&&own| own == (side, sort))
                .nth(fewest - 1)
                .is_some()
        };
        let divisions: &[&[Sort]] = match (by_sort, has_enough(Small) && has_enough(Larger)) {
            (false, _) => &[&[Small, Larger, Turns, Failed]],
            (true, false) => &[&[Small, Larger], &[Turns], &[Failed]],
            (true, true) => &[&[Small], &[Larger], &[Turns], &[Failed]],
        };
        for sorts in divisions {
            let selector = Selector {
                side,
                sorts: sorts.to_vec(),
            };
            let rows: Vec<usize> = (0..table.height())
                .filter(|&row| weights[row] > 0.0 && selector.admits(sorted[row]))
                .collect();
            if !rows.is_empty() {
                groups.push((selector, rows));
            }
        }
    }
    groups
}
