//! A researcher's own experiment, in namespaces and over SSH.

use std::{
    fs,
    net::TcpStream,
    process::{Command, Stdio},
};

use narrows_testbed::{
    counters::{self, InterfaceSample},
    lab::{Link, Node},
    load::Answer,
    programs,
};

use crate::rig::{Rig, column, wait_for};

const SHAPED: &str = r#"
seconds = 2
offload = false
congestion_control = "cubic"
topology = { shape = "pairs", hosts = 1 }
workload = [{ smallest = 50_000, largest = 80_000 }]
cause = [{ on = "s1", plant.shaper = { mbit = 10 } }]

[[finding]]
claim = "The shaper is named."
measure.share = { of = { blob_constraint = "rate-limiter" } }
agrees = [0.9, 1]
required = true
"#;

fn experiment(rig: &Rig, mut testbed: Command, text: &str, options: &str) -> Command {
    fs::write(rig.path("mine.toml"), text).unwrap();
    testbed
        .current_dir(rig.lab.scratch())
        .args(["experiment", "mine.toml"])
        .args(options.split(' '));
    testbed
}

fn testbed() -> std::path::PathBuf {
    programs::sibling("narrows-testbed").unwrap()
}

#[test]
fn a_sweep_gives_each_value_its_records_truth_model_and_verdict() {
    let rig = rig!();
    let options = "-o out --set capture=true --sweep cause.0.plant.shaper.mbit=10,40";
    let printed = programs::output(&mut experiment(
        &rig,
        rig.lab.tool(testbed()),
        SHAPED,
        options,
    ))
    .unwrap();
    assert_eq!(printed.matches("Agrees").count(), 2, "{printed}");
    for mbit in [10.0, 40.0] {
        let run = rig.path(&format!("out/cause.0.plant.shaper.mbit={mbit}/main"));
        assert!(run.join("model/report.html").exists() && run.join("../verdict.json").exists());
        let asked: Vec<Answer> = counters::read(&run.join("truth/c1-requests.csv")).unwrap();
        for source in ["records", "captures"] {
            let rows = rig.export(&[&run.join(source)], &["--join"]);
            assert_eq!(
                column(&rows, "host"),
                vec![if source == "records" { "s1" } else { "s1.pcap" }; asked.len()]
            );
        }
        let sent: Vec<InterfaceSample> =
            counters::read(&run.join("truth/s1-interface.csv")).unwrap();
        let measured = 8e-6 * sent.last().unwrap().tx_bytes as f64 / 2.0;
        assert!(
            (0.6 * mbit..1.1 * mbit).contains(&measured),
            "{measured} for {mbit}"
        );
    }
}

#[test]
fn a_relay_delays_and_loses_what_it_is_told_to_under_a_users_trace() {
    let rig = rig!();
    let flows: String = (0..60)
        .map(|flow| format!("db;app;{};{}\n", 20_000 + flow, f64::from(flow) / 50.0))
        .collect();
    fs::write(
        rig.path("flows.csv"),
        format!("Src;Dst;Bytes;Start\n{flows}"),
    )
    .unwrap();
    let text = r#"
        topology = { shape = "pairs", hosts = 1 }
        workload = [{ trace = "flows.csv" }]
        cause = [{ on = "c1", plant.delay = { ms = 15 } }, { on = "c1", plant.loss = { percent = 5 } }]"#;
    programs::output(&mut experiment(
        &rig,
        rig.lab.tool(testbed()),
        text,
        "-o out",
    ))
    .unwrap();

    let mut asked: Vec<Answer> =
        counters::read(&rig.path("out/main/truth/c1-requests.csv")).unwrap();
    asked.sort_by_key(|answer| answer.bytes);
    assert!(asked.iter().map(|answer| answer.bytes).eq(20_000..20_060));
    assert!(asked.iter().all(|answer| answer.latency_us >= 15_000));
    let ports: Vec<InterfaceSample> =
        counters::read(&rig.path("out/main/truth/switches.csv")).unwrap();
    let port = ports.iter().rfind(|port| port.toward == "c1").unwrap();
    // About 900 packets, so three standard deviations are 2.2 points.
    let lost = port.relay_drops as f64 / port.tx_packets as f64;
    assert!((0.025..0.075).contains(&lost), "{port:?}");
}

/// Two machines that run sshd on one network, and have an experiment interface on another.
struct Cluster {
    rig: Rig,
    control: Link,
}

impl Cluster {
    fn new(mut rig: Rig) -> Self {
        let (management, control) = (
            rig.lab.switch("management").unwrap(),
            rig.lab.host("control").unwrap(),
        );
        let control = rig.lab.link(&control, &management).unwrap();
        let logins = [rig.server().clone(), rig.client().clone()]
            .map(|node| rig.lab.link(&node, &management).unwrap());
        rig.lab.route(None).unwrap();
        let (key, remote) = (rig.path("key"), rig.path("remote"));
        programs::output(
            Command::new("ssh-keygen")
                .args(["-qt", "ed25519", "-N", "", "-f"])
                .arg(&key),
        )
        .unwrap();
        fs::create_dir(&remote).unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let (key, remote) = (key.display(), remote.display());
        let settings = format!(
            "HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\nSetEnv TMPDIR={remote}\n"
        );
        fs::write(rig.path("sshd.conf"), settings).unwrap();

        let mut inventory = format!(
            "ssh_options = ['-F/dev/null', '-i{key}', '-oStrictHostKeyChecking=no', '-oUserKnownHostsFile=/dev/null', '-q']\n"
        );
        for ((name, data), login) in [("s1", &rig.server), ("c1", &rig.client)]
            .into_iter()
            .zip(&logins)
        {
            let mut sshd = login.near.node.command("/usr/sbin/sshd");
            let mut sshd = sshd.arg("-Df").arg(rig.path("sshd.conf")).spawn().unwrap();
            std::thread::spawn(move || sshd.wait());
            let connect = || Ok(TcpStream::connect((login.near.v4, 22))?);
            wait_for("sshd", || control.near.node.enter(connect).is_ok());
            inventory += &format!(
                "hosts.{name} = {{ ssh = 'root@{}', interface = '{}' }}\n",
                login.near.v4, data.near.interface
            );
        }
        fs::write(rig.path("inventory.toml"), inventory).unwrap();
        Self { rig, control }
    }

    fn experiment(&self, text: &str, options: &str) -> Command {
        let options = format!("--inventory inventory.toml {options}");
        experiment(
            &self.rig,
            self.control.near.node.command(testbed()),
            text,
            &options,
        )
    }

    /// All that a run may change.
    fn state(&self) -> String {
        let look = |node: &Node| {
            ["ip -d link", "ip route", "tc qdisc", "ss -ltn"]
                .map(|line| node.run(line).unwrap())
                .concat()
        };
        let files = fs::read_dir(self.rig.path("remote")).unwrap().count();
        format!(
            "{}{}{files} files",
            look(self.rig.server()),
            look(self.rig.client())
        )
    }
}

#[test]
fn the_same_file_runs_over_ssh_and_leaves_the_machines_as_they_were() {
    let cluster = Cluster::new(rig!());
    let before = cluster.state();
    let printed = programs::output(&mut cluster.experiment(SHAPED, "-o out")).unwrap();
    assert!(printed.contains("Agrees"), "{printed}");
    assert_eq!(cluster.state(), before);
    let rows = cluster
        .rig
        .export(&[&cluster.rig.path("out/main/records")], &["--join"]);
    assert_eq!(
        ["host", "peer_host", "local_addr", "congestion_control"].map(|name| rows[0].text(name)),
        ["s1", "c1", &cluster.rig.address(), "cubic"]
    );

    let delayed = SHAPED.replace("shaper = { mbit", "delay = { ms");
    let refusal = programs::output(&mut cluster.experiment(&delayed, "-o refused"))
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("line 7: this cause is planted in a switch"),
        "{refusal}"
    );

    cluster.rig.server.near.shape(1_000, 10).unwrap();
    let before = cluster.state();
    let refusal = programs::output(&mut cluster.experiment(SHAPED, "-o occupied"))
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("qdisc of its own"), "{refusal}");
    wait_for("the clean-up", || cluster.state() == before);
}

#[test]
fn machines_undo_their_changes_when_the_connection_goes_silent() {
    let cluster = Cluster::new(rig!());
    let before = cluster.state();
    let mut run = cluster.experiment(SHAPED, "-o out --set seconds=600");
    let run = run.stderr(Stdio::piped()).spawn().unwrap();
    wait_for("traffic", || {
        cluster
            .rig
            .server()
            .run("ss -Htn sport = :8000")
            .unwrap()
            .contains("ESTAB")
    });
    assert!(cluster.state().contains("qdisc tbf"));

    cluster
        .control
        .far
        .node
        .sysctl("net/ipv4/ip_forward", "0")
        .unwrap();
    wait_for("the clean-up", || cluster.state() == before);
    let output = run.wait_with_output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("failed or was lost")
            && !output.status.success()
    );
}
