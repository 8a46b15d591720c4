//! `cargo xtask soak`: a long run with every output on, while connections, peers,
//! ports and processes come and go, and the load swings. Memory, descriptors and disk must stay flat.

use std::{env, fs, thread, time::Duration};

use narrows_testbed::agent::Agent;

use crate::rig::{Background, METRICS_PORT};

/// About 200 connections a second, each from a new address. Most ask and close, some
/// reset, some are refused at a new port, and some linger. Twice a second it starts curl.
const CHURN: &str = r#"
import collections, random, socket, struct, subprocess, sys, time
random.seed(1)
lingering = collections.deque(maxlen=500)
deadline, count = time.monotonic() + int(sys.argv[1]), 0
while time.monotonic() < deadline:
    count += 1
    client = socket.socket()
    client.bind(("127.%d.%d.%d" % tuple(random.randint(1, 254) for _ in range(3)), 0))
    if count % 20 == 0:
        client.connect_ex(("127.0.0.1", random.randint(10000, 30000)))
    else:
        client.connect(("127.0.0.1", 80))
        client.sendall(b"GET /object HTTP/1.1\r\nHost: x\r\nRange: bytes=0-%d\r\n\r\n" % random.randint(1, 20000))
        client.recv(1 << 16)
    if count % 10 == 1:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if count % 10 == 2:
        lingering.append(client)
    if count % 100 == 0:
        subprocess.run(["curl", "-s", "-o", "/dev/null", "-r", "0-999", "http://127.0.0.1/object"], check=True)
    time.sleep(0.004)
"#;

/// So many times: 20 s of saturation, and 10 s without.
const SWINGS: &str = r#"for _ in $(seq "$0"); do wrk -t1 -c32 -d20s http://127.0.0.1/small > /dev/null; sleep 10; done"#;

const MAX_DISK: u64 = 32 << 20;
const MAX_RESIDENT_KIB: u64 = 64_000_000 / 1_024;

/// The last quarter's peak may pass the second quarter's by this much.
const SLACK_KIB: u64 = 1_024;

#[test]
#[ignore = "run by `cargo xtask soak`"]
fn memory_descriptors_and_disk_stay_flat_under_churn() {
    let rig = rig!();
    let minutes: u64 = env::var("NARROWS_SOAK_MINUTES").unwrap().parse().unwrap();
    let (out, max_disk) = (rig.path("records"), MAX_DISK.to_string());
    rig.nginx().add_file("small", 1_000).unwrap();
    let listen = format!("127.0.0.1:{METRICS_PORT}");
    let mut options = vec![
        "--digest",
        "--trace",
        "--max-disk",
        &max_disk,
        "--listen",
        &listen,
    ];
    options.extend(["--rotate-every", "30s", "--series-expiry", "1m"]);
    let program = rig.beside_server(env::var_os("NARROWS_AGENT").unwrap());
    let agent = Agent::start_as(program, rig.lab.cgroup(), &out, &options).unwrap();
    let mut shell = rig.beside_server("sh");
    let _swings = Background::start(shell.args(["-c", SWINGS, &(2 * minutes).to_string()]));
    let mut python = rig.server().command("python3");
    let mut churn = Background::start(python.args(["-c", CHURN, &(60 * minutes + 60).to_string()]));

    println!(
        "\nminute  resident kB  descriptors  disk kB  connections       rows  cost s  budget s"
    );
    let mut peaks = Vec::new();
    for minute in 1..=minutes {
        let (mut resident, mut descriptors, mut disk) = (0, 0, 0);
        for _ in 0..12 {
            thread::sleep(Duration::from_secs(5));
            assert_eq!(rig.get(METRICS_PORT, "/healthz").unwrap().0, 200);
            assert_eq!(rig.metric("narrows_agent_lost_total"), 0.0);
            let files = fs::read_dir(&out).unwrap().flatten();
            disk = disk.max(
                files
                    .flat_map(|file| file.metadata())
                    .map(|file| file.len())
                    .sum(),
            );
            descriptors = descriptors.max(
                fs::read_dir(format!("/proc/{}/fd", agent.pid()))
                    .unwrap()
                    .count(),
            );
            resident = resident.max(agent.resident_kib().unwrap());
        }
        let [connections, rows, cost, budget] = [
            "connections",
            "rows_total",
            "cost_seconds_total",
            "budget_seconds_total",
        ]
        .map(|name| rig.metric(&format!("narrows_agent_{name}")));
        println!(
            "{minute:>6}  {resident:>11}  {descriptors:>11}  {:>7}  {connections:>11}  {rows:>9}  {cost:>6.1}  {budget:>8.1}",
            disk >> 10
        );
        assert!(disk <= MAX_DISK && resident <= MAX_RESIDENT_KIB);
        // An agent starts with a reserve of ten seconds.
        assert!(cost <= budget * (1.0 + 10.0 / (60 * minute) as f64));
        peaks.push((resident, descriptors));
    }
    assert!(
        churn.0.try_wait().unwrap().is_none(),
        "the load ended early"
    );
    agent.stop().unwrap();

    let quarter = peaks.len() / 4;
    let [early, late] = [&peaks[quarter..2 * quarter], &peaks[3 * quarter..]].map(|span| {
        let highest =
            |(one, two): (u64, usize), next: &(u64, usize)| (one.max(next.0), two.max(next.1));
        span.iter().fold((0, 0), highest)
    });
    assert!(
        late.0 <= early.0 + SLACK_KIB && late.1 <= early.1 + 1,
        "grew from {early:?} to {late:?}"
    );
}
