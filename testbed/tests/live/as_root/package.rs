//! `cargo xtask package --test`: the .debs, installed on a throwaway copy of this machine.

use std::{fs, path::PathBuf, process::Command};

use narrows_testbed::{agent::Agent, programs};

use crate::rig::{Rig, agent_program, files};

/// Lays a layer of memory over `/`, installs the packages in `$2` there, and runs the rest
/// of its arguments there. All of it goes with the mount namespace.
const INSTALL: &str = r#"
set -e
layer="$1/layer" root="$1/layer/root"
mkdir -p "$layer" && mount -t tmpfs none "$layer" && mkdir "$layer/upper" "$layer/work" "$root"
mount -t overlay -o "lowerdir=/,upperdir=$layer/upper,workdir=$layer/work" none "$root"
mount --rbind /sys "$root/sys" && mount -t proc none "$root/proc" && mount -t tmpfs none "$root/run"
mount -t tmpfs -o mode=755 none "$root/dev" && cp -a /dev/null /dev/zero /dev/random /dev/urandom "$root/dev"
mkdir -p "$root/var/lib/narrows" "$1/records" && mount --bind "$1/records" "$root/var/lib/narrows"
cp "$2"/*.deb "$root/run"
shift 2
cd "$root" && pivot_root . mnt && umount -l /mnt
dpkg --no-triggers --force-unsafe-io --path-include='*' --install /run/*.deb > /dev/null
exec "$@"
"#;

fn installed(rig: &Rig, namespaces: &[&str], script: &str) -> Command {
    let folder: PathBuf = agent_program().ancestors().nth(2).unwrap().join("package");
    let mut unshare = rig.lab.tool("unshare");
    unshare
        .arg("--mount")
        .args(namespaces)
        .args(["sh", "-c", INSTALL, "sh"]);
    unshare.arg(rig.lab.scratch()).arg(folder);
    unshare
        .args(["sh", "-ec", script, "sh"])
        .env_remove("SUDO_UID");
    unshare
}

#[test]
#[ignore = "run by `cargo xtask package --test`"]
fn the_deb_installs_a_sound_unit_that_it_does_not_enable() {
    let checks = r#"
        systemd-analyze verify narrows-agent.service 2>&1
        systemd-analyze security --offline=true --threshold=25 narrows-agent.service > /dev/null
        systemctl is-enabled narrows-agent.service || true
        id -un narrows
        zcat /usr/share/man/man1/narrows-agent-run.1.gz | grep -c -m 1 'max\\-disk'
        ldd /usr/bin/narrows-agent 2>&1 | grep -cE 'statically linked|not a dynamic'
        dpkg --no-triggers --purge narrows-agent > /dev/null
        test ! -e /etc/narrows && test ! -e /usr/bin/narrows-agent
    "#;
    let said = programs::output(&mut installed(&rig!(), &[], checks)).unwrap();
    assert_eq!(said, "disabled\nnarrows\n1\n1\n");
}

#[test]
#[ignore = "run by `cargo xtask package --test`"]
fn the_installed_agent_records_with_its_units_user_capabilities_and_settings() {
    let rig = rig!();
    rig.nginx();
    // The testbed adds `run` and the cgroup to watch.
    let start = r#"
        setting() { sed -n "s/^$1=//p" /usr/lib/systemd/system/narrows-agent.service; }
        user=$(setting User) granted=-all$(setting AmbientCapabilities | sed 's/ *CAP_/,+/g' | tr A-Z a-z)
        chown "$user:" /var/lib/narrows
        exec setpriv --reuid="$user" --regid="$user" --clear-groups \
            --bounding-set="$granted" --inh-caps="$granted" --ambient-caps="$granted" $(setting ExecStart) "$2" "$3"
    "#;
    let agent = Agent::start_as(
        installed(&rig, &[], start),
        rig.lab.cgroup(),
        "".as_ref(),
        &[],
    )
    .unwrap();
    rig.curl(&rig.address(), "absent");
    let [servers, clients] = rig.finish(agent);
    assert_eq!(
        (servers[0].text("process"), clients[0].text("user")),
        ("nginx", "root")
    );
    assert_eq!(files(&rig.path("records"), "digests").len(), 1);
}

#[test]
#[ignore = "run by `cargo xtask package --test`"]
fn the_two_packages_alone_record_and_model() {
    let rig = rig!();
    rig.nginx();
    let start = installed(
        &rig,
        &[],
        r#"exec env -i /usr/bin/narrows-agent "$1" "$2" "$3" --out /var/lib/narrows"#,
    );
    let agent = Agent::start_as(start, rig.lab.cgroup(), "".as_ref(), &[]).unwrap();
    rig.curl(&rig.address(), "absent?[1-200]");
    agent.stop().unwrap();
    let checks = r#"
        env -i /usr/bin/narrows model /var/lib/narrows -o /run/model | grep -c -m 1 '^200 RPCs'
        grep -c -m 1 'nginx:80' /run/model/report.html
        zcat /usr/share/man/man1/narrows-model.1.gz | grep -c -m 1 'where'
        grep -c -m 1 whatif /usr/share/bash-completion/completions/narrows
        ldd /usr/bin/narrows 2>&1 | grep -cE 'statically linked|not a dynamic'
        dpkg --no-triggers --purge narrows > /dev/null
        test ! -e /usr/bin/narrows
    "#;
    assert_eq!(
        programs::output(&mut installed(&rig, &[], checks)).unwrap(),
        "1\n".repeat(5)
    );
}

/// The unit watches a whole host, and systemd is no guest to have on a real one.
#[test]
#[ignore = "run by `cargo xtask vm-test under_systemd`"]
fn under_systemd_the_unit_records_within_its_sandbox() {
    assert!(
        std::env::var_os("NARROWS_IN_VM").is_some(),
        "this test boots systemd, so it runs only in the VM"
    );
    let rig = rig!();
    let boot = r#"
        cd /etc/systemd/system
        printf '[Unit]\nDefaultDependencies=no\n' | tee sysinit.target > basic.target
        for unit in sysinit basic; do
            for wanted in $(ls /lib/systemd/system/$unit.target.wants $unit.target.wants 2> /dev/null | grep -v :); do
                [ -e "$wanted" ] || ln -s /dev/null "$wanted"
            done
        done
        echo 'listen = "127.0.0.1:9464"' >> /etc/narrows/agent.toml
        mkdir narrows-agent.service.d
        printf '[Service]\nStandardOutput=append:/var/lib/narrows/log\n' > narrows-agent.service.d/log.conf
        printf '%s\n' '[Unit]' 'Wants=narrows-agent.service' 'After=narrows-agent.service' \
            'SuccessAction=exit' 'FailureAction=exit' '[Service]' 'Type=oneshot' 'TimeoutStartSec=120' \
            'ExecStart=curl -sf --retry 100 --retry-delay 1 --retry-all-errors http://127.0.0.1:9464/healthz' > ask.service
        mknod /dev/console c 5 1; mknod /dev/full c 1 7; mknod /dev/tty c 5 0; mknod /dev/ptmx c 5 2
        container=narrows exec /lib/systemd/systemd --unit=ask.service --log-target=console --default-standard-output=null
    "#;
    let namespaces = ["--pid", "--fork", "--net", "--uts", "--ipc"];
    let output = installed(&rig, &namespaces, boot).output().unwrap();
    let log = fs::read_to_string(rig.path("records/log")).unwrap_or_default();
    assert!(
        log.contains("ready") && log.contains("stopped"),
        "{log}{output:?}"
    );
    let rows = rig.export(&[&rig.path("records")], &[]);
    let answered = rows
        .iter()
        .find(|row| row.text("role") == "server" && row.int("response_bytes") > 0)
        .unwrap();
    assert_eq!(
        [answered.text("unit"), answered.text("user")],
        ["narrows-agent.service", "narrows"]
    );
}
