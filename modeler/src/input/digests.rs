//! Reads the files of `narrows-agent run --digest` and `narrows aggregate`.

use std::path::Path;

use anyhow::Result;
use narrows_telemetry::digest::{Digest, Digester, Layout, Reader};

/// A group that the file has twice is one digest.
pub fn read(
    path: &Path,
    bytes: &[u8],
    warnings: &mut Vec<String>,
) -> Result<(Layout, Vec<Digest>)> {
    let reader = Reader::new(bytes)?;
    let layout = reader.layout().clone();
    let mut problems: Vec<String> = super::rpcs::other_rules(reader.rules_version())
        .into_iter()
        .collect();
    let mut digester = Digester::new(layout.clone(), usize::MAX);
    for block in reader {
        match block {
            Ok(digests) => digests
                .iter()
                .for_each(|digest| digester.merge(&layout, digest)),
            Err(fault) => problems.push(fault.to_string()),
        }
    }
    warnings.extend(
        problems
            .iter()
            .map(|problem| format!("{}: {problem}", path.display())),
    );
    Ok((layout, digester.drain()))
}
