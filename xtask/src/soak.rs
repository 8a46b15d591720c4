//! `cargo xtask soak`: the packaged agent under connection churn, with its memory minute by minute.

use anyhow::{Result, bail};

use crate::{package, packages};

const DEFAULT_MINUTES: u32 = 20;

/// It compares the second quarter of the run with the last.
const FEWEST_MINUTES: u32 = 4;

pub fn run(options: &[&str]) -> Result<()> {
    let minutes = match options {
        [] => DEFAULT_MINUTES,
        ["--minutes", minutes] if let Ok(minutes @ FEWEST_MINUTES..) = minutes.parse() => minutes,
        _ => bail!("expected --minutes and a number from {FEWEST_MINUTES} up"),
    };
    packages::install_missing(
        &[
            packages::TESTBED,
            &[("curl", "curl"), ("python3", "python3"), ("wrk", "wrk")],
        ]
        .concat(),
    )?;
    let agent = package::AGENT.build()?;
    let minutes = minutes.to_string();
    package::run_live_tests(
        "as_root::soak::",
        &[
            ("NARROWS_AGENT", agent.as_os_str()),
            ("NARROWS_SOAK_MINUTES", minutes.as_ref()),
        ],
    )
}
