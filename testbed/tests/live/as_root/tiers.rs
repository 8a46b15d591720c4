//! `--sample auto` beside a flood, against the clients' own counts and clocks.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use narrows_testbed::{agent::Agent, nginx::Nginx, programs};
use serde_json::Value;

use crate::rig::{Background, METRICS_PORT, Rig, Row, agent_program, files, narrows, wait_for};

/// Even for an unoptimised agent, the first holds the light tier and the second does not. Neither holds a flood in detail.
const AMPLE: &str = "--cpu-budget=6";
const SCANT: &str = "--cpu-budget=0.6";

const QUIET_PORT: i64 = 9000;

/// On the server, with its metrics served.
fn agent(rig: &Rig, options: &[&str]) -> Agent {
    let listen = format!("--listen=127.0.0.1:{METRICS_PORT}");
    let options = [&["--host=server", &listen], options].concat();
    let program = rig.beside_server(agent_program());
    Agent::start_as(
        program,
        rig.server().cgroup(),
        &rig.path("server"),
        &options,
    )
    .unwrap()
}

/// Saturates nginx from the client, and gives the number of answers.
fn saturate(rig: &Rig, seconds: &str) -> i64 {
    let mut load = rig
        .client()
        .command(programs::sibling("narrows-testbed").unwrap());
    load.args([
        "load",
        &format!("{}:80", rig.address()),
        "--seconds",
        seconds,
    ]);
    load.args(["--largest=2000", "--connections=16"]);
    programs::output(&mut load).unwrap().trim().parse().unwrap()
}

fn quiet(rig: &Rig, arguments: &[&str]) -> Command {
    let node = if arguments[0] == "serve" {
        rig.server()
    } else {
        rig.client()
    };
    let mut python = node.command("python3");
    python
        .args(["-c", include_str!("../quiet.py")])
        .args(arguments);
    python
}

fn serve_quietly(rig: &Rig) -> Background {
    Background(rig.serve_as(quiet(rig, &["serve", &QUIET_PORT.to_string()])))
}

/// Gives what each step took, in microseconds.
fn ask_quietly(rig: &Rig, steps: &[&str]) -> Vec<i64> {
    let mut client = quiet(rig, &["ask", &rig.address(), &QUIET_PORT.to_string()]);
    let printed = programs::output(client.args(steps)).unwrap();
    printed.lines().map(|line| line.parse().unwrap()).collect()
}

fn rows_of_port(rig: &Rig, port: i64) -> Vec<Row> {
    rig.export(
        &[&rig.path("server")],
        &[&format!("--where=server_port={port}")],
    )
}

/// What `narrows services` counts on port 80.
fn counted(inputs: &[std::path::PathBuf]) -> i64 {
    let printed = programs::output(narrows().arg("services").args(inputs).arg("--json"));
    let summary: Value = serde_json::from_str(&printed.unwrap()).unwrap();
    let services = summary["services"].as_array().unwrap().iter();
    let own = services.filter(|service| service["port"] == 80);
    own.map(|service| service["rpcs"].as_f64().unwrap() as i64)
        .sum()
}

#[test]
fn a_flood_is_counted_exactly_in_rows_metrics_digests_and_the_join() {
    let rig = rig!();
    rig.nginx();
    let server = agent(&rig, &[AMPLE, "--digest"]);
    let client = Agent::start(
        &rig.lab,
        rig.client().cgroup(),
        &rig.path("client"),
        &[AMPLE, "--host=client"],
    );
    let answered = saturate(&rig, "5");
    let total = || rig.metric("narrows_rpcs_total{service=\"nginx\"") as i64;
    wait_for("the last second's rows", || total() >= answered);
    assert_eq!(total(), answered);
    assert_eq!(
        rig.metric("narrows_rpc_duration_seconds_count{service=\"nginx\"") as i64,
        answered
    );
    for agent in [server, client.unwrap()] {
        let log = agent.stop().unwrap();
        assert!(!log.contains("lost"), "{log}");
    }

    let rows = rows_of_port(&rig, 80);
    assert_eq!(
        rows.iter().map(|row| row.int("weight")).sum::<i64>(),
        answered
    );
    assert!(2 * rows.len() < answered as usize, "{} rows", rows.len());
    let [server, client] = ["server", "client"].map(|name| rig.path(name));
    assert_eq!(counted(&files(&server, "digests")), answered);
    assert_eq!(counted(&files(&server, "rpcs")), answered);
    assert_eq!(counted(&files(&client, "rpcs")), answered);
    assert_eq!(
        counted(&[files(&server, "rpcs"), files(&client, "rpcs")].concat()),
        answered
    );
}

#[test]
fn beside_a_flood_a_quiet_service_has_one_row_for_each_rpc_and_a_slow_turn_is_explained() {
    let rig = rig!();
    rig.nginx();
    let _server = serve_quietly(&rig);
    let agent = agent(&rig, &[AMPLE]);

    // The long one is open while the tracepoints come and go.
    let steps = [&["1"; 150][..], &["drop", "1", "drop", "2500"], &["40"; 80]].concat();
    let took_us = thread::scope(|scope| {
        scope.spawn(|| saturate(&rig, "12"));
        wait_for("the second tier", || {
            rig.metric("narrows_agent_tier") == 2.0
        });
        ask_quietly(&rig, &steps)
    });
    agent.stop().unwrap();

    let rows = rows_of_port(&rig, QUIET_PORT);
    let sizes = Vec::from_iter(rows.iter().map(|row| row.int("request_bytes")));
    assert_eq!(sizes, Vec::from_iter(1_000..1_000 + steps.len() as i64));
    for ((row, step), took_us) in rows.iter().zip(&steps).zip(took_us) {
        let outcome = if *step == "drop" {
            "unanswered"
        } else {
            "complete"
        };
        assert_eq!(
            (row.int("weight"), row.text("outcome")),
            (1, outcome),
            "{}",
            row.0
        );
        let slept_us = 1_000 * step.parse().unwrap_or(0);
        assert!(
            (slept_us..=took_us + 1_000).contains(&row.int("latency_us")),
            "{took_us}: {}",
            row.0
        );
        if row.text("recording_tier") == "light" {
            assert_eq!([row.text("constraint"), row.text("cause")], ["unknown"; 2]);
        }
    }
    let model = rig.model(
        &rig.path("server"),
        &[
            "--where=request_bytes>1153",
            &format!("--where=server_port={QUIET_PORT}"),
        ],
    );
    assert_eq!(model["blobs"][0]["cause"], "sleep");
}

#[test]
fn slow_requests_within_a_flood_stand_for_themselves() {
    const SLOW: usize = 8;
    let rig = rig!();
    // This takes about a second.
    let paused = "location = /paused { sendfile off; tcp_nopush off; limit_rate_after 1000; limit_rate 20k; }";
    let nginx = Nginx::start(&rig.lab, rig.server(), "", paused).unwrap();
    nginx.add_file("paused", 30_000).unwrap();
    let agent = agent(&rig, &[AMPLE]);
    thread::scope(|scope| {
        scope.spawn(|| saturate(&rig, "5"));
        thread::sleep(Duration::from_secs(2));
        for _ in 0..SLOW {
            scope.spawn(|| rig.curl(&rig.address(), "paused"));
            thread::sleep(Duration::from_millis(150));
        }
    });
    agent.stop().unwrap();
    let rows = rows_of_port(&rig, 80);
    assert!(rows.iter().any(|row| row.int("weight") > 1));
    let slow = rows.iter().filter(|row| row.int("response_bytes") > 30_000);
    assert_eq!(Vec::from_iter(slow.map(|row| row.int("weight"))), [1; SLOW]);
}

#[test]
fn while_a_flood_takes_turns_its_total_is_near_and_a_quiet_service_loses_nothing() {
    let rig = rig!();
    rig.nginx();
    let _server = serve_quietly(&rig);
    let agent = agent(&rig, &[AMPLE, "--hold-tier-3=2"]);
    let steps = [&["20"; 60][..], &["drop", "1500"], &["20"; 60]].concat();
    let answered = thread::scope(|scope| {
        let flood = scope.spawn(|| saturate(&rig, "6"));
        ask_quietly(&rig, &steps);
        flood.join().unwrap()
    });
    assert_eq!(rig.metric("narrows_agent_tier"), 3.0);
    agent.stop().unwrap();

    let quiet = rows_of_port(&rig, QUIET_PORT);
    assert_eq!(
        Vec::from_iter(
            quiet
                .iter()
                .map(|row| (row.int("request_bytes"), row.int("weight")))
        ),
        Vec::from_iter((1_000..).take(steps.len()).map(|bytes| (bytes, 1)))
    );
    // No RPC is made of two that a rest came between. The first and the last second's windows may miss the flood.
    let rows = rows_of_port(&rig, 80);
    assert!(rows.iter().all(|row| row.int("response_bytes") < 2_500));
    let total: i64 = rows.iter().map(|row| row.int("weight")).sum();
    assert!(
        total != answered && (total - answered).abs() < answered / 4,
        "{total} for {answered}"
    );
}

#[test]
fn a_light_row_shows_the_wait_for_a_lost_reply() {
    const LOST: [usize; 3] = [10, 30, 50];
    let rig = rig!();
    rig.nginx();
    let _server = serve_quietly(&rig);
    // The reply and its header are 552 bytes long. The count takes in what is sent again.
    let rule = format!("tcp sport {QUIET_PORT} ip length 552 numgen inc mod 21 == 10");
    rig.server.far.node.drop_in_transit(&rule).unwrap();
    let agent = agent(&rig, &["--cpu-budget=0.01", "--hold-tier-3=2"]);
    saturate(&rig, "2");
    let took_us = ask_quietly(&rig, &["1"; 60]);
    agent.stop().unwrap();

    let rows = rows_of_port(&rig, QUIET_PORT);
    let lossy = (0..rows.len()).filter(|&index| rows[index].int("cause_packet_loss_us") > 0);
    assert_eq!(Vec::from_iter(lossy), LOST);
    for index in LOST {
        let lost_us = rows[index].int("cause_packet_loss_us");
        assert!(
            (200_000..took_us[index]).contains(&lost_us),
            "{}",
            rows[index].0
        );
    }
    assert!(
        LOST.iter()
            .any(|&index| rows[index].text("recording_tier") == "light")
    );
}

#[test]
fn a_clients_light_row_is_complete_only_once_the_holes_in_its_reply_are_filled() {
    const EACH: usize = 3;
    let rig = rig!();
    let nginx = Nginx::start(&rig.lab, rig.server(), "", "listen 81;").unwrap();
    nginx.add_file("page", 6_000).unwrap();
    let records = rig.path("client");
    let options = ["--cpu-budget=0.01", "--hold-tier-3=2"];
    let agent = Agent::start(&rig.lab, rig.client().cgroup(), &records, &options).unwrap();
    saturate(&rig, "2");
    rig.server.near.set_offload(false).unwrap();
    let curl = format!("curl -s -o /dev/null -m 1.5 {}:81/page", rig.address());
    // Some full segments are lost, and then all.
    for (which, arrives) in [("numgen inc mod 4 == 1", true), ("", false)] {
        let rule = format!("tcp sport 81 ip length > 1400 {which}");
        rig.server.far.node.drop_in_transit(&rule).unwrap();
        for _ in 0..EACH {
            assert_eq!(rig.client().run(&curl).is_ok(), arrives);
        }
    }
    wait_for("the last socket to close", || {
        let closing = rig.client().run("ss -Htn state fin-wait-1 dport = :81");
        closing.unwrap().is_empty()
    });
    agent.stop().unwrap();

    let rows = rig.export(&[&records], &["--where=server_port=81"]);
    assert_eq!(rows.len(), 2 * EACH);
    let (healed, stuck) = rows.split_at(EACH);
    for row in healed {
        assert_eq!(row.text("outcome"), "complete", "{}", row.0);
        assert_eq!(row.int("cause_mtu_us"), 0, "{}", row.0);
    }
    for row in stuck {
        let named = ["outcome", "cause", "cause_end"].map(|name| row.text(name));
        assert_eq!(named, ["reset", "mtu", "server"], "{}", row.0);
        assert!(row.int("latency_us") > 1_400_000, "{}", row.0);
    }
    for rows in [healed, stuck] {
        assert!(rows.iter().any(|row| row.text("recording_tier") == "light"));
    }
}

#[test]
fn past_its_budget_the_light_tier_takes_turns_and_the_modeler_says_so() {
    let rig = rig!();
    rig.nginx();
    let agent = agent(&rig, &[SCANT]);
    let answered = saturate(&rig, "8");
    assert_eq!(rig.metric("narrows_agent_tier"), 4.0);
    agent.stop().unwrap();

    let rows = rows_of_port(&rig, 80);
    let requests = rows
        .iter()
        .map(|row| (row.int("connection"), row.int("request_seq")));
    assert_eq!(BTreeSet::from_iter(requests).len(), rows.len());
    assert!(rows.len() < answered as usize);
    let mut services = narrows();
    services
        .arg("services")
        .arg(rig.path("server"))
        .stdout(Stdio::null());
    let warnings = String::from_utf8(services.output().unwrap().stderr).unwrap();
    assert!(
        warnings.contains("counts from then are estimates"),
        "{warnings}"
    );
}

#[test]
fn the_child_that_attaches_keeps_one_capability_and_ends_with_the_agent() {
    const NET_ADMIN: &str = "CapPrm:\t0000000000001000";
    let rig = rig!();
    let agent = agent(&rig, &[]);
    let processes = fs::read_to_string(rig.lab.tools().path().join("cgroup.procs")).unwrap();
    let others = Vec::from_iter(
        processes
            .lines()
            .filter(|pid| *pid != agent.pid().to_string()),
    );
    assert_eq!(others.len(), 1);
    let status = || fs::read_to_string(format!("/proc/{}/status", others[0])).unwrap_or_default();
    wait_for("it to give up the others", || status().contains(NET_ADMIN));
    agent.kill().unwrap();
    wait_for("it to end", || !status().contains("VmRSS"));
}
