//! Groups RPC records into a few blobs, and names what each was waiting for.
//!
//! This is the library behind the `narrows` command. It has three layers, each of which uses only those before it:
//!
//! | | |
//! |---|---|
//! | [`data`] | Files to one prepared table, which is polars' `DataFrame` |
//! | [`analysis`] | Tables to numbers: models, comparisons, predictions and stories |
//! | [`render`] | Numbers to lines, pages and SQL |
//!
//! They take plain options, return typed errors, and never print. The default features `causal` and `traffic` add
//! those two kinds of model.
//!
//! ```
//! use narrows_modeler::{
//!     analysis::{FitOptions, Fitted},
//!     data::{ReadOptions, Rows},
//! };
//!
//! let options = ReadOptions {
//!     conditions: vec!["outcome=complete".parse()?],
//!     ..ReadOptions::default()
//! };
//! let mut rows = Rows::open(&["../testbed/recordings/demo"], &options)?;
//! println!("{} rows of {} columns", rows.table.height(), rows.table.width());
//!
//! let Fitted { model, .. } = Fitted::new(&mut rows, &FitOptions::default())?;
//! for blob in &model.blobs {
//!     println!("Blob {}: {}, {:.0} RPCs", blob.id, blob.constraint, blob.totals.rpcs);
//!     println!("  {}: {}", blob.meaning, blob.evidence.join(", "));
//! }
//! # // The demo plants a shaper on one server.
//! # assert!(model.blobs.iter().any(|blob| blob.constraint == "rate-limiter"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`data::Rows::from_table`] takes a `DataFrame` of your own, and [`data::polars`] is the version that it must come from.

pub use narrows_analysis as analysis;
pub use narrows_data as data;
pub use narrows_render as render;
