//! What was read, and what was noticed on the way.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use polars_core::prelude::DataFrame;

use super::{hosts::HostRecords, rules};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Input {
    /// The files and folders that were named.
    pub paths: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    /// The files of each capture, with the name that its rows have as their host.
    pub captures: Vec<(String, Vec<PathBuf>)>,
    /// The versions of the rules that charged its rows.
    pub rules_versions: BTreeSet<u32>,
    /// Traces that were named. They hold no rows.
    pub traces: Vec<PathBuf>,
    /// What the user should know about the data, such as damage to a file.
    pub warnings: Vec<String>,
    /// How many files were passed over since they cannot match the filter.
    pub skipped_files: usize,
    pub host_records: HostRecords,
}

impl Input {
    pub fn note_rules(&mut self, path: &Path, versions: BTreeSet<u32>) {
        let warnings = versions
            .iter()
            .filter_map(|&version| rules::warning(version));
        self.warnings
            .extend(warnings.map(|warning| format!("{}: {warning}", path.display())));
        self.rules_versions.extend(versions);
    }

    /// Refuses to write over a file that was just read.
    pub fn ensure_spares(&self, out: &Path) -> Result<()> {
        let is_same = |file: &PathBuf| {
            file.canonicalize()
                .ok()
                .zip(out.canonicalize().ok())
                .is_some_and(|(one, other)| one == other)
        };
        match out.exists() && self.files.iter().any(is_same) {
            true => Err(Error::IsAnInput(out.to_owned())),
            false => Ok(()),
        }
    }
}

/// Takes rows as they are read.
pub type Sink<'a> = &'a mut dyn FnMut(DataFrame) -> Result<()>;
