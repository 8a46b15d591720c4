//! Finds the project's other binaries, and runs programs to their end.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// A binary that was built along with the running one. A test's own binary is
/// one folder further down.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let own = env::current_exe()?;
    let folders = own.ancestors().skip(1).take(2);
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{name} has not been built: run `cargo build --workspace`"))
}

/// Runs `command`, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed ({}): {}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The same for one of the project's own programs, whose complaint needs no preamble.
pub fn complaining(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        complaint
            .rsplit("error: ")
            .next()
            .unwrap_or_default()
            .trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
