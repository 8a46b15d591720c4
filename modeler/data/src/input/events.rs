//! Finds the events behind a row: in the capture that it came from, or in the traces beside its recording.

use std::{collections::BTreeSet, fs, ops::RangeInclusive, path::Path};

use narrows_telemetry::{event::Event, trace, units::Instant};

use super::{bytes, capture, discover, found::Input};
use crate::{
    error::{ReadError, Result},
    options::ReadOptions,
    output,
};

/// Enough of a trace to hold its header.
const HEAD_BYTES: u64 = 64 << 10;

pub struct Wanted<'a> {
    pub host: &'a str,
    pub connection: u64,
    pub times: RangeInclusive<Instant>,
}

/// Shows `watch` the events of a host, of which it wants only one connection's in some times. Gives warnings.
pub fn replay(
    input: &Input,
    options: &ReadOptions,
    wanted: &Wanted<'_>,
    watch: &mut dyn FnMut(&Event<'_>),
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if let Some((_, files)) = input.captures.iter().find(|(name, _)| name == wanted.host) {
        return capture::replay(files, options, watch).map(|()| warnings);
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
        match read_trace(&path, wanted, watch) {
            Ok(faults) => warnings.extend(
                faults
                    .iter()
                    .map(|fault| format!("{}: {fault}", path.display())),
            ),
            Err(error) => warnings.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    Ok(warnings)
}

/// Gives its damage.
fn read_trace(
    path: &Path,
    wanted: &Wanted<'_>,
    watch: &mut dyn FnMut(&Event<'_>),
) -> Result<Vec<String>, ReadError> {
    let mut faults = Vec::new();
    let head = bytes::read(path, HEAD_BYTES)?;
    if trace::Reader::new(&head).is_ok_and(|reader| reader.origin().host != wanted.host) {
        return Ok(faults);
    }
    let bytes = bytes::read(path, u64::MAX)?;
    let reader = trace::Reader::new(&bytes)?;
    if reader.origin().host == wanted.host {
        for block in reader.only(wanted.connection, wanted.times.clone()) {
            match block {
                Ok(events) => events.iter().for_each(|kept| watch(&kept.event())),
                Err(fault) => faults.push(fault.to_string()),
            }
        }
    }
    Ok(faults)
}
