//! Waits that look like the network's fault and are not, each beside its twin that is.

#![allow(clippy::unwrap_used)]

mod script;

use narrows_telemetry::{
    budget::Constraint,
    record::{
        Record,
        Role::{Client, Server},
    },
};
use script::{MSS, Script};

fn server() -> Script {
    Script::new(Server, 80)
}

fn names(rpcs: &[Record]) -> Vec<Constraint> {
    let mut names: Vec<Constraint> = rpcs.iter().map(|rpc| rpc.budget.constraint()).collect();
    names.dedup();
    names
}

#[test]
fn a_tail_probe_is_loss_unless_a_dsack_proves_it_needless() {
    type Answer = fn(&mut Script) -> &mut Script;
    let answers: [(Answer, [u64; 2]); 3] = [
        (|script| script.ack(Client), [8_100, 8_100]),
        (|script| script.wait(100).dsack(Client, 500), [0, 100]),
        (|script| script.ack(Client).dsack(Client, 500), [0, 100]),
    ];
    for (answer, expected) in answers {
        let mut script = server();
        script
            .connect()
            .talk(&[80])
            .send(Server, 4 * MSS + 500)
            .wait(8_000)
            .resend(Server, 500);
        let rpc = &answer(&mut script).rpcs()[0];
        assert_eq!(
            [rpc.budget[Constraint::Loss], rpc.budget.duration_us()],
            expected
        );
        assert_eq!(rpc.metrics.retransmitted_packets, Some(1));
    }
}

/// RPCs of four segments, each acknowledged after the next of these round trips.
fn round_trips(script: &mut Script, rtts_us: impl IntoIterator<Item = u64>) -> &mut Script {
    for rtt_us in rtts_us {
        script.rtt_us = rtt_us;
        script.talk(&[80, -4 * MSS as i32]).wait(100_000);
    }
    script
}

#[test]
fn one_late_ack_is_neither_a_queue_nor_distance_and_many_are_a_queue() {
    let rpcs = round_trips(server().connect(), [100, 6_000, 100]).rpcs();
    assert_eq!(
        (rpcs[1].budget.duration_us(), rpcs[1].metrics.late_ack_us),
        (100, Some(5_900))
    );

    let rpcs = round_trips(
        server().connect(),
        [100, 6_000, 9_000, 4_000, 12_000, 7_000],
    )
    .rpcs();
    assert_eq!(names(&rpcs[3..]), [Constraint::Bandwidth]);
}

#[test]
fn one_address_may_be_at_two_distances() {
    let mut script = server();
    for rtt_us in [100, 2_000, 100, 2_000, 2_000] {
        script.rtt_us = rtt_us;
        round_trips(script.connect(), [rtt_us; 10]).close(Client);
    }
    let rpcs = script.rpcs();
    assert_eq!(names(&rpcs), [Constraint::Delay]);
    assert_eq!(rpcs[49].budget.duration_us(), 2_000);
}

#[test]
fn a_new_connection_inherits_a_queue_that_others_have_shown() {
    let mut script = server();
    round_trips(
        script.connect(),
        [100, 30_000, 50_000, 40_000, 60_000, 45_000, 55_000],
    );
    let rpcs = round_trips(script.connect(), [55_000]).rpcs();
    assert_eq!(names(&rpcs[7..]), [Constraint::Bandwidth]);
}

#[test]
fn a_longer_route_is_distance_within_seconds() {
    let mut script = server();
    round_trips(script.connect(), [100; 5]);
    let rpcs = round_trips(&mut script, [20_000; 120]).rpcs();
    let began_us = rpcs[5].start_us;
    let settled = rpcs
        .iter()
        .position(|rpc| rpc.start_us > began_us + 11_000_000);
    assert_eq!(names(&rpcs[settled.unwrap()..]), [Constraint::Delay]);
}
