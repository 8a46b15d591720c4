//! An agent that is killed has written its rows, and not the last minute's digests.
//! The next one makes those from the rows.

use std::{fs, time::SystemTime};

use anyhow::Result;
use narrows_telemetry::{
    digest::{self, Digester, Layout, MINUTE_US},
    file::{Block, Reader},
    stitch::Turns,
    table::Table,
};

use super::folder::{Folder, Kind, Standing, Stored};

/// Completes the digests of the last run that ended, and gives how many it added.
/// They count as that run's, so doing this twice adds nothing.
pub fn complete_digests(folder: &mut Folder, max_groups: usize) -> Result<usize> {
    let mut files = folder.list();
    files.sort_by_key(|file| std::cmp::Reverse(file.modified));
    let is_rows = |file: &&Stored| file.kind == Kind::Rows;
    let mut running = Vec::new();
    let has_ended = |file: &&Stored| match file.standing() {
        Standing::Finished => !running.contains(&file.pid),
        Standing::BeingWritten => {
            running.push(file.pid);
            false
        }
        Standing::Foreign => false,
    };
    let Some(last) = files.iter().filter(is_rows).find(has_ended) else {
        return Ok(0);
    };
    let own: Vec<&Stored> = files.iter().filter(|file| file.pid == last.pid).collect();
    if own.iter().all(|file| file.kind != Kind::Digests) {
        return Ok(0);
    }
    let bytes = fs::read(&last.path)?;
    let header = Reader::new(&bytes)?;
    let (origin, rules_version) = (header.origin().clone(), header.rules_version());
    let Some((layout, done_until_us)) = progress(&own, origin.run)? else {
        return Ok(0);
    };

    let mut digester = Digester::new(layout.clone(), max_groups);
    let may_have_more = |file: &&Stored| unix_micros(file.modified) >= done_until_us;
    let recent: Vec<&Stored> = own
        .into_iter()
        .rev()
        .filter(is_rows)
        .filter(may_have_more)
        .collect();
    // An RPC's pieces may lie in several blocks, so they are found first, and digested together.
    let (mut split, mut pieces) = (Turns::default(), Table::default());
    for_each_block(&recent, origin.run, |table| split.note(table))?;
    for_each_block(&recent, origin.run, |table| {
        let start = table.column("start");
        let is_due = |&row: &usize| start.and_then(|start| start.int(row)) >= Some(done_until_us);
        let (of_split, whole) = split.partition(table, (0..table.rows()).filter(is_due));
        pieces.append(table.take(&of_split));
        digester.add_table(&table.take(&whole));
    })?;
    digester.add_table(&pieces);
    let digests = digester.drain();
    if !digests.is_empty() {
        let frames = digest::Encoder::new()?.digests(&digests)?;
        let opening = digest::Encoder::opening_under(rules_version, origin, layout)?;
        folder
            .create(Kind::Digests, last.pid, &opening)?
            .append(&frames)?;
    }
    Ok(digests.len())
}

fn for_each_block(files: &[&Stored], run: u64, mut visit: impl FnMut(&Table)) -> Result<()> {
    for file in files {
        let bytes = fs::read(&file.path)?;
        let reader = Reader::new(&bytes)
            .ok()
            .filter(|reader| reader.origin().run == run);
        for block in reader.into_iter().flatten() {
            if let Block::Rows(table) = block {
                visit(&table);
            }
        }
    }
    Ok(())
}

/// The run's layout, and the end of the last minute that it digested. `files` has the newest first.
fn progress(files: &[&Stored], run: u64) -> Result<Option<(Layout, i64)>> {
    let mut found: Option<(Layout, i64)> = None;
    for file in files.iter().filter(|file| file.kind == Kind::Digests) {
        // A file holds no minute that began after its last write.
        let reach_us = unix_micros(file.modified) + MINUTE_US;
        if found
            .as_ref()
            .is_some_and(|(_, until_us)| *until_us > reach_us)
        {
            break;
        }
        let bytes = fs::read(&file.path)?;
        let reader = digest::Reader::new(&bytes)?;
        if reader.origin().run != run {
            break;
        }
        let (_, until_us) = found.get_or_insert_with(|| (reader.layout().clone(), i64::MIN));
        for digest in reader.flatten().flatten() {
            *until_us = (digest.minute_us + MINUTE_US).max(*until_us);
        }
    }
    Ok(found)
}

fn unix_micros(time: SystemTime) -> i64 {
    jiff::Timestamp::try_from(time).map_or(0, |time| time.as_microsecond())
}
