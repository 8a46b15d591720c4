//! `cargo xtask package`: a static agent, as a tarball and a .deb, in `target/package`.

use std::{
    env,
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::{packages, shell};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the checkout, to their places on a host.
#[rustfmt::skip]
const FILES: [(&str, &str); 8] = [
    ("deploy/agent.toml", "etc/narrows/agent.toml"),
    ("deploy/narrows-agent.service", "usr/lib/systemd/system/narrows-agent.service"),
    ("deploy/sysusers.conf", "usr/lib/sysusers.d/narrows-agent.conf"),
    ("deploy/alerts.yml", "usr/share/narrows/alerts.yml"),
    ("deploy/dashboard.json", "usr/share/narrows/dashboard.json"),
    ("deploy/debian/copyright", "usr/share/doc/narrows-agent/copyright"),
    ("docs/operating.md", "usr/share/doc/narrows-agent/operating.md"),
    ("docs/recording.md", "usr/share/doc/narrows-agent/recording.md"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    (
        "bash",
        "usr/share/bash-completion/completions/narrows-agent",
    ),
    ("zsh", "usr/share/zsh/vendor-completions/_narrows-agent"),
    (
        "fish",
        "usr/share/fish/vendor_completions.d/narrows-agent.fish",
    ),
];

/// With `test`, the .deb is then installed in a throwaway root, and records.
pub fn run(test: bool) -> Result<()> {
    packages::install_missing(&[("dpkg-deb", "dpkg"), ("gzip", "gzip"), ("tar", "tar")])?;
    let agent = static_agent()?;
    let out = shell::target_dir().join("package");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let name = format!("narrows-agent-{VERSION}-{}-linux", env::consts::ARCH);
    let root = out.join(&name);
    stage(&agent, &root)?;
    // The Containerfile takes this copy.
    fs::copy(&agent, out.join("narrows-agent"))?;
    let made = [tarball(&out, &name)?, deb(&root, &out)?];
    fs::remove_dir_all(&root)?;

    let mut sums = String::new();
    for path in &made {
        let bytes = fs::read(path)?;
        let name = path.file_name().unwrap_or_default().display();
        sums += &format!("{:x}  {name}\n", Sha256::digest(&bytes));
        println!("{} ({:.1} MB)", path.display(), bytes.len() as f64 / 1e6);
    }
    fs::write(out.join("SHA256SUMS"), sums)?;
    if test {
        packages::install_missing(
            &[
                packages::TESTBED,
                packages::TESTS,
                &[("systemd-analyze", "systemd")],
            ]
            .concat(),
        )?;
        run_live_tests("as_root::package::the_", &[])?;
    }
    Ok(())
}

/// Only the last step differs from a release build, so the two share their dependencies.
pub fn static_agent() -> Result<PathBuf> {
    let mut cargo = shell::cargo(&[
        "rustc",
        "--locked",
        "--release",
        "--package",
        "narrows-agent",
    ]);
    shell::run(cargo.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]))?;
    Ok(shell::target_dir().join("release/narrows-agent"))
}

/// Runs the live tests under `module`, which are otherwise ignored, as root.
pub fn run_live_tests(module: &str, variables: &[(&str, &OsStr)]) -> Result<()> {
    shell::build_workspace()?;
    let mut test = shell::cargo(&["test", "--locked", "--workspace", "--test", "live"]);
    if !shell::is_root() {
        let names: Vec<&str> = variables
            .iter()
            .map(|&(name, _)| name)
            .chain(["CI"])
            .collect();
        let sudo = format!("sudo --preserve-env={}", names.join(","));
        test.args(["--config", &format!("target.'cfg(unix)'.runner = {sudo:?}")]);
    }
    test.envs(variables.iter().copied());
    shell::run(test.args(["--", "--ignored", "--nocapture", "--test-threads=1", module]))
}

/// Lays out under `root` what a host gets.
fn stage(agent: &Path, root: &Path) -> Result<()> {
    put(&root.join("usr/bin/narrows-agent"), fs::read(agent)?, 0o755)?;
    for (from, to) in FILES {
        put(&root.join(to), checked_in(from)?, 0o644)?;
    }
    for (name, to) in COMPLETIONS {
        let script = shell::output(Command::new(agent).args(["completions", name]))?;
        put(&root.join(to), script, 0o644)?;
    }
    let manual = root.join("usr/share/man/man1");
    fs::create_dir_all(&manual)?;
    shell::run(Command::new(agent).arg("man").arg(&manual))?;
    shell::run(
        Command::new("gzip")
            .args(["-9", "--no-name", "--recursive"])
            .arg(&manual),
    )?;
    // Whatever the umask was.
    shell::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root))
}

fn tarball(out: &Path, name: &str) -> Result<PathBuf> {
    let path = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args([
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "-czf",
    ]);
    shell::run(
        tar.arg(&path)
            .arg("-C")
            .args([out.as_os_str(), name.as_ref()]),
    )?;
    Ok(path)
}

fn deb(root: &Path, out: &Path) -> Result<PathBuf> {
    let architecture = shell::output(Command::new("dpkg").arg("--print-architecture"))?;
    let usage = shell::output(Command::new("du").arg("-sk").arg(root))?;
    let control = checked_in("deploy/debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture.trim())
        .replace("@KIB@", usage.split('\t').next().unwrap_or_default());
    let folder = root.join("DEBIAN");
    put(&folder.join("control"), control, 0o644)?;
    put(
        &folder.join("conffiles"),
        format!("/{}\n", FILES[0].1),
        0o644,
    )?;
    for script in ["postinst", "prerm", "postrm"] {
        put(
            &folder.join(script),
            checked_in(&format!("deploy/debian/{script}"))?,
            0o755,
        )?;
    }
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    let path = out.join(format!(
        "narrows-agent_{VERSION}_{}.deb",
        architecture.trim()
    ));
    let mut build = Command::new("dpkg-deb");
    shell::output(
        build
            .args(["--root-owner-group", "-Zxz", "--build"])
            .args([root, &path]),
    )?;
    Ok(path)
}

fn checked_in(path: &str) -> Result<String> {
    fs::read_to_string(shell::workspace().join(path)).with_context(|| format!("cannot read {path}"))
}

fn put(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, contents)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
