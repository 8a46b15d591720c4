//! curl against nginx, with curl's own counts as the truth.

use narrows_testbed::{
    capture::{Capture, HEADERS_ONLY},
    programs,
};

use crate::rig::{Rig, column, sizes};

const FILE_SIZES: [u64; 6] = [700, 1_448, 9_000, 65_536, 300_000, 1_000_000];

/// Fetches every file twice with one curl, and gives each request's bytes out and in.
pub fn fetch_all(rig: &Rig, host: &str, options: &[&str]) -> Vec<(i64, i64)> {
    let mut curl = rig.client().command("curl");
    curl.args(["--silent", "--fail", "--globoff", "--max-time", "30"])
        .args(options);
    curl.args([
        "--write-out",
        "%{size_request} %{size_header} %{size_download}\\n",
    ]);
    for size in FILE_SIZES.repeat(2) {
        curl.args(["--output", "/dev/null", &format!("http://{host}/{size}")]);
    }
    let counts = |line: &str| {
        let numbers: Vec<i64> = line
            .split(' ')
            .map(|number| number.parse().unwrap())
            .collect();
        (numbers[0], numbers[1] + numbers[2])
    };
    programs::output(&mut curl)
        .unwrap()
        .lines()
        .map(counts)
        .collect()
}

pub fn serve_files(rig: &Rig) {
    let nginx = rig.nginx();
    for size in FILE_SIZES {
        nginx.add_file(&size.to_string(), size).unwrap();
    }
}

#[test]
fn each_request_gives_one_row_at_each_end_with_curls_byte_counts() {
    let rig = rig!();
    serve_files(&rig);
    let agent = rig.agent(&["--label", "site=lab"]);
    let mut expected = Vec::new();
    for host in [rig.address(), format!("[{}]", rig.server.near.v6)] {
        expected.extend(fetch_all(&rig, &host, &[]));
        expected.extend(fetch_all(&rig, &host, &["--header", "Connection: close"]));
    }
    assert_eq!(expected.len(), 48);

    for (rows, process) in rig.finish(agent).iter().zip(["nginx", "curl"]) {
        assert_eq!(sizes(rows), expected);
        for (name, value) in [
            ("process", process),
            ("kind", "rpc"),
            ("outcome", "complete"),
            ("flags", ""),
            ("site", "lab"),
        ] {
            assert_eq!(column(rows, name), [value; 48]);
        }
    }
}

#[test]
fn counts_hold_without_segmentation_offload() {
    let rig = rig!();
    rig.server()
        .run(&format!(
            "ip link set {} gso_max_segs 1",
            rig.server.near.interface
        ))
        .unwrap();
    serve_files(&rig);
    let agent = rig.agent(&["--rings", "4"]);
    let expected = fetch_all(&rig, &rig.address(), &["--header", "Connection: close"]);
    assert_eq!(
        rig.finish(agent).map(|rows| sizes(&rows)),
        [expected.clone(), expected]
    );
}

#[test]
fn both_ends_join_through_nat() {
    let rig = rig!();
    let rules = "add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out masquerade random";
    programs::output(rig.server.far.node.command("nft").arg(rules)).unwrap();
    serve_files(&rig);
    let agent = rig.agent(&[]);
    let expected = fetch_all(&rig, &rig.address(), &[]);
    let [_, clients] = rig.finish(agent);

    let joined = rig.export(&[&rig.path("records")], &["--join"]);
    assert_eq!(sizes(&joined), expected);
    for (row, client) in joined.iter().zip(&clients) {
        assert_eq!(
            ["role", "process", "peer_process"].map(|name| row.text(name)),
            ["both", "nginx", "curl"]
        );
        assert_eq!(row.text("remote_addr"), rig.server.far.v4.to_string());
        assert_eq!(row.text("peer_local_addr"), rig.client.near.v4.to_string());
        assert_eq!(row.int("duration_us"), client.int("duration_us"));
    }
}

#[test]
fn captures_from_both_ends_join_as_agents_do() {
    let rig = rig!();
    serve_files(&rig);
    let files = ["server.pcap", "client.pcap"].map(|name| rig.path(name));
    let captures = [(&rig.server.near, &files[0]), (&rig.client.near, &files[1])]
        .map(|(port, file)| Capture::start(port, HEADERS_ONLY, file).unwrap());
    let expected = fetch_all(&rig, &rig.address(), &[]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    for capture in captures {
        capture.stop().unwrap();
    }
    let joined = rig.export(&[&files[0], &files[1]], &["--join"]);
    assert_eq!(sizes(&joined), expected);
    assert_eq!(column(&joined, "role"), vec!["both"; expected.len()]);
    assert!(joined.last().unwrap().int("client_delay_max_us") >= 0);
}
