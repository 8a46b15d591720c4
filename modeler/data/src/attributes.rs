//! `--attributes`: categories that the operator knows and the kernel does not,
//! such as a host's rack or a pod's name.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use narrows_telemetry::schema::{self, PEER_PREFIX};
use polars_core::prelude::DataFrame;

use crate::{
    error::{AttributesError, Error, Result},
    input,
    options::ReadOptions,
    table::{self, Cells, Texts},
};

/// The columns that say who each end is, most particular first, and the prefix of that end's attributes.
const ENDS: [([&str; 2], &str); 2] = [
    (["local_addr", "host"], ""),
    (["remote_addr", "peer_host"], PEER_PREFIX),
];

pub struct Attributes {
    path: PathBuf,
    file: DataFrame,
}

impl Attributes {
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: input::read_table(path, &ReadOptions::default())?.0,
        })
    }

    /// Adds the file's columns for each row's own end, and as `peer_` columns for its
    /// other end. Says whether it named any row's.
    pub fn add_to(&self, table: &mut DataFrame) -> Result<bool> {
        add(table, &self.file).map_err(|source| self.cannot_use(source))
    }

    pub fn ensure_used(&self, matched_any: bool) -> Result<()> {
        match matched_any {
            true => Ok(()),
            false => Err(self.cannot_use(AttributesError::Unused)),
        }
    }

    fn cannot_use(&self, source: AttributesError) -> Error {
        Error::Attributes {
            path: self.path.clone(),
            source,
        }
    }
}

fn add(table: &mut DataFrame, file: &DataFrame) -> Result<bool, AttributesError> {
    let mut columns = table::columns(file).map(|(name, column)| (name, column.to_texts()));
    let (key_name, keys) = columns.next().ok_or(AttributesError::TooFewColumns)?;
    let attributes: Vec<(&str, Texts)> = columns.collect();
    if attributes.is_empty() {
        return Err(AttributesError::TooFewColumns);
    }
    let directory = Directory::new(&keys)?;

    let mut matched_any = false;
    for (own_columns, prefix) in ENDS {
        // An analyst's table may be keyed by a column of the same name instead.
        let same_name =
            (prefix.is_empty() && schema::column(key_name).is_none()).then_some(key_name);
        let mut entries = vec![None; table.height()];
        for column in same_name
            .into_iter()
            .chain(own_columns)
            .filter_map(|name| Cells::of(table, name).present())
        {
            let names = column.to_texts();
            let found: Vec<Option<usize>> = names
                .values()
                .iter()
                .map(|name| directory.find(name))
                .collect();
            for (row, entry) in entries.iter_mut().enumerate() {
                *entry = entry.or_else(|| found[names.code(row)?]);
            }
        }
        if entries.iter().all(Option::is_none) {
            continue;
        }
        matched_any = true;
        for (name, values) in &attributes {
            let name = format!("{prefix}{name}");
            if table::has(table, &name) {
                return Err(AttributesError::Clash(name));
            }
            let cells = entries.iter().map(|entry| values.get((*entry)?));
            table::set(table, table::texts(&name, cells));
        }
    }
    Ok(matched_any)
}

/// Finds a file's row by name, by address, or by the narrowest range that holds the address.
struct Directory<'a> {
    names: HashMap<&'a str, usize>,
    /// By the number of host bits, and the bits above them.
    ranges: HashMap<(u32, u128), usize>,
}

impl<'a> Directory<'a> {
    fn new(keys: &'a Texts) -> Result<Self, AttributesError> {
        let mut directory = Self {
            names: HashMap::default(),
            ranges: HashMap::default(),
        };
        for (row, key) in (0..keys.len()).filter_map(|row| Some((row, keys.get(row)?))) {
            let earlier = match range(key) {
                Some(range) => directory.ranges.insert(range, row),
                None => directory.names.insert(key, row),
            };
            if earlier.is_some() {
                return Err(AttributesError::ListedTwice(key.to_owned()));
            }
        }
        Ok(directory)
    }

    fn find(&self, name: &str) -> Option<usize> {
        let Some((_, address)) = range(name) else {
            return self.names.get(name).copied();
        };
        (0..u128::BITS)
            .find_map(|host_bits| self.ranges.get(&(host_bits, address >> host_bits)).copied())
    }
}

fn range(text: &str) -> Option<(u32, u128)> {
    let (address, length) = text
        .split_once('/')
        .map_or((text, None), |(address, length)| (address, Some(length)));
    let (bits, width) = match address.parse::<IpAddr>().ok()? {
        IpAddr::V4(address) => (address.to_ipv6_mapped().to_bits(), u32::BITS),
        IpAddr::V6(address) => (address.to_bits(), u128::BITS),
    };
    let host_bits = width.checked_sub(length.map_or(Some(width), |length| length.parse().ok())?)?;
    Some((host_bits, bits.checked_shr(host_bits)?))
}
