//! What can go wrong. An error's `source` says why.

use std::{io, path::PathBuf};

use narrows_telemetry::{capture, file};
use polars_core::error::PolarsError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: ReadError },
    #[error("cannot write {}", path.display())]
    Write { path: PathBuf, source: WriteError },
    #[error("cannot write to the folder {}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("cannot set rows aside in {}, which needs about three times the room of .rpcs input", folder.display())]
    Spool { folder: PathBuf, source: io::Error },
    #[error("cannot use the attributes in {}", path.display())]
    Attributes {
        path: PathBuf,
        source: AttributesError,
    },
    #[error("nothing to read: {}", warnings.join("; "))]
    NothingToRead { warnings: Vec<String> },
    #[error("a trace holds events and no rows: name its .rpcs files too")]
    OnlyTraces,
    #[error("{} is one of the inputs: write somewhere else", .0.display())]
    IsAnInput(PathBuf),
    #[error("there are too many rows: raise --held-rows, or use `narrows sql`")]
    TooManyRows,
    #[error("there is no column {wanted:?}; the input has {}", nearest.join(", "))]
    NoColumn {
        wanted: String,
        nearest: Vec<String>,
    },
    #[error("the input has no column of times to cut by")]
    NoTimes,
    #[error("cannot filter by {condition}: that column holds {holds}")]
    Condition {
        condition: String,
        holds: &'static str,
    },
    #[error("column {0:?} does not hold numbers, so it cannot be a metric")]
    NotAMetric(String),
    #[error(
        "no column holds a delay, a rate or another metric; name the ones to model with --features"
    )]
    NoMetrics,
    #[error("row {row} has the weight {weight}, and weights are numbers from zero up")]
    Weight { row: usize, weight: String },
    #[error("it has no time budget: give it records or a capture")]
    NoBudget,
    #[error("it is a table of percentiles, which cannot be merged: give it .digests files")]
    Percentiles,
    #[error("--attributes applies to rows, and these are digests: give it to `narrows model`")]
    AttributesOfDigests,
    #[error("a digest has a column {0:?} of its own, so cannot be grouped by it")]
    DigestColumn(String),
    #[error("the table cannot be used")]
    Table(#[source] ReadError),
}

impl Error {
    pub(crate) fn read(path: impl Into<PathBuf>, source: impl Into<ReadError>) -> Self {
        Self::Read {
            path: path.into(),
            source: source.into(),
        }
    }

    pub fn write(path: impl Into<PathBuf>, source: impl Into<WriteError>) -> Self {
        Self::Write {
            path: path.into(),
            source: source.into(),
        }
    }
}

/// What is wrong with one file or folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Recording(#[from] file::ReadError),
    #[error(transparent)]
    Capture(#[from] capture::Error),
    #[error("{}", first_line(.0))]
    Polars(PolarsError),
    /// Its rows were read, and could not be taken in.
    #[error(transparent)]
    Rows(Box<Error>),
    #[error("it is damaged")]
    Damaged,
    #[error("it is empty")]
    Empty,
    #[error("it has no rows")]
    NoRows,
    #[error("it holds no .rpcs files, captures or tables")]
    EmptyFolder,
    #[error("it holds no .digests files")]
    NoDigests,
    #[error("only .rpcs files hold host records")]
    NoHostRecords,
    #[error("it holds RPCs, and not metrics: name it with --rpcs")]
    NotMetrics,
    #[error("rows and digests cannot be read together: `narrows aggregate` makes digests of rows")]
    RowsAndDigests,
    #[error("it is not an .rpcs file, a capture, Parquet, Arrow, CSV or JSON")]
    UnknownFormat,
    #[error("it holds over {gib} GiB of text: split it, or convert it to Parquet")]
    TooMuchText { gib: u64 },
    #[error("it is not UTF-8 text: save it as UTF-8")]
    NotText,
    #[error("it has over {limit} columns")]
    TooWide { limit: usize },
    #[error("two columns are named {0:?}")]
    SameName(String),
    #[error("it has no header row")]
    NoHeader,
    #[error("its first row holds numbers: add a header row that names the columns")]
    NumericHeader,
    #[error("line {line} has {cells} cells, and the header has {header}")]
    Ragged {
        line: usize,
        cells: usize,
        header: usize,
    },
    #[error("line {line} opens a quote that is never closed")]
    OpenQuote { line: usize },
    #[error("line {line} is not one JSON object")]
    Json {
        line: usize,
        source: serde_json::Error,
    },
    #[error("column {column:?}: {cell:?} on line {line} {fault}")]
    Cell {
        column: String,
        line: usize,
        cell: String,
        fault: CellError,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CellError {
    #[error("is not a number")]
    NotANumber,
    #[error(
        "may have a decimal mark or a thousands separator: save the file without thousands separators, with commas between cells"
    )]
    DecimalMark,
    #[error(
        "has no unit, and other cells have: put the unit in the column's name, as in latency_ms"
    )]
    NoUnit,
    #[error("has a unit of another kind than its column's")]
    OtherUnit,
    #[error("is not a time such as 2026-01-31 23:59:59")]
    NotATime,
    #[error(
        "has no sure order of day and month, and no other row settles it: write 2026-01-31 23:59:59"
    )]
    DayOrder,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{}", first_line(.0))]
    Polars(PolarsError),
    #[error("its name must end in {also}.parquet, .arrow, .csv or .jsonl")]
    Extension { also: &'static str },
    #[error("it is there already, and is not an empty folder")]
    Occupied,
    #[error("--partition-by names a column twice")]
    PartitionTwice,
    #[error("--partition-by leaves no column to write")]
    OnlyPartitions,
    #[error("--partition-by would make over {limit} folders: name columns that have fewer values")]
    TooManyPartitions { limit: usize },
    #[error("spans are made of records, and not of digests or other tables")]
    NoSpans,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AttributesError {
    #[error("it needs a column of hosts or addresses, and at least one more")]
    TooFewColumns,
    #[error("it lists {0:?} twice")]
    ListedTwice(String),
    #[error("the input has a column {0:?} already")]
    Clash(String),
    #[error("no host or address in its first column is in the input")]
    Unused,
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Rows(Box::new(error))
    }
}

impl From<PolarsError> for ReadError {
    fn from(error: PolarsError) -> Self {
        Self::Polars(error)
    }
}

impl From<PolarsError> for WriteError {
    fn from(error: PolarsError) -> Self {
        Self::Polars(error)
    }
}

/// The later lines advise on polars' own options.
fn first_line(error: &PolarsError) -> String {
    error
        .to_string()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}
