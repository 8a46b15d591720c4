//! CPU, memory and disk limits on a node's programs, in whichever version of cgroups has the controller.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::sys::stat::{major, minor};

use super::{Cgroup, Lab, Node};

const PERIOD_US: f64 = 100_000.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub cores: Option<f64>,
    pub memory_mb: Option<u64>,
    /// Writes a second to the disk that holds the lab's scratch folder.
    pub disk_writes: Option<u64>,
}

/// Limits that are in force.
pub struct Limited {
    /// In version 1, each controller has a cgroup of its own that a program must join.
    separate: Vec<Cgroup>,
    cpu_stat: Option<PathBuf>,
}

impl Limited {
    pub fn adopt(&self, command: &mut Command) {
        self.separate
            .iter()
            .for_each(|cgroup| cgroup.adopt(command));
    }

    /// Puts the programs that already run on `node` under them.
    pub fn impose(&self, node: &Node) -> Result<()> {
        self.separate
            .iter()
            .try_for_each(|cgroup| cgroup.take_from(node.cgroup()))
    }

    /// The `cpu.stat` that counts the throttling, if there is a CPU limit.
    pub fn cpu_stat(&self) -> Option<&Path> {
        self.cpu_stat.as_deref()
    }
}

impl Lab {
    pub fn limit(&self, node: &Node, limits: Limits) -> Result<Limited> {
        let mut limited = Limited {
            separate: Vec::new(),
            cpu_stat: None,
        };
        // Each is a controller, a file and its value: in version 1, and in version 2.
        let mut set = |old: [&str; 3], new: [&str; 3]| -> Result<PathBuf> {
            let (folder, [_, file, value]) = match own_cgroup_in_version_1(old[0])? {
                Some(parent) => {
                    let path = parent.join(self.scratch().file_name().unwrap_or_default());
                    self.premises
                        .janitor
                        .afterwards(&format!("rmdir {}", path.display()))?;
                    limited.separate.push(Cgroup::create(path.clone())?);
                    (path, old)
                }
                None => {
                    for parent in [&self.premises.cgroup, &self.hosts] {
                        fs::write(
                            parent.path().join("cgroup.subtree_control"),
                            format!("+{}", new[0]),
                        )
                        .with_context(|| {
                            format!(
                                "the root cgroup does not hand down its {} controller",
                                new[0]
                            )
                        })?;
                    }
                    (node.cgroup().path().to_owned(), new)
                }
            };
            fs::write(folder.join(file), value)
                .with_context(|| format!("cannot set {file} to {value}"))?;
            Ok(folder)
        };
        let mut cpu_stat = None;
        if let Some(cores) = limits.cores {
            let quota = format!("{:.0}", cores * PERIOD_US);
            cpu_stat = Some(
                set(
                    ["cpu", "cpu.cfs_quota_us", &quota],
                    ["cpu", "cpu.max", &quota],
                )?
                .join("cpu.stat"),
            );
        }
        if let Some(megabytes) = limits.memory_mb {
            let bytes = (megabytes << 20).to_string();
            set(
                ["memory", "memory.limit_in_bytes", &bytes],
                ["memory", "memory.max", &bytes],
            )?;
        }
        if let Some(writes) = limits.disk_writes {
            let disk = disk_of(self.scratch())?;
            set(
                [
                    "blkio",
                    "blkio.throttle.write_iops_device",
                    &format!("{disk} {writes}"),
                ],
                ["io", "io.max", &format!("{disk} wiops={writes}")],
            )?;
        }
        Ok(Limited {
            cpu_stat,
            ..limited
        })
    }
}

/// A cgroup that is made inside this one stays within this process's own limits.
fn own_cgroup_in_version_1(controller: &str) -> Result<Option<PathBuf>> {
    let has = |list: &str| list.split(',').any(|name| name == controller);
    let (mounts, own) = (
        fs::read_to_string("/proc/self/mounts")?,
        fs::read_to_string("/proc/self/cgroup")?,
    );
    let mount = mounts
        .lines()
        .find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, path, "cgroup", options, ..] if has(options) => Some(path),
            _ => None,
        });
    let path = own
        .lines()
        .find_map(|line| match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, controllers, path] if has(controllers) => Some(path.trim_start_matches('/')),
            _ => None,
        });
    Ok(mount
        .zip(path)
        .map(|(mount, path)| Path::new(mount).join(path)))
}

/// As `MAJOR:MINOR`. Limits apply to whole disks, and not to partitions.
fn disk_of(path: &Path) -> Result<String> {
    let device = fs::metadata(path)?.dev();
    let entry = PathBuf::from(format!(
        "/sys/dev/block/{}:{}",
        major(device),
        minor(device)
    ));
    let number = if entry.join("partition").exists() {
        "../dev"
    } else {
        "dev"
    };
    let number = fs::read_to_string(entry.join(number)).with_context(|| {
        format!(
            "{} is not on a disk: set TMPDIR to a folder that is",
            path.display()
        )
    })?;
    Ok(number.trim().to_owned())
}
