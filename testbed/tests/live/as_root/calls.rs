//! `--inspect` on real gRPC and HTTP/2, with the clients' own counts and clocks as the truth.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread,
    time::Duration,
};

use narrows_testbed::{
    agent::Agent,
    capture::Capture,
    lab::{Impairment, Node},
    nginx::Nginx,
    programs,
};

use crate::{
    grpc::Language,
    rig::{Background, Rig, Row, agent_program, column, narrows, sizes, total, wait_for},
};

pub const NAMES: [&str; 2] = ["--inspect", "names"];

pub fn of<'a>(rows: &'a [Row], endpoint: &str) -> Vec<&'a Row> {
    rows.iter()
        .filter(|row| row.0["endpoint"] == endpoint)
        .collect()
}

fn assert_like_the_clients(mut ours: Vec<i64>, mut theirs: Vec<i64>, what: &str) {
    assert_eq!(ours.len(), theirs.len(), "{what}");
    ours.sort_unstable();
    theirs.sort_unstable();
    for percent in [50, 99] {
        let [ours, theirs] =
            [&ours, &theirs].map(|all| all[(all.len() * percent).div_ceil(100) - 1]);
        let error = ours as f64 / theirs as f64 - 1.0;
        println!(
            "{what}: p{percent} {ours} µs, {:+.1}% from the client's",
            100.0 * error
        );
        assert!(
            error.abs() <= 0.05,
            "{what}: p{percent} is {ours} µs, and the client's {theirs}"
        );
    }
}

pub fn delayed(millis: u64) -> Impairment {
    Impairment {
        delay: Duration::from_millis(millis),
        ..Impairment::default()
    }
}

/// Drops the first arriving packet that matches, and gives a check that it did.
pub fn drop_once(node: &Node, matching: &str) -> impl Fn() {
    let rules = format!(
        "add table ip lossy; add chain ip lossy arriving {{ type filter hook input priority 0; }}; \
         add rule ip lossy arriving {matching} numgen inc mod 1000000 == 0 counter drop"
    );
    programs::output(node.command("nft").arg(rules)).unwrap();
    move || assert!(node.run("nft list ruleset").unwrap().contains("packets 1 "))
}

/// nghttp2's server, with files of these names and sizes.
pub fn nghttpd(rig: &Rig, options: &str, files: &[(&str, usize)]) -> Background {
    fs::create_dir(rig.path("www")).unwrap();
    for (name, bytes) in files {
        fs::write(rig.path("www").join(name), vec![b'x'; *bytes]).unwrap();
    }
    let mut server = rig.server().command("/usr/sbin/nghttpd");
    server
        .args(["--no-tls", "81", "-d"])
        .arg(rig.path("www"))
        .args(options.split_whitespace());
    let server = Background::start(&mut server);
    wait_for("nghttpd", || {
        rig.server()
            .run("ss -Hltn sport = 81")
            .is_ok_and(|found| !found.is_empty())
    });
    server
}

/// Each request's microseconds.
pub fn h2load(rig: &Rig, options: &str, paths: &[&str]) -> Vec<i64> {
    let log = rig.path("h2load.log");
    let urls = Vec::from_iter(
        paths
            .iter()
            .map(|path| format!("http://{}:81/{path}", rig.address())),
    );
    rig.client()
        .run(&format!(
            "h2load {options} --log-file {} {}",
            log.display(),
            urls.join(" ")
        ))
        .unwrap();
    let lines = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    lines
        .lines()
        .map(|line| line.rsplit('\t').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn grpc_calls_are_counted_and_timed_as_their_clients_do() {
    for (language, at_once) in Language::ALL
        .into_iter()
        .flat_map(|language| [1, 8, 64].map(|at_once| (language, at_once)))
    {
        let rig = rig!();
        let (_server, agent) = (language.serve(&rig), rig.agent(&NAMES));
        let answers = language.call(
            &rig,
            &format!("{} {at_once} 0 Short Short Long", 6 * at_once),
        );
        for rows in rig.finish(agent) {
            assert_eq!(column(&rows, "status"), vec!["OK"; answers.len()]);
            assert_eq!(column(&rows, "kind"), vec!["rpc"; answers.len()]);
            for endpoint in ["/lab.Shop/Short", "/lab.Shop/Long"] {
                let ours = of(&rows, endpoint)
                    .iter()
                    .map(|row| row.int("duration_us"))
                    .collect();
                let theirs = answers
                    .iter()
                    .filter(|answer| answer.endpoint == endpoint)
                    .map(|answer| answer.micros);
                let what = format!(
                    "{language:?}, {at_once} at once, {endpoint} at the {}",
                    rows[0].text("role")
                );
                assert_like_the_clients(ours, theirs.collect(), &what);
            }
        }
    }
}

#[test]
fn nghttp2s_requests_are_counted_and_timed_as_it_does() {
    for at_once in [1, 8, 64] {
        let rig = rig!(delayed(100));
        let (_server, agent) = (
            nghttpd(&rig, "", &[("page", 100)]),
            rig.agent(&["--inspect", "frames"]),
        );
        let theirs = h2load(&rig, &format!("-n {} -m {at_once}", 8 * at_once), &["page"]);
        agent.stop().unwrap();
        let rows = rig.export(&[&rig.path("records")], &["--join"]);
        for row in &rows {
            assert!(
                row.text("role") == "both" && row.0["endpoint"].is_null(),
                "{}",
                row.0
            );
        }
        let ours = rows.iter().map(|row| row.int("duration_us")).collect();
        assert_like_the_clients(ours, theirs, &format!("nghttp2, {at_once} at once"));
    }
}

#[test]
fn a_slow_method_and_a_failing_one_are_named_with_default_sampling() {
    for language in Language::ALL {
        let rig = rig!();
        let _server = language.serve(&rig);
        let agent = Agent::start(
            &rig.lab,
            rig.lab.cgroup(),
            &rig.path("records"),
            &[&NAMES[..], &["--digest"]].concat(),
        )
        .unwrap();
        language.call(&rig, &format!("400 8 0 Long Fail{}", " Quick".repeat(23)));
        agent.stop().unwrap();
        for source in [&[][..], &["--digests"]] {
            let summary = rig.summary("model", source);
            assert!(
                summary
                    .lines()
                    .next()
                    .unwrap()
                    .contains(", in /lab.Shop/Long"),
                "{summary}"
            );
            assert!(
                summary.contains("for /lab.Shop/Fail were answered with UNAVAILABLE"),
                "{summary}"
            );
            let map: serde_json::Value =
                serde_json::from_str(&rig.summary("services", &[source, &["--json"]].concat()))
                    .unwrap();
            let counts = map["endpoints"]
                .as_array()
                .unwrap()
                .iter()
                .map(|each| each["rpcs"].as_f64().unwrap());
            assert_eq!(Vec::from_iter(counts), [16.0, 368.0, 16.0], "{map}");
        }
    }
}

#[test]
fn cancelled_calls_fail_and_streaming_calls_are_streams() {
    for (language, level) in Language::ALL.into_iter().zip(["frames", "names"]) {
        let rig = rig!();
        let (_server, agent) = (language.serve(&rig), rig.agent(&["--inspect", level]));
        language.call(&rig, "4 1 0 Late Watch Fail Large");
        for rows in rig.finish(agent) {
            assert_eq!(column(&rows, "kind"), ["rpc", "stream", "rpc", "rpc"]);
            assert_eq!(
                column(&rows, "outcome"),
                ["reset", "complete", "complete", "complete"]
            );
            assert_eq!(rows[0].text("flags"), "gave-up");
            assert!((1_000_000..1_002_000).contains(&rows[3].int("response_bytes")));
        }
    }
}

/// The first finding's cause, subject and value.
fn finding(rig: &Rig, inputs: &str, options: &[&str]) -> (String, String, f64) {
    let model = rig.model(&rig.path(inputs), options);
    let finding = &model["findings"][0];
    println!("{finding}");
    let text = |name: &str| finding[name].as_str().unwrap_or_default().to_owned();
    (
        text("cause"),
        text("subject"),
        finding["value"].as_f64().unwrap_or_default(),
    )
}

#[test]
fn a_small_window_is_named_from_either_end_and_from_a_capture() {
    let plants = [
        ("stream", 32_767.0, "-w 15 -W 30"),
        ("connection", 65_535.0, "-w 30 -W 16"),
        ("connection", 100_000.0, ""),
    ];
    for (subject, bytes, options) in plants {
        let rig = rig!(delayed(15));
        let capture = Capture::start(&rig.server.near, 66_000, &rig.path("server.pcap")).unwrap();
        let agent = rig.agent(&NAMES);
        if options.is_empty() {
            let _server = Language::Python.serve(&rig);
            Language::Go.call(&rig, "4 1 100000 Large");
        } else {
            let _server = nghttpd(&rig, "", &[("large", 600_000)]);
            h2load(&rig, &format!("-n 4 {options}"), &["large"]);
        }
        agent.stop().unwrap();
        capture.stop().unwrap();
        for role in ["server", "client"] {
            let mut export = narrows();
            export.arg("export").arg(rig.path("records")).args([
                "--where",
                &format!("role={role}"),
                "-o",
            ]);
            programs::output(export.arg(rig.path(&format!("{role}.csv")))).unwrap();
        }
        for inputs in ["records", "server.csv", "client.csv", "server.pcap"] {
            let (cause, word, value) = finding(&rig, inputs, &NAMES);
            assert_eq!((&*cause, &*word), ("flow-control", subject), "{inputs}");
            assert!((value / bytes - 1.0).abs() < 0.05, "{value} for {bytes}");
        }
    }
}

#[test]
fn a_full_link_is_not_taken_for_a_small_window() {
    let rig = rig!(Impairment {
        rate: Some((8e6, Duration::from_millis(200))),
        ..delayed(2)
    });
    let (_server, agent) = (nghttpd(&rig, "", &[("large", 600_000)]), rig.agent(&NAMES));
    h2load(&rig, "-n 4 -w 16 -W 16", &["large"]);
    agent.stop().unwrap();
    assert_eq!(finding(&rig, "records", &[]).0, "queue");
}

#[test]
fn a_small_answer_behind_a_large_one_shows_as_such() {
    let rig = rig!(Impairment {
        rate: Some((20e6, Duration::from_millis(10))),
        ..delayed(1)
    });
    rig.server()
        .sysctl("net/ipv4/tcp_wmem", "4096 4000000 4000000")
        .unwrap();
    let (_server, agent) = (Language::Go.serve(&rig), rig.agent(&NAMES));
    Language::Go.call(&rig, "12 2 8000000 Large Quick");
    let [servers, _] = rig.finish(agent);
    let small = of(&servers, "/lab.Shop/Quick");
    let sum = |column: &str| small.iter().map(|row| row.int(column)).sum::<i64>() as f64;
    assert!(
        sum("cause_head_of_line_us") > 0.8 * sum("latency_us"),
        "{:?}",
        column(&servers, "cause")
    );
    assert!(sum("behind_calls_us") > 0.8 * sum("latency_us"));
    assert!(
        of(&servers, "/lab.Shop/Large")
            .iter()
            .all(|row| row.text("cause") != "head-of-line")
    );
}

#[test]
fn loss_padding_long_headers_and_trailers_cost_no_call() {
    let rig = rig!(Impairment {
        loss: 0.02,
        ..delayed(1)
    });
    let _server = nghttpd(
        &rig,
        "--padding 40 --trailer x-sum:1",
        &[("small", 300), ("large", 50_000)],
    );
    let capture = Capture::start(&rig.client.near, 1_600, &rig.path("client.pcap")).unwrap();
    let agent = rig.agent(&NAMES);
    h2load(&rig, "-n 600 -m 16", &["small", "large", "absent/17"]);
    let address = rig.address();
    rig.client()
        .run(&format!(
            "nghttp -n --no-dep --continuation --padding 30 -m 5 http://{address}:81/small"
        ))
        .unwrap();
    let [servers, clients] = rig.finish(agent);
    let counts = capture.stop().unwrap();
    assert!(
        counts.contains("\n0 packets dropped by kernel"),
        "tcpdump fell behind: {counts}"
    );
    for rows in [
        servers,
        clients,
        rig.export(&[&rig.path("client.pcap")], &NAMES),
    ] {
        for (endpoint, status, count) in [
            ("GET /small", "200", 205),
            ("GET /large", "200", 200),
            ("GET /absent/{id}", "404", 200),
        ] {
            let is_whole = |row: &&Row| {
                (row.text("status"), row.text("outcome"), row.text("flags"))
                    == (status, "complete", "")
            };
            assert_eq!(
                of(&rows, endpoint).into_iter().filter(is_whole).count(),
                count,
                "{endpoint}"
            );
        }
        assert_eq!(rows.len(), 605);
    }
}

#[test]
fn bytes_behind_a_hole_that_look_like_a_frame_cost_no_call() {
    let rig = rig!();
    // The answer's first 318 bytes, with their headers.
    let assert_dropped = drop_once(rig.client(), "ip length 370");
    let agent = rig.agent(&NAMES);
    rig.converse("lookalike");
    assert_dropped();
    for rows in rig.finish(agent) {
        assert_eq!(sizes(&rows), [(12, 850)]);
        assert_eq!(column(&rows, "outcome"), ["complete"]);
        assert_eq!(column(&rows, "flags"), [""]);
    }
}

#[test]
fn framing_is_found_on_a_connection_that_is_older_than_the_agent() {
    let rig = rig!();
    let _server = Language::Go.serve(&rig);
    let mut client = Language::Go.client(&rig, "100000 8 0 Short");
    let _client = Background::start(client.stdout(fs::File::create(rig.path("answers")).unwrap()));
    let answered = || {
        fs::read_to_string(rig.path("answers"))
            .unwrap()
            .lines()
            .count()
    };
    wait_for("the first answers", || answered() > 8);
    let agent = rig.agent(&NAMES);
    thread::sleep(Duration::from_secs(3));
    for rows in rig.finish(agent) {
        let calls = Vec::from_iter(
            rows.iter()
                .filter(|row| !row.0["stream"].is_null() && row.text("kind") == "rpc"),
        );
        let streams = || calls.iter().map(|row| row.int("stream"));
        // A client numbers its streams with the odd numbers in turn.
        assert_eq!(
            calls.len() as i64,
            (streams().max().unwrap() - streams().min().unwrap()) / 2 + 1
        );
        let whole = Vec::from_iter(calls.iter().filter(|row| row.text("outcome") == "complete"));
        assert!(whole.len() >= 80 && whole.iter().all(|row| row.int("duration_us") >= 200_000));
        assert!(calls.iter().all(|row| row.0["endpoint"].is_null()));
    }
}

#[test]
fn both_ends_sample_the_same_calls_and_a_busy_service_is_counted_exactly() {
    let rig = rig!();
    let _server = nghttpd(&rig, "", &[("page", 100)]);
    let record = |name: &str, options: &[&str], load: &str| {
        let agent = Agent::start(
            &rig.lab,
            rig.lab.cgroup(),
            &rig.path(name),
            &[&NAMES, options].concat(),
        )
        .unwrap();
        h2load(&rig, load, &["page", "absent"]);
        agent.stop().unwrap();
        let ends: (Vec<Row>, Vec<Row>) = rig
            .export(&[&rig.path(name)], &[])
            .into_iter()
            .partition(|row| row.text("role") == "server");
        <[_; 2]>::from(ends)
    };
    let ends = record("tenth", &["--sample", "10"], "-n 4000 -m 8");
    let [at_server, at_client] = ends.map(|rows| {
        Vec::from_iter(
            rows.iter()
                .map(|row| (row.int("stream"), row.int("weight"))),
        )
    });
    assert_eq!(at_server, at_client);
    // Binomial: mean 400 and standard deviation 19.
    assert!((320..480).contains(&at_server.len()) && at_server[0].1 == 10);

    for rows in record("auto", &["--cpu-budget", "0.2"], "-n 24000 -m 8 --rps 4000") {
        let count = |endpoint: &str| {
            of(&rows, endpoint)
                .iter()
                .map(|row| row.int("weight"))
                .sum::<i64>()
        };
        assert_eq!([count("GET /page"), count("GET /absent")], [12_000; 2]);
        assert!(rows.len() < 20_000 && column(&rows, "recording_tier").contains(&"light"));
    }
}

#[test]
fn http1_is_named_and_a_pipeline_is_told_apart() {
    let rig = rig!();
    let nginx = Nginx::start(
        &rig.lab,
        rig.server(),
        "",
        "listen 81; location /down { return 503; }",
    )
    .unwrap();
    nginx.add_file("page", 5_000).unwrap();
    let agent = rig.agent(&NAMES);
    let address = rig.address();
    rig.client()
        .run(&format!(
            "curl -s http://{address}/page?key=[1-3] http://{address}/down/12345"
        ))
        .unwrap();
    h2load(&rig, "--h1 -n 300 -m 10", &["page", "down"]);
    for rows in rig.finish(agent) {
        assert_eq!(
            column(&rows[..4], "endpoint"),
            ["GET /page", "GET /page", "GET /page", "GET /down/{id}"]
        );
        assert_eq!(column(&rows[..4], "status"), ["200", "200", "200", "503"]);
        assert!(rows[..4].iter().all(|row| row.0["stream"].is_null()));
        assert_eq!(column(&rows[4..], "kind"), ["rpc"; 300]);
        assert!(
            of(&rows[4..], "GET /page")
                .iter()
                .all(|row| row.text("status") == "200" && row.int("response_bytes") > 5_000)
        );
        assert_eq!(
            of(&rows, "GET /down")
                .iter()
                .filter(|row| row.text("status") == "503")
                .count(),
            150
        );
    }
}

#[test]
fn tls_records_settle_the_set_up_and_calls_inside_are_not_claimed() {
    let rig = rig!();
    rig.nginx_with_tls_and(7_443, "http2")
        .add_file("page", 3_000)
        .unwrap();
    let agent = rig.agent(&["--inspect", "frames"]);
    let url = format!("https://{}:7443/page?[1-5]", rig.address());
    for options in [
        "--http1.1 --tls-max 1.2",
        "--http1.1 --tlsv1.3",
        "--http2 --tls-max 1.2",
        "--http2 --tlsv1.3",
    ] {
        programs::output(
            rig.client()
                .command("curl")
                .args(["-sk", &url])
                .args(options.split(' '))
                .stdout(Stdio::null()),
        )
        .unwrap();
    }
    for rows in rig.finish(agent) {
        assert!(
            column(&rows, "flags")
                .iter()
                .all(|flags| flags.contains("tls"))
        );
        let (plain, others): (Vec<Row>, Vec<Row>) = rows
            .into_iter()
            .partition(|row| (row.text("kind"), row.text("flags")) == ("rpc", "tls"));
        assert!(
            plain.len() == 10 && plain.iter().all(|row| row.int("response_bytes") > 3_000),
            "{:?}",
            sizes(&plain)
        );
        assert!(total(&others, "response_bytes") > 30_000);
    }
    let summary = rig.summary("model", &[]);
    assert!(
        summary.contains("Calls inside TLS cannot be told apart"),
        "{summary}"
    );
}

#[test]
fn top_shows_each_endpoints_latency_and_errors() {
    let rig = rig!();
    let _server = Language::Go.serve(&rig);
    let mut top = rig.lab.tool(agent_program());
    top.args(["top", "--count", "4", "--sort", "errors", "--cgroup"])
        .arg(rig.server().cgroup().path());
    let mut top = top
        .args(NAMES)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(top.stderr.as_mut().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().starts_with("ready"));
    let _client = Background::start(
        Language::Go
            .client(&rig, "400 3 0 Short Fail")
            .stdout(Stdio::null()),
    );
    let text = String::from_utf8(top.wait_with_output().unwrap().stdout).unwrap();
    println!("{text}");
    let last = Vec::from_iter(
        text.lines()
            .rev()
            .take(3)
            .map(|line| Vec::from_iter(line.split_whitespace())),
    );
    let [short, fail, heads] = &last[..] else {
        panic!("{text}")
    };
    let place = |head: &str| heads.iter().position(|own| *own == head).unwrap();
    assert_eq!(
        [short, fail].map(|line| line[place("ENDPOINT")]),
        ["/lab.Shop/Short", "/lab.Shop/Fail"]
    );
    assert_eq!(
        [short[place("ERR/S")], fail[place("ERR/S")]],
        ["0", fail[place("RPC/S")]]
    );
    assert!(
        (200..260).contains(&short[place("P50")].parse::<u32>().unwrap()),
        "{text}"
    );
}

#[test]
fn a_client_that_offers_http2_and_gets_http1_has_plain_rpcs() {
    let rig = rig!();
    rig.nginx_with_tls(7_443).add_file("page", 3_000).unwrap();
    let agent = rig.agent(&["--inspect", "frames"]);
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        rig.client()
            .run(&format!(
                "curl -sk --http2 {version} https://{}:7443/page",
                rig.address()
            ))
            .unwrap();
    }
    for rows in rig.finish(agent) {
        let plain = rows
            .iter()
            .filter(|row| (row.text("kind"), row.text("flags")) == ("rpc", "tls"));
        assert_eq!(
            Vec::from_iter(plain.map(|row| row.int("response_bytes") > 3_000)),
            [true; 2]
        );
    }
}
