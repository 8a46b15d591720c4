//! `--listen`, scraped by Debian's Prometheus with the rules and the dashboard that ship.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use narrows_testbed::{agent::Agent, programs};
use serde_json::Value;

use crate::rig::{Background, METRICS_PORT, Rig, agent_program, eventually, wait_for};

pub const PROMETHEUS_PORT: u16 = 9090;

/// A process may have any name.
const ODD_NAME: &str = "a\"b\\c\nd} 1";

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy")
        .join(name)
}

fn promtool(arguments: &[&str], file: &Path) {
    programs::output(Command::new("promtool").args(arguments).arg(file)).unwrap();
}

fn start_prometheus(rig: &Rig) -> Background {
    let config = serde_json::json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "1s" },
        "rule_files": [shipped("alerts.yml")],
        "scrape_configs": [{ "job_name": "narrows", "static_configs": [{ "targets": [format!("127.0.0.1:{METRICS_PORT}")] }] }],
    });
    fs::write(rig.path("prometheus.yml"), config.to_string()).unwrap();
    promtool(&["check", "config"], &rig.path("prometheus.yml"));
    let mut prometheus = rig.beside_server("prometheus");
    prometheus
        .current_dir(rig.lab.scratch())
        .stderr(Stdio::null());
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    Background::start(prometheus.arg(format!("--web.listen-address=127.0.0.1:{PROMETHEUS_PORT}")))
}

pub fn api(rig: &Rig, path: &str) -> Option<Value> {
    let (status, body) = rig.get(PROMETHEUS_PORT, &format!("/api/v1/{path}"))?;
    assert_ne!(status, 400, "{body}");
    Some(serde_json::from_str::<Value>(&body).ok()?["data"].take())
}

/// The first series of the answer, if it has a number.
pub fn query(rig: &Rig, expression: &str) -> Option<f64> {
    let encoded: String = expression
        .bytes()
        .map(|byte| format!("%{byte:02x}"))
        .collect();
    let answer = api(rig, &format!("query?query={encoded}"))?;
    let value: f64 = answer["result"][0]["value"][1].as_str()?.parse().ok()?;
    value.is_finite().then_some(value)
}

#[test]
fn prometheus_scrapes_true_counts_and_answers_every_rule_and_panel() {
    let rig = rig!();
    rig.nginx();
    let agent = Agent::start_as(
        rig.beside_server(agent_program()),
        rig.lab.cgroup(),
        &rig.path("records"),
        &[&format!("--listen=127.0.0.1:{METRICS_PORT}")],
    )
    .unwrap();
    let _prometheus = start_prometheus(&rig);
    symlink("/usr/bin/curl", rig.path(ODD_NAME)).unwrap();
    let url = format!("http://{}/absent", rig.address());
    programs::output(rig.client().command(rig.path(ODD_NAME)).args(["-s", &url])).unwrap();
    // Nothing listens here.
    rig.client()
        .command("curl")
        .args(["-s", &format!("http://{}:81", rig.address())])
        .status()
        .unwrap();
    let mut load = rig.steady(50, 8);

    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let variables = [
            ("$instance", ".*"),
            ("$service", "nginx"),
            ("$role", "server"),
            ("$__rate_interval", "1m"),
        ];
        let template = target["expr"].as_str().unwrap().to_owned();
        let expression = variables
            .iter()
            .fold(template, |text, (name, value)| text.replace(name, value));
        eventually(&expression, || query(&rig, &expression));
    }

    load.0.wait().unwrap();
    let nginx = r#"service="nginx",role="server",port="80""#;
    let complete = format!(r#"narrows_rpcs_total{{{nginx},outcome="complete"}}"#);
    for (expression, expected) in [
        (complete, 401.0),
        (
            format!(r#"narrows_rpc_duration_seconds_bucket{{{nginx},le="+Inf"}}"#),
            401.0,
        ),
        (
            format!(r#"sum(narrows_rpcs_total{{service={ODD_NAME:?}}})"#),
            1.0,
        ),
        (
            r#"narrows_rpcs_total{port="81",outcome="connect-failed"}"#.to_owned(),
            1.0,
        ),
        ("count(narrows_agent_lost_total == 0)".to_owned(), 7.0),
    ] {
        wait_for(&expression, || query(&rig, &expression) == Some(expected));
    }
    let rules = api(&rig, "rules").unwrap();
    for group in rules["groups"].as_array().unwrap() {
        assert!(
            group["rules"]
                .as_array()
                .unwrap()
                .iter()
                .all(|rule| rule["health"] == "ok"),
            "{group}"
        );
    }
    promtool(&["test", "rules"], &shipped("alerts.test.yml"));

    fs::write(
        rig.path("page"),
        rig.get(METRICS_PORT, "/metrics").unwrap().1,
    )
    .unwrap();
    let page = fs::File::open(rig.path("page")).unwrap();
    programs::output(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(page),
    )
    .unwrap();
    let words = fs::read_to_string(shipped("alerts.yml")).unwrap();
    let words = words.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for name in words.filter(|word| word.starts_with("narrows_")) {
        assert!(query(&rig, name).is_some(), "the rules use {name}");
    }

    let seconds = [
        "narrows_constraint_seconds_total",
        "narrows_rpc_duration_seconds_sum",
    ]
    .map(|name| query(&rig, &format!("sum({name}{{{nginx}}})")).unwrap());
    let [servers, _] = rig.finish(agent);
    let in_rows = crate::rig::total(&servers, "latency_us") as f64 / 1e6;
    assert!(
        seconds
            .iter()
            .all(|seconds| (seconds - in_rows).abs() < 1e-6),
        "{seconds:?} for {in_rows}"
    );
}

#[test]
fn series_are_bounded_and_expire_and_idle_clients_do_not_block_a_scrape() {
    let rig = rig!();
    let options = ["--max-services", "5", "--series-expiry", "4s"];
    let agent = rig.serving_agent(
        rig.beside_server(agent_program()),
        &rig.path("records"),
        &options,
    );
    let ports = format!("http://{}:[1001-1040]", rig.address());
    rig.client()
        .command("curl")
        .args(["-s", &ports])
        .status()
        .unwrap();
    wait_for("40 refusals", || rig.metric("narrows_rpcs_total") == 40.0);
    let page = || rig.get(METRICS_PORT, "/metrics").unwrap().1;
    assert_eq!(
        page().matches("narrows_rpc_duration_seconds_count").count(),
        5 + 1
    );
    assert_eq!(rig.metric(r#"narrows_rpcs_total{service="(other)""#), 35.0);
    wait_for("the series to expire", || !page().contains("service="));

    let connect = || Ok(TcpStream::connect(("127.0.0.1", METRICS_PORT))?);
    let mut idle: Vec<TcpStream> = (0..8)
        .map(|_| rig.server().enter(connect).unwrap())
        .collect();
    idle[0].write_all(&[b'x'; 10_000]).unwrap();
    assert_eq!(
        rig.get(METRICS_PORT, "/healthz"),
        Some((200, "ok\n".to_owned()))
    );
    assert_eq!(rig.get(METRICS_PORT, "/").unwrap().0, 404);
    agent.stop().unwrap();
}
