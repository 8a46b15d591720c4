//! Causal maps of time series, after Zenner's Causal CloudScape (Utrecht University, 2023).
//!
//! ```text
//! series ─ clean ─ correlate ─ select ─ dagma ─ order ─ orient ─ links ─ stability ─ rank
//!                                       └────── again for each resample ──────┘
//! ```
//!
//! [`discover`] is the whole method. It does no I/O, and its result does not depend on
//! the series' units, on their order, or on the number of threads.

mod clean;
mod correlate;
pub mod dagma;
mod entropy;
mod links;
mod map;
mod order;
mod orient;
mod rank;
mod regress;
mod scorer;
mod select;
mod stability;
mod statistics;
mod terms;

pub use crate::{
    clean::{FEWEST_ROWS, Grid, MOST_LAGS, Metric, Reason, Series},
    correlate::{Coefficient, Correlation},
    links::Link,
    map::{Map, Options, Step, discover},
    orient::Evidence,
    rank::Cause,
    select::Feature,
    stability::{Edge, Stability},
    terms::Variant,
};

type Random = rand_xoshiro::Xoshiro256Plus;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("too few rows: {0} have values for most of the metrics, and a map takes {FEWEST_ROWS}")]
    TooFewRows(usize),
    #[error("a map takes two metrics that vary, and there {}", if *.0 == 1 { "is one" } else { "are none" })]
    TooFewMetrics(usize),
    #[error("{rows} times of {metrics} metrics are too many: take a longer step, or fewer metrics")]
    TooLarge { rows: usize, metrics: usize },
    #[error("the target {0:?} cannot be used: it is {1}")]
    Target(String, Reason),
    #[error("the trees could not be fitted: {0}")]
    Trees(String),
}
