//! `cargo xtask bench`: speed as ratios to peers, measured in one run.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{packages, shell};

/// The agent under wrk, beside tcpdump.
pub fn agent() -> Result<()> {
    packages::install_missing(
        &[packages::TESTBED, &[("wrk", "wrk"), ("tcpdump", "tcpdump")]].concat(),
    )?;
    let packages = ["--package", "narrows-agent", "--package", "narrows-testbed"];
    shell::run(shell::cargo(&["build", "--locked", "--release"]).args(packages))?;
    shell::run(shell::as_root(shell::target_dir().join("release/narrows-testbed")).arg("overhead"))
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

/// The modeler beside linfa and scikit-learn, which goes in an environment of its own.
pub fn model(options: &[&str]) -> Result<()> {
    if let ["--fleet", rest @ ..] = options {
        return fleet(rest);
    }
    packages::install_missing(&[
        ("/usr/share/doc/python3-venv", "python3-venv"),
        ("time", "time"),
    ])?;
    let environment = shell::cache()?.join("bench-python");
    let python = environment.join("bin/python");
    if !shell::succeeds(Command::new(&python).args(["-c", "import sklearn, pyarrow"])) {
        shell::run(
            Command::new("python3")
                .args(["-m", "venv"])
                .arg(&environment),
        )?;
        shell::run(Command::new(&python).args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "scikit-learn",
            "pyarrow",
        ]))?;
    }
    build_modeler()?;
    let mut script = Command::new(python);
    script
        .arg(shell::workspace().join("modeler/bench.py"))
        .arg(shell::target_dir().join("release"))
        .args(options);
    // These pin numpy to slow kernels on some machines, which would flatter us.
    shell::run(
        script
            .env_remove("OPENBLAS_CORETYPE")
            .env_remove("OPENBLAS_L2_SIZE"),
    )
}

fn build_modeler() -> Result<()> {
    let packages = [
        "--package",
        "narrows-modeler",
        "--package",
        "narrows-mixture",
    ];
    shell::run(
        shell::cargo(&["build", "--locked", "--release", "--bins", "--examples"]).args(packages),
    )
}

/// Models a week of 200 hosts, resampled from the demo's recording. `options` may
/// give another number of RPCs, and then `--both-ends`. It needs about 20 GB of disk.
fn fleet(options: &[&str]) -> Result<()> {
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
                .arg(shell::workspace().join("testbed/recordings/demo"))
                .arg(folder.join("hosts"))
                .arg("200")
                .args(if options.is_empty() {
                    &["44000000"]
                } else {
                    options
                }),
        )?;
        for line in [
            "model hosts -o all",
            "model hosts -o one --where host=web199",
        ] {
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
