//! The image under real runtimes, with what the DaemonSet grants it. It watches a whole host, so only a VM will do.

use std::fs;

use crate::rig::{Rig, agent_program};

/// Gives each end's `container_name` and `pod`, once `containers.py` has had one container ask another five times.
fn names(rig: &Rig, runtime: &str) -> [[String; 2]; 2] {
    assert!(
        std::env::var_os("NARROWS_IN_VM").is_some(),
        "this test watches a whole host, so it runs only in the VM"
    );
    let mut python = rig.lab.tool("unshare");
    python.args([
        "--mount",
        "/usr/bin/python3",
        "-c",
        include_str!("containers.py"),
        runtime,
    ]);
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy"));
    python.arg(agent_program().ancestors().nth(2).unwrap().join("package"));
    python.args([
        rig.server().namespace_path(),
        rig.client().namespace_path(),
        rig.address(),
    ]);
    assert!(
        python
            .current_dir(rig.lab.scratch())
            .status()
            .unwrap()
            .success()
    );

    let read = |name: &str| fs::read_to_string(rig.path(name)).unwrap();
    assert!(!read("doctor").contains("WARN"), "{}", read("doctor"));
    assert!(
        read("doctor-without-mounts").contains("WARN  scope"),
        "{}",
        read("doctor-without-mounts")
    );
    let rows = rig.export(&[&rig.path("records")], &["--where=server_port=8080"]);
    ["server", "client"].map(|role| {
        let own = Vec::from_iter(
            rows.iter()
                .filter(|row| row.text("role") == role && row.text("outcome") == "complete"),
        );
        assert_eq!(own.len(), 5, "{}", read("log"));
        let named = own.iter().map(|row| {
            ["container", "container_name", "pod", "user"]
                .map(|name| row.0[name].as_str().unwrap_or("-").to_owned())
        });
        let mut named = Vec::from_iter(named);
        named.dedup();
        let [[id, name, pod, user]] = &named[..] else {
            panic!("{named:?}")
        };
        assert!(read(role).starts_with(id), "{id}");
        assert_eq!(user, "0");
        [name.clone(), pod.clone()]
    })
}

#[test]
#[ignore = "run by `cargo xtask vm-test in_containers`"]
fn under_podman_rows_name_both_containers() {
    assert_eq!(names(&rig!(), "podman"), [["server", "-"], ["client", "-"]]);
}

#[test]
#[ignore = "run by `cargo xtask vm-test in_containers`"]
fn under_containerd_rows_name_both_containers_and_their_pods() {
    assert_eq!(
        names(&rig!(), "containerd"),
        [["server", "server-0"], ["client", "client-0"]]
    );
}
