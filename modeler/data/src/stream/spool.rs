//! Tables set aside on disk. The file has no name, so it goes when the process does, however that ends.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use foldhash::HashMap;
use narrows_telemetry::table::Column as BlockColumn;
use polars_core::prelude::{Column, DataFrame, DataType};
use rayon::prelude::*;

use crate::{
    error::{Error, Result},
    table,
};

pub struct Spool {
    file: Mutex<File>,
    folder: PathBuf,
}

/// Where a table is in its spool.
pub struct Ticket {
    offset: u64,
    len: usize,
    rows: usize,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|source| trouble(folder, source))?;
        Ok(Self {
            file: Mutex::new(file),
            folder: folder.to_owned(),
        })
    }

    fn file(&self) -> MutexGuard<'_, File> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores each column's name, whether it is of strings, and its values, each after its length. They
    /// are packed as byte planes, since most of a record's bytes are zeros that Arrow's format would have to compress.
    pub fn put(&self, table: &DataFrame) -> Result<Ticket> {
        let store = || -> io::Result<Ticket> {
            let packed = table
                .columns()
                .par_iter()
                .map(|column| table::to_block_column(column).pack());
            let mut bytes = Vec::new();
            for (column, values) in table
                .columns()
                .iter()
                .zip(packed.collect::<io::Result<Vec<_>>>()?)
            {
                let is_strings = [u8::from(column.dtype() == &DataType::String)];
                for field in [column.name().as_bytes(), &is_strings, &values] {
                    bytes.extend(field.len().to_ne_bytes());
                    bytes.extend(field);
                }
            }
            let mut file = self.file();
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes)?;
            Ok(Ticket {
                offset,
                len: bytes.len(),
                rows: table.height(),
            })
        };
        store().map_err(|source| trouble(&self.folder, source))
    }

    pub fn get(&self, ticket: &Ticket) -> Result<DataFrame> {
        self.get_some(ticket, |_| true)
    }

    /// Unpacks only the columns that are wanted.
    pub fn get_some(&self, ticket: &Ticket, is_wanted: impl Fn(&str) -> bool) -> Result<DataFrame> {
        let fetch = || -> io::Result<DataFrame> {
            let mut bytes = vec![0; ticket.len];
            let mut file = self.file();
            file.seek(SeekFrom::Start(ticket.offset))?;
            file.read_exact(&mut bytes)?;
            drop(file);
            let mut rest = &bytes[..];
            let mut field = || {
                let (len, after) = rest.split_first_chunk()?;
                let field;
                (field, rest) = after.split_at_checked(usize::from_ne_bytes(*len))?;
                Some(field)
            };
            // Half of a record's columns are all zero or all null. Those that are alike share their memory.
            let (mut columns, mut unpacked) = (Vec::new(), HashMap::<_, Column>::default());
            while let (Some(name), Some(is_strings), Some(values)) = (field(), field(), field()) {
                let name = str::from_utf8(name).map_err(io::Error::other)?;
                if !is_wanted(name) {
                    continue;
                }
                if let Some(twin) = unpacked.get(&(is_strings, values)) {
                    columns.push(twin.clone().with_name(name.into()));
                    continue;
                }
                let column = match BlockColumn::unpack(values, ticket.rows)? {
                    BlockColumn::Text(texts) if is_strings == [1] => {
                        table::strings(name, (0..texts.len()).map(|row| texts.get(row)))
                    }
                    column => table::from_block_column(name, column),
                };
                unpacked.insert((is_strings, values), column.clone());
                columns.push(column);
            }
            Ok(table::from_columns(ticket.rows, columns))
        };
        fetch().map_err(|source| trouble(&self.folder, source))
    }
}

fn trouble(folder: &Path, source: io::Error) -> Error {
    Error::Spool {
        folder: folder.to_owned(),
        source,
    }
}
