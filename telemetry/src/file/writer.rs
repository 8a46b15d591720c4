//! Writes an `.rpcs` file.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    FORMAT_VERSION, Header, HostRecord, Origin, SIGNATURE,
    block::{MAX_ROWS, StoredColumn, StoredRows},
    frame::{self, Encoder},
};
use crate::{budget::RULES_VERSION, record::Record, schema};

/// The header is repeated after this many frames, so that damage to the start
/// of a file does not cost the rest.
const FRAMES_PER_HEADER: u64 = 64;

/// Hands each frame to `output` whole and at once, so a reader is never more
/// than one frame behind.
pub struct Writer<W> {
    output: W,
    encoder: Encoder,
    header: Header,
    frames: u64,
    bytes: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, origin: Origin) -> io::Result<Self> {
        let header = Header {
            origin,
            rules_version: RULES_VERSION,
            columns: schema::recorded(&[])
                .map(|(name, _)| name.to_owned())
                .collect(),
        };
        let mut encoder = Encoder::new()?;
        let header_frame = encoder.encode(frame::HEADER, &header)?;
        let start = [&SIGNATURE[..], &FORMAT_VERSION.to_le_bytes(), &header_frame].concat();
        output.write_all(&start)?;
        Ok(Self {
            output,
            encoder,
            header,
            frames: 0,
            bytes: start.len() as u64,
        })
    }

    pub fn write_records(&mut self, records: &[Record]) -> io::Result<()> {
        for records in records.chunks(MAX_ROWS) {
            let columns = schema::recorded(records).map(|(_, column)| StoredColumn::new(column));
            let block = StoredRows {
                rows: records.len() as u32,
                columns: columns.collect(),
            };
            self.write_frame(frame::ROWS, &block)?;
        }
        Ok(())
    }

    pub fn write_host_record(&mut self, record: &HostRecord) -> io::Result<()> {
        self.write_frame(frame::HOST, record)
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes
    }

    pub fn into_inner(self) -> W {
        self.output
    }

    fn write_frame(&mut self, kind: u8, value: &impl Serialize) -> io::Result<()> {
        let mut bytes = self.encoder.encode(kind, value)?;
        if self.frames % FRAMES_PER_HEADER == 1 {
            bytes.extend(self.encoder.encode(frame::HEADER, &self.header)?);
        }
        self.output.write_all(&bytes)?;
        self.frames += 1;
        self.bytes += bytes.len() as u64;
        Ok(())
    }
}
