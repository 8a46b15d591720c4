//! What `--inspect` reads goes no further than the manual says.

use std::{fs, path::Path};

use narrows_testbed::{capture::Capture, nginx::Nginx, programs};

use crate::{
    grpc::Language,
    rig::{METRICS_PORT, Rig, agent_program, files, narrows},
};

/// The gRPC programs send it too, in their messages, metadata and statuses.
const SECRET: &str = "hunter2";

/// The agent's files are frames of zstd, so each is unpacked too.
fn has_secret(bytes: &[u8]) -> bool {
    const ZSTD: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let holds = |bytes: &[u8]| {
        let as_numbers = format!("{:?}", SECRET.as_bytes());
        let text = String::from_utf8_lossy(bytes);
        text.contains(SECRET) || text.contains(as_numbers.trim_matches(['[', ']']))
    };
    let unpacked = |start: usize| {
        zstd::decode_all(
            &bytes[start..][..zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]).ok()?],
        )
        .ok()
    };
    let frames = (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&ZSTD));
    holds(bytes) || frames.filter_map(unpacked).any(|frame| holds(&frame))
}

fn send_secrets(rig: &Rig) {
    Language::Go.call(rig, "30 4 0 Quick Fail Watch");
    let address = rig.address();
    let body = rig.path("body");
    fs::write(&body, format!("password={SECRET}")).unwrap();
    for (port, client) in [(80, "curl -s --data-binary @"), (81, "nghttp --data=")] {
        let headers = format!("-H authorization:{SECRET} -H cookie:id={SECRET}");
        let url = format!("http://{address}:{port}/login;session={SECRET}?token={SECRET}");
        rig.client()
            .run(&format!("{client}{} {headers} {url}", body.display()))
            .unwrap();
    }
    rig.client()
        .run(&format!(
            "h2load --h1 -n 20 -m 5 -H cookie:{SECRET} http://{address}/login?{SECRET}"
        ))
        .unwrap();
}

fn assert_clean(folder: &Path) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        assert!(!has_secret(&fs::read(&path).unwrap()), "{}", path.display());
    }
}

#[test]
fn secrets_reach_no_file_trace_log_or_metric() {
    for level in ["none", "frames", "names"] {
        let rig = rig!();
        let reply = format!(
            "listen 81 http2; location /login {{ add_header Set-Cookie id={SECRET}; return 200 {SECRET}; }}"
        );
        Nginx::start(&rig.lab, rig.server(), "", &reply).unwrap();
        let _server = Language::Python.serve(&rig);
        let (records, pcap) = (rig.path("records"), rig.path("server.pcap"));
        let capture = Capture::start(&rig.server.near, 66_000, &pcap).unwrap();
        let mut program = rig.beside_server(agent_program());
        program.env("NARROWS_LOG", "trace");
        let agent = rig.serving_agent(
            program,
            &records,
            &["--inspect", level, "--trace", "--digest"],
        );
        let log = agent.stop_after(|| {
            send_secrets(&rig);
            crate::rig::wait_for("the metrics", || rig.metric("narrows_rpcs_total") > 0.0);
            assert!(!has_secret(
                rig.get(METRICS_PORT, "/metrics").unwrap().1.as_bytes()
            ));
        });
        let log = log.unwrap();
        capture.stop().unwrap();
        assert!(log.contains("Received") && !has_secret(log.as_bytes()));
        assert!(
            ["rpcs", "trace", "digests"]
                .iter()
                .all(|kind| !files(&records, kind).is_empty())
        );
        assert_clean(&records);

        assert!(has_secret(&fs::read(&pcap).unwrap()));
        let mut model = narrows();
        model
            .arg("model")
            .arg(&pcap)
            .args(["--inspect", level, "-o"])
            .arg(rig.path("model"));
        assert!(!has_secret(
            programs::output(&mut model).unwrap().as_bytes()
        ));
        assert_clean(&rig.path("model"));
        for input in [records, pcap] {
            let rows = rig.export(&[&input], &["--inspect", level]);
            assert!(
                !rows
                    .iter()
                    .any(|row| has_secret(row.0.to_string().as_bytes()))
            );
            let logins = rows
                .iter()
                .filter(|row| row.0["endpoint"] == "POST /login")
                .count();
            assert_eq!(logins > 0, level == "names");
            assert_eq!(
                rows.iter().any(|row| !row.0["stream"].is_null()),
                level != "none"
            );
        }
    }
}
