//! `narrows export`.

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cli::ExportOptions,
    output::{self, Format},
    present::{self, count, summary},
};

pub fn run(options: &ExportOptions) -> Result<ExitCode> {
    Format::of(&options.out)?;
    let (input, joined) = super::load(&options.inputs, &options.read, options.join)?;
    super::ensure_not_an_input(&options.out, &input)?;
    let table = if options.host_records {
        input.host_records.to_table()
    } else {
        input.table
    };
    output::write_table(&options.out, &table)?;
    joined
        .into_iter()
        .for_each(|joined| present::note(&summary::joined(joined)));
    present::note(&format!(
        "Wrote {} rows to {}",
        count(table.rows() as f64),
        options.out.display()
    ));
    Ok(ExitCode::SUCCESS)
}
