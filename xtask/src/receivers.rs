//! What the tests of `--otlp` send to, in `target/receivers`.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use crate::shell;

const PROTOBUFS: &str = "opentelemetry-proto==1.46.2";

/// Debian builds Prometheus without its OTLP receiver. VictoriaMetrics has one that names series by Prometheus's rules, though not
/// Debian 12's. This unpacks Debian 13's from the machine's own mirror, and leaves apt's lists as they were.
const VICTORIA_METRICS: &str = r#"
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
rm -rf apt && mkdir -p apt/lists/partial && cd apt
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > sources.list
get() {
    apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Acquire::Languages=none "$@"
}
get update && get download victoria-metrics/trixie && dpkg -x victoria-metrics_*.deb .
mv usr/bin/victoria-metrics .. && cd .. && rm -rf apt
"#;

pub fn install() -> Result<()> {
    let folder = shell::target_dir().join("receivers");
    fs::create_dir_all(&folder)?;
    if !folder.join("victoria-metrics").exists() {
        shell::run(
            Command::new("sh")
                .args(["-ec", VICTORIA_METRICS])
                .current_dir(&folder),
        )
        .with_context(|| {
            format!(
                "cannot get victoria-metrics: put one in {}",
                folder.display()
            )
        })?;
    }
    if !folder.join("python/installed").exists() {
        let install = r#"python3 -m venv python && python/bin/pip install --quiet "$0" && touch python/installed"#;
        shell::run(
            Command::new("sh")
                .args(["-ec", install, PROTOBUFS])
                .current_dir(&folder),
        )?;
    }
    Ok(())
}
