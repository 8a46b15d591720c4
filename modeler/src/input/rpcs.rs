//! Reads the agent's files.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use narrows_telemetry::{
    budget::RULES_VERSION,
    file::{Block, Reader, Reading},
    schema,
};

use super::Input;

/// What agents reported losing, by run and by kind. A run's counts are
/// cumulative across its files.
#[derive(Default)]
pub struct Losses(BTreeMap<(String, u64, String), u64>);

impl Losses {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((host, _, kind), count)| {
            let (what, why) = kind.split_once('_').unwrap_or((kind, ""));
            format!(
                "the agent on {host} lost {count} {what} ({}), so some RPCs are missing",
                why.replace('_', " ")
            )
        })
    }
}

pub fn read(path: &Path, bytes: &[u8], input: &mut Input) -> Result<()> {
    let reader = Reader::new(bytes)?;
    let origin = reader.origin().clone();
    let mut warn = |problem: String| {
        input
            .warnings
            .push(format!("{}: {problem}", path.display()))
    };
    if reader.rules_version() != RULES_VERSION {
        let version = reader.rules_version();
        warn(format!(
            "its time was charged by version {version} of the rules, and this release has {RULES_VERSION}"
        ));
    }
    // A recording with no rows still has its columns.
    input.table.append(schema::tabulate(&origin.host, &[]));
    for block in reader {
        match block {
            Block::Rows(rows) => input.table.append(rows),
            Block::Host(record) => {
                for Reading { metric, value, .. } in record.readings {
                    if let Some(kind) = metric.strip_prefix(Reading::LOST).filter(|_| value > 0) {
                        input
                            .losses
                            .0
                            .insert((origin.host.clone(), origin.run, kind.to_owned()), value);
                    }
                }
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
