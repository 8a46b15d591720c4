//! A host or a switch: a network namespace and a cgroup.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Seek, Write},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns, unshare};

use super::Cgroup;
use crate::programs;

#[derive(Clone, Debug)]
pub struct Node {
    name: String,
    namespace: Arc<File>,
    cgroup: Cgroup,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.namespace, &other.namespace)
    }
}

impl Node {
    pub(super) fn new(name: &str, cgroup: Cgroup) -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let node = Self {
            name: name.to_owned(),
            namespace: Arc::new(namespace),
            cgroup,
        };
        // IPv6 addresses would otherwise be unusable for their first second.
        node.sysctl("net/ipv6/conf/default/accept_dad", "0")?;
        node.run("ip link set lo up")?;
        Ok(node)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// A path by which other programs can open this node's namespace.
    pub fn namespace_path(&self) -> String {
        format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            self.namespace.as_raw_fd()
        )
    }

    /// A command that runs on this node.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        self.cgroup.adopt(&mut command);
        let namespace = Arc::clone(&self.namespace);
        // SAFETY: between fork and exec this makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(move || Ok(setns(&*namespace, CloneFlags::CLONE_NEWNET)?));
        }
        // A proxy is out of reach from here.
        command.env("no_proxy", "*");
        command
    }

    /// Runs a command whose words are separated by spaces, and gives its output.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().context("an empty command")?;
        programs::output(self.command(program).args(words))
    }

    /// Has this switch drop the packets in transit that match an nftables expression.
    pub fn drop_in_transit(&self, expression: &str) -> Result<()> {
        let rules = format!(
            "add table ip fault; add chain ip fault transit {{ type filter hook forward priority 0; }}; \
             add rule ip fault transit {expression} drop"
        );
        programs::output(self.command("nft").arg(rules)).map(drop)
    }

    /// Runs many `ip` or `tc` commands in one process.
    pub(super) fn batch(&self, program: &str, lines: &str) -> Result<()> {
        let mut input = tempfile::tempfile()?;
        input.write_all(lines.as_bytes())?;
        input.rewind()?;
        programs::output(self.command(program).args(["-batch", "-"]).stdin(input)).map(drop)
    }

    /// Sets a file under `/proc/sys/net`, which is this namespace's own.
    pub fn sysctl(&self, key: &str, value: &str) -> Result<()> {
        anyhow::ensure!(
            key.starts_with("net/"),
            "{key} is not a setting of the namespace"
        );
        self.enter(|| {
            fs::write(format!("/proc/sys/{key}"), value)
                .with_context(|| format!("cannot set {key}"))
        })
    }

    /// Runs `work` in this node's namespace. It stays in the caller's cgroup, so
    /// the lab's agents do not see its sockets.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&*self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

/// A thread that changes its namespace must not be used again.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .map_err(|_| anyhow!("a namespace's thread panicked"))?
}
