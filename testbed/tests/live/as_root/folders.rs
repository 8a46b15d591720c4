//! Rotation and retention, a shared folder, and a clock that jumps.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use narrows_telemetry::{digest, file};
use narrows_testbed::agent::Agent;

use crate::rig::{Rig, agent_program, files, wait_for};

const HOUR: Duration = Duration::from_secs(60 * 60);

/// A file of `host`'s that was last written `hours` ago.
fn plant(rig: &Rig, host: &str, extension: &str, hours: u32, kib: u64) -> PathBuf {
    fs::create_dir_all(rig.path("records")).unwrap();
    let path = rig.path(&format!(
        "records/{host}-20200101T000000Z-7-{hours}.{extension}"
    ));
    let signature = if extension == "digests" {
        digest::SIGNATURE
    } else {
        file::SIGNATURE
    };
    fs::write(&path, signature).unwrap();
    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(kib << 10)
        .unwrap();
    age(&path, hours);
    path
}

fn age(path: &Path, hours: u32) {
    File::open(path)
        .unwrap()
        .set_modified(SystemTime::now() - HOUR * hours)
        .unwrap();
}

#[test]
fn files_rotate_by_time_and_by_size_and_are_not_for_everyone() {
    let rig = rig!();
    rig.nginx();
    let limits = [("--rotate-every", "1s"), ("--rotate-size", "16KiB")];
    let agents = limits.map(|(limit, value)| {
        let options = ["--sample", "1", limit, value];
        Agent::start(&rig.lab, rig.lab.cgroup(), &rig.path(limit), &options).unwrap()
    });
    rig.steady(100, 4).0.wait().unwrap();
    for (agent, (limit, _)) in agents.into_iter().zip(limits) {
        agent.stop().unwrap();
        let (folder, made) = (rig.path(limit), files(&rig.path(limit), "rpcs"));
        assert!(made.len() >= 2, "{limit}: {made:?}");
        assert_eq!(rig.export(&[&folder], &[]).len(), 2 * 400);
        for path in made.iter().chain([&folder]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o027, 0);
        }
        assert!(
            made.iter()
                .all(|path| path.metadata().unwrap().len() <= 16 << 10)
        );
    }
}

#[test]
fn only_this_hosts_own_files_expire_and_digests_outlast_rows() {
    let rig = rig!();
    let days = |days: u32| 24 * days;
    let expired = [
        plant(&rig, "web", "rpcs", days(8), 1),
        plant(&rig, "web", "digests", days(91), 1),
    ];
    let impostor = plant(&rig, "web", "rpcs", days(300), 1);
    fs::write(&impostor, "someone's notes").unwrap();
    age(&impostor, days(300));
    let link = rig.path("records/web-20200101T000000Z-8-0.rpcs");
    let others = plant(&rig, "web-2", "rpcs", days(300), 1);
    symlink(&others, &link).unwrap();
    let kept = [
        plant(&rig, "web", "rpcs", days(6), 1),
        plant(&rig, "web", "digests", days(89), 1),
        plant(&rig, "web", "rpcs.keep", days(300), 1),
        impostor,
        link,
        others,
    ];
    rig.agent(&["--host", "web"]).stop().unwrap();
    assert!(expired.iter().all(|path| !path.exists()));
    assert!(kept.iter().all(|path| path.exists()));
}

#[test]
fn the_oldest_rows_go_first_when_space_is_short() {
    let rig = rig!();
    let planted = [
        ("digests", 10),
        ("rpcs", 4),
        ("rpcs", 3),
        ("rpcs", 2),
        ("rpcs", 1),
    ];
    let planted = planted.map(|(extension, hours)| plant(&rig, "web", extension, hours, 300));
    let others = plant(&rig, "db", "rpcs", 100, 5_000);
    rig.agent(&["--host", "web", "--max-disk", "1MiB"])
        .stop()
        .unwrap();
    assert_eq!(
        planted.map(|path| path.exists()),
        [true, false, false, true, true]
    );
    assert!(others.exists());
}

#[test]
fn agents_share_a_folder_unless_they_would_record_the_same_rpcs() {
    let rig = rig!();
    rig.nginx();
    let out = rig.path("records");
    let start = |cgroup, options: &[&str]| Agent::start(&rig.lab, cgroup, &out, options);
    let first = start(rig.server().cgroup(), &[]).unwrap();
    let refusal = start(rig.server().cgroup(), &[]).err().unwrap().to_string();
    assert!(
        refusal.contains("another agent is recording the same traffic"),
        "{refusal}"
    );

    // The second would remove the first's file as too old, were that not being written.
    wait_for("the first host record", || {
        let first = files(&out, "rpcs")
            .pop()
            .map(|path| fs::read(path).unwrap());
        first.is_some_and(|bytes| file::Reader::new(&bytes).unwrap().count() > 0)
    });
    let open_file = files(&out, "rpcs").remove(0);
    age(&open_file, 24 * 8);
    start(rig.client().cgroup(), &[]).unwrap().stop().unwrap();
    assert!(open_file.exists());

    let second = start(rig.client().cgroup(), &[]).unwrap();
    rig.curl(&rig.address(), "absent");
    second.stop().unwrap();
    assert_eq!(rig.finish(first).map(|rows| rows.len()), [1, 1]);
}

#[test]
fn a_folder_that_is_removed_is_made_again() {
    let rig = rig!();
    rig.nginx();
    let agent = rig.agent(&[]);
    wait_for("a file", || !files(&rig.path("records"), "rpcs").is_empty());
    fs::remove_dir_all(rig.path("records")).unwrap();
    rig.curl(&rig.address(), "absent");
    assert_eq!(rig.finish(agent).map(|rows| rows.len()), [1, 1]);
}

/// libfaketime moves the date for the agent alone.
#[test]
fn a_clock_step_moves_start_times_and_neither_durations_nor_the_age_of_files() {
    let rig = rig!();
    rig.nginx();
    let (offset, recent) = (rig.path("offset"), plant(&rig, "web", "digests", 1, 1));
    let set_clock = |text: &str| {
        fs::write(rig.path("next-offset"), text).unwrap();
        fs::rename(rig.path("next-offset"), &offset).unwrap();
    };
    set_clock("+0");
    let mut program = rig.beside_server("env");
    program
        .arg("LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1")
        .arg(agent_program());
    program.env("FAKETIME_TIMESTAMP_FILE", &offset);
    program.envs(
        [
            "FAKETIME_NO_CACHE",
            "FAKETIME_DONT_FAKE_MONOTONIC",
            "NO_FAKE_STAT",
        ]
        .map(|name| (name, "1")),
    );
    let agent = rig.serving_agent(program, &rig.path("records"), &["--host", "web"]);

    let mut load = rig.steady(50, 6);
    for (steps, offset) in [(1.0, "+400d"), (2.0, "-400d")] {
        let rows = rig.metric("narrows_agent_rows_total");
        wait_for("rows", || {
            rig.metric("narrows_agent_rows_total") > rows + 60.0
        });
        set_clock(offset);
        wait_for("the step", || {
            rig.metric("narrows_agent_clock_steps_total") == steps
        });
    }
    load.0.wait().unwrap();
    let said = agent.stop().unwrap();
    assert!(
        said.contains("stepped by 9600h") && said.contains("stepped by 19200h ago"),
        "{said}"
    );

    assert!(recent.exists());
    fs::remove_file(recent).unwrap();
    let rows = rig.export(&[&rig.path("records")], &[]);
    assert_eq!(rows.len(), 2 * 300);
    assert!(rows.iter().all(|row| row.int("duration_us") < 2_000_000));
    let mut years: Vec<&str> = rows.iter().map(|row| &row.text("start")[..4]).collect();
    years.dedup();
    assert_eq!(years.len(), 3, "{years:?}");
}
