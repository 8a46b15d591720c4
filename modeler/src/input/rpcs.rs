//! Reads the agent's files.

use std::path::Path;

use anyhow::Result;
use narrows_telemetry::{
    budget::RULES_VERSION,
    file::{Block, Reader},
    schema,
};

use super::{Input, Sink, hosts};
use crate::cli::ReadOptions;

pub(super) fn other_rules(version: u32) -> Option<String> {
    (version != RULES_VERSION).then(|| format!("its time was charged by version {version} of the rules, and this release has {RULES_VERSION}"))
}

pub fn read(
    path: &Path,
    bytes: &[u8],
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<()> {
    let reader = Reader::new(bytes)?;
    let origin = reader.origin().clone();
    let mut warn = |problem: String| {
        input
            .warnings
            .push(format!("{}: {problem}", path.display()))
    };
    other_rules(reader.rules_version())
        .into_iter()
        .for_each(&mut warn);
    // A recording with no rows still has its columns.
    sink(match options.host_records {
        true => hosts::tabulate(&origin.host, 0, &[]),
        false => schema::tabulate(&origin.host, &[]),
    })?;
    for block in reader {
        match block {
            Block::Rows(_) if options.host_records => {}
            Block::Rows(rows) => sink(rows)?,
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
