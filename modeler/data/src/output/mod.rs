//! Writes tables and documents. A file appears whole or not at all, and so do the files of one result.

mod formula;
mod parquet;
mod partitioned;
mod pending;
mod writer;

pub(crate) use self::{formula::unguard, partitioned::NULL_PARTITION};
pub use self::{
    partitioned::Partitioned,
    pending::{PendingFile, commit_together, nearest_folder, parent, prepare_folder},
    writer::{Format, TableWriter, pending_table, write_table},
};
