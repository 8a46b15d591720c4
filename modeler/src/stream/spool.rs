//! Tables set aside on disk. The file has no name, so it goes when the process does, however that ends.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use narrows_telemetry::table::{Column, Table};
use rayon::prelude::*;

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
        let file = tempfile::tempfile_in(folder).with_context(|| trouble(folder))?;
        Ok(Self {
            file: Mutex::new(file),
            folder: folder.to_owned(),
        })
    }

    fn file(&self) -> MutexGuard<'_, File> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores each column's name and then its values, each after its length.
    pub fn put(&self, table: &Table) -> Result<Ticket> {
        let store = || -> io::Result<Ticket> {
            let columns: Vec<(&str, &Column)> = table.columns().collect();
            let packed = columns.par_iter().map(|(_, column)| column.pack());
            let mut bytes = Vec::new();
            for ((name, _), values) in columns.iter().zip(packed.collect::<io::Result<Vec<_>>>()?) {
                for field in [name.as_bytes(), &values] {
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
                rows: table.rows(),
            })
        };
        store().with_context(|| trouble(&self.folder))
    }

    pub fn get(&self, ticket: &Ticket) -> Result<Table> {
        let fetch = || -> Result<Table> {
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
            let mut table = Table::with_rows(ticket.rows);
            while let Some((name, values)) = field().zip(field()) {
                table.set(str::from_utf8(name)?, Column::unpack(values, ticket.rows)?);
            }
            Ok(table)
        };
        fetch().with_context(|| trouble(&self.folder))
    }
}

fn trouble(folder: &Path) -> String {
    format!(
        "cannot set rows aside in {}, which needs about three times the room of .rpcs input",
        folder.display()
    )
}
