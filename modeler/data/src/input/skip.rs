//! Passes over the files that cannot match `--since`, `--until` or `--where`, having read only their edges.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use narrows_telemetry::{
    file::{self, Block, Reader},
    schema,
};
use polars_core::prelude::DataFrame;

use super::{
    columnar,
    discover::{self, Source},
};
use crate::{
    filter::Filter,
    table::{self, Cells},
};

/// A row is written within this long of its start: the assembler gives up on a stuck turn after 15 minutes.
const LATEST_WRITTEN_US: i64 = 16 * 60_000_000;

/// Rows are a little out of order, and the other end's clock may be a little off.
const DISORDER_US: i64 = 60_000_000;

/// Enough of a recording to hold its header.
const HEADER_BYTES: u64 = 8 << 10;

/// An end of a recording is read in doubling lengths until it shows a whole block: up to 4 MiB.
const DOUBLINGS: u32 = 9;

/// Another host's file may hold the other end of a matching RPC. Up to this much of them is read for that.
const PARTNER_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    MayMatch,
    OtherTime,
    OtherValue,
}

/// Gives a warning if the join may miss some rows' other ends.
pub fn thin_out(
    sources: &mut Vec<Source>,
    filter: Filter<'_>,
    should_join: bool,
) -> Option<String> {
    if !filter.has_conditions() && filter.time.is_open() {
        return None;
    }
    let mut verdicts: Vec<Verdict> = sources.iter().map(|source| judge(source, filter)).collect();
    let others = sources
        .iter()
        .zip(&verdicts)
        .filter(|(_, verdict)| **verdict == Verdict::OtherValue);
    let other_bytes: u64 = others
        .filter_map(|(source, _)| Some(source.path.metadata().ok()?.len()))
        .sum();
    let reads_partners = should_join && other_bytes <= PARTNER_BYTES;
    let is_read = |verdict: &Verdict| {
        *verdict == Verdict::MayMatch || (reads_partners && *verdict == Verdict::OtherValue)
    };
    // Even an answer of no rows needs its columns.
    if !verdicts.iter().any(is_read) {
        *verdicts.first_mut()? = Verdict::MayMatch;
    }
    let mut are_read = verdicts.iter().map(is_read);
    sources.retain(|_| are_read.next().unwrap_or(true));
    (should_join && !reads_partners).then(|| {
        "files that cannot match --where were skipped, so RPCs are not joined with the ends that those \
         recorded: --read-all joins them"
            .to_owned()
    })
}

/// A file that cannot be judged may match. Reading it will say what is wrong with it.
fn judge(source: &Source, filter: Filter<'_>) -> Verdict {
    let mut known = source.partition_values(1);
    let times = match discover::extension(&source.path).as_str() {
        file::EXTENSION => recording(&source.path, &mut known, !filter.time.is_open()),
        "parquet" if !filter.time.is_open() => columnar::span_of_start(&source.path),
        _ => None,
    };
    let widened = |(first, last): (i64, i64)| {
        filter.time.meets(
            first.saturating_sub(LATEST_WRITTEN_US),
            last.saturating_add(DISORDER_US),
        )
    };
    if !times.is_none_or(widened) {
        Verdict::OtherTime
    } else if !filter.may_match(&known) {
        Verdict::OtherValue
    } else {
        Verdict::MayMatch
    }
}

/// Adds the host and the labels to `known`. If asked, gives the times of the first block and the last.
fn recording(path: &Path, known: &mut DataFrame, wants_times: bool) -> Option<(i64, i64)> {
    let mut file = File::open(path).ok()?;
    let len = file.metadata().ok()?.len();
    let mut read = |from: u64, most: u64| {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(from)).ok()?;
        (&mut file).take(most).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    };
    let head = read(0, HEADER_BYTES)?;
    let reader = Reader::new(&head).ok()?;
    let origin = reader.origin();
    let labels = origin
        .labels
        .iter()
        .map(|(key, value)| (key.as_str(), value))
        .filter(|(key, _)| !schema::OF_SERVICES.contains(key));
    for (name, value) in labels.chain([("host", &origin.host)]) {
        table::set(known, table::texts(name, [Some(value)]));
    }
    wants_times.then_some(())?;

    let edges = || (0..=DOUBLINGS).map(|doublings| HEADER_BYTES << doublings);
    let first = edges().find_map(|edge| Reader::new(&read(0, edge)?).ok()?.find_map(times))?;
    let in_head = reader.filter_map(times).count();
    let last = edges().find_map(|edge| {
        // To a reader, the middle that is left out is damage to step over.
        let from = len.saturating_sub(edge).max(HEADER_BYTES);
        let both = [&head[..], &read(from, edge)?].concat();
        let blocks = Reader::new(&both).ok()?.filter_map(times);
        let late = blocks.skip(if from > HEADER_BYTES { in_head } else { 0 });
        late.map(|(_, last)| last).max()
    })?;
    // If the clock was set back meanwhile, the edges bound nothing.
    (last.saturating_add(DISORDER_US) >= first.1).then_some((first.0, last.max(first.1)))
}

fn times(block: Block) -> Option<(i64, i64)> {
    match block {
        Block::Rows(mut rows) => {
            Cells::new(&table::from_block_column("start", rows.remove("start")?)).span()
        }
        Block::Host(record) => Some((record.time_us, record.time_us)),
        _ => None,
    }
}
