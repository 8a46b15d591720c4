//! Queries that let Spark or DuckDB do the part of the work that touches every row.
//!
//! They read rows as `narrows export --join` writes them: stitched and joined.

mod dialect;
mod label;
mod sample;
mod source;

use narrows_analysis::{Model, Result};

pub use self::dialect::Dialect;
use self::source::Source;

#[derive(Debug, thiserror::Error)]
#[error("Spark would put one of its settings into the name {0}: rename it")]
pub struct SubstitutedName(pub String);

/// Where a query's rows are.
#[derive(Clone, Copy, Debug)]
pub enum Relation<'a> {
    /// Such as `db.rpcs`.
    Table(&'a str),
    /// A file, or a folder of them.
    Parquet(&'a str),
}

/// The query that draws about this many rows for a model, keeping rare groups.
pub fn sample(
    dialect: Dialect,
    from: Relation<'_>,
    rows: usize,
    seed: u32,
) -> Result<String, SubstitutedName> {
    Ok(sample::query(&source(dialect, from, &[])?, rows, seed))
}

/// The query that gives every row its blob.
pub fn label(
    dialect: Dialect,
    from: Relation<'_>,
    model: &Model,
) -> Result<String, SubstitutedName> {
    Ok(label::query(&source(dialect, from, columns(model))?, model))
}

/// The query that sums each blob's rows and time.
pub fn summary(
    dialect: Dialect,
    from: Relation<'_>,
    model: &Model,
) -> Result<String, SubstitutedName> {
    Ok(label::summary(
        &source(dialect, from, columns(model))?,
        model,
    ))
}

/// The rows are taken to have the columns of those that were fitted. An older
/// model does not list them: it is of records if it has a time budget.
fn columns(model: &Model) -> &[String] {
    match model.columns.is_empty() && model.totals.time_by_constraint.is_empty() {
        true => &model.features,
        false => &model.columns,
    }
}

fn source<'a>(
    dialect: Dialect,
    from: Relation<'_>,
    columns: &'a [String],
) -> Result<Source<'a>, SubstitutedName> {
    let relation = match from {
        Relation::Table(name) => dialect.table(name),
        Relation::Parquet(path) => dialect.parquet(path),
    };
    let is_substituted = |name: &&String| dialect == Dialect::Spark && name.contains("${");
    let substituted = columns
        .iter()
        .chain([&relation])
        .find(is_substituted)
        .cloned();
    match substituted {
        Some(name) => Err(SubstitutedName(name)),
        None => Ok(Source {
            dialect,
            relation,
            columns,
        }),
    }
}
