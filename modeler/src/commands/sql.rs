//! `narrows sql`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::{
    cli::{SqlCommand, SqlSource},
    model::Model,
    present,
    sql::{self, Dialect, Source},
};

pub fn run(command: &SqlCommand) -> Result<ExitCode> {
    let query = match command {
        SqlCommand::Sample { from, rows, seed } => {
            sql::sample::query(&source(from, &[])?, rows.get(), *seed)
        }
        SqlCommand::Label { from, model } => {
            let model = Model::load(model)?;
            sql::label::query(&source(from, &columns(&model))?, &model)
        }
        SqlCommand::Summary { from, model } => {
            let model = Model::load(model)?;
            sql::label::summary(&source(from, &columns(&model))?, &model)
        }
    };
    present::emit(format!("{query}\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The rows are taken to have the columns of those that were fitted. An older
/// model does not list them: it is of records if it has a time budget.
fn columns(model: &Model) -> Vec<String> {
    match model.columns.is_empty() && model.totals.time_by_constraint.is_empty() {
        true => model.features.clone(),
        false => model.columns.clone(),
    }
}

fn source<'a>(from: &SqlSource, columns: &'a [String]) -> Result<Source<'a>> {
    let dialect = from.dialect;
    let relation = from
        .parquet
        .as_ref()
        .map_or_else(|| dialect.table(&from.table), |path| dialect.parquet(path));
    let names = columns.iter().chain([&relation]);
    let is_substituted = |name: &&String| dialect == Dialect::Spark && name.contains("${");
    let unsafe_name = names.into_iter().find(is_substituted);
    ensure!(
        unsafe_name.is_none(),
        "Spark would put one of its settings into the name {}: rename it",
        unsafe_name.map_or("", |name| name)
    );
    Ok(Source {
        dialect,
        relation,
        columns,
    })
}
