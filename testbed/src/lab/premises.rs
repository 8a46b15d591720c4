//! A cgroup and a scratch folder, which go when their owner does.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Context, Result};

use super::{Cgroup, Janitor};

pub struct Premises {
    pub cgroup: Cgroup,
    pub scratch: PathBuf,
    pub janitor: Janitor,
}

impl Premises {
    pub fn new(parent: &Cgroup) -> Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("narrows-testbed-")
            .tempdir()?;
        // nginx's workers drop root, and must still reach their files.
        fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755))?;
        let path = parent
            .path()
            .join(scratch.path().file_name().unwrap_or_default());
        let janitor = Janitor::start(&path, scratch.path())?;
        Ok(Self {
            cgroup: Cgroup::create(path).context("the testbed needs root")?,
            scratch: scratch.keep(),
            janitor,
        })
    }
}
