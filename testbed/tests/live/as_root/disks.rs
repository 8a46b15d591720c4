//! A real file system that fills up, and one that stops answering.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use narrows_testbed::{agent::Agent, programs};

use crate::rig::{METRICS_PORT, Rig, agent_program, narrows, wait_for};

/// Holds a small ext4 in a mount namespace of its own. When its input closes, as it
/// does however the test ends, it thaws the file system, and the mount goes with it.
const HOLDER: &str = r#"
trap '' HUP INT TERM
truncate -s 16M "$1.img" && mkfs.ext4 -q -m 0 "$1.img" && mkdir "$1" && mount -o loop "$1.img" "$1" || exit
exec 3< "$1"
echo mounted
read -r _
fsfreeze --unfreeze /proc/self/fd/3 2> /dev/null
"#;

const LOST_ROWS: &str = r#"narrows_agent_lost_total{what="rows""#;
const MAX_BACKLOG: f64 = 65_536.0;

struct SmallDisk {
    holder: Child,
    mount: PathBuf,
}

impl SmallDisk {
    fn new(rig: &Rig) -> Self {
        let mount = rig.path("disk");
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--mount", "sh", "-c", HOLDER, "sh"])
            .arg(&mount);
        unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut holder = unshare.spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "mounted");
        Self { holder, mount }
    }

    /// The mount, as seen from outside its namespace.
    fn reach(&self) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.holder.id()));
        root.join(self.mount.strip_prefix("/").unwrap())
    }

    fn agent(&self, rig: &Rig) -> Agent {
        let mut nsenter = rig.beside_server("nsenter");
        nsenter
            .arg(format!("--mount=/proc/{}/ns/mnt", self.holder.id()))
            .arg(agent_program());
        let options = ["--max-backlog", "64KiB", "--rotate-every", "2s"];
        rig.serving_agent(nsenter, &self.mount.join("records"), &options)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.holder.wait().ok();
    }
}

/// Breaks the disk under a running agent until rows are lost, then mends it.
fn survive(cause: &str, mut set_broken: impl FnMut(&Path, bool)) {
    let rig = rig!();
    let disk = SmallDisk::new(&rig);
    rig.nginx();
    let agent = disk.agent(&rig);
    let health = || rig.get(METRICS_PORT, "/healthz").unwrap();
    let load = rig.steady(200, 100);
    wait_for("rows", || rig.metric("narrows_agent_rows_total") > 500.0);
    assert_eq!(health().0, 200);

    set_broken(&disk.reach(), true);
    wait_for("a loss", || rig.metric(LOST_ROWS) > 0.0);
    let (resident_kib, lost) = (agent.resident_kib().unwrap(), rig.metric(LOST_ROWS));
    wait_for("more loss, and ill health", || {
        rig.metric(LOST_ROWS) > lost + 500.0 && health().1.contains(cause)
    });
    assert_eq!(health().0, 503);
    assert!(rig.metric("narrows_agent_backlog_bytes") <= MAX_BACKLOG);
    assert!(agent.resident_kib().unwrap() <= resident_kib + 1_024);

    set_broken(&disk.reach(), false);
    wait_for("health", || {
        health().0 == 200 && rig.metric("narrows_agent_backlog_bytes") < 1e4
    });
    let (lost, mended_at) = (rig.metric(LOST_ROWS) as usize, rig.answered().len());
    wait_for("more requests", || rig.answered().len() > mended_at + 100);
    drop(load);
    let said = agent.stop().unwrap();
    for words in [cause, "again", &format!("lost {lost} rows")] {
        assert!(said.contains(words), "{said}");
    }

    // Every row that the agent made is in a file or was counted, and no file is damaged.
    let (records, out) = (disk.reach().join("records"), rig.path("rows.jsonl"));
    let export = narrows()
        .arg("export")
        .arg(records)
        .arg("-o")
        .arg(&out)
        .output()
        .unwrap();
    let warnings = String::from_utf8(export.stderr).unwrap();
    assert!(
        warnings.contains(&format!("lost {lost} rows")) && !warnings.contains("skipped"),
        "{warnings}"
    );
    let rows = fs::read_to_string(out).unwrap();
    assert!(
        said.contains(&format!("stopped: {} rows", rows.lines().count() + lost)),
        "{said}"
    );
    assert!(rows.contains(&format!(r#""request_bytes":{},"#, 1_000 + mended_at + 50)));
}

#[test]
fn on_a_full_disk_the_agent_counts_what_it_drops_and_recovers() {
    survive("No space left", |disk, is_full| match is_full {
        true => {
            // ext4 gives back some of what it had reserved once it has written.
            let mut filler = fs::File::create(disk.join("filler")).unwrap();
            for _ in 0..3 {
                while filler.write_all(&[1; 1_024]).is_ok() {}
                filler.sync_all().unwrap();
            }
        }
        false => fs::remove_file(disk.join("filler")).unwrap(),
    });
}

#[test]
fn on_a_stalled_disk_the_agent_counts_what_it_drops_and_recovers() {
    survive("stalled", |disk, is_stalled| {
        let action = if is_stalled { "--freeze" } else { "--unfreeze" };
        programs::output(Command::new("fsfreeze").arg(action).arg(disk)).unwrap();
    });
}
