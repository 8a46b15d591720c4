//! TCP's classic faults, played segment by segment and seen from either end.

#![allow(clippy::unwrap_used)]

mod script;

use narrows_telemetry::{
    cause::{Cause, Subject},
    event::TcpFlags,
    record::{
        Record,
        Role::{self, Client, Server},
    },
};
use script::{ENDS, MSS, Script};

/// Linux's delayed ACK.
const ACK_TIMER_US: u64 = 40_000;

/// A connection on which one RPC has shown the round trip.
fn warm(role: Role) -> Script {
    let mut script = Script::new(role, 80);
    script.connect().talk(&[100, -100]).wait(5_000);
    script
}

fn last(script: &mut Script) -> Record {
    script.rpcs().pop().unwrap()
}

fn blame(rpc: &Record) -> (Cause, Option<Role>) {
    (
        rpc.causes.leading(),
        rpc.leading_evidence().map(|evidence| evidence.end),
    )
}

/// `writer` sends its message in two parts. The first is acknowledged after `ack_us`, and the second follows `then_us` later.
fn in_two_parts(role: Role, writer: Role, ack_us: u64, then_us: u64) -> Record {
    let mut script = warm(role);
    if writer == Server {
        script.talk(&[100]);
    }
    let travel_us = if role == writer { 0 } else { script.rtt_us };
    script.send(writer, 200).wait(ack_us).ack(writer.other());
    script
        .wait(travel_us + then_us)
        .send(writer, 300)
        .ack(writer.other());
    if writer == Client {
        script.talk(&[-100]);
    }
    last(&mut script)
}

#[test]
fn a_small_write_that_follows_a_delayed_ack_is_nagle_at_either_end_and_seen_from_either() {
    for (role, writer) in ENDS
        .into_iter()
        .flat_map(|role| ENDS.map(|writer| (role, writer)))
    {
        let rpc = in_two_parts(role, writer, ACK_TIMER_US, 10);
        assert_eq!(blame(&rpc), (Cause::Nagle, Some(writer)), "from the {role}");
        assert!(rpc.causes[Cause::Nagle].abs_diff(ACK_TIMER_US) < 500);
    }
}

#[test]
fn a_pause_that_no_ack_ends_is_not_nagle() {
    for (ack_us, then_us) in [(0, ACK_TIMER_US), (ACK_TIMER_US, 20_000)] {
        for writer in ENDS {
            let received = in_two_parts(writer.other(), writer, ack_us, then_us);
            assert_eq!(blame(&received), (Cause::PeerPause, Some(writer)));
            assert_eq!(
                in_two_parts(writer, writer, ack_us, then_us).causes[Cause::Nagle],
                0
            );
        }
    }
}

#[test]
fn a_second_syn_is_syn_loss_and_a_prompt_one_is_the_handshake() {
    for (lost_us, expected) in [(Some(1_000_000), Cause::SynLoss), (None, Cause::Handshake)] {
        let mut script = Script::new(Client, 80);
        script.rtt_us = 20_000;
        script.open();
        if let Some(micros) = lost_us {
            script.wait(micros).syn();
        }
        let rpc = last(script.accept().talk(&[100, -100]).close(Client));
        assert_eq!(rpc.causes[Cause::Handshake], 20_000);
        assert_eq!(rpc.causes[expected], lost_us.unwrap_or(20_000));
    }
}

/// The server sends one full segment four times.
fn unanswered_segment(script: &mut Script) -> &mut Script {
    script.talk(&[100]).send(Server, MSS);
    for micros in [200_000, 400_000, 800_000] {
        script.wait(micros).resend(Server, MSS);
    }
    script.wait(500_000)
}

#[test]
fn a_full_segment_that_never_reaches_a_live_peer_is_mtu() {
    let rpc = last(unanswered_segment(&mut warm(Server)).fin(Client));
    assert_eq!(blame(&rpc), (Cause::Mtu, Some(Server)));
    assert_eq!(rpc.leading_evidence().unwrap().value, Some(100));
}

#[test]
fn it_is_loss_if_the_peer_is_silent_or_such_a_segment_has_passed() {
    let silent = last(unanswered_segment(&mut warm(Server)));
    let passed_later = last(unanswered_segment(&mut warm(Server)).ack(Client));
    let passed_before = last(unanswered_segment(warm(Server).talk(&[100, -3_000])).fin(Client));
    for rpc in [silent, passed_later, passed_before] {
        assert_eq!(rpc.causes.leading(), Cause::PacketLoss);
    }
}

/// As in M-Lab's trace of a link that was down for 2.8 s. TCP joins small segments when it sends them again.
#[test]
fn an_outage_that_takes_small_segments_too_is_not_mtu() {
    let mut script = warm(Server);
    script
        .talk(&[100])
        .send(Server, 202)
        .wait(200_000)
        .resend(Server, 202)
        .send(Server, 1_119);
    for micros in [200_000, 400_000, 800_000] {
        script.wait(micros).resend(Server, 1_321);
    }
    let rpc = last(script.wait(500_000).fin(Client));
    assert_eq!(rpc.causes.leading(), Cause::PacketLoss);
}

#[test]
fn a_request_with_a_hole_in_it_is_not_waiting_for_the_server_s_program() {
    let mut script = warm(Server);
    script
        .send(Client, 50)
        .segment(Client, 150 + MSS, 300, TcpFlags::ACK, &[]);
    let rpc = last(script.wait(3_000_000));
    assert_eq!(blame(&rpc), (Cause::Mtu, Some(Client)));
}

#[test]
fn a_small_segment_that_is_lost_after_a_long_pause_is_not_mtu() {
    let mut script = warm(Client);
    script.talk(&[100, -100]).wait(900_000);
    script
        .segment(Server, 300, 100, TcpFlags::ACK, &[])
        .wait(1_500_000);
    let rpc = last(script.segment(Server, 200, 100, TcpFlags::ACK, &[]));
    assert_eq!(rpc.causes.leading(), Cause::PacketLoss);
}

/// A reply of ten bursts. The end of each is lost, and is sent again after its pause.
fn lossy_reply(bursts: [(u32, u32, u64); 10]) -> Record {
    let mut script = warm(Server);
    script.talk(&[100]);
    for (passed, lost, pause_us) in bursts {
        script.send(Server, passed * MSS).ack(Client);
        script.send(Server, lost * MSS).wait(pause_us);
        script.resend(Server, lost * MSS).ack(Client);
    }
    last(&mut script)
}

#[test]
fn drops_in_runs_that_hold_one_rate_are_a_policer() {
    // 20 segments and 5 resent in each 200 ms are 1.45 Mbit/s.
    let rpc = lossy_reply([(20, 5, 200_000); 10]);
    assert_eq!(blame(&rpc), (Cause::Policer, Some(Server)));
    assert!(
        rpc.leading_evidence()
            .unwrap()
            .value
            .unwrap()
            .abs_diff(1_448_000)
            < 20_000
    );
}

#[test]
fn single_drops_and_runs_at_no_one_rate_are_loss() {
    let uneven = [9, 300, 40, 14, 700, 90, 25, 160, 60, 450].map(|passed| (passed, 5, 200_000));
    for bursts in [[(20, 1, 200_000); 10], uneven] {
        assert_eq!(lossy_reply(bursts).causes.leading(), Cause::PacketLoss);
    }
}

#[test]
fn a_window_that_grows_again_after_a_silence_is_told_from_a_new_one() {
    let mut script = Script::new(Server, 80);
    script.rtt_us = 20_000;
    script.connect();
    for _ in 0..2 {
        script.talk(&[100]);
        for segments in [10, 20, 40, 80] {
            script.send(Server, segments * MSS).ack(Client);
        }
        script.wait(600_000);
    }
    let evidence = script
        .rpcs()
        .into_iter()
        .map(|rpc| rpc.leading_evidence().unwrap());
    let kinds: Vec<_> = evidence
        .map(|evidence| (evidence.cause, evidence.subject.unwrap()))
        .collect();
    assert_eq!(
        kinds,
        ["new", "idle"].map(|word| (Cause::SlowStart, Subject::Word(word)))
    );
}
