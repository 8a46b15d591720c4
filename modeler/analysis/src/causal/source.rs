//! The series of one table or one query.

use narrows_causal::Series;

pub const SECOND_US: i64 = 1_000_000;

/// What the times of a source's points are. All count microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Calendar,
    /// From some start of their own.
    Elapsed,
    /// A second stands for a row.
    Rows,
}

/// One table's series, or one query's.
pub struct Source {
    pub name: String,
    pub clock: Clock,
    pub series: Vec<Series>,
}
