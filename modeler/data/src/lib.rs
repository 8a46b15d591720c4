//! Files to one prepared table: read, link, stitch, join, filter, spool and write.
//!
//! ```text
//! input ─ stream (link, upgrade, stitch, join, attributes, services, filter, sample) ─ Rows ─ output
//! ```
//!
//! The table is polars' [`DataFrame`]. Its columns are whole numbers of 32 or 64 bits, `Float64`,
//! `Datetime` in microseconds and UTC, and text as `Categorical` or `String`. Files are written
//! with 64-bit numbers and plain strings, whatever the values.

#![forbid(unsafe_code)]

pub mod aggregate;
mod attributes;
mod causes;
pub mod class;
pub mod columns;
pub mod digests;
mod error;
pub mod filter;
pub mod format;
mod ids;
pub mod input;
mod join;
mod light;
mod link;
mod options;
pub mod output;
mod progress;
#[cfg(feature = "prometheus")]
pub mod prometheus;
pub mod rows;
pub mod services;
pub mod spans;
mod spread;
mod stitch;
pub mod stream;
pub mod table;
pub mod time;
mod units;
mod upgrade;

pub use polars_core::{self as polars, frame::DataFrame};

pub use crate::{
    error::{AttributesError, CellError, Error, ReadError, Result, WriteError},
    join::Joined,
    options::ReadOptions,
    progress::{Progress, Step},
    stream::Rows,
};
