//! Reads the files of `narrows-agent run --digest` and `narrows aggregate`.

use std::path::Path;

use narrows_telemetry::digest::{Digest, Digester, Layout, Reader};

use crate::error::ReadError;

pub struct DigestFile {
    pub layout: Layout,
    pub digests: Vec<Digest>,
    pub rules_version: u32,
}

/// A group that the file has twice is one digest.
pub fn read(
    path: &Path,
    bytes: &[u8],
    warnings: &mut Vec<String>,
) -> Result<DigestFile, ReadError> {
    let reader = Reader::new(bytes)?;
    let layout = reader.layout().clone();
    let (rules_version, mut problems) = (reader.rules_version(), Vec::new());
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
    Ok(DigestFile {
        layout,
        digests: digester.drain(),
        rules_version,
    })
}
