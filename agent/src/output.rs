//! Standard output, whose reader may go away.

use std::io::{self, Write};

use anyhow::{Context, Result};

/// Says whether anyone is still reading.
pub fn print(text: impl AsRef<[u8]>) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot print"),
    }
}
