//! Reads a packet capture, through the same assembler as the agent's.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use anyhow::Result;
use narrows_telemetry::{capture, event::Event, record::Role, schema};

use super::{Input, Sink};
use crate::cli::{End, ReadOptions};

pub fn read(
    path: &Path,
    bytes: impl Read,
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<()> {
    // Two hosts' captures often share a name, and differ by folder.
    let name = path.file_name().unwrap_or_default();
    let is_shared = input
        .files
        .iter()
        .any(|other| other.file_name() == Some(name));
    let host = if is_shared { path.as_os_str() } else { name }.to_string_lossy();
    let mut taken = sink(schema::tabulate(&host, &[]));
    let tally = capture::read(bytes, &reading(options), |records| {
        if taken.is_ok() {
            taken = sink(schema::tabulate(&host, records));
        }
    })?;
    taken?;
    input.captures.push((host.into_owned(), path.to_owned()));
    input.warnings.extend(
        tally
            .warnings()
            .into_iter()
            .map(|warning| format!("{}: {warning}", path.display())),
    );
    Ok(())
}

/// Reads a capture again, for its events.
pub fn replay(path: &Path, options: &ReadOptions, watch: &mut dyn FnMut(&Event<'_>)) -> Result<()> {
    let bytes = super::unzipped(BufReader::new(File::open(path)?))?;
    capture::read_with_events(bytes, &reading(options), watch, |_| {})?;
    Ok(())
}

fn reading(options: &ReadOptions) -> capture::Options {
    capture::Options {
        server_ports: options.server_ports.clone(),
        vantage: options.captured_at.map(|end| match end {
            End::Server => Role::Server,
            End::Client => Role::Client,
        }),
    }
}
