//! The assembler on scripted and on mangled events.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    assembler::Assembler,
    budget::Constraint,
    event::{Endpoints, Event, EventKind, Sampling, Segment, TcpFlags},
    record::{Flags, Record, Role},
    units::{Instant, Seq},
};
use proptest::{prelude::*, test_runner::RngSeed};

/// Both streams wrap within their first few kilobytes.
const CLIENT_ISN: u32 = u32::MAX - 700;
const SERVER_ISN: u32 = u32::MAX - 3_000;

/// A segment as the server's host sees it, with offsets into each stream.
#[derive(Clone, Copy, Debug)]
struct Step {
    at_us: u64,
    from_server: bool,
    offset: u32,
    len: u32,
    acked: u32,
    flags: TcpFlags,
}

fn step(at_us: u64, from_server: bool, offset: u32, len: u32, acked: u32) -> Step {
    Step {
        at_us,
        from_server,
        offset,
        len,
        acked,
        flags: TcpFlags::ACK,
    }
}

/// A handshake over a path of `rtt_us`, and then `steps`.
fn assemble(rtt_us: u64, steps: &[Step]) -> Vec<Record> {
    let endpoints = Endpoints {
        local: "192.0.2.1:80".parse().unwrap(),
        remote: "192.0.2.2:40000".parse().unwrap(),
        netns: None,
        role: Role::Server,
        role_guessed: false,
        midstream: false,
    };
    let handshake = [
        Step {
            flags: TcpFlags::SYN,
            ..step(0, false, u32::MAX, 0, 0)
        },
        Step {
            flags: TcpFlags::SYN | TcpFlags::ACK,
            ..step(0, true, u32::MAX, 0, 0)
        },
        step(rtt_us, false, 0, 0, 0),
    ];
    let mut assembler = Assembler::new(1);
    let mut observe = |at_us: u64, kind: EventKind<'_>| {
        let at = Instant(at_us * 1_000);
        assembler.observe(&Event {
            connection: 1,
            at,
            sampling: Sampling::EVERY_TURN,
            follows_loss: false,
            kind,
        });
    };
    observe(0, EventKind::Open(&endpoints));
    for step in handshake.iter().chain(steps) {
        let (own, other) = if step.from_server {
            (SERVER_ISN, CLIENT_ISN)
        } else {
            (CLIENT_ISN, SERVER_ISN)
        };
        let segment = Segment {
            seq: Seq(own + 1) + step.offset,
            ack: Seq(other + 1) + step.acked,
            len: step.len,
            flags: step.flags,
            window: Some(1 << 20),
            ..Segment::default()
        };
        observe(
            step.at_us,
            if step.from_server {
                EventKind::Sent(&segment, None)
            } else {
                EventKind::Received(&segment, None)
            },
        );
    }
    assembler.finish(Instant(0));
    std::mem::take(assembler.records())
}

#[test]
fn a_delayed_ack_is_reported_and_not_charged() {
    let steps = [
        step(2_000, false, 0, 80, 0),
        step(2_300, true, 0, 700, 80),
        step(43_300, false, 80, 0, 700),
    ];
    let [record] = &assemble(1_000, &steps)[..] else {
        panic!()
    };
    assert_eq!(record.budget.duration_us(), 1_300);
    assert_eq!(
        (
            record.budget[Constraint::Application],
            record.budget[Constraint::Delay]
        ),
        (300, 1_000)
    );
    assert_eq!(
        (record.metrics.late_ack_us, record.metrics.rtt_us),
        (Some(40_000), None)
    );
}

#[test]
fn a_retransmission_timeout_is_loss() {
    let reply = step(2_000, true, 0, 700, 80);
    let steps = [
        step(2_000, false, 0, 80, 0),
        reply,
        Step {
            at_us: 202_000,
            ..reply
        },
        step(203_000, false, 80, 0, 700),
    ];
    let [record] = &assemble(1_000, &steps)[..] else {
        panic!()
    };
    assert_eq!(
        (
            record.budget[Constraint::Loss],
            record.metrics.retransmitted_packets
        ),
        (201_000, Some(1))
    );
}

#[test]
fn slow_start_on_a_long_empty_path_is_congestion_control() {
    let mut steps = vec![step(50_000, false, 0, 80, 0)];
    let mut sent = 0;
    for (round, segments) in (1..).zip([10, 20, 40]) {
        steps.push(step(50_000 * round + 10, true, sent, segments * 1_448, 80));
        sent += segments * 1_448;
        steps.push(step(50_000 * (round + 1), false, 80, 0, sent));
    }
    let [record] = &assemble(50_000, &steps)[..] else {
        panic!()
    };
    assert_eq!(
        (
            record.budget[Constraint::CongestionControl],
            record.budget[Constraint::Delay]
        ),
        (100_000, 49_990)
    );
}

/// Sequential RPCs of these sizes, one segment every 100 µs.
fn conversation(sizes: &[(u32, u32)]) -> Vec<Step> {
    let (mut steps, mut ends) = (Vec::new(), [0, 0]);
    for (side, size) in sizes
        .iter()
        .flat_map(|&(request, response)| [(0, request), (1, response)])
    {
        let end = ends[side] + size;
        while ends[side] < end {
            let len = (end - ends[side]).min(1_448);
            steps.push(step(0, side == 1, ends[side], len, ends[1 - side]));
            ends[side] += len;
            steps.push(step(0, side == 0, ends[1 - side], 0, ends[side]));
        }
    }
    (1..)
        .zip(&mut steps)
        .for_each(|(index, step)| step.at_us = 100 * index);
    steps
}

fn byte_counts(records: &[Record]) -> Vec<(u32, u32)> {
    records
        .iter()
        .map(|record| (record.request_bytes as u32, record.response_bytes as u32))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn repeated_events_change_no_count(
        sizes in prop::collection::vec((2..5_000_u32, 2..20_000_u32), 1..8),
        repeats in prop::collection::vec(any::<prop::sample::Index>(), 0..10),
    ) {
        let mut steps = conversation(&sizes);
        for index in repeats {
            let at = index.index(steps.len());
            steps.insert(at, steps[at]);
        }
        prop_assert_eq!(byte_counts(&assemble(50, &steps)), sizes);
    }

    #[test]
    fn reordered_and_missing_events_conserve_bytes_and_a_wrong_count_is_flagged(
        sizes in prop::collection::vec((2..5_000_u32, 2..20_000_u32), 1..8),
        faults in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>()), 0..6),
    ) {
        let mut steps = conversation(&sizes);
        // The last data and its ACK stay, since nothing later could tell of them.
        for (index, is_missing) in faults {
            match (index.index(steps.len()).checked_sub(3), is_missing) {
                (Some(at), true) => drop(steps.remove(at)),
                (Some(at), false) => steps.swap(at, at + 1),
                (None, _) => {}
            }
        }
        let records = assemble(50, &steps);
        let sum = |sizes: &[(u32, u32)]| sizes.iter().fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
        prop_assert_eq!(sum(&byte_counts(&records)), sum(&sizes));
        prop_assert!(byte_counts(&records) == sizes || records.iter().any(|record| record.flags.contains(Flags::EVENTS_LOST)));
    }
}
