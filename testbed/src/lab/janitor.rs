//! Cleans up after a lab however its owner ends, SIGKILL included.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// Waits for its input to close, which the kernel does when the owner dies.
/// Then it ends the processes in the lab's cgroup, and removes the cgroup and
/// the scratch folder.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
for _ in $(seq 200); do
    [ -d "$1" ] || break
    echo 1 > "$1/cgroup.kill"
    find "$1" -depth -type d -exec rmdir {} + || sleep 0.05
done
rm -rf -- "$2"
"#;

pub struct Janitor(Child);

impl Janitor {
    pub fn start(cgroup: &Path, scratch: &Path) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", SCRIPT, "narrows-janitor"])
            .args([cgroup, scratch]);
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Its own process group keeps Ctrl-C from reaching it before its trap is set.
        Ok(Self(
            shell.process_group(0).spawn().context("cannot start sh")?,
        ))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.0.wait().ok();
    }
}
