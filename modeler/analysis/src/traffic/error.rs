//! Why flows cannot be learnt from.

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrafficError {
    #[error(transparent)]
    Data(#[from] narrows_data::Error),
    #[error("it holds digests, which keep no sequences: give the rows")]
    Digests,
    #[error("it has no flows")]
    NoFlows,
    #[error("row {row} lacks its src or its dst")]
    NoHost { row: usize },
    #[error("row {row} has {cell:?} bytes, and sizes are positive numbers")]
    Size { row: usize, cell: String },
    #[error("row {row} starts at {cell:?}, which is neither a time nor seconds")]
    Start { row: usize, cell: String },
    #[error(
        "too few pairs: {pairs} have enough flows, and a model takes {fewest} once a fifth are held out"
    )]
    TooFewPairs { pairs: usize, fewest: usize },
}
