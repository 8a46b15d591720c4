//! Reads the agent's files.

use std::path::Path;

use narrows_telemetry::{
    file::{Block, Reader},
    schema,
};

use super::{
    found::{Input, Sink},
    hosts, rules,
};
use crate::{error::ReadError, options::ReadOptions, table};

/// A quiet host writes blocks of a few rows. They are gathered into tables of this many, since each column of a table has a cost.
const TABLE_ROWS: usize = 16_384;

pub fn read(
    path: &Path,
    bytes: &[u8],
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<(), ReadError> {
    let reader = Reader::new(bytes)?;
    let (origin, version) = (reader.origin().clone(), reader.rules_version());
    let mut warn = |problem: String| {
        input
            .warnings
            .push(format!("{}: {problem}", path.display()))
    };
    // A recording with no rows still has its columns.
    let mut gathered = schema::tabulate(&origin.host, &[]);
    let stamped = |rows| rules::recorded(table::from_block(rows), version);
    let mut records = Vec::new();
    for block in reader {
        match block {
            Block::Rows(_) if options.host_records => {}
            Block::Rows(rows) => {
                gathered.append(rows);
                if gathered.rows() >= TABLE_ROWS {
                    let empty = gathered.take(&[]);
                    sink(stamped(std::mem::replace(&mut gathered, empty)))?;
                }
            }
            Block::Host(record) => {
                records.extend(options.host_records.then(|| record.clone()));
                input.host_records.add(&origin, record);
            }
            Block::Damaged { offset, len } => {
                warn(format!("skipped {len} damaged bytes at offset {offset}"))
            }
            Block::TornTail { len } => {
                warn(format!(
                    "skipped its last {len} bytes, a block that is damaged or still being written"
                ));
            }
        }
    }
    Ok(sink(match options.host_records {
        true => hosts::tabulate(&origin.host, &records),
        false => stamped(gathered),
    })?)
}
