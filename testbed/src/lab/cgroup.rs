//! The cgroups that hold a lab's processes.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::errno::Errno;

#[derive(Clone, Debug)]
pub struct Cgroup {
    path: PathBuf,
    procs: Arc<File>,
}

impl Cgroup {
    /// The root of the cgroup v2 tree, wherever this machine mounts it.
    pub(super) fn mount() -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts
            .lines()
            .find(|line| line.split(' ').nth(2) == Some("cgroup2"));
        let path = mount.and_then(|line| line.split(' ').nth(1));
        Self::open(path.context("no cgroup2 file system is mounted")?.into())
            .context("the testbed needs root")
    }

    /// The one that this process is in.
    pub fn own() -> Result<Self> {
        let listing = fs::read_to_string("/proc/self/cgroup")?;
        let path = listing.lines().find_map(|line| line.strip_prefix("0::/"));
        Self::open(
            Self::mount()?
                .path
                .join(path.context("this process is in no cgroup v2")?),
        )
    }

    pub(super) fn create(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path)
            .with_context(|| format!("cannot make the cgroup {}", path.display()))?;
        Self::open(path)
    }

    fn open(path: PathBuf) -> Result<Self> {
        let procs = File::options()
            .write(true)
            .open(path.join("cgroup.procs"))?;
        Ok(Self {
            path,
            procs: Arc::new(procs),
        })
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::create(self.path.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has `command` join this cgroup before it starts.
    pub fn adopt(&self, command: &mut Command) {
        let procs = Arc::clone(&self.procs);
        // SAFETY: between fork and exec this makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(move || (&*procs).write_all(b"0"));
        }
    }

    /// Moves the processes of `other` here.
    pub(super) fn take_from(&self, other: &Self) -> Result<()> {
        for pid in fs::read_to_string(other.path.join("cgroup.procs"))?.lines() {
            match (&*self.procs).write_all(pid.as_bytes()) {
                Err(error) if error.raw_os_error() == Some(Errno::ESRCH as i32) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Ends every process in it.
    pub fn kill(&self) -> Result<()> {
        Ok(fs::write(self.path.join("cgroup.kill"), "1")?)
    }

    pub fn freeze(&self, is_frozen: bool) -> Result<()> {
        Ok(fs::write(
            self.path.join("cgroup.freeze"),
            if is_frozen { "1" } else { "0" },
        )?)
    }

    /// The CPU time of every process that has been in this cgroup, in microseconds.
    pub fn cpu_us(&self) -> Result<u64> {
        let stat = fs::read_to_string(self.path.join("cpu.stat"))?;
        let usage = stat
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
        usage.context("cpu.stat has no usage_usec")
    }
}
