//! Tests that need Debian's kernel modules, or watch a whole host.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use narrows_testbed::programs;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::rig::{column, sizes};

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
