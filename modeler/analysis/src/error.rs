//! What can go wrong. An error's `source` says why.

use std::{io, path::PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Data(#[from] narrows_data::Error),
    #[error(transparent)]
    Mixture(#[from] narrows_mixture::Error),
    #[error("cannot read the model {}", path.display())]
    Model { path: PathBuf, source: ModelError },
    #[error("it has no rows")]
    NoRows,
    #[error("too few rows: it has {rows}, and a comparison takes at least {fewest}")]
    TooFewRows { rows: usize, fewest: usize },
    #[error("it has no column of times to find a change by: give the later rows as a second input")]
    NoTimes,
    #[error("at most {limit} blobs can be asked for")]
    TooManyBlobs { limit: usize },
    #[error("no row of {group} has all of the --features")]
    NoWholeRow { group: String },
    #[error("it lacks the model's features {}", .0.join(", "))]
    LacksFeatures(Vec<String>),
    #[error("it holds digests, and {0} takes each RPC's own row: give the rows")]
    Digests(&'static str),
    #[error("no RPC has that id; one that both ends recorded goes by the server's")]
    NoSuchRpc,
    #[error("--blob needs --model, or a labels.parquet as its input")]
    NoLabels,
    #[error("no row is in blob {0}")]
    EmptyBlob(u32),
    #[error("no row matches --only")]
    NothingChanged,
    #[error("it has no RPC that was answered")]
    NoAnswers,
    #[error("the models have {blobs} blobs, and the limit is {limit}")]
    LargeFleet { blobs: usize, limit: usize },
    #[error("the models have no blobs")]
    NoBlobs,
    #[error("the models have no metric in common")]
    NothingInCommon,
    #[error("the model {0} is damaged")]
    DamagedModel(String),
}

/// What is wrong with a stored model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it is not a {kind} model")]
    Foreign {
        kind: &'static str,
        source: serde_json::Error,
    },
    #[error(
        "it has format version {version}, and this release reads up to {newest}: upgrade Narrows"
    )]
    Newer { version: u32, newest: u32 },
}
