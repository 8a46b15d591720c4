//! `narrows`: reads RPC records, groups them into blobs, and names what each was waiting for.
//!
//! ```text
//! input ─ stream (stitch, join, filter, sample) ─ model (groups, features, mixtures) ─ describe ─ present, report
//! ```

mod aggregate;
mod attributes;
mod causal;
mod cli;
mod columns;
mod commands;
mod compare;
mod describe;
mod digests;
mod explain;
mod filter;
mod fleet;
mod input;
mod join;
mod model;
mod output;
mod present;
mod report;
mod rows;
mod sql;
mod stream;
mod traffic;
mod upgrade;
mod whatif;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Command;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Model(options) => commands::model::run(&options),
        Command::Export(options) => commands::export::run(&options),
        Command::Label(options) => commands::label::run(&options),
        Command::Compare(options) => commands::compare::run(&options),
        Command::Fleet(options) => commands::fleet::run(&options),
        Command::Whatif(options) => commands::whatif::run(&options),
        Command::Traffic(command) => commands::traffic::run(&command),
        Command::Causal(options) => commands::causal::run(&options),
        Command::Explain(options) => commands::explain::run(&options),
        Command::Aggregate(options) => commands::aggregate::run(&options),
        Command::Sql(query) => commands::sql::run(&query),
        Command::Completions { shell } => commands::completions::run(shell),
    };
    result.unwrap_or_else(|error| {
        present::note(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
