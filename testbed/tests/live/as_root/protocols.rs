//! Debian's own servers and clients, with their own counts as the truth.

use std::{process::Stdio, thread, time::Duration};

use narrows_testbed::{nginx::Nginx, programs};

use crate::rig::{Rig, Row, column, narrows, sizes, total};

fn count(rows: &[Row], kind: &str) -> usize {
    rows.iter()
        .filter(|row| row.text("kind") == kind && row.text("flags").is_empty())
        .count()
}

fn bytes(rows: &[Row]) -> (i64, i64) {
    (total(rows, "request_bytes"), total(rows, "response_bytes"))
}

fn start_redis(rig: &Rig) {
    let mut redis = rig.server().command("redis-server");
    redis
        .args(["--protected-mode", "no", "--save", ""])
        .current_dir(rig.lab.scratch());
    let mut redis = redis.stdout(Stdio::null()).spawn().unwrap();
    thread::spawn(move || redis.wait());
    let answers = |_: &u32| {
        thread::sleep(Duration::from_millis(100));
        rig.server().run("redis-cli ping").is_ok()
    };
    (0..100).find(answers).expect("redis did not start");
}

#[test]
fn redis_commands_are_rpcs_and_pipelined_ones_conserve_their_bytes() {
    let rig = rig!();
    start_redis(&rig);
    let agent = rig.agent(&[]);
    rig.client()
        .run(&format!("redis-cli -h {} -r 500 ping", rig.address()))
        .unwrap();
    // `*1\r\n$4\r\nping\r\n`, and `+PONG\r\n`.
    assert_eq!(
        rig.finish(agent).map(|rows| sizes(&rows)),
        [[(14, 7); 500]; 2]
    );

    let rig = rig!();
    start_redis(&rig);
    std::fs::write(rig.path("commands"), "PING\r\n".repeat(300_000)).unwrap();
    let agent = rig.agent(&[]);
    let mut pipe = rig.client().command("redis-cli");
    programs::output(
        pipe.args(["-h", &rig.address(), "--pipe"])
            .stdin(std::fs::File::open(rig.path("commands")).unwrap()),
    )
    .unwrap();
    for rows in rig.finish(agent) {
        // redis-cli ends with an ECHO of 20 bytes.
        assert_eq!(bytes(&rows), (1_800_000 + 43, 2_100_000 + 27));
        assert!(count(&rows, "multiplexed") > 0);
    }
}

#[test]
fn http2_conserves_bytes_and_a_hundred_streams_are_multiplexed() {
    for streams in [1, 100] {
        let rig = rig!();
        Nginx::start(&rig.lab, rig.server(), "", "listen 81 http2;")
            .unwrap()
            .add_file("page", 20_000)
            .unwrap();
        let agent = rig.agent(&[]);
        let report = rig
            .client()
            .run(&format!(
                "h2load -n 1000 -m {streams} http://{}:81/page",
                rig.address()
            ))
            .unwrap();
        let received: i64 = report
            .split("traffic: ")
            .nth(1)
            .unwrap()
            .split(['(', ')'])
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        let [servers, clients] = rig.finish(agent);
        assert_eq!(
            (bytes(&servers), bytes(&clients).1),
            (bytes(&clients), received)
        );
        let (plain, multiplexed) = (count(&servers, "rpc"), count(&servers, "multiplexed"));
        let is_right = if streams == 1 {
            plain >= 950
        } else {
            multiplexed > plain
        };
        assert!(
            is_right,
            "{streams} streams: {plain} plain, {multiplexed} multiplexed"
        );
    }
}

#[test]
fn a_tls_handshake_is_set_up_and_each_request_one_rpc() {
    let rig = rig!();
    rig.nginx_with_tls(443).add_file("page", 3_000).unwrap();
    let agent = rig.agent(&[]);
    rig.client()
        .run(&format!(
            "curl --silent --insecure --fail https://{}/page?[1-5]",
            rig.address()
        ))
        .unwrap();
    for rows in rig.finish(agent) {
        assert_eq!(rows[0].text("flags"), "setup");
        let requests = rows.iter().filter(|row| row.text("flags").is_empty());
        assert_eq!(
            requests
                .map(|row| row.int("response_bytes") > 3_000)
                .collect::<Vec<_>>(),
            [true; 5],
            "{:?}",
            sizes(&rows)
        );
    }
}

#[test]
fn a_reverse_proxy_is_both_server_and_client_and_no_rpc_counts_twice() {
    let rig = rig!();
    let upstream = "server { listen 81; root www; }";
    Nginx::start(
        &rig.lab,
        rig.server(),
        upstream,
        "location / { proxy_pass http://127.0.0.1:81; }",
    )
    .unwrap()
    .add_file("page", 700)
    .unwrap();
    let agent = rig.agent(&[]);
    rig.client()
        .run(&format!(
            "curl --silent --fail http://{}/page?[1-40]",
            rig.address()
        ))
        .unwrap();
    let [servers, clients] = rig.finish(agent);
    let on_port = |port: i64| {
        servers
            .iter()
            .filter(|row| row.int("local_port") == port)
            .count()
    };
    let of_process = |name: &str| {
        column(&clients, "process")
            .iter()
            .filter(|&&process| process == name)
            .count()
    };
    assert_eq!(
        [
            on_port(80),
            on_port(81),
            of_process("curl"),
            of_process("nginx")
        ],
        [40; 4]
    );

    let mut model = narrows();
    model
        .arg("model")
        .arg(rig.path("records"))
        .arg("-o")
        .arg(rig.path("model"))
        .args(["--blobs", "1"]);
    let summary = programs::output(&mut model).unwrap();
    assert!(summary.contains("Paired 80 RPCs"), "{summary}");
}
