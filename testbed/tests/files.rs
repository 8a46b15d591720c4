//! Experiment files, as `--check` reads them. These need no root.

#![allow(clippy::unwrap_used)]

use std::{fs, process::Command};

const SOUND: &str = r#"seconds = 5

[topology]
hosts = 4

[[workload]]
sizes = "facebook-web"
connections = 2

[[cause]]
on = "s1-2"
plant.think = { ms = 10 }

[[run]]
name = "more"
set = { workload.0.connections = 5 }
"#;

/// What it printed on both streams.
fn check(text: &str, table: &str, options: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine.toml"), text).unwrap();
    fs::write(folder.path().join("sizes.csv"), table).unwrap();
    let mut testbed = Command::new(env!("CARGO_BIN_EXE_narrows-testbed"));
    let output = testbed
        .current_dir(&folder)
        .args(["experiment", "mine.toml", "--check"])
        .args(options)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn each_mistake_is_reported_with_its_line() {
    assert_eq!(check(SOUND, "", &[]), "mine.toml has no mistakes.\n");
    for (right, wrong, expected) in [
        ("seconds = 5", "seconds = = 5", "line 1: "),
        (
            "seconds = 5",
            "seconds = 0",
            "line 1: expected a whole number from 1 to 3600",
        ),
        ("hosts = 4", "host = 4", "line 4: unknown field `host`"),
        (
            "facebook-web",
            "facebook",
            "line 7: unknown variant `facebook`",
        ),
        (
            "connections = 2",
            "fan_out = 5",
            "line 8: there are only 4 servers",
        ),
        ("s1-2", "s1-5", "line 11: \"s5\" is not one of s1 to s4"),
        ("s1-2", "c1", "line 11: \"c1\" is not one of s1 to s4"),
        (
            "think =",
            "thinking =",
            "line 12: unknown variant `thinking`",
        ),
        ("ms = 10", "ms = -10", "line 12: expected a number from"),
        (
            "plant.think",
            "runs = ['less']\nplant.think",
            "line 12: no run is called less",
        ),
        (
            "{ ms = 10 }",
            "{ ms = 10 }\n[[cause]]\non = 'c1'\nplant.slow-reader.ms = 1\npercent = 5",
            "line 16: all pauses between s1 and c1",
        ),
        (
            "{ ms = 10 }",
            "{ ms = 10 }\n[[finding]]\nclaim = ''\nagrees = [1, 1]\nmeasure.apart.run = 'more'",
            "line 16: a fleet takes three runs",
        ),
        ("\"more\"", "\"../more\"", "line 15: expected a name"),
        (
            "connections = 5",
            "connections = 'five'",
            "line 16: invalid type",
        ),
        (
            "workload.0",
            "workload.1",
            "line 16: nothing here is called `1`",
        ),
    ] {
        let printed = check(&SOUND.replace(right, wrong), "", &[]);
        assert!(
            printed.contains(&format!("mine.toml, {expected}")),
            "{wrong}: {printed}"
        );
    }
}

#[test]
fn a_mistake_on_the_command_line_names_its_setting() {
    let printed = check(SOUND, "", &["--sweep", "topology.mbit=10,fast"]);
    assert!(
        printed.contains(r#"the setting "topology.mbit" = "fast": invalid type"#),
        "{printed}"
    );
}

#[test]
fn a_users_cdf_is_read_as_saved_or_refused_with_its_row() {
    let text = SOUND.replace("sizes = \"facebook-web\"", "cdf = \"sizes.csv\"");
    for (table, expected) in [
        (
            "Our sizes\n\nBytes;CDF\n100;20\n9000;100\n",
            "has no mistakes",
        ),
        ("bytes,cdf\n100,0.5\n50,1\n", "row 2 falls"),
        (
            "bytes,share\n100,0.5\n500,1\n",
            "sizes.csv as a CDF: it has no column `cdf`",
        ),
        ("bytes,cdf\n100,0.5\n1e12,1\n", "a reply has at most"),
    ] {
        let printed = check(&text, table, &[]);
        assert!(printed.contains(expected), "{table}: {printed}");
    }
}

#[test]
fn every_built_in_experiment_is_sound() {
    let listing = Command::new(env!("CARGO_BIN_EXE_narrows-testbed"))
        .arg("experiment")
        .output()
        .unwrap();
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/experiments")).unwrap();
    // The folder of incidents holds two sets, and the stack's programs serve two experiments.
    assert_eq!(
        String::from_utf8(listing.stdout).unwrap().lines().count(),
        files.count() + 2
    );
}
