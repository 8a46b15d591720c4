//! Cleans up however its owner ends, SIGKILL included.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// Collects commands until its input closes, which the kernel does when the
/// owner dies. Then it ends the processes in the cgroup, removes the cgroup and
/// the scratch folder, and runs the commands, last first. They are split at
/// spaces, and never evaluated.
const SCRIPT: &str = r#"
trap '' HUP INT TERM PIPE
set -f
undo=
while read -r line; do
    undo="$line
$undo"
done
for _ in $(seq 200); do
    [ -d "$1" ] || break
    echo 1 > "$1/cgroup.kill"
    find "$1" -depth -type d -exec rmdir {} + || sleep 0.05
done
rm -rf -- "$2"
printf %s "$undo" | while read -r line; do
    $line
done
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

    /// Has a command, whose words are separated by spaces, run at the end.
    pub fn afterwards(&self, line: &str) -> Result<()> {
        let mut input = self.0.stdin.as_ref().context("the janitor has no input")?;
        Ok(writeln!(input, "{line}")?)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.0.wait().ok();
    }
}
