//! Reads an `.rpcs` file block by block, stepping over damage.

use super::{
    FORMAT_VERSION, Header, HostRecord, Origin, ReadError, SIGNATURE,
    block::{MAX_ROWS, StoredRows},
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
    bytes: &'a [u8],
    offset: usize,
    header: Header,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let rest = bytes.strip_prefix(&SIGNATURE).ok_or(ReadError::Foreign)?;
        let (version, frames) = rest.split_first_chunk().ok_or(ReadError::NoHeader)?;
        match u32::from_le_bytes(*version) {
            0 => Err(ReadError::NoHeader),
            1..=FORMAT_VERSION => Ok(Self {
                bytes,
                offset: bytes.len() - frames.len(),
                header: find_header(frames).ok_or(ReadError::NoHeader)?,
            }),
            newer => Err(ReadError::Newer(newer)),
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.header.origin
    }

    /// The version of the rules by which the rows' time was charged.
    pub fn rules_version(&self) -> u32 {
        self.header.rules_version
    }

    fn rows(&self, frame: &Frame<'_>) -> Option<Table> {
        let stored: StoredRows = frame.decode()?;
        let rows = stored.rows as usize;
        if rows > MAX_ROWS || stored.columns.len() != self.header.columns.len() {
            return None;
        }
        let columns = stored.columns.into_iter().map(|column| column.unpack(rows));
        let columns: Vec<Column> = columns.collect::<Option<_>>()?;
        let names = self.header.columns.iter().map(String::as_str);
        let mut table = schema::assemble(&self.origin().host, rows, names.zip(columns));
        for (key, value) in &self.origin().labels {
            table.set(key, Column::Text(Texts::repeat(Some(value), rows)));
        }
        Some(table)
    }
}

fn find_header(mut bytes: &[u8]) -> Option<Header> {
    loop {
        bytes = &bytes[Frame::find(bytes)?..];
        let frame = Frame::at(bytes)?;
        if frame.kind == frame::HEADER {
            let is_sane =
                |header: &Header| header.columns.len() + header.origin.labels.len() <= MAX_COLUMNS;
            return frame.decode().filter(is_sane);
        }
        bytes = &bytes[frame.len()..];
    }
}

impl Iterator for Reader<'_> {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        loop {
            let offset = self.offset;
            let rest = self.bytes.get(offset..).filter(|rest| !rest.is_empty())?;
            let Some(frame) = Frame::at(rest) else {
                let next_frame = Frame::find(rest);
                self.offset += next_frame.unwrap_or(rest.len());
                return Some(match next_frame {
                    Some(len) => Block::Damaged { offset, len },
                    None => Block::TornTail { len: rest.len() },
                });
            };
            self.offset += frame.len();
            let block = match frame.kind {
                frame::ROWS => self.rows(&frame).map(Block::Rows),
                frame::HOST => frame.decode().map(Block::Host),
                // A repeated header, or a kind that a later release added.
                _ => continue,
            };
            return Some(block.unwrap_or(Block::Damaged {
                offset,
                len: frame.len(),
            }));
        }
    }
}
