//! Installs the Debian or Ubuntu packages that a task lacks.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};

use crate::shell;

/// A program or file, and the package that has it.
pub type Need<'a> = (&'a str, &'a str);

pub const TESTBED: &[Need<'_>] = &[
    ("ip", "iproute2"),
    ("tc", "iproute2"),
    ("nginx", "nginx-light"),
];

pub const EXPERIMENTS: &[Need<'_>] = &[("nft", "nftables"), ("tcpdump", "tcpdump"), ("wrk", "wrk")];

pub const STACK: &[Need<'_>] = &[
    ("openssl", "openssl"),
    ("redis-server", "redis-server"),
    ("/usr/share/doc/postgresql", "postgresql"),
    ("/usr/share/doc/python3-gunicorn", "python3-gunicorn"),
    ("/usr/share/doc/python3-psycopg2", "python3-psycopg2"),
    ("/usr/share/doc/python3-redis", "python3-redis"),
];

pub const SERVICES: &[Need<'_>] = &[("go", "golang-go"), ("node", "nodejs")];

pub const INCIDENTS: &[Need<'_>] = &[("curl", "curl"), ("go", "golang-go"), ("sysctl", "procps")];
pub const MORE_INCIDENTS: &[Need<'_>] = &[
    ("memcached", "memcached"),
    ("node", "nodejs"),
    ("wget", "wget"),
    ("/usr/share/doc/perl", "perl"),
];
pub const TESTS: &[Need<'_>] = &[
    ("curl", "curl"),
    ("python3", "python3"),
    ("sshd", "openssh-server"),
    ("tshark", "tshark"),
    ("redis-server", "redis-server"),
    ("h2load", "nghttp2-client"),
    ("nghttpd", "nghttp2-server"),
    ("go", "golang-go"),
    (
        "/usr/share/doc/golang-google-grpc-dev",
        "golang-google-grpc-dev",
    ),
    ("/usr/share/doc/python3-grpcio", "python3-grpcio"),
    ("openssl", "openssl"),
    ("tmux", "tmux"),
    ("promtool", "prometheus"),
    ("prometheus-node-exporter", "prometheus-node-exporter"),
    ("dot", "graphviz"),
    ("/usr/share/doc/libfaketime", "libfaketime"),
    ("mkfs.ext4", "e2fsprogs"),
    ("chromium", "chromium"),
    ("/usr/share/doc/python3-venv", "python3-venv"),
];

pub const VM: &[Need<'_>] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("/usr/share/doc/busybox-static", "busybox-static"),
    ("depmod", "kmod"),
];

pub const SYSTEMD: &[Need<'_>] = &[("systemd-analyze", "systemd")];

pub const CONTAINERS: &[Need<'_>] = &[
    ("podman", "podman"),
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("jq", "jq"),
    ("/usr/share/doc/python3-yaml", "python3-yaml"),
];

pub fn install_missing(needs: &[Need<'_>]) -> Result<()> {
    let mut missing: Vec<&str> = needs
        .iter()
        .filter(|(program, _)| !is_present(program))
        .map(|(_, package)| *package)
        .collect();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(
        is_present("apt-get"),
        "install your system's equivalent of these Debian packages, then try again: {names}"
    );
    eprintln!("Installing missing system packages with apt-get: {names}");
    eprintln!(
        "Narrows needs none of their services: `systemctl disable NAME` keeps one from starting at boot."
    );
    install(&missing).with_context(|| format!("cannot install {names}"))
}

fn install(packages: &[&str]) -> Result<()> {
    shell::run(shell::as_root("apt-get").args(["update", "-qq"]))?;
    // Debian starts a server as soon as it is installed, and these variables ask
    // it not to. The testbed runs its own.
    shell::run(
        shell::as_root("env")
            .args([
                "DEBIAN_FRONTEND=noninteractive",
                "SYSTEMD_OFFLINE=1",
                "RUNLEVEL=1",
            ])
            .args([
                "apt-get",
                "install",
                "-qq",
                "--yes",
                "--no-install-recommends",
            ])
            .args(packages),
    )
}

/// Looks where root would, since a user's `PATH` often lacks the sbin folders.
fn is_present(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(Into::into))
        .any(|folder| Path::new(&folder).join(program).exists())
}
