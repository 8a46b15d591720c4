//! How connections begin and end: set-up, farewells, and callers that give up.

#![allow(clippy::unwrap_used)]

mod script;

use narrows_telemetry::{
    budget::{Constraint, Phase},
    record::{
        Flags, Outcome,
        Role::{Client, Server},
    },
};
use script::{ENDS, Script, sizes};

/// No number that speaks for TLS or against it.
const PORT: u16 = 7_000;

const TLS_1_3: [i32; 4] = [517, -2_900, 80, -542];

#[test]
fn a_handshake_of_any_shape_is_set_up_and_its_time_is_the_first_rpcs() {
    let handshakes: [(&str, &[i32]); 9] = [
        ("1.3, with tickets before the request", &TLS_1_3),
        ("1.3, with none", &[517, -2_900, 64]),
        ("1.3, post-quantum and resumed", &[2_100, -1_330, 64]),
        (
            "1.3, with a retried hello",
            &[236, -99, 250, -1_413, 74, -522],
        ),
        ("1.3, with no certificate to show", &[517, -3_000, 110]),
        ("1.2, with RSA", &[322, -3_927, 310, -43]),
        ("1.2, with P-384 and a ticket", &[158, -655, 158, -258]),
        (
            "1.2, a message to a segment",
            &[400, -3_000, 75, 6, 45, -51],
        ),
        ("PostgreSQL's", &[8, -1, 353, -3_952, 138, -51]),
    ];
    for (name, handshake) in handshakes {
        for end in ENDS {
            let mut script = Script::new(end, PORT);
            script.rtt_us = 10_000;
            script
                .connect()
                .talk(handshake)
                .talk(&[300, -5_000, 301, -700]);
            let rpcs = script.close(Client).rpcs();
            assert_eq!(
                sizes(&rpcs),
                [(300, 5_000), (301, 700)],
                "{name} at the {end}"
            );
            // The script began at zero. Its client may idle for a round trip before it asks.
            let idle_us = rpcs[0].start_us as u64 - rpcs[0].setup.total_us();
            assert!(
                [0, 10_000].contains(&idle_us),
                "{name} at the {end}: {idle_us}"
            );
            assert_eq!(rpcs[1].latency_us(), rpcs[1].budget.duration_us());
        }
    }
}

#[test]
fn plain_requests_with_a_handshakes_first_sizes_are_rpcs() {
    let talks: [&[i32]; 5] = [
        &[300, -900, 90, -600, 91, -600],
        &[517, -2_900, 517, -542, 500, -300],
        &[800, -500, 200, -500, 210, -500],
        &[310, -4_000, 310, -900, 310, -900],
        &[300, -5, 64, -100, 58, -100],
    ];
    for (talk, end) in talks
        .into_iter()
        .flat_map(|talk| ENDS.map(|end| (talk, end)))
    {
        let rpcs = Script::new(end, PORT)
            .connect()
            .talk(talk)
            .close(Client)
            .rpcs();
        assert_eq!(rpcs.len(), 3, "{talk:?} at the {end}");
    }
    let rpcs = Script::new(Server, 443)
        .connect()
        .talk(&[300, -2_000])
        .close(Client)
        .rpcs();
    assert_eq!(sizes(&rpcs), [(300, 2_000)]);
}

#[test]
fn an_alert_teaches_a_port_what_its_shapes_alone_do_not() {
    // The client's certificate makes its flight as long as any request.
    let mutual = [517, -4_490, 3_787, -1_810, 500, -422];
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        for _ in 0..2 {
            script.connect().talk(&mutual).talk(&[24]).close(Client);
        }
        assert_eq!(sizes(&script.rpcs())[3..], [(500, 422)]);
        // Here the request rides with the Finished.
        let rpcs = Script::new(end, PORT)
            .connect()
            .talk(&[517, -2_900, 380, -900, 24])
            .close(Client)
            .rpcs();
        assert_eq!(sizes(&rpcs), [(380, 900)]);
    }
}

#[test]
fn a_syn_that_was_sent_again_is_loss_in_the_first_rpcs_latency() {
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        let rpcs = script
            .open()
            .wait(1_000_000)
            .syn()
            .accept()
            .talk(&[80, -700])
            .rpcs();
        assert_eq!(
            [Constraint::Loss, Constraint::Delay].map(|part| rpcs[0].setup[part]),
            [1_000_000, 100]
        );
        assert_eq!(
            (rpcs[0].budget.duration_us(), rpcs[0].latency_us()),
            (100, 1_000_200)
        );
    }
}

#[test]
fn a_farewell_is_no_failure() {
    type Goodbye = fn(&mut Script) -> &mut Script;
    let goodbyes: [(&str, &[i32], Goodbye); 7] = [
        ("an alert", &TLS_1_3, |script| {
            script.talk(&[24]).close(Client)
        }),
        ("alerts that cross", &TLS_1_3, |script| {
            script
                .send(Client, 24)
                .fin(Client)
                .send(Server, 24)
                .reset(Client)
        }),
        ("the server's alert, too late", &TLS_1_3, |script| {
            script.fin(Client).send(Server, 24).reset(Client)
        }),
        ("the client's, too late", &TLS_1_3, |script| {
            script
                .talk(&[-24])
                .fin(Server)
                .send(Client, 24)
                .reset(Server)
        }),
        ("Quit under TLS", &TLS_1_3, |script| {
            script.talk(&[27, -24]).close(Server)
        }),
        ("Quit, and the server closes first", &[-78], |script| {
            script.talk(&[5]).close(Server)
        }),
        ("Quit, and the server is slow to close", &[-78], |script| {
            script.talk(&[5]).fin(Client).wait(20_000_000)
        }),
    ];
    for (name, opening, goodbye) in goodbyes {
        for end in ENDS {
            let mut script = Script::new(end, PORT);
            let [_, rows] = goodbye(script.connect().talk(opening).talk(&[300, -5_000])).finish();
            assert_eq!(
                rows.iter().filter(|row| row.is_plain()).count(),
                1,
                "{name} at the {end}"
            );
            assert!(
                rows.iter().all(|row| row.outcome == Outcome::Complete),
                "{name} at the {end}: {rows:?}"
            );
        }
    }
}

#[test]
fn a_request_that_the_server_closes_on_has_failed() {
    for end in ENDS {
        let rpcs = Script::new(end, PORT)
            .connect()
            .talk(&[25, -90, 24])
            .close(Server)
            .rpcs();
        assert_eq!(
            (rpcs[1].outcome, rpcs[1].is_timed()),
            (Outcome::Unanswered, false)
        );
    }
}

#[test]
fn a_caller_that_gives_up_counts_with_the_time_that_it_waited() {
    type Wait = fn(&mut Script) -> &mut Script;
    let waits: [(&str, Outcome, Wait); 3] = [
        ("no answer", Outcome::Unanswered, |script| {
            script.wait(2_500_000)
        }),
        ("no answer, and an alert", Outcome::Unanswered, |script| {
            script.wait(2_500_000).send(Client, 24)
        }),
        ("half an answer", Outcome::Reset, |script| {
            script.talk(&[-900]).wait(2_500_000)
        }),
    ];
    for (name, outcome, wait) in waits {
        for end in ENDS {
            let mut script = Script::new(end, PORT);
            wait(script.connect().talk(&TLS_1_3).talk(&[300, -700, 300])).fin(Client);
            // The server answers in the end, and nobody is there.
            let rpcs = script
                .wait(3_000_000)
                .send(Server, 900)
                .reset(Client)
                .rpcs();
            let [_, rpc] = &rpcs[..] else {
                panic!("{name} at the {end}: {rpcs:?}")
            };
            assert_eq!(
                (rpc.outcome, rpc.flags, rpc.is_timed()),
                (outcome, Flags::GAVE_UP, true),
                "{name} at the {end}"
            );
            assert!(
                rpc.latency_us().abs_diff(2_500_000) < 300,
                "{name} at the {end}: {}",
                rpc.latency_us()
            );
        }
    }
}

#[test]
fn session_tickets_are_no_answer() {
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        script
            .connect()
            .talk(&TLS_1_3)
            .talk(&[300, -700])
            .close(Client);
        let rpcs = script
            .connect()
            .talk(&[517, -2_900, 80, 300, -542])
            .wait(3_000_000)
            .close(Client)
            .rpcs();
        assert_eq!(
            (rpcs[1].outcome, rpcs[1].response_bytes),
            (Outcome::Unanswered, 0)
        );
    }
}

#[test]
fn a_client_that_only_closed_its_sending_side_is_answered() {
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        script
            .connect()
            .talk(&[80])
            .wait(500_000)
            .fin(Client)
            .wait(500_000);
        let rpcs = script.talk(&[-5_000]).close(Server).rpcs();
        assert_eq!(sizes(&rpcs), [(80, 5_000)]);
        assert_eq!(
            (rpcs[0].outcome, rpcs[0].flags),
            (Outcome::Complete, Flags::empty())
        );
        assert_eq!(rpcs[0].budget.duration_us(), 1_000_100);
    }
}

#[test]
fn what_is_still_waiting_counts_and_an_idle_handshake_does_not() {
    let connecting = Script::new(Client, PORT)
        .open()
        .wait(1_000_000)
        .syn()
        .wait(2_000_000)
        .rpcs();
    let asking = Script::new(Server, PORT)
        .connect()
        .talk(&[80])
        .wait(25_000_000)
        .rpcs();
    for (rpcs, waited_us) in [(connecting, 3_000_000), (asking, 25_000_000)] {
        assert_eq!(
            (rpcs.len(), rpcs[0].outcome, rpcs[0].budget.duration_us()),
            (1, Outcome::Open, waited_us)
        );
    }
    for end in ENDS {
        assert!(
            Script::new(end, PORT)
                .connect()
                .talk(&[517, -2_900, 64])
                .wait(25_000_000)
                .rpcs()
                .is_empty()
        );
    }
}

#[test]
fn a_server_that_closes_an_idle_connection_adds_nothing_to_its_last_rpc() {
    // An alert, and the same after a GOAWAY.
    for last_words in [&[24][..], &[39, 24]] {
        for (idle_us, end) in [300_000, 5_000_000, 20_000_000]
            .into_iter()
            .flat_map(|idle_us| ENDS.map(|end| (idle_us, end)))
        {
            let mut script = Script::new(end, PORT);
            script.connect().talk(&TLS_1_3).talk(&[300, -900]);
            script.wait(idle_us);
            for &len in last_words {
                script.send(Server, len);
            }
            script.fin(Server).ack(Client).wait(10_000);
            let rpcs = script.send(Client, 24).close(Client).rpcs();
            assert_eq!(sizes(&rpcs), [(300, 900)], "{idle_us} at the {end}");
            assert_eq!(
                (rpcs[0].outcome, rpcs[0].budget.duration_us()),
                (Outcome::Complete, 100)
            );
        }
    }
}

#[test]
fn the_wait_before_a_clients_alert_is_the_servers() {
    for (end, cause) in [
        (Server, Constraint::Application),
        (Client, Constraint::RemoteHost),
    ] {
        let mut script = Script::new(end, PORT);
        script.connect().talk(&TLS_1_3).talk(&[300]).wait(2_000_000);
        let rpcs = script.send(Client, 24).close(Client).rpcs();
        let service_us = rpcs[0].budget.in_phase(Phase::Service, cause);
        assert!(service_us.abs_diff(2_000_000) < 300, "{:?}", rpcs[0]);
    }
}

#[test]
fn an_alert_in_place_of_an_answer_or_a_finished_is_a_failure() {
    let talks: [(&[i32], _, _); 4] = [
        (
            &[517, -2_900, 80, -542, 300, -24],
            Server,
            Outcome::Unanswered,
        ),
        (&[517, -7], Server, Outcome::Unanswered),
        (&[517, -2_900, 7], Client, Outcome::Reset),
        (&[517, -2_900, 24], Client, Outcome::Reset),
    ];
    for (talk, first, outcome) in talks {
        for end in ENDS {
            let mut script = Script::new(end, 443);
            let rpcs = script.connect().talk(talk).close(first).rpcs();
            let outcomes = Vec::from_iter(rpcs.iter().map(|rpc| rpc.outcome));
            assert_eq!(outcomes, [outcome], "{talk:?} at the {end}");
        }
    }
}

#[test]
fn a_short_timeout_counts_on_a_port_that_answers() {
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        script.connect().talk(&[80, -700]).close(Client);
        script.connect().talk(&[80]).wait(50_000).close(Client);
        script.connect().talk(&[80]).wait(50_000).reset(Client);
        let flags = Vec::from_iter(script.rpcs().iter().map(|rpc| rpc.flags));
        assert_eq!(flags, [Flags::empty(), Flags::GAVE_UP, Flags::GAVE_UP]);
    }
}

#[test]
fn a_short_request_that_hangs_is_neither_a_finished_nor_a_farewell() {
    for end in ENDS {
        for (talk, waited_us) in [([300, -900, 60], 5_000_000), ([30, -10, 6], 500_000)] {
            let mut script = Script::new(end, PORT);
            let rpcs = script
                .connect()
                .talk(&talk)
                .wait(waited_us)
                .reset(Server)
                .rpcs();
            let outcomes = Vec::from_iter(rpcs.iter().map(|rpc| rpc.outcome));
            assert_eq!(outcomes, [Outcome::Complete, Outcome::Unanswered]);
        }
        // A reply of a Finished's length, to a request like the last.
        let mut script = Script::new(end, PORT);
        script.connect().talk(&[200, -900, 212, -103, 205, -103]);
        assert_eq!(script.close(Client).rpcs().len(), 3);
    }
}

#[test]
fn a_port_may_serve_tls_and_plain_clients() {
    for end in ENDS {
        let mut script = Script::new(end, PORT);
        for _ in 0..5 {
            script.connect().talk(&[80, -150]).close(Client);
        }
        script.connect().talk(&TLS_1_3).talk(&[300, -900, 24]);
        assert_eq!(sizes(&script.close(Client).rpcs())[5..], [(300, 900)]);
    }
}

#[test]
fn the_wait_for_a_greeting_is_in_the_first_rpcs_latency() {
    let mut script = Script::new(Client, PORT);
    script.connect().wait(5_000_000).talk(&[-78, 90, -11]);
    let rpcs = script.close(Client).rpcs();
    assert_eq!(rpcs[0].setup[Constraint::RemoteHost], 5_000_000);
}
