//! Traffic that has broken well-known agents. The sizes are those in `peers.py`.

use std::fs;

use crate::rig::{column, sizes, total, wait_for};

#[test]
fn a_connection_older_than_the_agent_has_its_roles_and_says_which_is_a_guess() {
    for (options, client_flags) in [(&[][..], "role-guessed"), (&["--server-port", "7000"], "")] {
        let rig = rig!();
        let mut server = rig.serve("old");
        let mut client = rig.peer(rig.client(), "old", "client").spawn().unwrap();
        wait_for("the connection", || rig.path("connected").exists());
        let agent = rig.agent(options);
        fs::write(rig.path("attached"), "").unwrap();
        assert!(client.wait().unwrap().success() && server.wait().unwrap().success());

        let [servers, clients] = rig.finish(agent);
        assert_eq!([sizes(&servers), sizes(&clients)], [[(100, 2_000); 3]; 2]);
        assert_eq!(column(&servers, "flags"), ["midstream", "", ""]);
        assert_eq!(clients[2].text("flags"), client_flags);
    }
}

#[test]
fn a_close_right_after_a_large_write_loses_nothing_on_a_dual_stack_socket() {
    let rig = rig!();
    let [servers, clients] = rig.record("large_close");
    assert_eq!([sizes(&servers), sizes(&clients)], [[(50, 5_000_000)]; 2]);
    assert_eq!(column(&servers, "outcome"), ["complete"]);
    assert_eq!(column(&servers, "local_addr"), [rig.address()]);
}

#[test]
fn sendfile_and_splice_are_counted() {
    assert_eq!(
        rig!().record("splice").map(|rows| sizes(&rows)),
        [[(70, 60_000), (30, 70)]; 2]
    );
}

#[test]
fn partial_writes_make_one_rpc_and_a_peek_is_no_read() {
    let [servers, clients] = rig!().record("peek");
    assert_eq!([sizes(&servers), sizes(&clients)], [[(300, 1_000)]; 2]);
    assert_eq!(column(&servers, "constraint"), ["local-host"]);
}

#[test]
fn a_greeting_and_a_farewell_are_not_rpcs() {
    for rows in rig!().record("greeting") {
        assert_eq!(sizes(&rows), [(0, 78), (40, 500), (40, 500), (5, 0)]);
        assert_eq!(column(&rows, "kind"), ["stream", "rpc", "rpc", "stream"]);
        assert_eq!(column(&rows, "outcome"), ["complete"; 4]);
    }
}

#[test]
fn an_upload_to_a_server_that_is_late_to_read_blames_the_server_from_both_ends() {
    let [servers, clients] = rig!().record("upload");
    assert_eq!([sizes(&servers), sizes(&clients)], [[(20_000_000, 20)]; 2]);
    assert_eq!(
        [servers[0].text("constraint"), clients[0].text("constraint")],
        ["local-host", "remote-host"]
    );
}

#[test]
fn a_long_one_way_stream_comes_in_pieces_that_conserve_its_bytes() {
    for rows in rig!().record("stream") {
        assert!(rows.len() >= 2 && column(&rows, "kind").iter().all(|&kind| kind == "stream"));
        assert_eq!(
            (
                total(&rows, "request_bytes"),
                total(&rows, "response_bytes")
            ),
            (0, 115_000)
        );
    }
}

#[test]
fn a_reset_in_mid_reply_is_not_a_complete_rpc() {
    for rows in rig!().record("reset") {
        assert_eq!(
            (sizes(&rows), column(&rows, "outcome")),
            (vec![(60, 3_000)], vec!["reset"])
        );
    }
}

#[test]
fn an_unanswered_request_and_a_refused_connect_are_recorded() {
    let [servers, clients] = rig!().record("silence");
    assert_eq!(column(&servers, "outcome"), ["unanswered"]);
    assert_eq!(
        column(&clients, "outcome"),
        ["unanswered", "connect-failed"]
    );
    assert!(servers[0].int("duration_us") >= 490_000 && clients[0].int("duration_us") >= 490_000);
    assert!(clients[1].text("process").starts_with("python"));
}

#[test]
fn the_last_rpc_of_an_idle_connection_can_be_read_while_the_agent_runs() {
    let rig = rig!();
    let agent = rig.agent(&[]);
    let mut server = rig.serve("idle");
    let mut client = rig.peer(rig.client(), "idle", "client").spawn().unwrap();
    wait_for("both rows", || {
        sizes(&rig.export(&[&rig.path("records")], &[])) == [(60, 600); 2]
    });
    fs::write(rig.path("seen"), "").unwrap();
    assert!(client.wait().unwrap().success() && server.wait().unwrap().success());
    assert_eq!(rig.finish(agent).map(|rows| sizes(&rows)), [[(60, 600)]; 2]);
}

#[test]
fn bytes_are_exact_past_4_gib() {
    assert_eq!(
        rig!().record("huge").map(|rows| sizes(&rows)),
        [[(10, 4_500_000_000), (11, 12)]; 2]
    );
}

#[test]
fn a_full_ring_is_counted_and_its_rows_are_flagged() {
    let rig = rig!();
    let agent = rig.agent(&["--ring-kib", "4"]);
    rig.converse("large_close");
    assert!(agent.stop().unwrap().contains("events to a full ring"));
    let rows = rig.export(&[&rig.path("records")], &[]);
    assert!(
        !rows.is_empty()
            && column(&rows, "flags")
                .iter()
                .all(|flags| flags.contains("events-lost"))
    );
}

#[test]
fn a_port_that_is_used_again_makes_a_new_connection() {
    for rows in rig!().record("port_reuse") {
        assert_eq!(sizes(&rows), [(20, 300); 3]);
        assert!(
            rows.windows(2)
                .all(|pair| pair[0].int("connection") != pair[1].int("connection"))
        );
    }
}

#[test]
fn ten_thousand_open_connections_are_each_counted() {
    let rig = rig!();
    let agent = rig.agent(&["--ring-kib", "65536"]);
    rig.converse("crowd");
    assert_eq!(
        rig.finish(agent).map(|rows| sizes(&rows)),
        [vec![(20, 300); 10_000], vec![(20, 300); 10_000]]
    );
}

#[test]
fn udp_is_ignored_and_ipv6_extension_headers_are_stepped_over() {
    assert_eq!(
        rig!().record("alongside").map(|rows| sizes(&rows)),
        [[(20, 30_000)]; 2]
    );
}

#[test]
fn io_uring_is_counted_and_named_after_its_process() {
    let [servers, clients] = rig!().record("uring");
    assert_eq!([sizes(&servers), sizes(&clients)], [[(90, 5_000)]; 2]);
    assert!(servers[0].text("process").starts_with("python"));
}

#[test]
fn an_mptcp_subflow_is_recorded_as_a_connection() {
    assert_eq!(
        rig!().record("multipath").map(|rows| sizes(&rows)),
        [[(1, 2), (20, 30_000)]; 2]
    );
}
