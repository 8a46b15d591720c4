//! The light tier: turns that were only timed, against the turns that were played.

#![allow(clippy::unwrap_used)]

mod script;

use narrows_telemetry::{
    assembler::{Assembler, Bucket, Counted, Hole, Need, Occasion, Timing},
    budget::Constraint,
    cause::Cause,
    event::{Endpoints, Event, EventKind, Sampling},
    record::{Flags, Outcome, Record, Role, SizeClass, Tier},
    units::{Instant, Seq, Span},
};

const BUSY: u16 = 80;
const QUIET: u16 = 6_379;

/// A server with one connection to each port, whose id is the port.
struct Server {
    assembler: Assembler,
    now: Instant,
    turns: u32,
}

impl Server {
    fn new() -> Self {
        let mut assembler = Assembler::new(100);
        assembler.use_tiers();
        for port in [BUSY, QUIET, 443] {
            assembler.observe(&Event {
                connection: port.into(),
                at: Instant(0),
                sampling: Sampling::EVERY_TURN,
                follows_loss: false,
                kind: EventKind::Open(&Endpoints {
                    local: ([192, 0, 2, 1], port).into(),
                    remote: ([192, 0, 2, 2], 40_000).into(),
                    netns: None,
                    role: Role::Server,
                    role_guessed: false,
                    midstream: false,
                }),
            });
        }
        Self {
            assembler,
            now: Instant(0),
            turns: 0,
        }
    }

    /// A request of 100 bytes, and an answer of 1,000.
    fn turn(&mut self, port: u16, latency_us: u64) -> Timing {
        let began = self.now;
        self.now = began + Span::micros(latency_us);
        self.turns += 1;
        Timing {
            connection: port.into(),
            turn: self.turns - 1,
            at: self.now,
            occasion: Occasion::NextRequest(100),
            server_port: port,
            weight: 1,
            began,
            asked: began,
            response: Some((self.now, self.now)),
            ack: Some((self.now, false)),
            request_seq: Seq(100 * self.turns),
            request_bytes: 100,
            response_bytes: 1_000,
            first_segment: 100,
            ..Timing::default()
        }
    }

    /// Gives the counter that the last was offered.
    fn answer(&mut self, port: u16, latencies_us: impl IntoIterator<Item = u64>) -> Option<u8> {
        let mut counter = None;
        for latency_us in latencies_us {
            let timing = self.turn(port, latency_us);
            counter = self.assembler.time(&timing);
        }
        counter
    }

    fn end_second(&mut self) -> (Vec<Record>, Need) {
        let need = self.assembler.end_second().need;
        (std::mem::take(self.assembler.records()), need)
    }

    /// One that knows the busy service's usual latency.
    fn warmed_up() -> Self {
        let mut server = Self::new();
        server.answer(BUSY, usual(5_000));
        server.end_second();
        server
    }
}

/// From 100 to 179 µs.
fn usual(count: u64) -> impl Iterator<Item = u64> + Clone {
    (0..count).map(|index| 100 + index * 37 % 80)
}

fn weight<'a>(rows: impl IntoIterator<Item = &'a Record>) -> u64 {
    rows.into_iter().map(|row| u64::from(row.weight)).sum()
}

#[test]
fn a_light_row_has_its_times_and_sizes_and_claims_no_more() {
    let mut server = Server::new();
    server.answer(QUIET, [700, 9_000]);
    let (rows, need) = server.end_second();
    assert_eq!(
        Vec::from_iter(rows.iter().map(Record::latency_us)),
        [700, 9_000]
    );
    for row in rows {
        assert_eq!((row.tier, row.weight), (Tier::Light, 1));
        assert_eq!((row.request_bytes, row.response_bytes), (100, 1_000));
        assert_eq!(row.budget.constraint(), Constraint::Unknown);
    }
    assert_eq!(need, Need::New);
}

#[test]
fn an_ack_that_waited_for_the_clients_close_is_no_part_of_the_latency() {
    let latency_us = |ack_came_with_end| {
        let mut server = Server::new();
        server.answer(QUIET, [700; 2]);
        let answered = server.turn(QUIET, 700);
        let acked = server.now + Span::millis(10);
        server.assembler.time(&Timing {
            at: acked + Span::millis(5),
            occasion: Occasion::Close,
            ack: Some((acked, true)),
            ack_came_with_end,
            ended: Some((Role::Client, acked + Span(200))),
            min_rtt: Some(Span::micros(24)),
            ..answered
        });
        server.end_second().0[2].latency_us()
    };
    assert_eq!([true, false].map(latency_us), [724, 10_700]);
}

#[test]
fn a_silence_before_a_repeated_segment_is_loss_unless_there_were_many() {
    let waits = |repeats| {
        let mut server = Server::new();
        server.answer(QUIET, [700; 2]);
        let turn = server.turn(QUIET, 205_000);
        server.assembler.time(&Timing {
            response: Some((turn.began + Span::millis(1), server.now)),
            stalled: Span::millis(204),
            repeats,
            ..turn
        });
        let causes = server.end_second().0[2].causes;
        [Cause::PacketLoss, Cause::Unknown].map(|cause| causes[cause])
    };
    assert_eq!([1, 4].map(waits), [[204_000, 1_000], [0, 205_000]]);
}

#[test]
fn a_lasting_hole_is_a_black_hole_only_if_no_full_segment_has_come() {
    let waits = |(hole, waited_us)| {
        let mut server = Server::new();
        server.answer(QUIET, [700; 2]);
        let turn = server.turn(QUIET, waited_us);
        server.assembler.time(&Timing {
            occasion: Occasion::LastLook,
            response: None,
            ack: None,
            hole: Some(hole),
            ..turn
        });
        let row = server.end_second().0.remove(2);
        assert_eq!(row.metrics.request_transfer_us, Some(waited_us));
        [Cause::Mtu, Cause::Unknown].map(|cause| row.causes[cause])
    };
    let holes = [
        (Hole::OfLargerSegment, 2_500_000),
        (Hole::OfLargerSegment, 900_000),
        (Hole::Plain, 2_500_000),
    ];
    assert_eq!(
        holes.map(waits),
        [[2_500_000, 0], [0, 900_000], [0, 2_500_000]]
    );
}

#[test]
fn a_few_rows_give_a_floods_exact_histogram_and_a_quiet_service_keeps_all_of_its_own() {
    let mut server = Server::warmed_up();
    let played = usual(20_000).chain((1..=300).map(|step| 90 * step));
    server.answer(BUSY, played.clone());
    server.answer(QUIET, usual(400));
    let (rows, _) = server.end_second();
    let (busy, quiet): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.connection == BUSY.into());
    assert!(busy.len() < 200, "{}", busy.len());
    for bound_us in [
        100, 150, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000,
    ] {
        let within = busy.iter().filter(|row| row.latency_us() <= bound_us);
        let expected = played.clone().filter(|&latency_us| latency_us <= bound_us);
        assert_eq!(
            weight(within.copied()),
            expected.count() as u64,
            "{bound_us}"
        );
    }
    assert!(
        busy.iter()
            .all(|row| row.flags.contains(Flags::POOLED) == (row.weight > 1))
    );
    assert_eq!((quiet.len(), weight(quiet)), (400, 400));
}

#[test]
fn forty_slow_rpcs_among_200_000_each_stand_for_themselves() {
    let mut server = Server::warmed_up();
    let mut rows = Vec::new();
    for _ in 0..4 {
        for _ in 0..10 {
            server.answer(BUSY, usual(4_999).chain([2_000]));
        }
        rows.extend(server.end_second().0);
    }
    assert_eq!(weight(&rows), 200_000);
    let slow = rows.iter().filter(|row| row.latency_us() == 2_000);
    assert_eq!(Vec::from_iter(slow.map(|row| row.weight)), [1; 40]);
}

#[test]
fn in_a_flood_a_reply_that_pauses_is_one_slow_rpc_and_one_that_had_ended_counts_once() {
    for goes_on in [true, false] {
        let mut server = Server::warmed_up();
        server.assembler.keep_whole_records();
        server.answer(BUSY, usual(5_000));
        let turn = server.turn(BUSY, 120);
        let (at, occasion) = (turn.at + Span::secs(1), Occasion::AtRest);
        server.assembler.time(&Timing {
            at,
            occasion,
            ..turn
        });
        server.end_second();
        let at = turn.began + Span::secs(3);
        if goes_on {
            server.assembler.time(&Timing {
                at,
                response: Some((turn.at, at)),
                ack: Some((at, false)),
                response_bytes: 5_000,
                ..turn
            });
        }
        server.assembler.finish(at);
        let rows = server.assembler.whole_records().unwrap();
        assert_eq!(weight(rows.iter().filter(|row| row.is_plain())), 5_001);
        let slow = rows.iter().filter(|row| row.latency_us() > 1_000);
        assert_eq!(
            Vec::from_iter(slow.map(|row| (row.latency_us(), row.response_bytes, row.weight))),
            Vec::from_iter(goes_on.then_some((3_000_000, 5_000, 1)))
        );
    }
}

#[test]
fn few_of_a_floods_detailed_rows_wait_for_the_seconds_end_and_each_counts_once() {
    let mut server = Server::warmed_up();
    server.answer(BUSY, usual(5_000));
    let mut script = script::Script::new(Role::Server, BUSY);
    script.assembler = server.assembler;
    script.wait(server.now.0 / 1_000).open();
    script
        .talk(&[100, -1_000].repeat(3_000))
        .close(Role::Client);
    let at_once = std::mem::take(script.assembler.records());
    script.assembler.end_second();
    let held = script.assembler.records();
    let detailed = held.iter().filter(|row| row.tier == Tier::Detailed).count();
    assert!((1_000..1_100).contains(&detailed), "{detailed}");
    let rpcs = at_once.iter().chain(&*held).filter(|row| row.is_plain());
    assert_eq!(weight(rpcs), 8_000);
}

#[test]
fn a_failure_in_a_flood_has_its_own_row() {
    let mut server = Server::warmed_up();
    server.answer(BUSY, usual(5_000));
    let turn = server.turn(BUSY, 120);
    server.assembler.time(&Timing {
        occasion: Occasion::Close,
        response: None,
        response_bytes: 0,
        ended: Some((Role::Server, turn.at)),
        ..turn
    });
    let (rows, _) = server.end_second();
    let failed = rows.iter().filter(|row| row.outcome.is_failure());
    assert_eq!(
        Vec::from_iter(failed.map(|row| (row.outcome, row.weight))),
        [(Outcome::Unanswered, 1)]
    );
}

#[test]
fn what_the_source_counted_is_added_to_the_rows_that_are_like_it() {
    let mut server = Server::warmed_up();
    assert_eq!(server.answer(QUIET, [100]), None);
    let counter = server.answer(BUSY, [100, 150]).unwrap();
    let counted = |latency_us, rpcs| Counted {
        size: SizeClass::of(100, 1_000),
        latency: Bucket::of(latency_us),
        rpcs,
    };
    server
        .assembler
        .add_counts(counter, &[counted(100, 9_000), counted(150, 50)]);
    let (rows, _) = server.end_second();
    let busy = rows.iter().filter(|row| row.connection == BUSY.into());
    assert_eq!(
        Vec::from_iter(busy.map(|row| (row.latency_us(), row.weight))),
        [(100, 9_001), (150, 51)]
    );
}

#[test]
fn a_service_that_turns_slow_asks_for_detail() {
    let mut server = Server::warmed_up();
    server.answer(BUSY, usual(5_000));
    assert_ne!(server.end_second().1, Need::TurnedSlow);
    server.answer(BUSY, usual(80).chain([20_000; 20]));
    assert_eq!(server.end_second().1, Need::TurnedSlow);

    // A second that the fault spares does not end the need, and ten do.
    let needs = [(); 10].map(|()| {
        server.answer(BUSY, usual(100));
        server.end_second().1 == Need::TurnedSlow
    });
    assert_eq!([needs[0], needs[9]], [true, false]);
}

/// The neediest that a service is in ten seconds of each of these.
fn needs<const N: usize>(stretches: [&dyn Fn(u64) -> Vec<u64>; N]) -> [Need; N] {
    let mut server = Server::new();
    stretches.map(|latencies_us| {
        let needs = (0..10).map(|second| {
            server.answer(QUIET, latencies_us(second));
            server.end_second().1
        });
        needs.max().unwrap()
    })
}

#[test]
fn a_few_long_waits_turn_a_service_slow_and_a_long_poll_or_a_chance_run_does_not() {
    let with = |usual: usize, others: &[u64]| [&vec![10_000; usual], others].concat();
    let healthy = |_| with(97, &[50_000; 3]);
    let polled = |second| with(100, &vec![2_000_000; second as usize % 2]);
    // As a window would have it: three of 25 pass five times the p90.
    let sampled = |second| with(22, &[if second == 5 { 50_000 } else { 10_000 }; 3]);
    let lossy = |_| with(95, &[210_000; 5]);
    assert_eq!(
        needs([&healthy, &polled, &sampled, &lossy]),
        [
            Need::New,
            Need::Unexplained,
            Need::Unexplained,
            Need::TurnedSlow
        ]
    );
}

#[test]
fn a_rare_service_whose_waits_always_vary_has_not_turned_slow_until_they_are_far_longer() {
    let varied = |second: u64| vec![10_000 + second * 7 % 10 * 9_000];
    assert_eq!(
        needs([&varied, &varied, &|_| vec![1_000_000]]),
        [Need::New, Need::Unexplained, Need::TurnedSlow]
    );
}

#[test]
fn a_tls_handshake_is_no_rpc_and_its_time_is_the_first_ones() {
    let mut server = Server::new();
    // The client's Finished, of 80 bytes, goes with its first request.
    for (first_segment, request_bytes, response_bytes, next) in [
        (517, 517, 2_900, 80),
        (80, 380, 5_000, 301),
        (301, 301, 700, 302),
    ] {
        let turn = server.turn(443, 3_000);
        let occasion = Occasion::NextRequest(next);
        server.assembler.time(&Timing {
            occasion,
            first_segment,
            request_bytes,
            response_bytes,
            ..turn
        });
    }
    server.assembler.finish(server.now);
    let (rows, _) = server.end_second();
    let figures = |row: &Record| (row.request_bytes, row.response_bytes, row.latency_us());
    assert_eq!(
        Vec::from_iter(rows.iter().map(figures)),
        [(300, 5_000, 6_000), (301, 700, 3_000)]
    );
}
