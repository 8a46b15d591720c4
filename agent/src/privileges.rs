//! Gives up capabilities once the probe is attached. Its maps and links are open
//! descriptors, which need none.

use std::{env, path::Path};

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet, errors::CapsError};
use nix::{
    errno::Errno,
    unistd::{AccessFlags, eaccess},
};

/// The user who ran `sudo`, who will want to model the files without it.
pub fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name: &str| env::var(name).ok()?.parse().ok();
    let caller = id("SUDO_UID").zip(id("SUDO_GID"));
    caller.filter(|&(user, _)| user != 0)
}

/// Keeps only what writing in `folder` takes, which is nothing unless the folder or
/// the files are another user's. It acts on this thread and those that it starts.
pub fn shed(folder: Option<&Path>) -> Result<()> {
    keep_only(|| folder.map(needed_for).unwrap_or_default())
}

/// `wanted` is asked with no capability in effect.
pub fn keep_only(wanted: impl Fn() -> CapsHashSet) -> Result<()> {
    let shed = || -> Result<(), CapsError> {
        let held = caps::read(None, CapSet::Permitted)?;
        if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
            caps::clear(None, CapSet::Bounding)?;
        }
        caps::clear(None, CapSet::Effective)?;
        let kept = &wanted() & &held;
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Permitted, &kept)?;
        caps::set(None, CapSet::Effective, &kept)
    };
    shed().context("cannot give up capabilities")?;
    nix::sys::prctl::set_no_new_privs().context("cannot give up gaining privileges")
}

fn needed_for(folder: &Path) -> CapsHashSet {
    let all = AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK;
    if sudo_caller().is_some() {
        [Capability::CAP_CHOWN, Capability::CAP_DAC_OVERRIDE].into()
    } else if eaccess(folder, all) == Err(Errno::EACCES) {
        [Capability::CAP_DAC_OVERRIDE].into()
    } else {
        CapsHashSet::new()
    }
}
