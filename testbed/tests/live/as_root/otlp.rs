//! `--otlp` and `narrows export --otlp`, against VictoriaMetrics and OpenTelemetry's own protobuf definitions.

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use narrows_testbed::{agent::Agent, nginx::Nginx, programs};
use serde_json::Value;

use super::prometheus::{PROMETHEUS_PORT, api, query};
use crate::rig::{Background, METRICS_PORT, Rig, Row, agent_program, narrows, now_us, wait_for};

const COLLECTOR: &str = "127.0.0.1:4318";

/// `cargo xtask test` fetches these.
fn receivers() -> PathBuf {
    let folder = agent_program()
        .ancestors()
        .nth(2)
        .unwrap()
        .join("receivers");
    assert!(folder.exists(), "run `cargo xtask receivers` first");
    folder
}

fn receiver(rig: &Rig) -> Command {
    let mut python = rig.beside_server(receivers().join("python/bin/python"));
    python
        .args(["-c", include_str!("../receiver.py")])
        .current_dir(rig.lab.scratch());
    python
}

fn collect(rig: &Rig, tls: &[&str]) -> Background {
    let mut python = receiver(rig);
    python.args(["serve", "4318", "received"]).args(tls);
    Background(rig.serve_as(python))
}

fn spans(lines: &str) -> Vec<Row> {
    let all = lines
        .lines()
        .map(|line| Row(serde_json::from_str(line).unwrap()));
    all.filter(|row| row.0["metrics"].is_null()).collect()
}

fn received(rig: &Rig) -> String {
    fs::read_to_string(rig.path("received")).unwrap_or_default()
}

fn agent(rig: &Rig, variables: &[(&str, &str)], options: &[&str]) -> Agent {
    let mut program = rig.beside_server(agent_program());
    program
        .envs(variables.iter().copied())
        .current_dir(rig.lab.scratch());
    rig.serving_agent(program, &rig.path("records"), options)
}

/// Nothing listens on these ports, so each is one failed RPC.
fn refusals(rig: &Rig, count: u32) {
    let ports = format!("http://{}:[1001-{}]", rig.address(), 1_000 + count);
    rig.client()
        .command("curl")
        .args(["-s", &ports])
        .status()
        .unwrap();
}

/// A backend that sleeps for as many milliseconds as its path says, or fails.
const BACKEND: &str = r#"
import http.server, time
class Sleeper(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(int(self.path.split("/")[2]) / 1000)
        self.send_response(500 if "fail" in self.path else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()
    def log_message(self, *_): pass
server = http.server.HTTPServer(("127.0.0.1", 9000), Sleeper)
print("listening", flush=True)
server.serve_forever()
"#;

#[test]
fn slow_and_failed_rpcs_arrive_with_their_parents_and_an_export_has_the_whole_trace() {
    let rig = rig!();
    let mut backend = rig.server().command("python3");
    backend.args(["-c", BACKEND]);
    let _backend = Background(rig.serve_as(backend));
    Nginx::start(
        &rig.lab,
        rig.server(),
        "",
        "location /app { proxy_pass http://127.0.0.1:9000; }",
    )
    .unwrap();
    let _collector = collect(&rig, &[]);
    let variables = [
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "cloud.region=east,service.name=agent",
        ),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20key"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    let url = format!("http://{COLLECTOR}/busy");
    let agent = agent(
        &rig,
        &variables,
        &["--otlp", &url, "--otlp-slow=400ms", "--inspect=names"],
    );
    rig.curl(&rig.address(), "app/1/quick?[1-20]");
    let before = now_us();
    rig.curl(&rig.address(), "app/600/slow");
    let after = now_us();
    rig.curl(&rig.address(), "app/1/fail");
    let log = agent.stop().unwrap();
    assert!(!log.contains("lost"), "{log}");

    // Each is seen by curl, by nginx as a server and as a client, and by the backend.
    let sent = spans(&received(&rig));
    assert_eq!(sent.len(), 2 * 4, "{}", received(&rig));
    let find = |spans: &[Row], last: &str, service: &str, kind: &str| {
        let name = format!("GET /app/{{id}}/{last}");
        let is_meant = |span: &&Row| {
            [
                span.text("name"),
                span.text("service.name"),
                span.text("kind"),
            ] == [&name, service, kind]
        };
        Row(spans.iter().find(is_meant).expect(service).0.clone())
    };
    for (last, status) in [("slow", "STATUS_CODE_UNSET"), ("fail", "STATUS_CODE_ERROR")] {
        let [asked, call] =
            ["curl", "nginx"].map(|service| find(&sent, last, service, "SPAN_KIND_CLIENT"));
        let [front, back] =
            ["nginx", "python3"].map(|service| find(&sent, last, service, "SPAN_KIND_SERVER"));
        assert_eq!(
            [call.text("trace"), call.text("parent")],
            [front.text("trace"), front.text("span")]
        );
        assert_eq!(
            [asked.text("link"), call.text("link")],
            [front.text("span"), back.text("span")]
        );
        assert_eq!(
            ["status", "cloud.region", "authorization"].map(|name| back.text(name)),
            [status, "east", "Bearer key"]
        );
    }
    let slept = find(&sent, "slow", "python3", "SPAN_KIND_SERVER");
    assert_eq!(
        ["narrows.constraint", "narrows.cause"].map(|name| slept.text(name)),
        ["application", "sleep"]
    );
    assert_eq!(
        ["server.port", "http.response.status_code"].map(|name| slept.int(name)),
        [9000, 200]
    );
    let (start, end) = (slept.int("start_us"), slept.int("end_us"));
    assert!(
        before <= start && start + 600_000 <= end && end <= after + 1_000,
        "{}",
        slept.0
    );

    let mut export = narrows();
    programs::output(
        export
            .args(["export", "records", "--otlp", "-o", "spans"])
            .current_dir(rig.lab.scratch()),
    )
    .unwrap();
    let exported = spans(&programs::output(receiver(&rig).args(["read", "spans"])).unwrap());
    assert_eq!(exported.len(), 2 * 22);
    let [front, back] =
        ["nginx", "python3"].map(|service| find(&exported, "slow", service, "SPAN_KIND_SERVER"));
    assert_eq!(
        [back.text("trace"), back.text("parent")],
        [front.text("trace"), front.text("span")]
    );
    assert_eq!(back.text("span"), slept.text("span"));
}

#[test]
fn by_prometheuss_naming_rules_the_series_sent_are_those_that_a_scrape_gets() {
    let rig = rig!();
    rig.nginx();
    let mut store = rig.beside_server(receivers().join("victoria-metrics"));
    store.args([
        "-opentelemetry.usePrometheusNaming",
        "-search.latencyOffset=1ms",
        "-search.disableCache",
        "-storageDataPath=series",
    ]);
    store.arg(format!("-httpListenAddr=127.0.0.1:{PROMETHEUS_PORT}"));
    let _store = Background::start(store.current_dir(rig.lab.scratch()).stderr(Stdio::null()));
    wait_for("VictoriaMetrics", || query(&rig, "vector(1)").is_some());

    let url = format!("http://127.0.0.1:{PROMETHEUS_PORT}/opentelemetry");
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "500"),
        ("OTEL_SERVICE_NAME", "narrows"),
    ];
    let agent = agent(&rig, &variables, &["--host=web1", "--otlp"]);
    rig.curl(&rig.address(), "absent?[1-150]");
    let answered = r#"narrows_rpcs_total{service_name="narrows",service_instance_id="web1",service="nginx",outcome="complete"}"#;
    wait_for(answered, || query(&rig, answered) == Some(150.0));

    let page = rig.get(METRICS_PORT, "/metrics").unwrap().1;
    let mut names = BTreeSet::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        names.extend(series.split('{').next());
        if series.contains("nginx") {
            assert_eq!(query(&rig, series), value.parse().ok(), "{series}");
        }
    }
    assert_eq!(
        api(&rig, "label/__name__/values").unwrap(),
        Value::from_iter(names)
    );
    let log = agent.stop().unwrap();
    assert!(!log.contains("warning"), "{log}");
}

#[test]
fn a_dead_or_stalled_collector_is_counted_and_costs_no_row() {
    for url in [
        "http://127.0.0.1:1".to_owned(),
        format!("http://{COLLECTOR}/stall"),
    ] {
        let rig = rig!();
        let _collector = collect(&rig, &[]);
        let variables = [
            ("OTEL_BSP_MAX_QUEUE_SIZE", "50"),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "10"),
        ];
        let agent = agent(&rig, &variables, &["--otlp", &url]);
        refusals(&rig, 500);
        let overflowed =
            || rig.metric(r#"narrows_agent_otlp_lost_total{what="spans",cause="queue_full""#);
        wait_for("the queue to overflow", || overflowed() >= 430.0);
        assert_eq!(rig.get(METRICS_PORT, "/healthz").unwrap().0, 200);
        let log = agent.stop().unwrap();
        let last_count = |cause: &str| {
            let line = log.lines().rfind(|line| line.contains(cause)).expect(&log);
            line.split(' ')
                .find_map(|word| word.parse::<u32>().ok())
                .unwrap()
        };
        assert_eq!(
            last_count("spans to a full queue") + last_count("spans that the collector"),
            500,
            "{log}"
        );
        assert_eq!(rig.export(&[&rig.path("records")], &[]).len(), 500);
    }
}

#[test]
fn json_goes_over_mutual_tls_and_rejected_spans_are_counted() {
    let rig = rig!();
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=lab -keyout key.pem -out lab.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    programs::output(
        Command::new("openssl")
            .args(request.split(' '))
            .current_dir(rig.lab.scratch()),
    )
    .unwrap();
    let _collector = collect(&rig, &["lab.pem", "key.pem"]);
    let own_url = format!("https://{COLLECTOR}/partial/v1/traces");
    let variables = [
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &own_url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "lab.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "lab.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
    ];
    let agent = agent(
        &rig,
        &variables,
        &["--otlp", &format!("https://{COLLECTOR}")],
    );
    refusals(&rig, 3);
    let log = agent.stop().unwrap();
    assert!(
        log.contains("lost 1 spans") && !log.contains("points"),
        "{log}"
    );
    let sent = spans(&received(&rig));
    assert_eq!(
        crate::rig::column(&sent, "error.type"),
        ["connect-failed"; 3]
    );
    assert!(received(&rig).contains("metrics"));
}
