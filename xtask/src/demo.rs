//! `cargo xtask demo`: record nginx under planted causes, model it, and judge the names.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};

use crate::{packages, shell};

/// What the demo recorded once, for machines that cannot load the probe.
const RECORDING: &str = "testbed/recordings/demo";

/// `options` go to `narrows-testbed record`.
pub fn run(options: &[&str]) -> Result<()> {
    let installed = packages::install_missing(packages::TESTBED);
    // Causal maps and traffic models take minutes to build, and the demo has no use for them.
    let packages =
        ["narrows-agent", "narrows-modeler", "narrows-testbed"].map(|name| ["--package", name]);
    shell::run(
        shell::cargo(&["build", "--locked", "--no-default-features"]).args(packages.concat()),
    )?;
    let out = shell::target_dir().join("demo");
    if out.exists() {
        fs::remove_dir_all(&out)
            .with_context(|| format!("cannot remove the last demo's {}", out.display()))?;
    }
    let (mut records, model) = (out.join("records"), out.join("model"));
    fs::create_dir_all(&records)?;

    match installed.and_then(|()| check_host()) {
        Ok(()) => record(&records, options)?,
        Err(reason) => {
            eprintln!("\nThis machine cannot record: {reason:#}");
            eprintln!("Modelling {RECORDING} instead, which this same testbed recorded.\n");
            records = shell::workspace().join(RECORDING);
        }
    }
    shell::run(
        Command::new(shell::built("narrows"))
            .arg("model")
            .arg(&records)
            .arg("-o")
            .arg(&model),
    )?;
    println!();
    shell::run(
        Command::new(shell::built("narrows-testbed"))
            .arg("judge")
            .args([&records, &model]),
    )
}

fn check_host() -> Result<()> {
    if !shell::can_be_root() {
        bail!("the probe and the network namespaces need root, and sudo is not to be had");
    }
    let doctor = shell::as_root(shell::built("narrows-agent"))
        .arg("doctor")
        .output()?;
    let findings = String::from_utf8_lossy(&doctor.stdout);
    let failures: Vec<&str> = findings
        .lines()
        .filter(|line| line.starts_with("FAIL"))
        .collect();
    ensure!(
        doctor.status.success(),
        "narrows-agent doctor says\n{}",
        failures.join("\n")
    );
    Ok(())
}

fn record(records: &Path, options: &[&str]) -> Result<()> {
    eprintln!(
        "Recording two nginx servers and four clients in network namespaces (about 30 s)...\n"
    );
    shell::run(
        shell::as_root(shell::built("narrows-testbed"))
            .arg("record")
            .arg(records)
            .args(options),
    )
}
