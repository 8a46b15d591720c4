//! Reads an `.rpcs` file block by block, stepping over damage.

use super::{
    FORMAT, Fault, Header, HostRecord, Origin, ReadError,
    block::{MAX_ROWS, StoredRows},
    container::Frames,
    frame::{self, Frame},
};
use crate::{
    schema,
    table::{Column, Table, Texts},
};

/// Far more than the schema has, and few enough that a forged block stays small.
const MAX_COLUMNS: usize = 1_024;

#[derive(Debug)]
pub enum Block {
    /// With the host and the labels as columns.
    Rows(Table),
    Host(HostRecord),
    /// These bytes hold nothing that can be read.
    Damaged {
        offset: usize,
        len: usize,
    },
    /// The file ends in part of a frame: it is being written, or its writer died.
    TornTail {
        len: usize,
    },
}

/// An iterator over a file's blocks. Files are compressed about tenfold against
/// their tables, so it takes the whole file as bytes.
pub struct Reader<'a> {
    frames: Frames<'a>,
    header: Header,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let (frames, header): (_, Header) = Frames::open(FORMAT, bytes)?;
        if header.columns.len() + header.origin.labels.len() > MAX_COLUMNS {
            return Err(ReadError::NoHeader);
        }
        Ok(Self { frames, header })
    }

    pub fn origin(&self) -> &Origin {
        &self.header.origin
    }

    /// The version of the rules by which the rows' time was charged.
    pub fn rules_version(&self) -> u32 {
        self.header.rules_version
    }
}

impl Header {
    fn rows(&self, frame: &Frame<'_>) -> Option<Table> {
        let stored: StoredRows = frame.decode()?;
        let rows = stored.rows as usize;
        if rows > MAX_ROWS || stored.columns.len() != self.columns.len() {
            return None;
        }
        let columns = stored.columns.into_iter().map(|column| column.unpack(rows));
        let columns: Vec<Column> = columns.collect::<Option<_>>()?;
        let names = self.columns.iter().map(String::as_str);
        let mut table = schema::assemble(&self.origin.host, rows, names.zip(columns));
        for (key, value) in &self.origin.labels {
            table.set(
                &schema::label_column(key),
                Column::Text(Texts::repeat(Some(value), rows)),
            );
        }
        Some(table)
    }
}

impl Iterator for Reader<'_> {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        let read = |frame: &Frame<'_>| match frame.kind {
            frame::ROWS => self.header.rows(frame).map(Block::Rows),
            _ => frame.decode().map(Block::Host),
        };
        Some(match self.frames.read(&[frame::ROWS, frame::HOST], read)? {
            Ok(block) => block,
            Err(Fault::Damaged { offset, len }) => Block::Damaged { offset, len },
            Err(Fault::TornTail { len }) => Block::TornTail { len },
        })
    }
}
