//! Hive-partitioned Parquet: a folder for each value, named `column=value`, as Spark and DuckDB read it.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use narrows_telemetry::table::{Column, Table, Texts, Value};

use crate::{columns, filter};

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
        ensure!(
            is_free,
            "cannot write {}: it is there already, and is not an empty folder",
            folder.display()
        );
        Ok(())
    }

    pub fn new(folder: &Path, columns: &Table, names: &[String]) -> Result<Self> {
        let key = |name: &String| match (columns::resolve(columns, name), name.as_str()) {
            (Err(_), "date") if filter::time_column(columns).is_some() => Ok(Key::Date),
            (Err(_), "hour") if filter::time_column(columns).is_some() => Ok(Key::Hour),
            (found, _) => found.map(Key::Column),
        };
        let keys: Vec<Key> = names.iter().map(key).collect::<Result<_>>()?;
        let distinct: HashSet<&str> = keys.iter().map(Key::name).collect();
        ensure!(
            distinct.len() == keys.len(),
            "--partition-by names a column twice"
        );
        ensure!(
            columns.columns().any(|(name, _)| !distinct.contains(name)),
            "--partition-by leaves no column to write"
        );
        let staging = tempfile::Builder::new()
            .prefix(".partial")
            .tempdir_in(super::parent(folder));
        Ok(Self {
            folder: folder.to_owned(),
            staging: staging.with_context(|| format!("cannot write {}", folder.display()))?,
            keys,
            partitions: HashSet::default(),
            batches: 0,
        })
    }

    pub fn write(&mut self, table: &Table) -> Result<()> {
        let values: Vec<Texts> = self.keys.iter().map(|key| key.values(table)).collect();
        let mut groups = BTreeMap::<Vec<Option<&str>>, Vec<usize>>::new();
        for row in 0..table.rows() {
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
        ensure!(
            self.partitions.len() <= MAX_PARTITIONS,
            "--partition-by would make over {MAX_PARTITIONS} folders: name columns that have fewer values"
        );
        for (cells, rows) in &groups {
            let folder = self.staging.path().join("whole").join(folder_of(cells));
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let mut part = table.take(rows);
            self.keys
                .iter()
                .for_each(|key| drop(part.remove(key.name())));
            super::write_table(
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
        moved.with_context(|| format!("cannot write {}", self.folder.display()))?;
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

    fn values(&self, table: &Table) -> Texts {
        let times = filter::time_column(table);
        let hours = (0..table.rows()).map(|row| Some(times?.int(row)?.div_euclid(HOUR_US)));
        match self {
            Self::Column(name) => table
                .column(name)
                .map_or(Texts::repeat(None, table.rows()), Column::to_texts),
            Self::Hour => Texts::from_keys(hours.map(|hour| Some(hour?.rem_euclid(24)))),
            Self::Date => Texts::from_keys(hours.map(|hour| Some(Day(hour?.div_euclid(24))))),
        }
    }
}

/// Days since 1970.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Day(i64);

impl std::fmt::Display for Day {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let midnight = Value::Time(self.0.saturating_mul(24 * HOUR_US)).to_string();
        formatter.write_str(midnight.split('T').next().unwrap_or_default())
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
