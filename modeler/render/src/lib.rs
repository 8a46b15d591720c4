//! Numbers to words: lines for a terminal, `report.html`, a causal map's files, and SQL.
//!
//! Everything here gives text or a page back. Users' names in lines are as they were
//! recorded, until [`text::terminal`] joins the lines for printing.

#![forbid(unsafe_code)]

#[cfg(feature = "causal")]
pub mod causal_files;
pub mod report;
pub mod sql;
pub mod text;
