//! `narrows-agent`: loads the probe, drains its events, and stores, serves or
//! shows the RPCs that they make.
//!
//! ```text
//!                                       ┌─ store ─ .rpcs, .digests, .trace
//! probe ─ filter ─ assembler ─ records ─┼─ metrics ─ /metrics, otlp
//! └───────────── source ─────────────┘  └─ top
//! ```

mod cgroups;
mod cli;
mod clock;
mod containers;
mod doctor;
mod filter;
mod host;
mod metrics;
mod otlp;
mod output;
mod owners;
mod privileges;
mod probe;
mod run;
mod runtime;

mod source;
mod status;
mod store;
mod tiers;
mod top;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    env_logger::Builder::from_env(
        env_logger::Env::new().filter_or("NARROWS_LOG", "info,aya=error"),
    )
    .format(|out, record| match record.level() {
        log::Level::Info => writeln!(out, "{}", record.args()),
        log::Level::Warn => writeln!(out, "warning: {}", record.args()),
        level => writeln!(out, "{}: {}", level.as_str().to_lowercase(), record.args()),
    })
    .init();
    match Cli::read().and_then(|cli| dispatch(cli.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(io::stderr(), "error: {error:#}").ok();
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(options) => runtime::on_this_thread()?.block_on(run::run(&options)),
        Command::Top(options) => runtime::on_this_thread()?.block_on(top::run(&options)),
        Command::Doctor(options) => doctor::report(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "narrows-agent", &mut script);
            // clap_complete 4.6 spells a hyphenated name two ways for bash, and then completes no option.
            let script =
                String::from_utf8(script)?.replace("narrows__subcmd__agent", "narrows__agent");
            output::print(script).map(drop)
        }
        Command::Man { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .with_context(|| format!("cannot write to the folder {}", folder.display())),
    }
}
