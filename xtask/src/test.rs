//! `cargo xtask test`: every test, built as the user. Only the live ones run as root.

use anyhow::Result;

use crate::{packages, shell};

/// Its tests load the probe and make network namespaces.
const LIVE_PACKAGE: &str = "narrows-testbed";

/// With `all`, the slow suites run too: they are marked `#[ignore]`.
pub fn run(all: bool) -> Result<()> {
    let has_root = shell::can_be_root();
    if has_root {
        packages::install_missing(&[packages::TESTBED, packages::TESTS].concat())?;
    }
    shell::build_workspace()?;
    let slow: &[&str] = if all { &["--include-ignored"] } else { &[] };
    shell::run(
        shell::cargo(&[
            "test",
            "--locked",
            "--workspace",
            "--exclude",
            LIVE_PACKAGE,
            "--",
        ])
        .args(slow),
    )?;

    // Live tests time real traffic, so they take turns.
    let mut live = shell::cargo(&["test", "--locked", "--package", LIVE_PACKAGE]);
    if has_root && !shell::is_root() {
        live.args([
            "--config",
            r#"target.'cfg(unix)'.runner = "sudo --preserve-env=CI""#,
        ]);
    }
    shell::run(live.args(["--", "--test-threads=1"]).args(slow))
}
