//! `narrows sql`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use narrows_analysis::Model;
use narrows_render::sql::{self, Dialect, Relation};

use crate::console;

/// Print a query that has Spark or DuckDB sample, label or summarise rows
#[derive(Subcommand)]
#[command(after_help = "Examples:
  narrows sql sample --dialect spark --table telemetry.rpcs
  narrows sql summary --dialect duckdb --parquet lake --model model | duckdb")]
pub enum Arguments {
    /// The query that draws a sample of records for `narrows model`, keeping rare groups
    #[command(
        after_help = "Example:\n  narrows sql sample --dialect duckdb --parquet lake --rows 200000"
    )]
    Sample {
        #[command(flatten)]
        from: SqlSource,
        /// About how many rows to draw
        #[arg(long, value_name = "N", default_value = "500000")]
        rows: NonZeroUsize,
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u32,
    },
    /// The query that gives every row its blob, as `narrows label` does
    #[command(
        after_help = "Example:\n  narrows sql label --dialect spark --table telemetry.rpcs --model model"
    )]
    Label {
        #[command(flatten)]
        from: SqlSource,
        /// A model.json, or the folder that holds one
        #[arg(short, long, value_name = "PATH")]
        model: PathBuf,
    },
    /// The query that sums each blob's rows and time
    #[command(
        after_help = "Example:\n  narrows sql summary --dialect duckdb --parquet lake --model model"
    )]
    Summary {
        #[command(flatten)]
        from: SqlSource,
        /// A model.json, or the folder that holds one
        #[arg(short, long, value_name = "PATH")]
        model: PathBuf,
    },
}

#[derive(Args)]
pub struct SqlSource {
    #[arg(long, value_name = "ENGINE")]
    dialect: Engine,
    /// The table or view that holds the rows, as `narrows export --join` writes them
    #[arg(long, value_name = "NAME", default_value = "rpcs")]
    table: String,
    /// Read this Parquet file or folder instead
    #[arg(long, value_name = "PATH", conflicts_with = "table")]
    parquet: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// Spark SQL
    Spark,
    /// DuckDB
    Duckdb,
}

impl SqlSource {
    fn dialect(&self) -> Dialect {
        match self.dialect {
            Engine::Spark => Dialect::Spark,
            Engine::Duckdb => Dialect::Duckdb,
        }
    }

    fn relation(&self) -> Relation<'_> {
        self.parquet
            .as_deref()
            .map_or(Relation::Table(&self.table), Relation::Parquet)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let query = match arguments {
        Arguments::Sample { from, rows, seed } => {
            sql::sample(from.dialect(), from.relation(), rows.get(), *seed)
        }
        Arguments::Label { from, model } => {
            sql::label(from.dialect(), from.relation(), &Model::load(model)?)
        }
        Arguments::Summary { from, model } => {
            sql::summary(from.dialect(), from.relation(), &Model::load(model)?)
        }
    };
    console::emit(query? + "\n")
}
