//! `cargo xtask test`: every test, built as the user. Only the live ones run as root.

use anyhow::Result;

use crate::{package, packages, receivers, shell, vm};

/// The tests in this module load the probe and make network namespaces.
const LIVE_MODULE: &str = "as_root::";

/// With `all`, the slow suites run too.
pub fn run(all: bool) -> Result<()> {
    let has_root = shell::can_be_root();
    if has_root {
        packages::install_missing(
            &[packages::TESTBED, packages::EXPERIMENTS, packages::TESTS].concat(),
        )?;
        receivers::install()?;
    }
    shell::build_workspace()?;
    // Every command names the whole workspace, so that cargo builds each dependency once.
    let test = || shell::cargo(&["test", "--locked", "--workspace"]);
    shell::run(test().args(["--", "--skip", LIVE_MODULE]))?;

    let mut live = test();
    if has_root && !shell::is_root() {
        live.args([
            "--config",
            r#"target.'cfg(unix)'.runner = "sudo --preserve-env=CI""#,
        ]);
    }
    // Live tests time real traffic, so they take turns.
    shell::run(live.args(["--test", "live", "--", "--test-threads=1"]))?;
    if all {
        package::run_live_tests("as_root::crashes::a_hundred_kills", &[])?;
        vm::run(&[])?;
        vm::run(&["in_containers::"])?;
        // After the containers' tests, which leave only the agent's package.
        package::run(&[package::AGENT, package::MODELER], true)?;

        packages::install_missing(&[("java", "default-jre-headless")])?;
        shell::run(test().args(["--test", "cli", "--", "--ignored"]))?;
    }
    Ok(())
}
