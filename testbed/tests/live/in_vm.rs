//! Tests that need Debian's kernel modules, or watch a whole host.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use narrows_telemetry::budget::Constraint;
use narrows_testbed::programs;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::rig::{Rig, Row, column, sizes, total};

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn a_pacing_limit_that_fq_enforces_is_a_rate_limiter() {
    let rig = rig!();
    rig.server()
        .run(&format!(
            "tc qdisc replace dev {} root fq",
            rig.server.near.interface
        ))
        .unwrap();
    let [servers, _] = rig.record("capped");
    assert_eq!(
        column(&servers, "constraint"),
        ["rate-limiter"],
        "{}",
        servers[0].0
    );
    assert!(
        2 * servers[0].int("pacing_latency_us") > servers[0].int("duration_us"),
        "{}",
        servers[0].0
    );
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn dctcp_counts_the_packets_that_a_switch_marked() {
    let rig = rig!();
    rig.lab.route(Some("dctcp")).unwrap();
    let rules = "add table ip marks; add chain ip marks transit { type filter hook forward priority 0; }; \
                 add rule ip marks transit ip length > 1000 ip ecn set ce";
    programs::output(rig.server.far.node.command("nft").arg(rules)).unwrap();
    let [servers, _] = rig.record("lossy");
    assert_eq!(servers[0].text("congestion_control"), "dctcp");
    let (marked, delivered) = (
        servers[0].int("ce_marked_packets"),
        servers[0].int("delivered_packets"),
    );
    assert!(
        delivered >= 3_000_000 / 1_448 && 10 * marked >= 9 * delivered,
        "{marked} of {delivered}"
    );
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn without_a_cgroup_the_whole_host_is_watched() {
    assert!(
        std::env::var_os("NARROWS_IN_VM").is_some(),
        "this test watches a whole host, so it runs only in the VM"
    );
    let rig = rig!();
    let mut agent = rig.lab.tool(programs::sibling("narrows-agent").unwrap());
    agent
        .args(["run", "--sample", "1", "--out"])
        .arg(rig.path("records"));
    let mut agent = agent.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(agent.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().starts_with("ready")));
    rig.converse("uring");
    kill(Pid::from_raw(agent.id() as i32), Signal::SIGTERM).unwrap();
    assert!(agent.wait().unwrap().success());
    assert_eq!(
        sizes(&rig.export(&[&rig.path("records")], &[])),
        [(90, 5_000); 2]
    );
}

/// The constraint that holds the most time of all the rows.
fn leading(rows: &[Row]) -> Constraint {
    Constraint::leading(&Constraint::ALL.map(|constraint| total(rows, &constraint.column())))
}

fn with_qdisc(rig: Rig, qdisc: &str) -> Rig {
    let command = format!(
        "tc qdisc replace dev {} root {qdisc}",
        rig.server.near.interface
    );
    rig.configure(rig.server(), &command);
    rig
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn cake_and_netem_are_rate_limiters_only_with_a_rate() {
    for qdisc in ["cake bandwidth 4mbit", "netem rate 4mbit"] {
        let rows = with_qdisc(rig!(), qdisc).record_bulk(false);
        assert_eq!(
            leading(&rows),
            Constraint::RateLimiter,
            "{qdisc}: {}",
            rows[1].0
        );
    }
    let rows = with_qdisc(rig!(), "cake").record_bulk(false);
    assert_eq!(total(&rows, "budget_rate_limiter_us"), 0);

    let rows = with_qdisc(rig!(), "netem delay 100ms").record_bulk(false);
    assert_eq!(total(&rows, "budget_rate_limiter_us"), 0);
    let last = &rows[3];
    assert!(
        last.int("rtt_p50_us") >= 100_000 && last.int("budget_delay_us") > 50_000,
        "{}",
        last.0
    );
}

fn encrypt(rig: &Rig, mode: &str) {
    let ends = [&rig.server.near, &rig.client.near];
    for own in ends {
        for (spi, [from, to]) in [(1_000, ends), (2_000, [ends[1], ends[0]])] {
            let direction = if from.v4 == own.v4 { "out" } else { "in" };
            let route = format!("src {} dst {}", from.v4, to.v4);
            let commands = format!(
                "ip xfrm state add {route} proto esp spi {spi} mode {mode} aead rfc4106(gcm(aes)) 0x{} 128; \
                     ip xfrm policy add {route} dir {direction} tmpl {route} proto esp mode {mode}",
                "2a".repeat(20)
            );
            rig.configure(&own.node, &commands);
        }
    }
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn ipsec_changes_no_size_or_outcome_and_hides_no_shaper() {
    for mode in ["transport", "tunnel"] {
        let rig = with_qdisc(rig!(), "tbf rate 4mbit burst 4000 limit 300000");
        encrypt(&rig, mode);
        let rows = rig.record_bulk(false);
        assert_eq!(
            leading(&rows),
            Constraint::RateLimiter,
            "{mode}: {}",
            rows[1].0
        );
    }
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn a_short_segment_under_encryption_is_not_missed() {
    let rig = with_qdisc(rig!(), "tbf rate 4mbit burst 4000 limit 300000");
    encrypt(&rig, "transport");
    let [servers, _] = rig.record("cut_short");
    assert_eq!(sizes(&servers), [(100, 80_700)]);
    assert!(!column(&servers, "flags").concat().contains("events-lost"));
}

#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn a_read_in_softirq_does_not_give_the_connection_to_whoever_was_running() {
    let rig = rig!();
    let agent = rig.agent(&[]);
    let pid: i64 = rig.converse("sockmap").trim().parse().unwrap();
    let [servers, _] = rig.finish(agent);
    assert_eq!(
        Vec::from_iter(servers.iter().map(|row| row.int("pid"))),
        [pid; 6]
    );
}

/// The scorecard's slow link, with a switch that marks packets as a data centre's does.
#[test]
#[ignore = "run by `cargo xtask vm-test`"]
fn a_link_that_dctcp_keeps_full_with_a_short_queue_is_bandwidth() {
    let rig = rig!();
    rig.lab.route(Some("dctcp")).unwrap();
    let port = &rig.client.far;
    let commands = format!(
        "tc qdisc add dev {0} root handle 1: tbf rate 4mbit burst 3100 limit 300000; \
         tc qdisc add dev {0} parent 1:1 fq_codel ecn ce_threshold 5ms",
        port.interface
    );
    rig.configure(&port.node, &commands);
    let rows = rig.record_bulk(false);
    assert!(total(&rows, "ce_marked_packets") > 0);
    assert_eq!(column(&rows, "constraint"), ["bandwidth"; 4]);
}
