//! `narrows-testbed`: the parts of the testbed that run as programs. `cargo xtask` calls it.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use narrows_testbed::{demo, experiment, export_speed, load::Load, overhead, worker};

/// Plants causes in network namespaces, and checks the names that Narrows gives them.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run an experiment, and judge it (needs root, or --inventory)
    Experiment(experiment::Options),
    /// Record the demo's traffic (needs root)
    Record {
        /// The folder for the records and for what was planted
        out: PathBuf,
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3_600))]
        seconds: u64,
        /// Such as cubic or bbr [default: the kernel's]
        #[arg(long, value_name = "NAME")]
        congestion_control: Option<String>,
    },
    /// Print what the demo planted beside what a model of it found
    Judge { records: PathBuf, model: PathBuf },
    /// Measure what the agent costs under wrk, and what it misses (needs root)
    Overhead(overhead::Options),
    /// Keep every core switching between threads
    #[command(hide = true)]
    SwitchThreads { seconds: u64 },
    /// Time `narrows export` on large captures, beside tshark (needs root)
    ExportSpeed,
    /// Send HTTP requests to a testbed's nginx, and print how many were answered
    Load(Load),
    /// Play one host's part in an experiment
    #[command(hide = true)]
    Worker { interface: String },
    /// Run one host's servers and clients
    #[command(hide = true)]
    Stage { part: PathBuf, answers: PathBuf },
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Record {
            out,
            seconds,
            congestion_control,
        } => {
            demo::record(&out, seconds, congestion_control.as_deref())?;
        }
        Command::Judge { records, model } => {
            let verdict = demo::judge(&records, &model)?;
            print!("{verdict}");
            ensure!(verdict.is_right(), "not every planted cause was found");
        }
        Command::Experiment(options) => experiment::run(&options)?,
        Command::Worker { interface } => worker::run(&interface)?,
        Command::Stage { part, answers } => worker::perform(&part, &answers)?,
        Command::Overhead(options) => overhead::run(&options)?,
        Command::SwitchThreads { seconds } => overhead::switch_threads(seconds)?,
        Command::ExportSpeed => export_speed::run()?,
        Command::Load(load) => println!("{}", load.run()?),
    }
    Ok(())
}
