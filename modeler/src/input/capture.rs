//! Reads a packet capture, through the same assembler as the agent's.

use std::{io::Read, path::Path};

use anyhow::Result;
use narrows_telemetry::{capture, record::Role, schema};

use super::Input;
use crate::cli::{End, ReadOptions};

pub fn read(path: &Path, bytes: impl Read, options: &ReadOptions, input: &mut Input) -> Result<()> {
    // Two hosts' captures often share a name, and differ by folder.
    let name = path.file_name().unwrap_or_default();
    let is_shared = input
        .files
        .iter()
        .any(|other| other.file_name() == Some(name));
    let host = if is_shared { path.as_os_str() } else { name }.to_string_lossy();
    let options = capture::Options {
        server_ports: options.server_ports.clone(),
        vantage: options.captured_at.map(|end| match end {
            End::Server => Role::Server,
            End::Client => Role::Client,
        }),
    };
    input.table.append(schema::tabulate(&host, &[]));
    let tally = capture::read(bytes, &options, |records| {
        input.table.append(schema::tabulate(&host, records))
    })?;
    input.warnings.extend(
        tally
            .warnings()
            .into_iter()
            .map(|warning| format!("{}: {warning}", path.display())),
    );
    Ok(())
}
