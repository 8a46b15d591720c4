//! `narrows causal`, against a real Prometheus and node exporter on loopback.

use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{
    causal::{FIRST_SECOND, NAMES, PLANTED, date, edges, readings},
    *,
};

struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    fn start(folder: &Folder, program: &str, options: &[&str]) -> Option<Self> {
        let address = free_address();
        let mut command = Command::new(program);
        command
            .args(options)
            .arg(format!("--web.listen-address={address}"));
        match command
            .current_dir(folder.path(""))
            .stderr(Stdio::null())
            .spawn()
        {
            Ok(process) => Some(Self { process, address }),
            Err(_) => skip(&format!("{program} is not installed")),
        }
    }

    fn prometheus(folder: &Folder, configuration: &str) -> Option<Self> {
        folder.write("prometheus.yml", configuration);
        let options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--storage.tsdb.retention.time=100y",
        ];
        Self::start(folder, "prometheus", &options)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

/// Runs `causal` until it succeeds, and gives its JSON.
fn once_ready(folder: &Folder, line: &str) -> Value {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match folder.try_run(&format!("causal {line} -o map --json")) {
            (0, answer, _) => return serde_json::from_str(&answer).unwrap(),
            (.., errors) => assert!(Instant::now() < deadline, "{errors}"),
        }
        thread::sleep(Duration::from_secs(1));
    }
}

#[test]
fn more_points_than_one_query_may_have_give_the_planted_edges() {
    const ROWS: usize = 11_500;
    let folder = Folder::new();
    let mut text = String::new();
    for (column, name) in NAMES.iter().enumerate() {
        for (second, values) in readings(ROWS) {
            writeln!(
                text,
                "{name}{{instance=\"web1\"}} {} {second}",
                values[column]
            )
            .unwrap();
        }
    }
    for (second, [_, other, ..]) in readings(ROWS) {
        writeln!(text, "disk_noise{{instance=\"web2\"}} {other} {second}").unwrap();
    }
    folder.write("history.txt", text + "# EOF\n");
    let backfill =
        "tsdb create-blocks-from openmetrics --max-block-duration=100h history.txt data".split(' ');
    let Ok(filled) = Command::new("promtool")
        .args(backfill)
        .current_dir(folder.path(""))
        .output()
    else {
        return skip("promtool is not installed").unwrap_or(());
    };
    assert!(filled.status.success(), "{filled:?}");
    let Some(server) = Server::prometheus(&folder, "") else {
        return;
    };

    let (first, last) = (
        date(FIRST_SECOND),
        date(FIRST_SECOND + 15 * (ROWS as i64 - 1)),
    );
    let range = format!(
        "--prometheus http://{} --since {first} --until {last} --resamples 0",
        server.address
    );
    let all = format!("{range} --query {{instance=\"web1\"}}");
    // The first row has no past.
    assert_eq!(once_ready(&folder, &all)["rows"], ROWS - 1);
    assert_eq!(edges(&folder, &all), PLANTED);
    assert_eq!(
        edges(
            &folder,
            &format!("{range} --query busy=irate(cpu_seconds_total[1m]) --query latency_ms/1000")
        ),
        ["busy -> latency_ms/1000, lag 2, none"]
    );
    let hosts = ["web1", "web2"].map(|host| format!("disk_noise{{instance=\"{host}\"}}"));
    let both = once_ready(
        &folder,
        &format!("{range} --query {}", hosts.join(" --query ")),
    );
    assert_eq!(both["metrics"], json!(hosts));
    for (query, expected) in [
        ("a=latency_ms --query a=latency_ms*2", "the name a"),
        ("rate(", "it refuses rate(: "),
        ("absent_metric", "gives no series from 2026-03-01"),
    ] {
        let (status, _, errors) = folder.try_run(&format!("causal {range} --query {query} -o map"));
        assert!(status == 1 && errors.contains(expected), "{errors}");
    }
}

#[test]
fn node_exporters_metrics_are_mapped_as_they_are_scraped() {
    let folder = Folder::new();
    let collectors = [
        "--collector.disable-defaults",
        "--collector.cpu",
        "--collector.stat",
        "--collector.meminfo",
        "--collector.time",
    ];
    let Some(exporter) = Server::start(&folder, "prometheus-node-exporter", &collectors) else {
        return;
    };
    let scrape = format!(
        "scrape_configs: [{{job_name: node, scrape_interval: 250ms, static_configs: [{{targets: ['{}']}}]}}]",
        exporter.address
    );
    let Some(server) = Server::prometheus(&folder, &scrape) else {
        return;
    };

    let answer = once_ready(
        &folder,
        &format!(
            "--prometheus http://{} --since 2m --step 250ms --resamples 0",
            server.address
        ),
    );
    assert!(
        answer["metrics"]
            .as_array()
            .unwrap()
            .contains(&json!("node_context_switches_total")),
        "{answer}"
    );
    assert!(
        answer["left_out"]
            .as_array()
            .unwrap()
            .iter()
            .any(|left| left["metric"] == "node_memory_MemTotal_bytes")
    );
    assert!(
        answer.to_string().contains(r#"mode=\"idle\"}"#)
            && !answer.to_string().contains("instance=")
    );

    let (status, _, errors) = folder.try_run(&format!(
        "causal --prometheus http://{} -o map",
        exporter.address
    ));
    assert!(
        status == 1 && errors.contains("not as Prometheus's API does"),
        "{errors}"
    );
}

#[test]
fn a_server_that_is_down_is_named_without_its_password() {
    let address = free_address();
    let (status, _, errors) = Folder::new().try_run(&format!(
        "causal --prometheus http://me:secret@{address}/ -o map"
    ));
    assert!(
        status == 1
            && errors.contains(&format!(
                "Prometheus at http://{address}: it cannot be reached"
            )),
        "{errors}"
    );
    assert!(!errors.contains("secret"));
}

#[test]
fn a_password_is_sent_decoded() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let lines = BufReader::new(listener.accept().unwrap().0).lines();
        Vec::from_iter(
            lines
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty()),
        )
    });
    Folder::new().try_run(&format!(
        "causal --prometheus http://me:p%40ss@{address}/ -o map"
    ));
    // What `printf me:p@ss | base64` prints.
    let headers = server.join().unwrap();
    assert!(
        headers
            .iter()
            .any(|line| line.ends_with(": Basic bWU6cEBzcw==")),
        "{headers:?}"
    );
}
