//! Builds the kernel probe.
//!
//! The object is committed beside a hash of its sources, so that nobody else
//! needs this toolchain. A test below fails when the two part ways.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::{packages, shell};

const LINKER_VERSION: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "agent/probe/narrows.bpf.o";
const SOURCES_HASH: &str = "agent/probe/sources.sha256";

/// Builds the probe into the agent's folder, after clippy if `lint` is set.
pub fn build(lint: bool) -> Result<()> {
    let toolchain = Toolchain::install()?;
    if lint {
        shell::run(toolchain.cargo("clippy")?.args(["--", "-D", "warnings"]))?;
    }
    shell::run(&mut toolchain.cargo("build")?)?;

    let built = shell::target_dir().join(TARGET).join("probe/narrows-probe");
    let object = shell::workspace().join(OBJECT);
    shell::run(
        Command::new(toolchain.llvm_bin.join("llvm-objcopy"))
            .arg("--strip-debug")
            .args([&built, &object]),
    )?;
    fs::write(shell::workspace().join(SOURCES_HASH), sources_hash()?)?;
    eprintln!("Wrote {OBJECT}");
    Ok(())
}

struct Toolchain {
    llvm_bin: PathBuf,
    linker_bin: PathBuf,
    /// The sources of `core`, which is not shipped compiled for eBPF.
    library: PathBuf,
}

impl Toolchain {
    fn install() -> Result<Self> {
        let rustc = shell::output(Command::new("rustc").arg("-vV"))?;
        let field = |name: &str| {
            let value = rustc.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("`rustc -vV` has no line `{name}`"))
        };
        // The linker reads rustc's bitcode, so their LLVM versions must match.
        let llvm = field("LLVM version: ")?
            .split('.')
            .next()
            .unwrap_or_default();
        let llvm_bin = PathBuf::from(format!("/usr/lib/llvm-{llvm}/bin"));
        let header = format!("/usr/include/llvm-c-{llvm}");
        packages::install_missing(&[(&header, &format!("llvm-{llvm}-dev"))])?;

        let linker_root = shell::cache()?.join(format!("bpf-linker-{LINKER_VERSION}-llvm-{llvm}"));
        let linker_bin = linker_root.join("bin");
        if !linker_bin.join("bpf-linker").exists() {
            eprintln!("Building bpf-linker in {}", linker_root.display());
            shell::run(
                shell::cargo(&["install", "bpf-linker", "--locked", "--no-default-features"])
                    .args(["--version", LINKER_VERSION])
                    .args(["--features", &format!("llvm-{llvm}")])
                    .arg("--root")
                    .arg(&linker_root)
                    .env("PATH", path_with(&[&llvm_bin])?),
            )?;
        }
        Ok(Self {
            llvm_bin,
            linker_bin,
            library: library_sources(field("release: ")?)?,
        })
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        let cargo_home =
            env::var_os("CARGO_HOME").map_or(shell::home()?.join(".cargo"), PathBuf::from);
        let mut flags = vec![
            // The probe touches no registers, so one object suits x86-64 and arm64.
            r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
            "-Clink-arg=--btf".to_owned(),
            "-Ctarget-cpu=v3".to_owned(),
        ];
        let mut remap = |from: &Path, to: &str| {
            flags.push(format!("--remap-path-prefix={}={to}", from.display()));
        };
        remap(shell::workspace(), ".");
        remap(&self.library, "library");
        for registry in fs::read_dir(cargo_home.join("registry/src"))? {
            remap(&registry?.path(), "crates");
        }

        let mut command = shell::cargo(&[subcommand, "--package", "narrows-agent-ebpf"]);
        command
            .args(["--features", "probe", "--profile", "probe"])
            .args(["--target", TARGET, "-Z", "build-std=core"])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("PATH", path_with(&[&self.linker_bin, &self.llvm_bin])?);
        Ok(command)
    }
}

/// Gets the standard library's sources from rustup or, where that cannot
/// download, from conda-forge.
fn library_sources(rust_version: &str) -> Result<PathBuf> {
    const INSIDE: &str = "lib/rustlib/src/rust/library";
    let sysroot = shell::output(Command::new("rustc").args(["--print", "sysroot"]))?;
    let from_rustup = Path::new(sysroot.trim()).join(INSIDE);
    if from_rustup.exists()
        || shell::succeeds(Command::new("rustup").args(["component", "add", "rust-src"]))
    {
        return Ok(from_rustup);
    }
    let prefix = shell::cache()?.join(format!("rust-src-{rust_version}"));
    if !prefix.join(INSIDE).exists() {
        shell::run(
            Command::new("micromamba")
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--no-deps",
                    "-c",
                    "conda-forge",
                    "-p",
                ])
                .arg(&prefix)
                .arg(format!("rust-src={rust_version}")),
        )
        .context("neither rustup nor micromamba could install rust-src")?;
    }
    Ok(prefix.join(INSIDE))
}

fn path_with(folders: &[&Path]) -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = folders.iter().map(|folder| folder.to_path_buf());
    Ok(env::join_paths(
        folders.chain(env::split_paths(&inherited)),
    )?)
}

fn sources_hash() -> Result<String> {
    let package = shell::workspace().join("agent-ebpf");
    let mut files = vec![package.join("Cargo.toml")];
    let mut folders = vec![package.join("src")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                &mut folders
            } else {
                &mut files
            }
            .push(path);
        }
    }
    files.sort();
    let mut hash = Sha256::new();
    for file in files {
        hash.update(file.strip_prefix(&package)?.as_os_str().as_encoded_bytes());
        hash.update(fs::read(&file)?);
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_probe_was_built_from_these_sources() {
        let recorded = fs::read_to_string(shell::workspace().join(SOURCES_HASH)).unwrap();
        assert_eq!(
            recorded,
            sources_hash().unwrap(),
            "the probe is stale: run `cargo xtask build-ebpf`"
        );
    }
}
