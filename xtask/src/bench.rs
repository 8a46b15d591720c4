//! `cargo xtask bench`: speed as ratios to peers, measured in one run.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{packages, shell};

/// The agent under wrk.
pub fn agent(options: &[&str]) -> Result<()> {
    let tools = [
        ("wrk", "wrk"),
        ("h2load", "nghttp2-client"),
        ("tcpdump", "tcpdump"),
        ("perf", "linux-perf"),
    ];
    packages::install_missing(&[packages::TESTBED, &tools].concat())?;
    let packages = ["--package", "narrows-agent", "--package", "narrows-testbed"];
    shell::run(shell::cargo(&["build", "--locked", "--release"]).args(packages))?;
    shell::run(
        shell::as_root(shell::target_dir().join("release/narrows-testbed"))
            .arg("overhead")
            .args(options),
    )
}

/// `narrows export` beside tshark.
pub fn capture() -> Result<()> {
    packages::install_missing(
        &[
            packages::TESTBED,
            &[("tshark", "tshark"), ("tcpdump", "tcpdump")],
        ]
        .concat(),
    )?;
    let packages = [
        "--package",
        "narrows-modeler",
        "--package",
        "narrows-testbed",
    ];
    shell::run(shell::cargo(&["build", "--locked", "--release"]).args(packages))?;
    shell::run(
        shell::as_root(shell::target_dir().join("release/narrows-testbed")).arg("export-speed"),
    )
}

/// The modeler beside linfa and scikit-learn.
pub fn model(options: &[&str]) -> Result<()> {
    match options {
        ["--fleet", rest @ ..] => return fleet(rest),
        ["--links"] => return links(),
        _ => {}
    }
    packages::install_missing(&[("time", "time")])?;
    shell::run(
        script(
            "modeler/bench.py",
            "bench-python",
            &["scikit-learn", "pyarrow"],
        )?
        .args(options),
    )
}

/// Causal maps beside the authors' DAGMA. That gets one thread, as ours does, and keeps
/// its memory between steps, without which it spends much of its time in page faults.
pub fn causal(options: &[&str]) -> Result<()> {
    let mut script = script("modeler/causal/bench.py", "bench-dagma", &["dagma"])?;
    script.envs(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1")));
    script.envs(
        ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"].map(|name| (name, "1000000000")),
    );
    shell::run(script.args(options))
}

/// A benchmark in Python, with its peers in an environment of its own, and the modeler built.
fn script(path: &str, environment: &str, peers: &[&str]) -> Result<Command> {
    packages::install_missing(&[("/usr/share/doc/python3-venv", "python3-venv")])?;
    let environment = shell::cache()?.join(environment);
    let python = environment.join("bin/python");
    if !python.exists() {
        shell::run(
            Command::new("python3")
                .args(["-m", "venv"])
                .arg(&environment),
        )?;
    }
    shell::run(
        Command::new(&python)
            .args(["-m", "pip", "install", "--quiet"])
            .args(peers),
    )?;
    build_modeler()?;
    let mut script = Command::new(python);
    script
        .arg(shell::workspace().join(path))
        .arg(shell::target_dir().join("release"));
    // These pin numpy to slow kernels on some machines, which would flatter us.
    script
        .env_remove("OPENBLAS_CORETYPE")
        .env_remove("OPENBLAS_L2_SIZE");
    Ok(script)
}

fn build_modeler() -> Result<()> {
    let packages =
        ["narrows-modeler", "narrows-mixture", "narrows-causal"].map(|name| ["--package", name]);
    shell::run(
        shell::cargo(&["build", "--locked", "--release", "--bins", "--examples"])
            .args(packages.concat()),
    )
}

/// Models a week of 200 hosts, resampled from the demo's recording. `options` may
/// give another number of RPCs, and then `--both-ends`. It needs about 20 GB of disk.
fn fleet(options: &[&str]) -> Result<()> {
    let size = if options.is_empty() {
        &["44000000"]
    } else {
        options
    };
    let lines = [
        "model hosts -o all",
        "model hosts -o one --where host=web199",
    ];
    time_on("demo", &[&["200"], size].concat(), &lines)
}

/// Links and joins the stack's recording, repeated to three lengths.
fn links() -> Result<()> {
    ["2500000", "5000000", "10000000"]
        .into_iter()
        .try_for_each(|rows| {
            eprintln!("\n{rows} rows");
            time_on("stack", &[rows], &["services hosts"])
        })
}

/// Makes a folder `hosts` from a recording, times each command on it, and removes it.
fn time_on(recording: &str, size: &[&str], lines: &[&str]) -> Result<()> {
    packages::install_missing(&[("time", "time")])?;
    build_modeler()?;
    let (release, folder) = (
        shell::target_dir().join("release"),
        shell::target_dir().join("bench-fleet"),
    );
    fs::remove_dir_all(&folder).ok();
    let measure = || {
        shell::run(
            Command::new(release.join("examples/fleet"))
                .arg(
                    shell::workspace()
                        .join("testbed/recordings")
                        .join(recording),
                )
                .arg(folder.join("hosts"))
                .args(size),
        )?;
        for line in lines {
            eprintln!("\n$ narrows {line}");
            shell::run(
                Command::new("/usr/bin/time")
                    .args(["-f", "%e s elapsed, %U s user, %S s system, %M KiB at most"])
                    .arg(release.join("narrows"))
                    .args(line.split(' '))
                    .current_dir(&folder),
            )?;
        }
        shell::run(
            Command::new("du")
                .args(["-ah", "--exclude=web*", "--apparent-size"])
                .arg(&folder),
        )
    };
    let result = measure();
    fs::remove_dir_all(&folder).ok();
    result
}
