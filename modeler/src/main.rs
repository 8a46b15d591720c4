//! `narrows`: reads RPC records, groups them into blobs, and names what each was waiting for.
//!
//! ```text
//! input ─ stitch ─ join ─ filter ─ model (groups, features, mixtures) ─ describe ─ present
//! ```

mod attributes;
mod cli;
mod columns;
mod commands;
mod compare;
mod describe;
mod filter;
mod fleet;
mod input;
mod join;
mod model;
mod output;
mod present;
mod rows;
mod stitch;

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
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", present::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
