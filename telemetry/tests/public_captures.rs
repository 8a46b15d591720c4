//! The public captures in `../shared/data`, against tcptrace's and tshark's readings.

#![allow(clippy::unwrap_used)]

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use flate2::read::GzDecoder;
use narrows_telemetry::{
    budget::Constraint,
    capture,
    inspect::Level,
    record::{Flags, Kind, Outcome, Record, Role},
};

fn folder() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/captures");
    if !folder.exists() {
        assert!(
            std::env::var_os("CI").is_none(),
            "the public captures are not in ../shared/data"
        );
        let notice = b"SKIPPED: the public captures are not in ../shared/data\n";
        std::io::stderr().write_all(notice).unwrap();
    }
    folder.exists().then_some(folder)
}

fn records(path: &Path) -> Vec<Record> {
    records_with(path, capture::Options::default())
}

fn records_with(path: &Path, options: capture::Options) -> Vec<Record> {
    let file = File::open(path).unwrap();
    let mut records = Vec::new();
    let keep = |batch: &[Record]| records.extend_from_slice(batch);
    match path.extension().unwrap() == "gz" {
        true => capture::read(GzDecoder::new(file), &options, keep).unwrap(),
        false => capture::read(file, &options, keep).unwrap(),
    };
    records
}

fn moved(records: &[Record]) -> u64 {
    records
        .iter()
        .map(|row| row.request_bytes + row.response_bytes)
        .sum()
}

#[test]
fn bytes_and_retransmissions_match_tcptrace() {
    let Some(folder) = folder() else { return };
    // tcptrace leaves out the bytes that its zwnd capture missed, and Narrows counts them.
    for name in ["dsack", "first_seg_ooo", "hardware_dups", "long_rtt"] {
        let file = format!("tcptrace_{name}.pcap.gz");
        let report =
            fs::read_to_string(folder.join(format!("expected/{file}.tcptrace.txt"))).unwrap();
        let both_ways = |label: &str| -> u64 {
            let figure = |rest: &str| {
                rest.split_whitespace()
                    .next()
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            };
            report.split(label).skip(1).map(figure).sum()
        };
        let records = records(&folder.join(file));
        assert_eq!(moved(&records), both_ways("unique bytes sent:"), "{name}");
        let resent = records
            .iter()
            .filter_map(|row| row.metrics.retransmitted_packets);
        // tcptrace counts the duplicated frames as retransmissions, and says that they are not.
        let expected = if name == "hardware_dups" {
            0
        } else {
            both_ways("rexmt data pkts:")
        };
        assert_eq!(u64::from(resent.sum::<u32>()), expected, "{name}");
    }
}

/// The span of each direction's data, from tshark's relative sequence numbers.
fn tshark_spans(path: &Path) -> u64 {
    let mut tshark = Command::new("tshark");
    tshark
        .arg("-r")
        .arg(path)
        .args(["-n", "-T", "fields", "-E", "occurrence=l"]);
    tshark.args([
        "-Y",
        "tcp.len > 0 && !icmp && tcp.flags.reset == 0 && !tcp.analysis.keep_alive",
    ]);
    for field in ["tcp.stream", "tcp.srcport", "tcp.seq", "tcp.len"] {
        tshark.args(["-e", field]);
    }
    let output = tshark.output().expect("this test needs tshark");
    let mut spans = HashMap::<_, (i64, i64)>::new();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let cells: Vec<i64> = line.split('\t').map(|cell| cell.parse().unwrap()).collect();
        let start = i64::from(cells[2] as i32);
        let span = spans.entry((cells[0], cells[1])).or_insert((start, start));
        *span = (span.0.min(start), span.1.max(start + cells[3]));
    }
    spans
        .values()
        .map(|(start, end)| start.abs_diff(*end))
        .sum()
}

#[test]
fn every_capture_moves_the_bytes_that_tshark_sees_or_is_flagged_for_a_gap() {
    let Some(folder) = folder() else { return };
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut wrong = Vec::new();
    // tshark takes long_rtt's packets to be as short as their captured part. tcptrace covers it.
    let is_readable =
        |path: &PathBuf| path.is_file() && !path.ends_with("tcptrace_long_rtt.pcap.gz");
    for path in paths.filter(is_readable) {
        let (records, expected) = (records(&path), tshark_spans(&path));
        // ACKs can show data beyond the last that was captured.
        let has_gap = records
            .iter()
            .any(|row| row.flags.to_string().contains("events-lost"));
        if moved(&records) != expected && !(has_gap && moved(&records) > expected) {
            wrong.push(format!(
                "{}: {} for {expected}",
                path.display(),
                moved(&records)
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn tls_handshakes_and_farewells_are_no_rpcs_and_no_failures() {
    let Some(folder) = folder() else { return };
    // The sizes of each turn of application data, as tshark lists the segments.
    let traces: [(&str, &[(u64, u64)]); 6] = [
        ("client-certificate", &[(500, 422), (501, 1_769)]),
        ("hrr", &[]),
        ("openjdk-25.0.2-zeek.org", &[]),
        ("pppoe-over-qinq", &[(2_633, 522), (3_423, 522)]),
        ("psql-aws-ssl-require", &[(105, 42), (70, 347), (47, 118)]),
        ("tls1.2", &[(58, 2_066)]),
    ];
    for (name, expected) in traces {
        let records = records(&folder.join(format!("zeek_{name}.pcap")));
        let rpcs = records.iter().filter(|row| row.is_plain());
        assert_eq!(
            Vec::from_iter(rpcs.map(|row| (row.request_bytes, row.response_bytes))),
            expected,
            "{name}"
        );
        assert!(
            !records.iter().any(|row| row.outcome.is_failure()),
            "{name}"
        );
    }
}

#[test]
fn a_cut_window_scale_and_a_second_route_raise_no_alarm() {
    let Some(folder) = folder() else { return };
    let cases = folder.with_file_name("cases");
    let [cut, whole] =
        [96, 128].map(|len| records(&cases.join(format!("ipv6_snap{len}.pcap"))).remove(0));
    assert_eq!((cut.budget, cut.flags), (whole.budget, Flags::OPTIONS_CUT));

    let at_client = capture::Options {
        vantage: Some(Role::Client),
        ..capture::Options::default()
    };
    let rows = records_with(&cases.join("two_routes.pcap"), at_client);
    assert_eq!(
        (
            rows.len(),
            rows.iter()
                .map(|row| row.budget[Constraint::Bandwidth])
                .sum()
        ),
        (100, 0)
    );
}

#[test]
fn grpc_calls_match_tsharks_streams() {
    let Some(folder) = folder() else { return };
    for (name, port) in [("server-stream", 9_001), ("service-name", 38_888)] {
        let path = folder.join(format!("deepflow_grpc-{name}.pcap"));
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(&path).args([
            "-d",
            &format!("tcp.port=={port},http2"),
            "-Y",
            "http2.streamid > 0",
            "-T",
            "fields",
        ]);
        for field in [
            "frame.time_relative",
            "tcp.dstport",
            "http2.streamid",
            "http2.length",
            "http2.headers.path",
            "http2.header.name",
            "http2.header.value",
        ] {
            tshark.args(["-e", field]);
        }
        let text = String::from_utf8(tshark.output().unwrap().stdout).unwrap();
        let packets = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split('\t'))));
        let bytes = |is_request: bool| {
            let own = packets
                .iter()
                .filter(|packet| (packet[1] == port.to_string()) == is_request);
            let lengths = own.flat_map(|packet| packet[3].split(','));
            lengths
                .map(|len| 9 + len.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let (first, last) = (&packets[0], &packets[packets.len() - 1]);
        let mut trailers = last[5].split(',').zip(last[6].split(','));
        assert!(trailers.any(|field| field == ("grpc-status", "0")));

        let options = capture::Options {
            inspect: Level::Names,
            ..capture::Options::default()
        };
        let rows = records_with(&path, options);
        let [call] = &rows[..] else {
            panic!("{name}: {rows:?}")
        };
        assert_eq!(call.stream, first[2].parse().ok());
        assert_eq!(call.names.endpoint.as_deref(), Some(first[4]));
        assert_eq!(call.names.status.unwrap().to_string(), "OK");
        assert_eq!(
            (call.request_bytes, call.response_bytes),
            (bytes(true), bytes(false))
        );
        assert_eq!((call.kind, call.outcome), (Kind::Stream, Outcome::Complete));
        let took_us = 1e6 * (last[0].parse::<f64>().unwrap() - first[0].parse::<f64>().unwrap());
        assert!(
            (call.budget.duration_us() as f64 - took_us).abs() < 1_000.0,
            "{name}: {call:?}"
        );
    }
}
