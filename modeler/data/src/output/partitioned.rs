//! Hive-partitioned Parquet: a folder for each value, named `column=value`, as Spark and DuckDB read it.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use foldhash::HashSet;
use polars_core::prelude::DataFrame;

use super::{pending, writer};
use crate::{
    columns,
    error::{Error, Result, WriteError},
    table::{self, Cells, Texts},
    time,
};

/// Hive's name for no value.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// More folders than this make every later query slow, and mean that the wrong column was named.
const MAX_PARTITIONS: usize = 50_000;

const HOUR_US: i64 = 3_600_000_000;

enum Key {
    Column(String),
    /// Of each row's start, in UTC.
    Date,
    Hour,
}

/// Writes under a hidden name, so the folder appears whole or not at all.
pub struct Partitioned {
    folder: PathBuf,
    staging: tempfile::TempDir,
    keys: Vec<Key>,
    partitions: HashSet<PathBuf>,
    batches: usize,
}

impl Partitioned {
    /// Refuses a folder that has anything in it, whose old files would be read with the new.
    pub fn ensure_free(folder: &Path) -> Result<()> {
        let is_free = !folder.exists()
            || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        match is_free {
            true => Ok(()),
            false => Err(Error::write(folder, WriteError::Occupied)),
        }
    }

    pub fn new(folder: &Path, columns: &DataFrame, names: &[String]) -> Result<Self> {
        let key = |name: &String| match (columns::resolve(columns, name), name.as_str()) {
            (Err(_), "date") if table::time_column(columns).is_some() => Ok(Key::Date),
            (Err(_), "hour") if table::time_column(columns).is_some() => Ok(Key::Hour),
            (found, _) => found.map(Key::Column),
        };
        let keys: Vec<Key> = names.iter().map(key).collect::<Result<_>>()?;
        let distinct: HashSet<&str> = keys.iter().map(Key::name).collect();
        if distinct.len() < keys.len() {
            return Err(Error::write(folder, WriteError::PartitionTwice));
        }
        if table::columns(columns).all(|(name, _)| distinct.contains(name)) {
            return Err(Error::write(folder, WriteError::OnlyPartitions));
        }
        let staging = tempfile::Builder::new()
            .prefix(".partial")
            .tempdir_in(pending::parent(folder));
        Ok(Self {
            folder: folder.to_owned(),
            staging: staging.map_err(|error| Error::write(folder, error))?,
            keys,
            partitions: HashSet::default(),
            batches: 0,
        })
    }

    pub fn write(&mut self, table: &DataFrame) -> Result<()> {
        let values: Vec<Texts> = self.keys.iter().map(|key| key.values(table)).collect();
        let mut groups = BTreeMap::<Vec<Option<&str>>, Vec<usize>>::new();
        for row in 0..table.height() {
            let cells = values
                .iter()
                .map(|texts| texts.get(row).filter(|text| !text.is_empty()));
            groups.entry(cells.collect()).or_default().push(row);
        }
        let folder_of = |cells: &[Option<&str>]| -> PathBuf {
            let level = |(key, cell): (&Key, &Option<&str>)| {
                format!(
                    "{}={}",
                    escape(key.name()),
                    cell.map_or(NULL_PARTITION.to_owned(), escape)
                )
            };
            self.keys.iter().zip(cells).map(level).collect()
        };
        self.partitions
            .extend(groups.keys().map(|cells| folder_of(cells)));
        if self.partitions.len() > MAX_PARTITIONS {
            return Err(Error::write(
                &self.folder,
                WriteError::TooManyPartitions {
                    limit: MAX_PARTITIONS,
                },
            ));
        }
        for (cells, rows) in &groups {
            let folder = self.staging.path().join("whole").join(folder_of(cells));
            fs::create_dir_all(&folder).map_err(|error| Error::write(&folder, error))?;
            let mut part = table::take(table, rows);
            self.keys
                .iter()
                .for_each(|key| drop(table::remove(&mut part, key.name())));
            writer::write_table(
                &folder.join(format!("part-{:05}.parquet", self.batches)),
                &part,
            )?;
        }
        self.batches += 1;
        Ok(())
    }

    /// Gives the number of partitions.
    pub fn finish(self) -> Result<usize> {
        let whole = self.staging.path().join("whole");
        let moved = fs::create_dir_all(&whole).and_then(|()| fs::rename(&whole, &self.folder));
        moved.map_err(|error| Error::write(&self.folder, error))?;
        Ok(self.partitions.len())
    }
}

impl Key {
    fn name(&self) -> &str {
        match self {
            Self::Column(name) => name,
            Self::Date => "date",
            Self::Hour => "hour",
        }
    }

    fn values(&self, table: &DataFrame) -> Texts {
        let times = table::time_column(table);
        let hours = (0..table.height()).map(|row| Some(times?.int(row)?.div_euclid(HOUR_US)));
        match self {
            Self::Column(name) => Cells::of(table, name)
                .present()
                .map_or(Texts::repeat(None, table.height()), |cells| {
                    cells.to_texts()
                }),
            Self::Hour => Texts::from_keys(hours.map(|hour| Some(hour?.rem_euclid(24)))),
            Self::Date => {
                Texts::from_keys(hours.map(|hour| time::date(hour?.saturating_mul(HOUR_US))))
            }
        }
    }
}

/// Percent-encodes the ASCII that could mean something in a path. Hive undoes
/// this a character at a time, so other letters must stay as they are.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if !letter.is_ascii() || letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.')
        {
            escaped.push(letter);
        } else {
            write!(escaped, "%{:02X}", u32::from(letter)).ok();
        }
    }
    escaped
}
