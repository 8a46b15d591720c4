//! `cargo xtask`: the project's entry points. It has few dependencies, so it
//! starts at once, and leaves the real work to the other crates.

mod bench;
mod demo;
mod experiment;
mod fuzz;
mod package;
mod packages;
mod probe;
mod receivers;
mod shell;
mod soak;
mod test;
mod vm;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo [--seconds N]     Plant causes under a real nginx, record it, and name them
  experiment [NAME]      Run an experiment of the thesis, your own, the scorecard or the stack
  test [--all]           Run the tests, with those that load the probe; --all adds the package, VMs and Spark
  vm-test [TEST...]      Run live tests on Debian's 6.1 and 6.12 kernels under QEMU
  receivers              Fetch what the tests of --otlp send to, as `test` does
  bench agent            Measure what the agent costs under wrk, and what it misses; --help shows how to pick parts
  bench capture          Time `narrows export` on a 1 GB capture, beside tshark
  bench model [--scale]  Time the modeler beside linfa and scikit-learn, or on 1 and 10 million rows
  bench model --fleet    Model 44 million RPCs from 200 hosts
  bench model --links    Link up to ten million rows
  bench causal           Run causal maps beside PyPI's dagma; --only picks parts, --data DIR adds real tables
  fuzz [SECONDS]         Fuzz the readers of .rpcs files, captures and payload
  package [--test]       Build a tarball and a .deb of the agent and of the modeler; --test installs them, records and models
  package --agent        Build only the agent's
  soak [--minutes N]     Run the packaged agent under connection churn, and check that its memory is flat
  build-ebpf [--lint]    Install the eBPF toolchain and rebuild the committed probe";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match dispatch(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: &[&str]) -> Result<()> {
    match arguments {
        ["demo", options @ ..] => demo::run(options),
        ["experiment", options @ ..] => experiment::run(options),
        ["test"] => test::run(false),
        ["test", "--all"] => test::run(true),
        ["vm-test", filters @ ..] => vm::run(filters),
        ["bench", "agent", options @ ..] => bench::agent(options),
        ["bench", "capture"] => bench::capture(),
        ["receivers"] => receivers::install(),
        ["fuzz"] => fuzz::run("60"),
        ["fuzz", seconds] => fuzz::run(seconds),
        ["bench", "model", options @ ..] => bench::model(options),
        ["bench", "causal", options @ ..] => bench::causal(options),
        ["package"] => package::run(&[package::AGENT, package::MODELER], false),
        ["package", "--agent"] => package::run(&[package::AGENT], false),
        ["package", "--test"] => package::run(&[package::AGENT, package::MODELER], true),
        ["soak", options @ ..] => soak::run(options),
        ["build-ebpf"] => probe::build(false),
        ["build-ebpf", "--lint"] => probe::build(true),
        [] | ["help"] | [.., "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("no such command: {}\n\n{USAGE}", arguments.join(" ")),
    }
}
