//! From TCP events to one record per RPC, and from records to files.
//!
//! ```text
//! event::Event ─ assembler::Assembler ─ record::Record ─ schema ─ table::Table ─ file
//! ```
//!
//! This crate is pure and unprivileged. Collecting and analysing both depend
//! on it, and never on each other.
//!
//! # Compatibility
//!
//! A column keeps its name, unit and meaning in every later release, and every
//! later release reads the files of this one. Columns may be added: a file
//! that lacks one reads as null there.

#![forbid(unsafe_code)]

mod about;
pub mod assembler;
pub mod budget;
pub mod capture;
pub mod cause;
pub mod clue;
mod constraint;
pub mod digest;
pub mod event;
pub mod file;
pub mod inspect;
mod metrics;
pub mod record;
pub mod schema;
pub mod stitch;
pub mod support;
pub mod table;
pub mod text;
pub mod trace;
pub mod units;
