//! The `.rpcs` file: versioned, checksummed, compressed, and readable while it
//! is being written. `docs/format.md` specifies it.
//!
//! A file is a signature and a version, then frames. Each frame stands alone,
//! so damage costs only the frames that it touches.

mod block;
pub(crate) mod container;
pub(crate) mod frame;
mod reader;
mod writer;

use serde::{Deserialize, Serialize};

use self::container::Format;
pub use self::{
    container::{Appender, Fault, Opening},
    reader::{Block, Reader},
    writer::{Encoder, Writer},
};

pub const EXTENSION: &str = "rpcs";

/// The first bytes of every file. As in PNG's, the odd bytes show up a transfer
/// that treated it as text.
pub const SIGNATURE: [u8; 8] = *b"\x89RPCS\r\n\x1a";

/// bincode does not describe itself, so any change to a stored type needs a new version.
pub const FORMAT_VERSION: u32 = 1;

const FORMAT: Format = Format {
    extension: EXTENSION,
    signature: SIGNATURE,
    version: FORMAT_VERSION,
    header_kind: frame::HEADER,
};

/// Who wrote a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub host: String,
    /// Each becomes a column of every row.
    pub labels: Vec<(String, String)>,
    /// The program and its version.
    pub writer: String,
    /// The same in every file of one run of that program.
    pub run: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Header {
    origin: Origin,
    rules_version: u32,
    columns: Vec<String>,
}

/// The state of the host and the agent at one moment. Counts are cumulative.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    /// Microseconds since 1970, UTC.
    pub time_us: i64,
    pub readings: Vec<Reading>,
}

/// One named figure, so that later releases can add more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub metric: String,
    /// The interface or cgroup that it is about, or empty for the agent itself.
    pub subject: String,
    pub value: u64,
}

impl Reading {
    /// The start of the name of every metric that counts something lost.
    pub const LOST: &str = "lost_";
    /// How long a cgroup has been held back by its CPU limit.
    pub const THROTTLED: &str = "cgroup_throttled_us";
    /// How long the agent has counted only a share of RPCs, to keep its budget.
    pub const ESTIMATED: &str = "estimated_us";
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not one of Narrows's .{0} files")]
    Foreign(&'static str),
    #[error("it has format version {0}, which is newer than this release: upgrade Narrows")]
    Newer(u32),
    #[error("its header is damaged or cut off")]
    NoHeader,
}
