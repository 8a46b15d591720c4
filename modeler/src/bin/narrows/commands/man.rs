//! `narrows man`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

/// Write the man pages into a folder
#[derive(Args)]
#[command(hide = true, after_help = "Example:\n  narrows man man1")]
pub struct Arguments {
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments, command: clap::Command) -> Result<()> {
    clap_mangen::generate_to(command, folder)
        .with_context(|| format!("cannot write to the folder {}", folder.display()))
}
