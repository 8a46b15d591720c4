//! `narrows explain`.

use std::{env, process::ExitCode};

use anyhow::{Context, Result, ensure};
use narrows_telemetry::table::Table;

use crate::{
    cli::ExplainOptions,
    digests,
    explain::{Story, choose, packets::Collector},
    input,
    model::{self, Model},
    output,
    present::{self, count, story, terminal},
    report,
    rows::{Budgets, Cells},
    stream::{self, Rows},
};

pub fn run(options: &ExplainOptions) -> Result<ExitCode> {
    let model = options.model.as_deref().map(Model::load).transpose()?;
    let mut rows = stream::open(&options.inputs, &options.read, true, &env::temp_dir())?;
    let story = super::naming(
        tell(&mut rows, model.as_ref(), options),
        "explain",
        &options.inputs,
    )?;
    let mut lines = story::lines(&story);
    if let Some(folder) = &options.out {
        output::prepare_folder(folder)?;
        let path = report::explain::page(&story).write(folder)?;
        lines.extend(["".to_owned(), format!("Wrote {}.", path.display())].map(terminal::plain));
    }
    match options.print.json {
        true => present::answer(options.print, &story, &[])?,
        false => terminal::print(&lines)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn tell(rows: &mut Rows, model: Option<&Model>, options: &ExplainOptions) -> Result<Story> {
    ensure!(
        !digests::are_in(&rows.input.table),
        "it holds digests, and a story takes one RPC's own row"
    );
    ensure!(
        Budgets::of(&rows.input.table).is_present(),
        "it has no time budget: give it records or a capture"
    );
    let (rpc, chosen_as) = match (options.blob, &options.id) {
        (Some(blob), _) => {
            rows.draw_sample(0)?;
            let table = &rows.input.table;
            let labels = blobs(table, model)?
                .context("--blob needs --model, or a labels.parquet as its input")?;
            let members: Vec<usize> = (0..table.rows())
                .filter(|&row| labels[row] == Some(blob))
                .collect();
            let row = choose::typical(table, &members)?
                .with_context(|| format!("no row is in blob {blob}"))?;
            (table.take(&[row]), format!(", typical of blob {blob}"))
        }
        (None, Some(id)) => (choose::slowest(rows, Some(id))?, String::new()),
        (None, None) => (
            choose::slowest(rows, None)?,
            format!(", the slowest of {}", count(rows.count as f64)),
        ),
    };
    let mut collector = Collector::new(&rpc);
    if let Some((collector, host)) = collector.as_mut().zip(Cells::of(&rpc, "host").text(0)) {
        input::events::collect(&rows.input, host, &options.read, collector)?;
    }
    let blob = blobs(&rpc, model)?.and_then(|blobs| blobs[0]);
    Ok(Story::of(
        &rpc,
        chosen_as,
        blob,
        collector.and_then(Collector::finish),
    ))
}

/// Each row's blob, by the model or else by the table's own labels.
fn blobs(table: &Table, model: Option<&Model>) -> Result<Option<Vec<Option<u32>>>> {
    if let Some(model) = model {
        let labels = model::label_new(model, table)?;
        return Ok(Some(labels.into_iter().map(|label| label.blob).collect()));
    }
    let labels = Cells::of(table, "blob");
    let blobs = (0..table.rows()).map(|row| labels.int(row)?.try_into().ok());
    Ok(labels.is_present().then(|| blobs.collect()))
}
