//! Writes an `.rpcs` file.

use std::io::{self, Write};

use super::{
    Appender, FORMAT, Header, HostRecord, Opening, Origin,
    block::{MAX_ROWS, StoredColumn, StoredRows},
    frame::{self, FrameEncoder},
};
use crate::{budget::RULES_VERSION, record::Record, schema, table::Table};

/// Makes the frames of an `.rpcs` file, for an [`Appender`].
pub struct Encoder(FrameEncoder);

impl Encoder {
    pub fn new() -> io::Result<Self> {
        FrameEncoder::new().map(Self)
    }

    pub fn opening(origin: Origin) -> io::Result<Opening> {
        let header = Header {
            origin,
            rules_version: RULES_VERSION,
            columns: schema::recorded(&[])
                .map(|(name, _)| name.to_owned())
                .collect(),
        };
        Opening::new(FORMAT, &header)
    }

    pub fn records(&mut self, records: &[Record]) -> io::Result<Vec<u8>> {
        let mut frames = Vec::new();
        for records in records.chunks(MAX_ROWS) {
            let columns = schema::recorded(records).map(|(_, column)| StoredColumn::new(column));
            let block = StoredRows {
                rows: records.len() as u32,
                columns: columns.collect(),
            };
            frames.extend(self.0.encode(frame::ROWS, &block)?);
        }
        Ok(frames)
    }

    pub fn host_record(&mut self, record: &HostRecord) -> io::Result<Vec<u8>> {
        self.0.encode(frame::HOST, record)
    }
}

/// An [`Encoder`] and an [`Appender`] together.
pub struct Writer<W> {
    encoder: Encoder,
    appender: Appender<W>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, origin: Origin) -> io::Result<Self> {
        Ok(Self {
            encoder: Encoder::new()?,
            appender: Appender::new(output, &Encoder::opening(origin)?)?,
        })
    }

    pub fn write_records(&mut self, records: &[Record]) -> io::Result<()> {
        self.appender.append(&self.encoder.records(records)?)
    }

    /// Writes the recorded columns of a table. One that it lacks is null.
    pub fn write_table(&mut self, table: &Table) -> io::Result<()> {
        for rows in Vec::from_iter(0..table.rows()).chunks(MAX_ROWS) {
            let columns = schema::recorded(&[]).map(|(name, empty)| {
                let column = table.column(name).map(|column| column.take(rows));
                StoredColumn::new(column.unwrap_or_else(|| empty.nulls(rows.len())))
            });
            let block = StoredRows {
                rows: rows.len() as u32,
                columns: columns.collect(),
            };
            self.appender
                .append(&self.encoder.0.encode(frame::ROWS, &block)?)?;
        }
        Ok(())
    }

    pub fn write_host_record(&mut self, record: &HostRecord) -> io::Result<()> {
        self.appender.append(&self.encoder.host_record(record)?)
    }

    pub fn bytes_written(&self) -> u64 {
        self.appender.bytes_written()
    }

    pub fn into_inner(self) -> W {
        self.appender.into_inner()
    }
}
