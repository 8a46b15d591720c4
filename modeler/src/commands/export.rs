//! `narrows export`.

use std::process::ExitCode;

use anyhow::Result;
use narrows_telemetry::table::Table;

use crate::{
    cli::ExportOptions,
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
    let rows = stream::open(&options.inputs, &options.read, options.join, &scratch)?;
    super::ensure_not_an_input(&options.out, &rows.input)?;
    let host_records = options
        .host_records
        .then(|| rows.input.host_records.to_table());
    let fill = |write: &mut dyn FnMut(&Table) -> Result<()>| match &host_records {
        Some(table) => write(table),
        None => rows.for_each(|_, table| Ok(table), |table| write(&table)),
    };
    let mut place = options.out.display().to_string();
    if is_partitioned {
        let columns = host_records.as_ref().unwrap_or(&rows.input.table);
        let mut folder = Partitioned::new(&options.out, columns, &options.partition_by)?;
        fill(&mut |table| folder.write(table))?;
        place += &format!(", in {} partitions", count(folder.finish()? as f64));
    } else {
        output::write_batches(&options.out, fill)?;
    }
    rows.joined
        .into_iter()
        .for_each(|joined| present::note(&summary::joined(joined)));
    let written = host_records.as_ref().map_or(rows.count, Table::rows);
    present::note(&format!("Wrote {} rows to {place}", count(written as f64)));
    Ok(ExitCode::SUCCESS)
}
