//! A long recording from a short one, which is played again and again.
//!
//! Rows keep their order and their spacing, so calls still lie within their parents.

use std::path::Path;

use anyhow::{Context, Result};
use narrows_telemetry::{schema, table::Column};
use rayon::prelude::*;

use crate::resample::{create, read};

const ROWS_IN_A_FILE: usize = 200_000;

/// Each round's connections and sequence numbers are this far from the last's.
const STRIDE: i64 = 0x9e37_79b1;

pub fn write(recording: &Path, out: &Path, rows: usize) -> Result<()> {
    let recorded = read(recording)?;
    let starts = recorded
        .column("start")
        .context("the recording has no rows")?;
    let starts = || (0..recorded.rows()).filter_map(|row| starts.int(row));
    let round_us =
        starts().max().unwrap_or_default() - starts().min().unwrap_or_default() + 1_000_000;
    let rounds: Vec<i64> = (0..rows.div_ceil(recorded.rows()) as i64).collect();
    let files = rounds.par_chunks(ROWS_IN_A_FILE.div_ceil(recorded.rows()));
    files.try_for_each(|rounds| {
        let mut writer = create(out, 0, &format!("{:08}", rounds[0]))?;
        for round in rounds {
            let mut block = recorded.clone();
            let moved = |name: &str, step: i64, mask: i64| {
                let value =
                    |row: usize| Some((recorded.column(name)?.int(row)? + round * step) & mask);
                (0..recorded.rows()).map(value).collect()
            };
            block.set("start", Column::Time(moved("start", round_us, i64::MAX)));
            for name in ["connection", schema::PARENT_CONNECTION] {
                block.set(name, Column::Int(moved(name, STRIDE, i64::MAX)));
            }
            for name in ["request_seq", "response_seq"] {
                block.set(name, Column::Int(moved(name, STRIDE, u32::MAX.into())));
            }
            writer.write_table(&block)?;
        }
        writer.into_inner().into_inner()?;
        Ok(())
    })
}
