//! What callers waited, in every output, against their own counts.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use narrows_testbed::agent::Agent;
use serde_json::Value;

use crate::rig::{Background, Rig, Row, agent_program, eventually, wait_for};

fn is_rpc(row: &&Row) -> bool {
    row.text("kind") == "rpc" && !row.text("flags").contains("setup")
}

/// Asks `count` times, each on a connection of its own.
fn curl_tls(rig: &Rig, options: &str, count: u32) {
    let url = format!("https://{}:7443/page?[1-{count}]", rig.address());
    let curl =
        format!("curl --silent --insecure --fail --http1.1 -H Connection:close {options} {url}");
    rig.client().run(&curl).unwrap();
}

#[test]
fn https_requests_on_their_own_connections_are_one_rpc_each_and_none_fails() {
    for options in [
        "--tlsv1.3",
        "--tlsv1.3 --no-sessionid",
        "--tls-max 1.2",
        "--tls-max 1.2 --no-sessionid",
    ] {
        let rig = rig!();
        rig.nginx_with_tls(7_443).add_file("page", 3_000).unwrap();
        // Each end is left to judge by itself.
        let agents = [rig.server(), rig.client()].map(|node| {
            let options = ["--host", node.name()];
            Agent::start(
                &rig.lab,
                node.cgroup(),
                &rig.path("records").join(node.name()),
                &options,
            )
            .unwrap()
        });
        curl_tls(&rig, options, 50);
        agents
            .into_iter()
            .for_each(|agent| drop(agent.stop().unwrap()));
        for records in ["records", "records/server", "records/client"] {
            let model = rig.model(&rig.path(records), &[]);
            assert_eq!(
                [&model["rpcs"], &model["failed"]],
                [50.0, 0.0],
                "{options}: {records}"
            );
        }
    }
}

#[test]
fn a_sampled_first_request_is_known_from_its_handshake_and_has_its_time() {
    let rig = rig!();
    rig.nginx_with_tls(7_443).add_file("page", 3_000).unwrap();
    let agent = Agent::start(
        &rig.lab,
        rig.lab.cgroup(),
        &rig.path("records"),
        &["--sample", "4"],
    );
    curl_tls(&rig, "--no-sessionid", 400);
    for rows in rig.finish(agent.unwrap()) {
        let rpcs: Vec<&Row> = rows.iter().filter(is_rpc).collect();
        // Binomial: mean 100 and standard deviation 9.
        assert!((60..140).contains(&rpcs.len()), "{}", rpcs.len());
        for rpc in rpcs {
            assert!(
                rpc.int("response_bytes") > 3_000 && rpc.text("outcome") == "complete",
                "{}",
                rpc.0
            );
            assert!(
                rpc.int("latency_us") > rpc.int("duration_us") + 200,
                "{}",
                rpc.0
            );
        }
    }
}

/// `top`'s lines for the server, as they come.
fn top(rig: &Rig, options: &[&str]) -> (Background, impl Iterator<Item = Value>) {
    let mut top = rig.lab.tool(agent_program());
    top.args(["top", "--json", "--cgroup"])
        .arg(rig.server().cgroup().path())
        .args(options);
    let mut top = Background::start(top.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut log = BufReader::new(top.0.stderr.as_mut().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().starts_with("ready")));
    let lines = BufReader::new(top.0.stdout.take().unwrap()).lines();
    (
        top,
        lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()),
    )
}

#[test]
fn a_reply_that_pauses_is_the_same_rpc_in_the_model_digests_metrics_and_top() {
    let rig = rig!();
    let records = rig.path("records");
    let agent = rig.serving_agent(rig.beside_server(agent_program()), &records, &["--digest"]);
    let (_top, mut lines) = top(&rig, &["--interval", "12s", "--count", "1"]);
    // Three of its 30 replies pause for 2.2 s.
    rig.converse("pauses");
    let line = lines.next().unwrap();
    let served = |metric: &str| {
        let (_, page) = rig.get(crate::rig::METRICS_PORT, "/metrics").unwrap();
        let series = page
            .lines()
            .find(|line| line.starts_with(metric) && line.contains(r#"role="server""#));
        series
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (counted, seconds) = (
        served("narrows_rpcs_total"),
        served("narrows_rpc_duration_seconds_sum"),
    );
    agent.stop().unwrap();
    let [rows, digests] = [&[][..], &["--digests"]].map(|options| {
        rig.model(
            &records,
            &[options, &["--where", "local_port=7000"]].concat(),
        )
    });
    let number = |value: &Value| value.as_f64().unwrap();

    assert_eq!(
        [
            number(&rows["rpcs"]),
            number(&digests["rpcs"]),
            counted,
            number(&line["rows"])
        ],
        [30.0; 4]
    );
    for seconds in [
        number(&rows["seconds"]),
        number(&digests["seconds"]),
        seconds,
    ] {
        assert!((6.6..6.9).contains(&seconds), "{seconds}");
    }
    for p99 in [
        &rows["latency"]["p99"],
        &digests["latency"]["p99"],
        &line["p99_us"],
    ] {
        assert!((2.19e6..2.3e6).contains(&number(p99)), "{p99}");
    }
}

#[test]
fn an_rpc_that_hangs_shows_while_it_waits_and_counts_when_it_is_given_up() {
    let rig = rig!();
    let _agent = rig.serving_agent(
        rig.beside_server(agent_program()),
        &rig.path("records"),
        &[],
    );
    let (_top, mut lines) = top(&rig, &["--count", "30"]);
    let _server = Background(rig.serve("hang"));
    let _client = Background::start(&mut rig.peer(rig.client(), "hang", "client"));
    assert!(lines.any(|line| line["waiting"] == 1.0 && line["p99_us"].as_f64() > Some(2e6)));
    assert_eq!(
        [
            rig.metric("narrows_rpcs_waiting"),
            rig.metric("narrows_rpcs_total")
        ],
        [2.0, 0.0]
    );
    fs::write(rig.path("seen"), "").unwrap();
    wait_for("both ends", || {
        rig.metric("narrows_rpc_duration_seconds_count") == 2.0
    });
    assert!(rig.metric("narrows_rpc_duration_seconds_sum") > 4.0);
    eventually("none to wait", || {
        (rig.metric("narrows_rpcs_waiting") == 0.0).then_some(())
    });
}
