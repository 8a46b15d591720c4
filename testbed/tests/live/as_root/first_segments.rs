//! `--inspect` must read a connection's first segment, which alone says what protocol follows.

use narrows_testbed::{agent::Agent, nginx::Nginx};

use super::calls::{NAMES, delayed, drop_once, h2load, nghttpd, of};
use crate::rig::{Row, column, total};

/// Both ends of HTTP/2 write at once, so now and then the hooks of two CPUs meet a new socket together.
#[test]
fn each_of_many_new_connections_has_its_first_call() {
    let rig = rig!();
    let (_server, agent) = (
        nghttpd(&rig, "", &[("page", 100)]),
        rig.agent(&["--inspect", "frames"]),
    );
    let options = "-n 2000 -c 2000 -r 1 --rate-period 1ms";
    assert_eq!(h2load(&rig, options, &["page"]).len(), 2_000);
    for rows in rig.finish(agent) {
        let is_whole = |row: &&Row| row.0["stream"] == 1 && row.text("kind") == "rpc";
        assert_eq!(rows.iter().filter(is_whole).count(), 2_000);
    }
}

/// A `deferred` listener ignores a handshake's bare ACK, so each first segment arrives before its socket exists.
#[test]
fn a_first_segment_that_ends_the_handshake_is_read_like_any_other() {
    for sample in ["1", "auto"] {
        let rig = rig!();
        let listeners = "deferred http2; listen 81 deferred; listen 82 deferred http2";
        let nginx = rig.nginx_with_tls_and(7_443, listeners);
        nginx.add_file("page", 3_000).unwrap();
        let options = [&NAMES[..], &["--sample", sample]].concat();
        let agent =
            Agent::start(&rig.lab, rig.lab.cgroup(), &rig.path("records"), &options).unwrap();
        let address = rig.address();
        for command in [
            format!("curl -s http://{address}:81/page"),
            format!("h2load --h1 -n 3 -m 3 http://{address}:81/page"),
            format!("h2load -n 8 -m 8 http://{address}:82/page"),
            format!("h2load --npn-list h2 -n 2 https://{address}:7443/page"),
        ] {
            rig.client().run(&command).unwrap();
        }
        let counters = rig.server().run("nstat -asz TcpExtTCPDeferAcceptDrop");
        let ignored_acks = counters.unwrap();
        assert_eq!(ignored_acks.split_whitespace().nth(2), Some("4"));

        let [at_server, at_client] = rig.finish(agent).map(|rows| {
            let (sealed, plain): (Vec<Row>, Vec<Row>) = rows
                .into_iter()
                .partition(|row| row.text("flags").contains("tls"));
            assert_eq!(of(&plain, "GET /page").len(), 12, "--sample {sample}");
            assert_eq!(column(&plain, "kind"), ["rpc"; 12]);
            assert_eq!(column(&plain, "status"), ["200"; 12]);
            assert_eq!(column(&plain, "flags"), [""; 12]);
            // The hello offered only HTTP/2. A farewell that gets no answer is a `stream`.
            let after_setup = sealed.iter().filter(|row| row.text("flags") == "tls");
            let kinds = Vec::from_iter(after_setup.map(|row| row.text("kind")));
            assert!(
                kinds.contains(&"multiplexed") && !kinds.contains(&"rpc"),
                "{kinds:?}"
            );
            ["request_bytes", "response_bytes"].map(|name| total(&plain, name))
        });
        assert_eq!(at_server, at_client);
    }
}

#[test]
fn a_first_segment_that_a_full_listen_queue_drops_is_read_when_it_comes_again() {
    let rig = rig!(delayed(20));
    let agent = rig.agent(&NAMES);
    rig.converse("crowded");
    let counters = rig.server().run("nstat -as TcpExtListenOverflows");
    assert!(counters.unwrap().contains("TcpExtListenOverflows"));
    for rows in rig.finish(agent) {
        let late = of(&rows, "GET /late");
        let statuses = Vec::from_iter(late.iter().map(|row| row.text("status")));
        assert_eq!(statuses, ["204"]);
    }
}

#[test]
fn segments_that_overtake_a_lost_first_one_are_read_after_it() {
    let rig = rig!(delayed(5));
    let site = "listen 81 http2; large_client_header_buffers 4 64k;";
    let nginx = Nginx::start(&rig.lab, rig.server(), "", site).unwrap();
    nginx.add_file("page", 100).unwrap();
    let agent = rig.agent(&NAMES);
    let assert_dropped = drop_once(rig.server(), "tcp dport 81 ip length > 60");
    // Each request's headers take a dozen segments.
    let url = format!("http://{}:81/page", rig.address());
    let command = format!("nghttp -n --no-dep --continuation -m 2 {url}");
    rig.client().run(&command).unwrap();
    assert_dropped();
    for rows in rig.finish(agent) {
        assert_eq!(column(&rows, "flags"), [""; 2]);
        assert_eq!(column(&rows, "endpoint"), ["GET /page"; 2]);
        assert_eq!(column(&rows, "status"), ["200"; 2]);
    }
}
