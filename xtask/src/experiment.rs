//! `cargo xtask experiment`: builds the binaries, and hands over to `narrows-testbed experiment`.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{package, packages, shell};

pub fn run(options: &[&str]) -> Result<()> {
    let is_elsewhere = |option: &&str| {
        ["--inventory", "--check", "--help", "-h"]
            .iter()
            .any(|flag| option.starts_with(flag))
    };
    let makes_namespaces = !options.is_empty() && !options.iter().any(is_elsewhere);
    if makes_namespaces {
        let own: &[&[packages::Need<'_>]] = match options {
            _ if options.contains(&"stack") => &[packages::STACK],
            _ if options.contains(&"services") => &[packages::STACK, packages::SERVICES],
            _ if options.contains(&"incidents") => &[packages::STACK, packages::INCIDENTS],
            _ if options.contains(&"more-incidents") => &[
                packages::STACK,
                packages::INCIDENTS,
                packages::MORE_INCIDENTS,
            ],
            _ => &[],
        };
        packages::install_missing(
            &[packages::TESTBED, packages::EXPERIMENTS, &own.concat()].concat(),
        )?;
    }
    shell::build_workspace()?;
    let testbed = shell::built("narrows-testbed");
    let mut testbed = if makes_namespaces && options.contains(&"--flood") {
        // What the budget buys depends on the build, so this is the one that operators run.
        let mut env = shell::as_root("env");
        env.arg(format!(
            "NARROWS_AGENT={}",
            package::AGENT.build()?.display()
        ))
        .arg(testbed);
        env
    } else if makes_namespaces {
        shell::as_root(testbed)
    } else {
        Command::new(testbed)
    };
    ensure!(
        testbed.arg("experiment").args(options).status()?.success(),
        "the experiment did not pass"
    );
    Ok(())
}
