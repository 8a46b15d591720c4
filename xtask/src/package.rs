//! `cargo xtask package`: the agent and the modeler, each static, as a tarball and a .deb in `target/package`.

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

pub struct Package {
    /// Its own, and its one program's.
    name: &'static str,
    cargo_package: &'static str,
    /// This and the scripts are in `deploy/debian`.
    control: &'static str,
    scripts: &'static [&'static str],
    /// From the checkout, to their places on a host.
    files: &'static [(&'static str, &'static str)],
    /// The pages of `docs` that it carries.
    pages: &'static [&'static str],
}

#[rustfmt::skip]
pub const AGENT: Package = Package {
    name: "narrows-agent",
    cargo_package: "narrows-agent",
    control: "control",
    scripts: &["postinst", "prerm", "postrm"],
    files: &[
        ("deploy/agent.toml", "etc/narrows/agent.toml"),
        ("deploy/narrows-agent.service", "usr/lib/systemd/system/narrows-agent.service"),
        ("deploy/sysusers.conf", "usr/lib/sysusers.d/narrows-agent.conf"),
        ("deploy/alerts.yml", "usr/share/narrows/alerts.yml"),
        ("deploy/dashboard.json", "usr/share/narrows/dashboard.json"),
    ],
    pages: &["diagnosing", "operating", "containers", "recording", "sampling", "inspecting", "opentelemetry"],
};

#[rustfmt::skip]
pub const MODELER: Package = Package {
    name: "narrows",
    cargo_package: "narrows-modeler",
    control: "modeler-control",
    scripts: &[],
    files: &[],
    pages: &[
        "diagnosing", "services", "comparing", "report", "whatif", "captures", "modeling", "scale", "tables", "causal", "traffic",
        "causes", "constraints", "latency", "rows", "columns", "blobs",
    ],
};

/// With `test`, the .debs are then installed in a throwaway root, and record and model.
pub fn run(wanted: &[Package], test: bool) -> Result<()> {
    packages::install_missing(&[("dpkg-deb", "dpkg"), ("gzip", "gzip"), ("tar", "tar")])?;
    let programs: Vec<PathBuf> = wanted.iter().map(Package::build).collect::<Result<_>>()?;
    let out = shell::target_dir().join("package");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let mut made = Vec::new();
    for (package, program) in wanted.iter().zip(&programs) {
        let name = format!("{}-{VERSION}-{}-linux", package.name, env::consts::ARCH);
        let root = out.join(&name);
        stage(package, program, &root)?;
        // The Containerfile takes this copy.
        fs::copy(program, out.join(package.name))?;
        made.extend([tarball(&out, &name)?, deb(package, &root, &out)?]);
        fs::remove_dir_all(&root)?;
    }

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
            &[packages::TESTBED, packages::TESTS, packages::SYSTEMD].concat(),
        )?;
        run_live_tests("as_root::package::the_", &[])?;
    }
    Ok(())
}

impl Package {
    /// Only the last step differs from a release build, so the two share their dependencies.
    pub fn build(&self) -> Result<PathBuf> {
        let mut cargo = shell::cargo(&[
            "rustc",
            "--locked",
            "--release",
            "--package",
            self.cargo_package,
            "--bin",
            self.name,
        ]);
        shell::run(cargo.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]))?;
        Ok(shell::target_dir().join("release").join(self.name))
    }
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
fn stage(package: &Package, program: &Path, root: &Path) -> Result<()> {
    let (name, share) = (package.name, root.join("usr/share"));
    put(&root.join("usr/bin").join(name), fs::read(program)?, 0o755)?;
    for (from, to) in package.files {
        put(&root.join(to), checked_in(from)?, 0o644)?;
    }
    let docs = share.join("doc").join(name);
    put(
        &docs.join("copyright"),
        checked_in("deploy/debian/copyright")?,
        0o644,
    )?;
    for page in package.pages {
        put(
            &docs.join(format!("{page}.md")),
            checked_in(&format!("docs/{page}.md"))?,
            0o644,
        )?;
    }
    for (of_shell, to) in [
        ("bash", format!("bash-completion/completions/{name}")),
        ("zsh", format!("zsh/vendor-completions/_{name}")),
        ("fish", format!("fish/vendor_completions.d/{name}.fish")),
    ] {
        let script = shell::output(Command::new(program).args(["completions", of_shell]))?;
        put(&share.join(to), script, 0o644)?;
    }
    let manual = share.join("man/man1");
    fs::create_dir_all(&manual)?;
    shell::run(Command::new(program).arg("man").arg(&manual))?;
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

fn deb(package: &Package, root: &Path, out: &Path) -> Result<PathBuf> {
    let architecture = shell::output(Command::new("dpkg").arg("--print-architecture"))?;
    let usage = shell::output(Command::new("du").arg("-sk").arg(root))?;
    let control = checked_in(&format!("deploy/debian/{}", package.control))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture.trim())
        .replace("@KIB@", usage.split('\t').next().unwrap_or_default());
    let folder = root.join("DEBIAN");
    put(&folder.join("control"), control, 0o644)?;
    let settings = package
        .files
        .iter()
        .filter(|(_, to)| to.starts_with("etc/"));
    let settings: String = settings.map(|(_, to)| format!("/{to}\n")).collect();
    if !settings.is_empty() {
        put(&folder.join("conffiles"), settings, 0o644)?;
    }
    for script in package.scripts {
        put(
            &folder.join(script),
            checked_in(&format!("deploy/debian/{script}"))?,
            0o755,
        )?;
    }
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    let path = out.join(format!(
        "{}_{VERSION}_{}.deb",
        package.name,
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
