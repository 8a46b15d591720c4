//! `narrows`: reads RPC records, groups them into blobs, and names what each was waiting for.
//!
//! Each command is one file, which turns its arguments into calls of the library and prints the result.

mod arguments;
mod commands;
mod console;
mod results;

use std::{panic, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::commands::{
    aggregate, compare, completions, explain, export, fleet, label, man, model, services, sql,
    whatif,
};

/// Groups RPCs into a few blobs, and names what each was waiting for.
#[derive(Parser)]
#[command(
    name = "narrows",
    version,
    after_help = "Examples:
  narrows model records/ -o model
  narrows services records/
  narrows explain records/ --slowest
  narrows compare yesterday/ today/ -o changes"
)]
enum Command {
    Model(model::Arguments),
    Services(services::Arguments),
    Export(export::Arguments),
    Label(label::Arguments),
    Compare(compare::Arguments),
    Fleet(fleet::Arguments),
    Whatif(whatif::Arguments),
    Explain(explain::Arguments),
    Aggregate(aggregate::Arguments),
    #[command(subcommand)]
    Sql(sql::Arguments),
    #[cfg(feature = "traffic")]
    #[command(subcommand)]
    Traffic(commands::traffic::Arguments),
    #[cfg(feature = "causal")]
    Causal(commands::causal::Arguments),
    Completions(completions::Arguments),
    Man(man::Arguments),
}

fn main() -> ExitCode {
    // A damaged file that makes polars panic becomes an error that names it.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !narrows_data::input::is_decoding() {
            report(panic);
        }
    }));
    let result = run(Command::parse());
    console::end_progress();
    result.unwrap_or_else(|error| {
        console::note(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Model(arguments) => model::run(&arguments)?,
        Command::Services(arguments) => services::run(&arguments)?,
        Command::Export(arguments) => export::run(&arguments)?,
        Command::Label(arguments) => label::run(&arguments)?,
        Command::Compare(arguments) => return compare::run(&arguments),
        Command::Fleet(arguments) => fleet::run(&arguments)?,
        Command::Whatif(arguments) => whatif::run(&arguments)?,
        Command::Explain(arguments) => explain::run(&arguments)?,
        Command::Aggregate(arguments) => aggregate::run(&arguments)?,
        Command::Sql(arguments) => sql::run(&arguments)?,
        #[cfg(feature = "traffic")]
        Command::Traffic(arguments) => commands::traffic::run(&arguments)?,
        #[cfg(feature = "causal")]
        Command::Causal(arguments) => commands::causal::run(&arguments)?,
        Command::Completions(arguments) => completions::run(&arguments, Command::command())?,
        Command::Man(arguments) => man::run(&arguments, Command::command())?,
    }
    Ok(ExitCode::SUCCESS)
}
