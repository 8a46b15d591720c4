//! Finds the events behind a row: in the capture that it came from, or in the traces beside its recording.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;
use narrows_telemetry::trace;

use super::{Input, capture, discover};
use crate::{cli::ReadOptions, explain::packets::Collector, output, present};

/// Enough of a trace to hold its header.
const HEAD_BYTES: u64 = 64 << 10;

pub fn collect(
    input: &Input,
    host: &str,
    options: &ReadOptions,
    collector: &mut Collector,
) -> Result<()> {
    if let Some((_, files)) = input.captures.iter().find(|(name, _)| name == host) {
        return capture::replay(files, options, &mut |event| collector.observe(event));
    }
    let folders: BTreeSet<&Path> = input
        .files
        .iter()
        .map(|file| output::parent(file))
        .collect();
    let entries = folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let beside = entries
        .map(|entry| entry.path())
        .filter(|path| discover::extension(path) == trace::EXTENSION);
    let traces = beside
        .chain(input.traces.iter().cloned())
        .filter_map(|path| path.canonicalize().ok());
    for path in traces.collect::<BTreeSet<_>>() {
        if let Err(error) = read_trace(&path, host, collector) {
            present::warn(&[format!("cannot read {}: {error:#}", path.display())]);
        }
    }
    Ok(())
}

fn read_trace(path: &Path, host: &str, collector: &mut Collector) -> Result<()> {
    let head = super::bytes(path, HEAD_BYTES)?;
    if trace::Reader::new(&head).is_ok_and(|reader| reader.origin().host != host) {
        return Ok(());
    }
    let bytes = super::bytes(path, u64::MAX)?;
    let reader = trace::Reader::new(&bytes)?;
    if reader.origin().host == host {
        for block in reader.only(collector.connection, collector.times.clone()) {
            match block {
                Ok(events) => events
                    .iter()
                    .for_each(|kept| collector.observe(&kept.event())),
                Err(fault) => present::warn(&[format!("{}: {fault}", path.display())]),
            }
        }
    }
    Ok(())
}
