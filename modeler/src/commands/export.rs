//! `narrows export`.

use std::process::ExitCode;

use anyhow::Result;
use narrows_telemetry::table::Table;

use crate::{
    cli::{ExportOptions, ReadOptions},
    output::{self, Format, Partitioned},
    present::{self, count, summary},
    stream,
};

pub fn run(options: &ExportOptions) -> Result<ExitCode> {
    let is_partitioned = !options.partition_by.is_empty();
    if is_partitioned {
        Partitioned::ensure_free(&options.out)?;
    } else {
        Format::of(&options.out)?;
    }
    let scratch = output::nearest_folder(output::parent(&options.out));
    let read = ReadOptions {
        host_records: options.host_records,
        ..options.read.clone()
    };
    let rows = stream::open(&options.inputs, &read, options.join, &scratch)?;
    super::ensure_not_an_input(&options.out, &rows.input)?;
    let fill = |write: &mut dyn FnMut(&Table) -> Result<()>| {
        rows.for_each(|_, table| Ok(table), |table| write(&table))
    };
    let mut place = options.out.display().to_string();
    if is_partitioned {
        let mut folder = Partitioned::new(&options.out, &rows.input.table, &options.partition_by)?;
        fill(&mut |table| folder.write(table))?;
        place += &format!(", in {} partitions", count(folder.finish()? as f64));
    } else {
        output::write_batches(&options.out, fill)?;
    }
    rows.joined
        .into_iter()
        .for_each(|joined| present::note(&summary::joined(joined)));

    present::note(&format!(
        "Wrote {} rows to {place}",
        count(rows.count as f64)
    ));
    Ok(ExitCode::SUCCESS)
}
