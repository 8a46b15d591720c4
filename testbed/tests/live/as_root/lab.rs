//! A lab leaves nothing behind, and does not mind another.

use std::{fs, path::Path, process::Command, thread};

use narrows_testbed::programs;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::http;
use crate::rig::{eventually, sizes, wait_for};

#[test]
fn an_interrupted_or_killed_testbed_is_cleaned_up() {
    let rig = rig!();
    let mount = rig.lab.cgroup().path().ancestors().nth(2).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let temporary = rig.path(signal.as_str());
        fs::create_dir(&temporary).unwrap();
        let mut testbed = Command::new(programs::sibling("narrows-testbed").unwrap());
        let mut testbed = testbed
            .arg("record")
            .arg(rig.path("records"))
            .env("TMPDIR", &temporary)
            .spawn()
            .unwrap();
        let scratch = eventually("the lab", || {
            Some(fs::read_dir(&temporary).ok()?.next()?.ok()?.path())
        });
        let cgroup = mount.join(scratch.file_name().unwrap());
        let nginx = eventually("nginx", || {
            fs::read_to_string(scratch.join("nginx-web2/nginx.pid"))
                .ok()
                .filter(|pid| !pid.is_empty())
        });

        kill(Pid::from_raw(testbed.id() as i32), signal).unwrap();
        testbed.wait().unwrap();
        wait_for("the clean-up", || !cgroup.exists() && !scratch.exists());
        assert!(
            !Path::new("/proc")
                .join(nginx.trim())
                .join("ns/net")
                .exists()
        );
    }
}

#[test]
fn two_labs_with_equal_addresses_run_at_once_and_see_only_their_own_traffic() {
    let rigs = [rig!(), rig!()];
    let agents = rigs.each_ref().map(|rig| {
        http::serve_files(rig);
        rig.agent(&[])
    });
    let fetched = thread::scope(|scope| {
        let fetches = rigs
            .each_ref()
            .map(|rig| scope.spawn(|| http::fetch_all(rig, &rig.address(), &[])));
        fetches.map(|fetch| fetch.join().unwrap())
    });
    for ((rig, agent), expected) in rigs.iter().zip(agents).zip(fetched) {
        assert_eq!(sizes(&rig.finish(agent)[0]), expected);
    }
}
