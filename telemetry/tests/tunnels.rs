//! One capture in every wrapping, and cut to every length. tshark confirms that each wrapping is real.

#![allow(clippy::unwrap_used)]

use std::{
    io::Write,
    process::{Command, Stdio},
};

use narrows_telemetry::{
    capture::{self, PacketCounts, Skip},
    record::{Flags, Record},
};

const CAPTURE: &[u8] = include_bytes!("data/curl.pcap");
const CURL_COUNTS: [(u64, u64); 2] = include!("data/curl-counts.txt");

const MACS: [u8; 12] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];

/// Gives an Ethernet frame's new headers, for what follows them being this long.
type Wrap = fn(u16) -> Vec<u8>;

fn ethernet(ether_type: u16, header: &[u8]) -> Vec<u8> {
    [&MACS[..], &ether_type.to_be_bytes(), header].concat()
}

fn ip(protocol: u8, header: &[u8], len: u16) -> Vec<u8> {
    let [high, low] = (20 + header.len() as u16 + len).to_be_bytes();
    let own = [
        0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2,
    ];
    ethernet(0x0800, &[&own, header].concat())
}

fn udp(port: u16, header: &[u8], len: u16) -> Vec<u8> {
    let own = [50_000, port, 8 + header.len() as u16 + len, 0]
        .map(u16::to_be_bytes)
        .concat();
    ip(17, &[&own, header].concat(), len)
}

/// A tunnel's header, and the Ethernet header inside it.
fn bridged(header: &[u8]) -> Vec<u8> {
    [header, &ethernet(0x0800, &[])].concat()
}

/// The capture with each packet's link header replaced, and then cut to `snap_len`.
fn rewrap(wrap: Wrap, snap_len: usize) -> Vec<u8> {
    let word = |bytes: &[u8], at: usize| {
        u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
    };
    let (mut file, mut rest) = (CAPTURE[..24].to_vec(), &CAPTURE[24..]);
    file[16..20].copy_from_slice(&65_535_u32.to_le_bytes());
    while !rest.is_empty() {
        let (captured, inner_len) = (word(rest, 8), word(rest, 12) - 14);
        let headers = wrap(inner_len as u16);
        let mut frame = [&headers, &rest[16 + 14..16 + captured]].concat();
        frame.truncate(snap_len);
        let lens = [frame.len(), headers.len() + inner_len].map(|len| (len as u32).to_le_bytes());
        file.extend([&rest[..8], &lens.concat(), &frame].concat());
        rest = &rest[16 + captured..];
    }
    file
}

fn read(file: &[u8]) -> (Vec<Record>, PacketCounts) {
    let mut records = Vec::new();
    let packets = capture::read(file, &capture::Options::default(), |batch| {
        records.extend_from_slice(batch)
    });
    (records, packets.unwrap())
}

fn protocols(file: &[u8]) -> String {
    let mut tshark = Command::new("tshark");
    tshark.args([
        "-r",
        "-",
        "-c",
        "1",
        "-T",
        "fields",
        "-e",
        "frame.protocols",
    ]);
    let piped = tshark
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut tshark = piped.spawn().expect("this test needs tshark");
    tshark.stdin.take().unwrap().write_all(file).unwrap();
    String::from_utf8(tshark.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn every_tunnel_gives_the_bare_captures_rows() {
    let wraps: [(&str, Wrap); 11] = [
        ("vxlan", |len| {
            udp(4_789, &bridged(&[8, 0, 0, 0, 0, 0, 42, 0]), len)
        }),
        ("geneve", |len| {
            udp(
                6_081,
                &bridged(&[1, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 0]),
                len,
            )
        }),
        ("gre", |len| ip(47, &[0x20, 0, 8, 0, 0, 0, 0, 7], len)),
        ("gre:eth", |len| ip(47, &bridged(&[0, 0, 0x65, 0x58]), len)),
        ("erspan", |len| ip(47, &bridged(&[0, 0, 0x88, 0xbe]), len)),
        ("erspan", |len| {
            ip(
                47,
                &bridged(&[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]),
                len,
            )
        }),
        ("erspan", |len| {
            ip(
                47,
                &bridged(&[0, 0, 0x22, 0xeb, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
                len,
            )
        }),
        ("gtp", |len| {
            udp(
                2_152,
                &[
                    &[0x34, 0xff][..],
                    &(8 + len).to_be_bytes(),
                    &[0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0, 9, 0],
                ]
                .concat(),
                len,
            )
        }),
        ("mpls", |_| ethernet(0x8847, &[0, 1, 0, 64, 0, 2, 1, 64])),
        ("pppoes", |len| {
            ethernet(
                0x8864,
                &[&[0x11, 0, 0, 1][..], &(2 + len).to_be_bytes(), &[0, 0x21]].concat(),
            )
        }),
        ("ip:ip", |len| ip(4, &[], len)),
    ];
    let times =
        |records: &[Record]| Vec::from_iter(records.iter().map(|row| (row.endpoints, row.budget)));
    for (name, wrap) in wraps {
        let file = rewrap(wrap, usize::MAX);
        let protocols = protocols(&file);
        assert!(
            protocols.contains(name) && protocols.contains("ip:tcp"),
            "{name}: {protocols}"
        );
        let (records, packets) = read(&file);
        let counts = Vec::from_iter(
            records
                .iter()
                .map(|row| (row.request_bytes, row.response_bytes)),
        );
        assert_eq!(
            (counts, packets.warnings()),
            (CURL_COUNTS.to_vec(), Vec::new()),
            "{name}"
        );
        assert_eq!(times(&records), times(&read(CAPTURE).0), "{name}");
    }
}

#[test]
fn what_is_skipped_is_counted_by_its_reason() {
    let plain: Wrap = |_| ethernet(0x0800, &[]);
    let cases: [(Wrap, usize, Skip); 3] = [
        (|len| ip(50, &[], len), usize::MAX, Skip::Encrypted),
        (|len| udp(53, &[], len), usize::MAX, Skip::NotTcp),
        (plain, 40, Skip::CutOff),
    ];
    for (wrap, snap_len, reason) in cases {
        let (records, packets) = read(&rewrap(wrap, snap_len));
        assert!(records.is_empty());
        assert_eq!(Vec::from_iter(packets.skipped), [(reason, packets.packets)]);
    }
}

#[test]
fn a_syn_that_was_cut_gives_no_window_and_says_what_length_would_do() {
    // A SYN takes 74 bytes, and its last option is the window scale.
    for snap_len in 54..=74 {
        let (records, packets) = read(&rewrap(|_| ethernet(0x0800, &[]), snap_len));
        let is_cut = snap_len < 74;
        assert_eq!(
            packets.warnings().concat().contains("-s 96"),
            is_cut,
            "{snap_len}"
        );
        for row in records {
            assert_eq!(row.flags.contains(Flags::OPTIONS_CUT), is_cut, "{snap_len}");
            assert_eq!(
                row.metrics.peer_window_bytes.is_none(),
                is_cut,
                "{snap_len}"
            );
        }
    }
}
