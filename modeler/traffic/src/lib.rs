//! Traffic models after Encore (Huang et al., "Datacenter Network Deserves Better Traffic Models", HotNets 2023).
//!
//! ```text
//! kinds of pair ─ latent code ─ VAE decoder ─ a pair's size distribution ─ GRU ─ buckets ─ sizes
//!       └─ intervals                                                                         └─ placement
//! ```
//!
//! It takes plain arrays and a seed, and does no I/O.

mod buckets;
mod gru;
mod intervals;
mod kinds;
mod layers;
mod model;
mod placement;
mod quantiles;
pub mod score;
mod urn;
mod vae;

pub use self::{
    buckets::Buckets,
    intervals::Load,
    model::{FEWEST_PAIRS, Model, Options, Pair, Stage, Trace},
    placement::{Ends, Topology},
};

/// Every random choice comes from one of these.
type Random = rand_xoshiro::Xoshiro256Plus;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "too few pairs: {usable} of its {all} have {} flows or more, and a model takes {FEWEST_PAIRS} such",
        gru::WINDOW
    )]
    TooFewPairs { usable: usize, all: usize },
    #[error("{pairs} pairs do not fit on {hosts} hosts")]
    TooFewHosts { pairs: usize, hosts: usize },
    #[error("the model's {0} are damaged")]
    Damaged(&'static str),
    #[error("the networks failed: {0}")]
    Network(#[from] candle_core::Error),
    #[error("the pairs cannot be grouped: {0}")]
    Grouping(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
