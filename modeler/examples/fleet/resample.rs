//! A fleet's worth of `.rpcs` files, from one recording.
//!
//! Each row is a recorded one with new identifiers, and with every time and rate scaled at
//! random, so that the files compress no better than real ones. Only the last host has the
//! recording's `rate-limiter` RPCs, which makes them a rare group.

use std::{
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use narrows_telemetry::{
    budget::{Constraint, Phase},
    file::{self, Block, Origin, Reader, Writer},
    schema::{self, Purpose},
    table::{Column, Ints, Table, Texts},
};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use rayon::prelude::*;

/// Each host has a file for each day of a week that starts on 2026-03-02.
const DAYS: usize = 7;
const DAY_US: i64 = 86_400_000_000;
const FIRST_US: i64 = 1_772_409_600_000_000;

const BLOCK_ROWS: usize = 4_096;
const JITTER: f64 = 0.05;

pub struct Fleet {
    pub hosts: usize,
    pub rpcs: usize,
    /// The next host also gets a copy of each row, as its client's.
    pub has_both_ends: bool,
}

impl Fleet {
    pub fn write(&self, recording: &Path, out: &Path) -> Result<()> {
        let Self {
            hosts,
            rpcs,
            has_both_ends,
        } = *self;
        let recorded = read(recording)?;
        let constraints = recorded
            .column("constraint")
            .context("the recording has no rows")?;
        let every_row: Vec<usize> = (0..recorded.rows()).collect();
        let mut usual_rows = every_row.clone();
        usual_rows.retain(|&row| constraints.text(row) != Some(Constraint::RateLimiter.name()));

        let files = hosts * DAYS;
        (0..files).into_par_iter().try_for_each(|number| {
            let (host, day) = (number / DAYS, number % DAYS);
            let pool = if host + 1 == hosts {
                &every_row
            } else {
                &usual_rows
            };
            let count = rpcs * (number + 1) / files - rpcs * number / files;
            let mut rng = Xoshiro256Plus::seed_from_u64(number as u64);
            let mut server = create(out, host, &format!("day{day}"))?;
            let client =
                has_both_ends.then(|| create(out, (host + 1) % hosts, &format!("day{day}-client")));
            let mut client = client.transpose()?;
            for first in (0..count).step_by(BLOCK_ROWS) {
                let numbers = first..count.min(first + BLOCK_ROWS);
                let rows: Vec<usize> = numbers
                    .clone()
                    .map(|_| pool[rng.gen_range(0..pool.len())])
                    .collect();
                let mut block = jittered(&recorded.take(&rows), &mut rng);
                let start = |index: usize| {
                    FIRST_US + day as i64 * DAY_US + index as i64 * (DAY_US / count as i64)
                };
                let starts = numbers
                    .clone()
                    .map(|index| Some(start(index) + rng.gen_range(0..100_000)));
                block.set("start", Column::Time(starts.collect()));
                let connections = numbers
                    .clone()
                    .map(|index| Some((day * count + index) as i64));
                block.set("connection", Column::Int(connections.collect()));
                for name in ["request_seq", "response_seq"] {
                    let numbers = numbers.clone().map(|_| Some(rng.r#gen::<u32>().into()));
                    block.set(name, Column::Int(numbers.collect()));
                }
                server.write_table(&block)?;
                if let Some(client) = &mut client {
                    block.set(
                        "role",
                        Column::Text(Texts::repeat(Some("client"), block.rows())),
                    );
                    client.write_table(&block)?;
                }
            }
            for writer in [server].into_iter().chain(client) {
                writer.into_inner().into_inner()?;
            }
            Ok(())
        })
    }
}

pub fn read(folder: &Path) -> Result<Table> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == file::EXTENSION)
    });
    paths.sort();
    let mut table = Table::default();
    for path in paths {
        for block in Reader::new(&fs::read(path)?)? {
            if let Block::Rows(rows) = block {
                table.append(rows);
            }
        }
    }
    Ok(table)
}

pub fn create(out: &Path, host: usize, name: &str) -> Result<Writer<BufWriter<File>>> {
    let host = format!("web{host:03}");
    let folder = out.join(&host);
    fs::create_dir_all(&folder)?;
    let file = File::create(folder.join(format!("{name}.{}", file::EXTENSION)))?;
    Ok(Writer::new(
        BufWriter::new(file),
        Origin {
            host,
            ..Origin::default()
        },
    )?)
}

/// The budget's totals, the duration and the latency are summed afresh from the phases.
fn jittered(block: &Table, rng: &mut impl Rng) -> Table {
    let mut table = block.clone();
    for (name, column) in block.columns() {
        let purpose = schema::column(name).map(|spec| spec.purpose);
        let is_scaled =
            matches!(purpose, Some(Purpose::Delay | Purpose::Rate)) || name.starts_with("phase_");
        if let Column::Int(values) = column
            && is_scaled
            && values.constant().is_none()
        {
            let mut scale = |value: i64| {
                (value as f64 * (1.0 + JITTER * (2.0 * rng.r#gen::<f64>() - 1.0))).round() as i64
            };
            table.set(
                name,
                Column::Int(values.iter().map(|value| value.map(&mut scale)).collect()),
            );
        }
    }
    let sum = |table: &Table, names: &[String]| {
        let parts: Vec<&Column> = names.iter().filter_map(|name| table.column(name)).collect();
        let sums = (0..table.rows()).map(|row| parts.iter().map(|part| part.int(row)).sum());
        Column::Int(sums.collect::<Ints>())
    };
    for constraint in Constraint::ALL {
        let total = sum(
            &table,
            &Phase::ALL.map(|phase| constraint.phase_column(phase)),
        );
        table.set(&constraint.column(), total);
    }
    table.set(
        "duration_us",
        sum(&table, &Constraint::ALL.map(Constraint::column)),
    );
    let parts =
        [Constraint::column, Constraint::setup_column].map(|name| Constraint::ALL.map(name));
    table.set("latency_us", sum(&table, &parts.concat()));
    table
}
