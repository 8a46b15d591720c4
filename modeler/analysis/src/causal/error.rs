//! Why series cannot be gathered for a map.

use std::path::PathBuf;

use narrows_data::{CellError, format::number, prometheus::QueryError, time::TimeRange};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CausalError {
    #[error(transparent)]
    Data(#[from] narrows_data::Error),
    #[error(transparent)]
    Map(#[from] narrows_causal::Error),
    #[error(transparent)]
    Url(QueryError),
    #[error("cannot query Prometheus at {server}")]
    Prometheus { server: String, source: QueryError },
    #[error("cannot map {name}")]
    In {
        name: String,
        source: Box<CausalError>,
    },
    #[error("there is nothing to read")]
    NoInput,
    #[error("--where {0} names a column that no table has")]
    UnusedCondition(String),
    #[error("--ignore {0:?} matches no metric")]
    UnusedIgnore(String),
    #[error(
        "there are {series} series, and the limit is {limit}: narrow them with --query or --ignore"
    )]
    TooManySeries { series: usize, limit: usize },
    #[error("two metrics are named {0:?}: rename one")]
    SameName(String),
    #[error("{0} is given twice")]
    GivenTwice(String),
    #[error("{0} has no column of times, so it takes no --step and no other input")]
    NoTimes(String),
    #[error("the times in {0} are not dates, so they cannot be matched with the other input's")]
    NotDates(String),
    #[error(
        "the metrics are {metrics}, and the RPCs {rpcs}: they share no time. A time without a zone is UTC"
    )]
    NoOverlap { metrics: TimeRange, rpcs: TimeRange },
    #[error("--target {wanted:?} could be any of {names}")]
    AmbiguousTarget { wanted: String, names: String },
    #[error("there is no metric {wanted:?}; the input has {names}")]
    NoTarget { wanted: String, names: String },
    #[error("no row passes --where, --since and --until")]
    NoRowPasses,
    #[error(
        "{0} rows repeat another's time: give each metric a column, or pick one host's rows with --where"
    )]
    RepeatedTimes(usize),
    #[error("it has no numeric columns")]
    NoNumbers,
    #[error("column {column:?}: {cell:?} {fault}")]
    Time {
        column: String,
        cell: String,
        fault: CellError,
    },
    #[error("--rpcs takes records, and these are digests")]
    Digests,
    #[error("there are no RPCs with a start and a duration_us in {}", .0.display())]
    NoRpcs(PathBuf),
    #[error("there are no complete RPCs, only streams and failures")]
    NoCompleteRpcs,
    #[error("the RPCs span over {limit} steps: take a longer --step, or give --since")]
    LongSpan { limit: i64 },
    #[error("too few rows: the RPCs fill {steps} steps of {} s, and a map takes {}. Record for longer, or read the metrics more often", number(*step_us as f64 / 1e6), narrows_causal::FEWEST_ROWS)]
    ShortSpan { steps: usize, step_us: i64 },
}

impl CausalError {
    pub(super) fn within(self, name: impl ToString) -> Self {
        Self::In {
            name: name.to_string(),
            source: Box::new(self),
        }
    }
}
