//! A host that cannot record gets one clear message.

use std::process::Command;

use narrows_testbed::programs;

use crate::rig::Rig;

/// Runs the agent under `wrapper`, and gives its output, which must tell of a failure.
fn refusal(rig: &Rig, wrapper: &[&str], arguments: &[&str]) -> String {
    let mut command = Command::new(wrapper[0]);
    command
        .args(&wrapper[1..])
        .arg(programs::sibling("narrows-agent").unwrap());
    let output = command
        .args(arguments)
        .arg("--cgroup")
        .arg(rig.lab.cgroup().path())
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(1), 1),
        "{error}"
    );
    error + &String::from_utf8(output.stdout).unwrap()
}

#[test]
fn without_privileges_or_btf_both_commands_say_how_to_mend_it() {
    let rig = rig!();
    let out = rig.path("records");
    let powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    let without_btf = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"",
        "sh",
    ];
    for (wrapper, remedy) in [
        (&powerless[..], "run as root"),
        (&without_btf, "CONFIG_DEBUG_INFO_BTF"),
    ] {
        for arguments in [
            &["doctor"][..],
            &["run", "--duration", "1s", "--out", out.to_str().unwrap()],
        ] {
            let said = refusal(&rig, wrapper, arguments);
            assert!(said.contains(remedy), "{said}");
        }
    }
    assert!(!out.exists());
}

#[test]
fn an_unwritable_folder_is_named() {
    let said = refusal(
        &rig!(),
        &["env"],
        &["run", "--duration", "1s", "--out", "/proc/records"],
    );
    assert!(
        said.contains("cannot write to the folder /proc/records"),
        "{said}"
    );
}
