//! `cargo xtask fuzz`: libFuzzer on the readers, with the stable compiler.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{packages, shell};

const READERS: [&str; 3] = ["rpcs", "capture", "payload"];

const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// Fuzzes each reader for `seconds`. The corpus and any crashing input stay in `target/fuzz`.
pub fn run(seconds: &str) -> Result<()> {
    packages::install_missing(&[("g++", "g++")])?;
    let folder = shell::target_dir().join("fuzz");
    // Naming the target keeps the flags off build scripts, which have no libFuzzer.
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut build = shell::cargo(&["build", "--release", "--manifest-path", "fuzz/Cargo.toml"]);
    build
        .args(["--target", host.trim()])
        .arg("--target-dir")
        .arg(&folder);
    shell::run(build.env("RUSTFLAGS", COVERAGE))?;
    for reader in READERS {
        let corpus = folder.join("corpus").join(reader);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(folder.join(host.trim()).join("release").join(reader));
        fuzzer
            .arg(corpus)
            .arg(shell::workspace().join("telemetry/tests/data"))
            .arg(format!("-max_total_time={seconds}"))
            .args(["-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]);
        shell::run(fuzzer.current_dir(&folder))?;
    }
    Ok(())
}
