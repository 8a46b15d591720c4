//! `narrows completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{cli::Command, present};

pub fn run(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "narrows", &mut script);
    present::emit(&script)?;
    Ok(ExitCode::SUCCESS)
}
