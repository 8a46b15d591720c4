//! Reads the agent's files.

use std::path::Path;

use anyhow::Result;
use narrows_telemetry::{
    file::{Block, Reader},
    schema,
};

use super::{Input, Sink, hosts, rules};
use crate::cli::ReadOptions;

pub fn read(
    path: &Path,
    bytes: &[u8],
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<()> {
    let reader = Reader::new(bytes)?;
    let (origin, version) = (reader.origin().clone(), reader.rules_version());
    let mut warn = |problem: String| {
        input
            .warnings
            .push(format!("{}: {problem}", path.display()))
    };
    // A recording with no rows still has its columns.
    sink(match options.host_records {
        true => hosts::tabulate(&origin.host, 0, &[]),
        false => rules::stamped(schema::tabulate(&origin.host, &[]), version),
    })?;
    for block in reader {
        match block {
            Block::Rows(_) if options.host_records => {}
            Block::Rows(rows) => sink(rules::stamped(rows, version))?,
            Block::Host(record) => {
                if options.host_records {
                    sink(hosts::tabulate(
                        &origin.host,
                        record.time_us,
                        &record.readings,
                    ))?;
                }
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
    Ok(())
}
