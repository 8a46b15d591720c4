//! One module a command, with its own arguments.

pub mod aggregate;
#[cfg(feature = "causal")]
pub mod causal;
pub mod compare;
pub mod completions;
pub mod explain;
pub mod export;
pub mod fleet;
pub mod label;
pub mod man;
pub mod model;
pub mod services;
pub mod sql;
#[cfg(feature = "traffic")]
pub mod traffic;
pub mod whatif;
