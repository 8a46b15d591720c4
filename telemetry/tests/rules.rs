//! A change to how time is charged needs a new `RULES_VERSION`, or old and new rows would pass for alike.
//!
//! Seeded events, sensible and not, run through every rule. This says nothing of whether
//! the rules are right, only that they are the ones that the version stands for.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    assembler::Assembler,
    budget::{Constraint, Phase, RULES_VERSION},
    cause::Cause,
    event::{
        Endpoints, Event, EventKind, Qdisc, Sampling, Segment, SocketState, TcpFlags, TcpOptions,
    },
    record::{Record, Role},
    units::{Instant, Seq, Span},
};

/// Each version with the checksum of its rows. Add a line, and never change one that was released.
const VERSIONS: &[(u32, u32)] = &[(3, 3_059_149_033), (4, 3_231_914_610)];

const MSS: u32 = 1_448;

/// Knuth's MMIX generator, so that no library's upgrade changes the events.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u32) -> u32 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as u32 % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }
}

fn play(connection: u64, dice: &mut Dice, now: &mut Instant, assembler: &mut Assembler) {
    let (role, has_state) = (dice.pick(&[Role::Server, Role::Client]), dice.below(4) > 0);
    let endpoints = Endpoints {
        local: ([192, 0, 2, 1], dice.pick(&[80, 443])).into(),
        remote: ([192, 0, 2, 2 + dice.below(20) as u8], dice.pick(&[80, 443])).into(),
        netns: None,
        role,
        role_guessed: false,
        midstream: false,
    };
    let mut state = SocketState {
        mss: MSS,
        cwnd_packets: dice.pick(&[2, 10, 100]),
        peer_window: dice.pick(&[3_000, 1 << 20]),
        min_rtt: Some(Span::micros(dice.pick(&[20, 400, 10_000]))),
        paced: dice.below(2) == 0,
        pacing_rate: dice.pick(&[100_000, 10_000_000]),
        pacing_limit: dice.pick(&[100_000, u64::MAX, u64::MAX]),
        ..SocketState::default()
    };
    let qdisc = dice.pick(&[
        None,
        None,
        Some(Qdisc::Shaper),
        Some(Qdisc::Pacer),
        Some(Qdisc::Queue),
    ]);
    let longest_gap_us = dice.pick(&[300, 8_000, 60_000, 900_000]);
    for step in 0..80 {
        *now = *now + Span::micros(dice.below(longest_gap_us).into());
        let (before, at) = (state, *now);
        let mut observe = |kind: EventKind<'_>| {
            let (sampling, follows_loss) = (Sampling::EVERY_TURN, false);
            assembler.observe(&Event {
                connection,
                at,
                sampling,
                follows_loss,
                kind,
            });
        };
        let socket = has_state.then_some(&before);
        let segment = |seq: Seq, ack: Seq, len: u32, flags: TcpFlags| Segment {
            seq,
            ack,
            len,
            flags: flags | TcpFlags::ACK,
            window: Some(before.peer_window),
            ..Segment::default()
        };
        let (none, size) = (
            TcpFlags::empty(),
            dice.pick(&[5, 24, 80, 517, 900, MSS, 4 * MSS, 20 * MSS]),
        );
        let (unsent, unacked) = (
            state.written.0 - state.sent.0,
            state.on_wire.0 - state.acked.0,
        );
        match if step == 0 { 99 } else { dice.below(20) } {
            99 => {
                observe(EventKind::Open(&endpoints));
                observe(EventKind::Established(&before));
            }
            0 | 1 => {
                if unsent == 0 && has_state {
                    observe(EventKind::Wrote);
                }
                state.written = state.written + size;
            }
            2..=6 if unsent > 0 => {
                let len = unsent.min(4 * MSS);
                observe(EventKind::Sent(
                    &segment(state.sent, state.received, len, none),
                    socket,
                ));
                state.sent = state.sent + len;
                if qdisc.is_none() || !has_state {
                    state.on_wire = state.sent;
                }
            }
            7 | 8 if let Some(qdisc) = qdisc.filter(|_| state.on_wire != state.sent) => {
                state.on_wire = state.sent;
                let due = Instant(at.0.saturating_sub(dice.pick(&[0, 3_000_000])));
                observe(EventKind::Dequeued {
                    end: state.sent,
                    due,
                    qdisc,
                });
            }
            9..=13 => {
                state.acked = state.acked + unacked.min(dice.pick(&[2 * MSS, u32::MAX]));
                let mut ack = segment(state.received, state.acked, 0, none);
                // Now and then a SACK block, or a DSACK of the last segment.
                if let Some(end) = dice.pick(&[None, None, None, Some(state.on_wire.0)]) {
                    let block = [
                        [1, 1, 5, 10],
                        end.saturating_sub(MSS).to_be_bytes(),
                        end.to_be_bytes(),
                    ];
                    ack.options = TcpOptions::parse(&block.concat());
                }
                observe(EventKind::Received(&ack, socket));
            }
            14 if unacked > 0 => {
                let len = unacked.min(MSS);
                observe(EventKind::Sent(
                    &segment(Seq(state.on_wire.0 - len), state.received, len, none),
                    socket,
                ));
            }
            15 => {
                observe(EventKind::Received(
                    &segment(state.received, state.acked, size, TcpFlags::PSH),
                    socket,
                ));
                state.received = state.received + size;
            }
            16 | 17 if has_state => {
                state.read = state.received;
                observe(EventKind::Read(state.read));
            }
            18 => {
                (state.starting_up, state.send_buffer_full) =
                    (dice.below(2) == 0, dice.below(4) == 0);
                state.delivered_ce += u32::from(dice.below(8) == 0);
            }
            _ if step > 70 => {
                let flags = dice.pick(&[TcpFlags::FIN, TcpFlags::RST]);
                observe(EventKind::Received(
                    &segment(state.received, state.acked, 0, flags),
                    socket,
                ));
                return observe(EventKind::Closed(socket));
            }
            _ => {}
        }
        assembler.tick(at);
    }
}

fn rows() -> Vec<Record> {
    let (mut dice, mut now, mut rows) = (Dice(1), Instant(1), Vec::new());
    let mut assembler = Assembler::new(10);
    for connection in 0..3_000 {
        play(connection, &mut dice, &mut now, &mut assembler);
        assembler.finish(now);
        rows.append(assembler.records());
    }
    rows
}

#[test]
fn the_rules_are_those_of_their_version() {
    let rows = rows();
    for constraint in Constraint::ALL {
        assert!(
            rows.iter().any(|row| row.budget.constraint() == constraint),
            "no row is {constraint}"
        );
    }
    let mut checksum = crc32fast::Hasher::new();
    for row in &rows {
        assert_eq!(row.causes.total_us(), row.latency_us());
        let parts =
            Phase::ALL.map(|phase| Constraint::ALL.map(|part| row.budget.in_phase(phase, part)));
        // Only a call can wait behind another, and these are turns. None is BBR's.
        let mut causes = row.causes.0.to_vec();
        for cause in [Cause::HeadOfLine, Cause::BbrStall] {
            assert_eq!(causes.remove(cause as usize), 0);
        }
        checksum.update(
            format!(
                "{} {} {} {parts:?} {:?} {causes:?}",
                row.kind, row.outcome, row.flags, row.setup.0
            )
            .as_bytes(),
        );
    }
    assert_eq!(
        VERSIONS.last(),
        Some(&(RULES_VERSION, checksum.finalize())),
        "the rules have changed: raise RULES_VERSION, add its line here, and record the demo again"
    );
}
