//! Tables to numbers: fit blobs, describe them, compare two sets of rows, predict and explain.
//!
//! ```text
//! Rows ─ dataset ─ fit (selector, features, mixture, cut, merge) ─ describe, services, diagnosis ─ Model
//! ```
//!
//! `model.json` keeps each blob's meaning, evidence and advice as sentences, so those are made here too.

#![forbid(unsafe_code)]

#[cfg(feature = "causal")]
pub mod causal;
pub mod compare;
pub mod dataset;
pub mod describe;
pub mod diagnosis;
mod error;
pub mod explain;
pub mod fit;
pub mod fleet;
pub mod model;
mod options;
pub mod services;
pub mod shares;
pub mod totals;
#[cfg(feature = "traffic")]
pub mod traffic;
pub mod whatif;

pub use crate::{
    error::{Error, ModelError, Result},
    model::{Fitted, Model},
    options::{FitOptions, Selection},
};
