//! `narrows-agent`: loads the probe, drains its events, and stores RPC records.

mod cgroups;
mod cli;
mod clock;
mod doctor;
mod host;
mod owners;
mod probe;
mod run;
mod sampler;
mod store;

use std::{io::Write, process::ExitCode};

use clap::Parser;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    env_logger::Builder::from_env(
        env_logger::Env::new().filter_or("NARROWS_LOG", "info,aya=error"),
    )
    .format(|out, record| match record.level() {
        log::Level::Info => writeln!(out, "{}", record.args()),
        log::Level::Warn => writeln!(out, "warning: {}", record.args()),
        level => writeln!(out, "{}: {}", level.as_str().to_lowercase(), record.args()),
    })
    .init();
    let result = match cli.command {
        Command::Run(options) => run::run(&options),
        Command::Doctor(options) => doctor::report(options.cgroup.as_deref()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
