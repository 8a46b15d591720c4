//! Reads a packet capture, through the same assembler as the agent's.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use narrows_telemetry::{
    budget::RULES_VERSION,
    capture::{self, Capture, PacketCounts},
    event::Event,
    record::Record,
    schema,
};

use super::{
    bytes,
    discover::{self, Source},
    found::{Input, Sink},
    rules,
};
use crate::{
    error::{Error, ReadError, Result},
    options::ReadOptions,
    table,
};

/// Enough of a file to hold its first packet.
const HEAD_BYTES: u64 = 1 << 20;

/// `tcpdump -C` writes `x.pcap`, `x.pcap1` and so on. Leaves one source for each such series,
/// with its files in order of time, since `-W` goes round.
pub fn gather_rotated(sources: &mut Vec<Source>) {
    let mut first_of = HashMap::<PathBuf, usize>::default();
    for source in std::mem::take(sources) {
        let series = discover::capture_series(&source.path);
        match series.map(|series| *first_of.entry(series).or_insert(sources.len())) {
            Some(first) if first < sources.len() => sources[first].rotated.push(source.path),
            _ => sources.push(source),
        }
    }
    for source in sources
        .iter_mut()
        .filter(|source| !source.rotated.is_empty())
    {
        source.rotated.push(std::mem::take(&mut source.path));
        source.rotated.sort_by_cached_key(|path| {
            let first = bytes::read(path, HEAD_BYTES)
                .ok()
                .and_then(|head| capture::first_time(&head));
            (first.is_none(), first)
        });
        source.path = source.rotated.remove(0);
    }
}

/// `bytes` are those of the source's first file.
pub fn read(
    source: &Source,
    bytes: impl Read + Send,
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<(), ReadError> {
    // Two hosts' captures often share a name, and differ by folder.
    let path = &source.path;
    let name = path.file_name().unwrap_or_default();
    let is_shared = input
        .files
        .iter()
        .any(|other| other.file_name() == Some(name));
    let host = if is_shared { path.as_os_str() } else { name }.to_string_lossy();
    let tabulate = |records: &[Record]| {
        rules::recorded(
            table::from_block(schema::tabulate(&host, records)),
            RULES_VERSION,
        )
    };
    let mut taken = sink(tabulate(&[]));
    let mut emit = |records: &[Record]| {
        if taken.is_ok() {
            taken = sink(tabulate(records));
        }
    };
    let (options, mut watch) = (reading(options), |_: &Event<'_>| {});
    let mut capture = Capture::new(&options, &mut watch);
    let mut warn = |path: &Path, counts: PacketCounts| {
        let warnings = counts.warnings().into_iter();
        input
            .warnings
            .extend(warnings.map(|warning| format!("{}: {warning}", path.display())));
    };
    let cut_off_at = capture.read_on_two_threads(bytes, &mut emit)?;
    let mut faults = Vec::new();
    for path in &source.rotated {
        let fault = match bytes::stream(path)
            .map_err(capture::Error::Io)
            .and_then(|bytes| capture.read_on_two_threads(bytes, &mut emit))
        {
            Ok(cut_off_at) => cut_off_at.map(PacketCounts::cut_off),
            // tcpdump may have only just made it.
            Err(error) => Some(format!("skipped, since {error}")),
        };
        faults.extend(fault.map(|fault| format!("{}: {fault}", path.display())));
    }
    let counts = capture.finish(&mut emit);
    taken?;
    warn(
        path,
        PacketCounts {
            cut_off_at,
            ..counts
        },
    );
    input.warnings.extend(faults);
    input.files.extend_from_slice(&source.rotated);
    let files = [path].into_iter().chain(&source.rotated).cloned();
    input.captures.push((host.into_owned(), files.collect()));
    Ok(())
}

/// Reads a capture again, for its events.
pub fn replay(
    files: &[PathBuf],
    options: &ReadOptions,
    watch: &mut dyn FnMut(&Event<'_>),
) -> Result<()> {
    let options = reading(options);
    let mut capture = Capture::new(&options, watch);
    for path in files {
        let bytes = bytes::stream(path).map_err(|error| Error::read(path, error))?;
        // Whatever is wrong with it was said when its rows were read.
        capture.read(bytes, &mut |_| {}).ok();
    }
    capture.finish(&mut |_| {});
    Ok(())
}

fn reading(options: &ReadOptions) -> capture::Options {
    capture::Options {
        server_ports: options.server_ports.clone(),
        vantage: options.captured_at,
        inspect: options.inspect,
    }
}
