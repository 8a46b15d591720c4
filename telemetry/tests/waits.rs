//! The time budget of scripted senders, whose every wait is known.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    assembler::Assembler,
    budget::{Budget, Constraint},
    cause::Cause,
    clue::Clue,
    event::{
        Endpoints, Event, EventKind, KernelName, Qdisc, Sampling, Segment, SocketState, TcpFlags,
    },
    record::{Record, Role},
    units::{Instant, Seq, Span},
};

const MSS: u32 = 1_000;
const RTT_US: u64 = 10_000;
const BBR: KernelName = KernelName(*b"bbr\0\0\0\0\0\0\0\0\0\0\0\0\0");

/// A server on a 10 ms path that has read its request at time zero.
struct Server {
    assembler: Assembler,
    state: SocketState,
}

impl Server {
    fn new(cwnd_packets: u32) -> Self {
        let state = SocketState {
            mss: MSS,
            cwnd_packets,
            peer_window: 1 << 20,
            min_rtt: Some(Span::micros(RTT_US)),
            pacing_limit: u64::MAX,
            starting_up: true,
            ..SocketState::default()
        };
        let mut server = Self {
            assembler: Assembler::new(1),
            state,
        };
        server.observe(0, EventKind::Open(&endpoints()));
        server.observe(0, EventKind::Established(&state));
        server.observe(0, EventKind::Received(&segment(0, 50, 0), Some(&state)));
        (server.state.received, server.state.read) = (Seq(50), Seq(50));
        server.observe(0, EventKind::Read(Seq(50)));
        server
    }

    fn observe(&mut self, at_us: u64, kind: EventKind<'_>) {
        let (at, sampling) = (Instant(1_000_000_000 + 1_000 * at_us), Sampling::EVERY_TURN);
        self.assembler.observe(&Event {
            connection: 1,
            at,
            sampling,
            follows_loss: false,
            kind,
        });
    }

    /// The probe sees only a write to an empty queue.
    fn write(&mut self, at_us: u64, bytes: u32) {
        if self.state.written == self.state.sent {
            self.observe(at_us, EventKind::Wrote);
        }
        self.state.written = self.state.written + bytes;
    }

    fn send(&mut self, at_us: u64, bytes: u32) {
        let state = self.state;
        self.observe(
            at_us,
            EventKind::Sent(&segment(state.sent.0, bytes, 50), Some(&state)),
        );
        (self.state.sent, self.state.on_wire) = (state.sent + bytes, state.sent + bytes);
    }

    fn acked(&mut self, at_us: u64, up_to: u32) {
        let state = self.state;
        self.observe(
            at_us,
            EventKind::Received(&segment(50, 0, up_to), Some(&state)),
        );
        self.state.acked = Seq(up_to);
    }

    fn row(mut self) -> Record {
        self.assembler.finish(Instant(0));
        self.assembler.records().remove(0)
    }

    fn budget(self) -> Budget {
        self.row().budget
    }
}

fn endpoints() -> Endpoints {
    Endpoints {
        local: "192.0.2.1:80".parse().unwrap(),
        remote: "192.0.2.2:40000".parse().unwrap(),
        netns: None,
        role: Role::Server,
        role_guessed: false,
        midstream: false,
    }
}

fn segment(seq: u32, len: u32, ack: u32) -> Segment {
    Segment {
        seq: Seq(seq),
        ack: Seq(ack),
        len,
        flags: TcpFlags::ACK,
        window: Some(1 << 20),
        ..Segment::default()
    }
}

#[test]
fn a_gap_between_writes_is_the_applications_though_no_ack_came_in_it() {
    let mut server = Server::new(10);
    for at_us in [0, 30_000] {
        server.write(at_us, 100);
        server.send(at_us, 100);
    }
    server.acked(40_000, 200);
    assert_eq!(server.budget()[Constraint::Application], 30_000);
}

#[test]
fn a_corked_tail_waits_for_the_applications_next_write() {
    let mut server = Server::new(10);
    server.write(0, 2_500);
    server.send(0, 2_000);
    server.acked(RTT_US, 2_000);
    server.write(50_000, 2_500);
    server.send(50_000, 3_000);
    server.acked(60_000, 5_000);
    let budget = server.budget();
    assert_eq!(
        [
            budget[Constraint::Application],
            budget[Constraint::LocalHost]
        ],
        [40_000, 0]
    );
}

#[test]
fn one_late_round_trip_is_bandwidth_only_for_its_lateness() {
    let mut server = Server::new(4);
    server.write(0, 8_000);
    server.send(0, 4_000);
    server.acked(14_000, 4_000);
    server.send(14_000, 4_000);
    server.acked(24_000, 8_000);
    let budget = server.budget();
    let parts = [
        Constraint::CongestionControl,
        Constraint::Bandwidth,
        Constraint::Delay,
    ]
    .map(|part| budget[part]);
    assert_eq!(parts, [RTT_US, 4_000, RTT_US]);
}

#[test]
fn pacing_is_named_after_what_set_its_rate() {
    // A segment each millisecond is ten in a round trip.
    for (cwnd_packets, limit, retransmitted, expected) in [
        (11, u64::MAX, 0, Constraint::CongestionControl),
        (20, u64::MAX, 10, Constraint::Bandwidth),
        (20, u64::MAX, 100, Constraint::Loss),
        (20, 1_000_000, 0, Constraint::RateLimiter),
    ] {
        let mut server = Server::new(cwnd_packets);
        server.state = SocketState {
            paced: true,
            starting_up: false,
            pacing_rate: 1_000_000,
            pacing_limit: limit,
            retransmitted,
            delivered: 1_000,
            ..server.state
        };
        server.write(0, 100 * MSS);
        for tick in 0..110_u32 {
            if tick >= 10 {
                server.acked(1_000 * u64::from(tick), (tick - 9) * MSS);
            }
            if tick < 100 {
                server.send(1_000 * u64::from(tick), MSS);
            }
        }
        assert_eq!(server.budget()[expected], 99_000, "{expected}");
    }
}

#[test]
fn a_writer_that_blocks_on_a_small_buffer_waits_for_its_host() {
    let mut server = Server::new(100);
    server.state.send_buffer_full = true;
    for round in 0..3 {
        server.write(round * RTT_US, 8_000);
        server.send(round * RTT_US, 8_000);
        server.write(round * RTT_US, 0);
        server.acked((round + 1) * RTT_US, 8_000 * (round as u32 + 1));
    }
    assert_eq!(server.budget()[Constraint::LocalHost], 3 * RTT_US);
}

#[test]
fn a_packet_that_fq_lets_out_late_was_paced_until_it_was_due() {
    let mut server = Server::new(10);
    (server.state.pacing_rate, server.state.pacing_limit) = (50_000, 50_000);
    server.write(0, MSS);
    server.send(0, MSS);
    let dequeued = EventKind::Dequeued {
        end: Seq(MSS),
        due: Instant(1_020_000_000),
        qdisc: Qdisc::Pacer,
    };
    server.observe(23_000, dequeued);
    server.acked(23_000 + RTT_US, MSS);
    let budget = server.budget();
    assert_eq!(
        [
            budget[Constraint::RateLimiter],
            budget[Constraint::Bandwidth]
        ],
        [20_000, 3_000]
    );
}

#[test]
fn a_pacing_timer_that_fires_late_is_the_hosts_wait() {
    let mut server = Server::new(10);
    server.state.paced = true;
    (server.state.pacing_rate, server.state.pacing_limit) = (50_000, 50_000);
    server.write(0, 2 * MSS);
    server.send(0, MSS);
    server.acked(RTT_US, MSS);
    server.send(80_000, MSS);
    server.acked(80_000 + RTT_US, 2 * MSS);
    let budget = server.budget();
    assert_eq!(
        [
            budget[Constraint::RateLimiter],
            budget[Constraint::LocalHost]
        ],
        [20_000, 60_000]
    );
}

/// BBR can take one delayed ACK for the path's rate. The next ACK mends that, too late for the timer that it has set.
#[test]
fn a_pacing_rate_that_collapsed_for_one_segment_is_no_full_path() {
    // The collapse may be the first thing seen of a sampled connection.
    for rates in [
        [1_000_000, 10_000, 1_000_000],
        [10_000, 1_000_000, 1_000_000],
    ] {
        let mut server = Server::new(100);
        (server.state.paced, server.state.starting_up) = (true, false);
        server.state.congestion_control = BBR;
        server.write(0, 3 * MSS);
        let mut at_us = 0;
        for (segment, pacing_rate) in (1..).zip(rates) {
            server.state.pacing_rate = pacing_rate;
            server.send(at_us, MSS);
            server.state.pacing_rate = 1_000_000;
            server.acked(at_us + RTT_US, segment * MSS);
            at_us += RTT_US.max(1_000_000 * u64::from(MSS) / pacing_rate);
        }
        let row = server.row();
        assert_eq!(
            [
                row.budget[Constraint::CongestionControl],
                row.causes[Cause::BbrStall]
            ],
            [100_000; 2]
        );
    }
}

/// Its start-up was not seen, as when a connection is sampled.
#[test]
fn a_pacing_rate_that_a_small_send_buffer_has_set_is_no_full_path() {
    let mut server = Server::new(100);
    server.assembler.consider(1, Clue::SendBuffer(4 * MSS));
    server.state = SocketState {
        paced: true,
        starting_up: false,
        congestion_control: BBR,
        pacing_rate: 500_000,
        send_buffer_full: true,
        ..server.state
    };
    for round in 0..20 {
        let at_us = u64::from(round) * (RTT_US + 6_000);
        server.write(at_us, 4 * MSS);
        (0..4).for_each(|segment| server.send(at_us + 2_000 * segment, MSS));
        server.acked(at_us + 6_000 + RTT_US, 4 * MSS * (round + 1));
    }
    // The first round comes before the buffer is known to hold it up.
    assert!(server.row().causes[Cause::Queue] <= 6_000);
}

#[test]
fn a_reply_that_just_fills_the_send_buffer_waits_for_distance() {
    let mut server = Server::new(100);
    server.write(0, 8_000);
    server.state.send_buffer_full = true;
    server.send(0, 8_000);
    server.acked(RTT_US, 8_000);
    assert_eq!(server.budget()[Constraint::Delay], RTT_US);
}

#[test]
fn the_ack_of_data_that_was_sent_before_recording_began_is_no_round_trip() {
    let mut server = Server::new(100);
    let endpoints = Endpoints {
        midstream: true,
        ..endpoints()
    };
    server.assembler = Assembler::new(1);
    server.observe(0, EventKind::Open(&endpoints));
    server.state = SocketState {
        sent: Seq(4 * MSS),
        on_wire: Seq(4 * MSS),
        written: Seq(8 * MSS),
        ..server.state
    };
    server.send(0, 4 * MSS);
    server.acked(40, 4 * MSS);
    server.acked(RTT_US, 8 * MSS);
    for round in 1..10 {
        server.write(u64::from(round) * RTT_US, 4 * MSS);
        server.send(u64::from(round) * RTT_US, 4 * MSS);
        server.acked(u64::from(round + 1) * RTT_US, (round + 2) * 4 * MSS);
    }
    let row = server.row();
    assert_eq!(row.metrics.min_rtt_us, Some(RTT_US as u32));
    assert_eq!(row.budget[Constraint::Bandwidth], 0);
    assert!(row.budget[Constraint::Delay] >= RTT_US);
}
