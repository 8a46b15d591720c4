//! The agent against independent measures of the same traffic.

use std::{process::Command, thread, time::Duration};

use narrows_testbed::{
    capture::{Capture, HEADERS_ONLY},
    programs,
};

use crate::rig::{Row, column, sizes};

fn assert_near(row: &Row, name: &str, expected: f64, tolerance: f64) {
    let measured = row.int(name) as f64;
    assert!(
        (measured - expected).abs() <= tolerance * expected,
        "{name} is {measured}, and should be about {expected}"
    );
}

#[test]
fn delays_planted_in_the_application_are_measured_and_named() {
    let [servers, clients] = rig!().record("delays");
    assert_eq!(
        [sizes(&servers), sizes(&clients)],
        [[(10, 100), (10, 100), (10, 200)]; 2]
    );
    assert_eq!(
        column(&servers, "constraint"),
        ["local-host", "application", "application"]
    );
    assert_eq!(column(&clients, "constraint"), ["remote-host"; 3]);
    assert_near(&servers[0], "receive_queue_latency_us", 300e3, 0.3);
    assert_near(&servers[1], "budget_application_us", 200e3, 0.3);
    assert_near(&servers[2], "budget_application_us", 2e6, 0.1);
}

#[test]
fn retransmissions_cwnd_and_minimum_rtt_agree_with_tcp_info() {
    let rig = rig!();
    rig.lab.route(Some("cubic")).unwrap();
    rig.server.near.set_offload(false).unwrap();
    let rules = "add table ip lossy; add chain ip lossy transit { type filter hook forward priority 0; }; \
                 add rule ip lossy transit ip length > 1000 numgen inc mod 100 == 50 drop";
    programs::output(rig.server.far.node.command("nft").arg(rules)).unwrap();
    let agent = rig.agent(&[]);
    let info: Vec<i64> = rig
        .converse("lossy")
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect();
    let [servers, _] = rig.finish(agent);

    assert!(info[0] >= 20, "the planted loss did not take: {info:?}");
    assert_eq!(servers[0].int("retransmitted_packets"), info[0]);
    assert_eq!(servers[0].text("congestion_control"), "cubic");
    // The row's state is from just before the last ACK.
    assert!(
        (servers[0].int("cwnd_packets") - info[1]).abs() <= 3,
        "{info:?} {}",
        servers[0].0
    );
    assert!(
        (servers[0].int("min_rtt_us") - info[2]).abs() <= 5,
        "{info:?} {}",
        servers[0].0
    );
}

#[test]
fn the_agent_and_a_capture_agree_with_tshark() {
    let rig = rig!();
    rig.lab.route(Some("cubic")).unwrap();
    rig.client.far.shape(50, 1_000).unwrap();
    let capture = rig.path("server.pcap");
    let tcpdump = Capture::start(&rig.server.near, HEADERS_ONLY, &capture).unwrap();
    let agent = rig.agent(&[]);
    rig.converse("large_close");
    thread::sleep(Duration::from_secs(2));
    tcpdump.stop().unwrap();
    let [servers, _] = rig.finish(agent);
    let captured = rig.export(&[&capture], &[]);

    let tshark = |filter: &str, field: &str| {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(&capture).args([
            "-Y",
            &format!("{filter} && {field}"),
            "-T",
            "fields",
            "-e",
            field,
        ]);
        let mut values: Vec<f64> = programs::output(&mut tshark)
            .unwrap()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let data = "tcp.srcport == 7000 && tcp.len > 0 && !tcp.analysis.retransmission";
    let (times, in_flight) = (
        tshark(data, "frame.time_relative"),
        tshark(data, "tcp.analysis.bytes_in_flight"),
    );
    let acks = "tcp.dstport == 7000 && tcp.ack > 1 && tcp.analysis.ack_rtt";
    let (ack_times, rtts) = (
        tshark(acks, "frame.time_relative"),
        tshark(acks, "tcp.analysis.ack_rtt"),
    );
    for row in [&servers[0], &captured[0]] {
        assert_eq!(
            (row.text("role"), row.text("constraint")),
            ("server", "bandwidth")
        );
        assert_eq!(
            row.int("response_bytes") as f64,
            tshark(data, "tcp.len").iter().sum::<f64>()
        );
        assert_near(
            row,
            "transfer_latency_us",
            1e6 * (ack_times[ack_times.len() - 1] - times[0]),
            0.07,
        );
        assert_near(row, "rtt_p50_us", 1e6 * rtts[rtts.len() / 2], 0.2);
        assert_near(row, "rtt_max_us", 1e6 * rtts[rtts.len() - 1], 0.1);
        assert_near(
            row,
            "bytes_in_flight_p50",
            in_flight[in_flight.len() / 2],
            0.2,
        );
        assert_near(
            row,
            "bytes_in_flight_max",
            in_flight[in_flight.len() - 1],
            0.05,
        );
    }
}

#[test]
fn a_pacing_limit_is_a_rate_limiter() {
    let [servers, _] = rig!().record("capped");
    assert_eq!(column(&servers, "constraint"), ["rate-limiter"]);
    assert_near(&servers[0], "pacing_rate_bps", 8.0 * 200e3, 0.3);
}
