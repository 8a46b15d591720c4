//! Gaussian mixtures on plain arrays, and the choice of how many blobs there are.
//!
//! [`find_blobs`] is the whole method. It does no I/O, and the same rows and
//! seed give the same result on any number of threads.
//!
//! ```
//! use narrows_mixture::{Options, Sample, find_blobs};
//!
//! // Two clumps on a line.
//! let sample = Sample::from_fn(400, 1, |row, _| (row % 2 * 50 + row % 7) as f64, |_| 1.0);
//! let found = find_blobs(&sample, &[], &Options::new(vec![1.0]))?;
//! assert_eq!(found.blobs.count(), 2);
//! # Ok::<(), narrows_mixture::Error>(())
//! ```

mod background;
mod blobs;
pub mod criteria;
pub mod distance;
pub mod em;
mod gaussian;
mod kernel;
mod sample;
mod search;
mod select;
mod separation;
mod split;
mod thin;

pub use crate::{
    blobs::{Assignment, Blobs},
    gaussian::Gaussian,
    sample::Sample,
    select::{Candidate, Found, Options, Rule, find_blobs},
    separation::Valley,
    thin::thin,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there are no rows with any weight")]
    NoRows,
    #[error("the rows have {features} features, and {floors} variance floors were given")]
    Floors { features: usize, floors: usize },
}
