//! The `narrows` command, as a user runs it.

#![allow(clippy::unwrap_used)]

mod browser;
mod causal;
mod causes;
mod compare;
mod digests;
mod endpoints;
mod explain;
mod latency;
mod manners;
mod manual;
mod model;
mod prometheus;
mod recordings;
mod refusals;
mod report;
mod report_values;
#[path = "../../examples/fleet/resample.rs"]
mod resample;
mod scale;
mod services;
mod spans;
mod sql;
mod tables;
mod tiers;
mod traffic;
mod whatif;

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256Plus;
use serde_json::{Value, json};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/recordings/demo");

/// The servers' rows from `cargo xtask experiment services --only links-threads`.
const STACK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/recordings/stack");

const CAPTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../telemetry/tests/data/curl.pcap"
);

/// Says, past the test runner's capture, that a test cannot run. In CI that fails it.
fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("SKIPPED: {why}\n").as_bytes(),
    )
    .unwrap();
    None
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a folder `fleet`, resampled from the recording.
    fn with_fleet(hosts: usize, rpcs: usize, has_both_ends: bool) -> Self {
        let folder = Self::new();
        let fleet = resample::Fleet {
            hosts,
            rpcs,
            has_both_ends,
        };
        fleet
            .write(Path::new(RECORDING), &folder.path("fleet"))
            .unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// What `narrows export` makes of an input and its options.
    fn rows(&self, input: &str) -> Vec<Value> {
        self.run(&format!("export {input} -o rows.jsonl"));
        let text = self.read("rows.jsonl");
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn command(&self, line: &str) -> Command {
        let words = line
            .split(' ')
            .map(|word| if word == "RECORDING" { RECORDING } else { word });
        let mut command = Command::new(env!("CARGO_BIN_EXE_narrows"));
        command.args(words).current_dir(self.0.path());
        command
    }

    /// Gives the exit status, and what was printed on each stream.
    fn try_run(&self, line: &str) -> (i32, String, String) {
        let output = self.command(line).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        (
            output.status.code().unwrap(),
            text(output.stdout),
            text(output.stderr),
        )
    }

    fn run(&self, line: &str) -> String {
        let (status, output, errors) = self.try_run(line);
        assert_eq!(status, 0, "{errors}");
        output
    }
}

/// A planted group: its host, its share, and its median latency and rate.
type Group<'a> = (&'a str, f64, f64, f64);

const FAST: Group<'_> = ("s1", 0.7, 2_000.0, 900.0);
const SLOW: Group<'_> = ("s2", 0.3, 40_000.0, 60.0);

/// 3,000 rows, one every 10 ms. Latency also drifts slowly, as on a real host.
fn table(seed: u64, groups: &[Group<'_>]) -> String {
    let mut rng = Xoshiro256Plus::seed_from_u64(seed);
    let mut text = "start,host,latency_us,rate,cwnd\n".to_owned();
    let mut drift = 0.0;
    for row in 0..3_000 {
        let mut left = rng.gen_range(0.0..groups.iter().map(|group| group.1).sum());
        let is_chosen = |group: &&Group<'_>| {
            left -= group.1;
            left < 0.0
        };
        let &(host, _, latency, rate) = groups.iter().find(is_chosen).unwrap();
        let mut noise = |size: f64| size * rng.sample::<f64, _>(StandardNormal);
        drift = 0.99 * drift + noise(0.01);
        let [latency, rate, cwnd] = [
            latency * (drift + noise(0.2)).exp(),
            rate * noise(0.1).exp(),
            40.0 + noise(4.0),
        ];
        let (seconds, centis) = (row / 100, row % 100);
        writeln!(text, "2026-03-01T12:{seed:02}:{seconds:02}.{centis:02}Z,{host},{latency:.2},{rate:.2},{cwnd:.2}").unwrap();
    }
    text
}

fn shares(model: &Value) -> Vec<f64> {
    model["blobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|blob| blob["share"].as_f64().unwrap())
        .collect()
}
