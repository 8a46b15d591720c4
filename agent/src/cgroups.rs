//! The cgroup v2 tree: where it is mounted, and what its paths say.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;

/// Container runtimes name a cgroup after the container's 64-digit id, and show the first 12.
const CONTAINER_ID_LEN: usize = 64;
pub const SHORT_ID_LEN: usize = 12;

#[derive(Clone, Debug)]
pub struct Cgroups {
    pub mount: PathBuf,
}

impl Cgroups {
    /// Reads the mount table, since hybrid hosts mount the tree in an unusual place.
    pub fn find() -> Result<Self> {
        let mounts =
            fs::read_to_string("/proc/self/mounts").context("cannot read the mount table")?;
        let mount = mounts
            .lines()
            .find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, mount, "cgroup2", ..] => Some(mount.replace("\\040", " ")),
                _ => None,
            });
        Ok(Self {
            mount: mount.context("no cgroup2 file system is mounted")?.into(),
        })
    }

    /// Whether only a part of the host's tree is mounted, as in a container. The true root alone has no `cgroup.type`.
    pub fn is_partial(&self) -> bool {
        self.mount.join("cgroup.type").exists()
    }

    /// The folders of the cgroups that the user named, or of the root. One that is
    /// below another is left out, or each of its packets would be seen twice.
    pub fn resolve(&self, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if named.is_empty() {
            return Ok(vec![self.mount.clone()]);
        }
        let folders = named
            .iter()
            .map(|named| Ok(self.folder(named)?.canonicalize()?));
        let mut folders: Vec<PathBuf> = folders.collect::<Result<_>>()?;
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(folders)
    }

    fn folder(&self, named: &Path) -> Result<PathBuf> {
        let is_cgroup = |folder: &Path| folder.join("cgroup.controllers").exists();
        let below_mount = self.mount.join(named.strip_prefix("/").unwrap_or(named));
        match [named.to_owned(), below_mount]
            .into_iter()
            .find(|folder| is_cgroup(folder))
        {
            Some(folder) => Ok(folder),
            None if named.exists() => bail!("{} is not a cgroup v2 folder", named.display()),
            None => bail!(
                "there is no cgroup {} under {}",
                named.display(),
                self.mount.display()
            ),
        }
    }

    /// The folder of a path as `/proc/PID/cgroup` gives it.
    pub fn folder_at(&self, path: &str) -> PathBuf {
        self.mount.join(path.trim_start_matches('/'))
    }

    /// The path of cgroup `id`, if process `pid` is still there to ask.
    pub fn path_of_process(&self, pid: u32, id: u64) -> Option<String> {
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let path = listed.lines().find_map(|line| line.strip_prefix("0::/"))?;
        // A cgroup's id is its folder's inode number.
        (fs::metadata(self.mount.join(path)).ok()?.ino() == id).then(|| format!("/{path}"))
    }

    /// The path of every cgroup, by its id.
    pub fn walk(&self) -> HashMap<u64, String> {
        let mut paths = HashMap::default();
        let root = fs::metadata(&self.mount).map(|root| (PathBuf::new(), root.ino()));
        let mut folders = Vec::from_iter(root);
        while let Some((folder, id)) = folders.pop() {
            paths.insert(id, format!("/{}", folder.display()));
            let entries = fs::read_dir(self.mount.join(&folder))
                .into_iter()
                .flatten()
                .flatten();
            let children =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(children.map(|entry| (folder.join(entry.file_name()), entry.ino())));
        }
        paths
    }
}

/// Folders, as a message names them.
pub fn list(folders: &[PathBuf]) -> String {
    let folders: Vec<_> = folders.iter().map(|path| path.to_string_lossy()).collect();
    folders.join(", ")
}

/// The innermost systemd service or scope in a cgroup path.
pub fn unit(path: &str) -> Option<&str> {
    path.rsplit('/')
        .find(|part| part.ends_with(".service") || part.ends_with(".scope"))
}

/// The id of the innermost container in a cgroup path.
pub fn container(path: &str) -> Option<&str> {
    path.rsplit(|letter: char| !letter.is_ascii_hexdigit())
        .find(|digits| digits.len() == CONTAINER_ID_LEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_are_read_from_paths_as_runtimes_write_them() {
        let id = "0123456789abcdef".repeat(4);
        let docker = format!("/system.slice/docker-{id}.scope");
        let kubelet = format!("/kubepods/burstable/pod6f1c3a2e-0d5b-4c1e-9a7f-3b2d1e0c9f8a/{id}");
        assert_eq!(container(&docker), Some(id.as_str()));
        assert_eq!(container(&kubelet), Some(id.as_str()));
        assert_eq!(unit(&kubelet), None);

        let service = "/system.slice/nginx.service/workers";
        assert_eq!(
            (unit(service), container(service)),
            (Some("nginx.service"), None)
        );
    }
}
