//! What to read, and how.

use std::{num::NonZeroUsize, path::PathBuf};

use narrows_telemetry::{inspect::Level, record::Role};

use crate::{
    filter::{Condition, Filter},
    progress::Progress,
    time::TimeRange,
};

#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub conditions: Vec<Condition>,
    /// Keeps the rows that began in it.
    pub time: TimeRange,
    /// Makes one row of each RPC that both ends recorded.
    pub join: bool,
    /// Moves the weight of light rows to the detailed rows that are like them.
    pub merge_light: bool,
    /// The rows are the readings in the host records, and not RPCs.
    pub host_records: bool,
    /// The tables hold a host's metrics, so a column named like a record's may hold anything.
    pub metrics: bool,
    /// From folders, reads the `.digests` files even where there are rows too.
    pub digests: bool,
    /// Reads even the files that cannot match, which may hold the other ends of RPCs that do.
    pub read_all: bool,
    /// Past this many, rows wait on disk in batches. By default, about 1.2 million records.
    pub held_rows: Option<NonZeroUsize>,
    /// Where they wait, in files that have no name. By default, the folder for temporary files.
    pub scratch: Option<PathBuf>,
    /// Tables of categories to add, whose first column holds hosts, addresses or address ranges.
    pub attributes: Vec<PathBuf>,
    /// In captures, the end that has one of these is the server.
    pub server_ports: Vec<u16>,
    /// Where captures were taken. By default it is judged for each connection.
    pub captured_at: Option<Role>,
    /// How much of captures' payload is read.
    pub inspect: Level,
    pub progress: Progress,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            conditions: Vec::new(),
            time: TimeRange::default(),
            join: true,
            merge_light: true,
            host_records: false,
            metrics: false,
            digests: false,
            read_all: false,
            held_rows: None,
            scratch: None,
            attributes: Vec::new(),
            server_ports: Vec::new(),
            captured_at: None,
            inspect: Level::None,
            progress: Progress::default(),
        }
    }
}

impl ReadOptions {
    pub fn filter(&self) -> Filter<'_> {
        Filter::new(&self.conditions, self.time)
    }
}
