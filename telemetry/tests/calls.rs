//! Calls in written HTTP/2 and HTTP/1. The frames are those of RFC 9113, and the header blocks RFC 7541's examples.

#![allow(clippy::unwrap_used)]

mod wire;

use narrows_telemetry::{
    cause::Cause,
    inspect::Level,
    record::{Flags, Kind, Outcome, Record},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use self::wire::{Piece, Wire};

const CLIENT: bool = true;
const SERVER: bool = false;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

/// C.4.1 asks for `/`, C.2.2 gives the path `/sample/path`, and C.6.1 starts with the status 302.
const GET_ROOT: &[u8] = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
const GET_SAMPLE: &[u8] = b"\x82\x04\x0c/sample/path";
const FOUND: &[u8] = b"\x48\x82\x64\x02";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_be_bytes()[1..],
        &[kind, flags],
        &stream.to_be_bytes(),
        payload,
    ]
    .concat()
}

fn get(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, GET_ROOT)
}

fn opened(at_client: bool) -> Wire {
    let mut wire = Wire::new(Level::Names, at_client, false);
    wire.send(
        CLIENT,
        &[
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            &frame(SETTINGS, 0, 0, &[])[..],
        ]
        .concat(),
    );
    wire.send(SERVER, &frame(SETTINGS, 0, 0, &[]));
    wire
}

fn names(row: &Record) -> (Option<&str>, Option<String>) {
    (
        row.names.endpoint.as_deref(),
        row.names.status.map(|status| status.to_string()),
    )
}

/// Cuts `bytes` into segments. Each of `cuts` has a length, and says whether to swap that segment with the next and to repeat it.
fn deliver_badly(
    wire: &mut Wire,
    is_from_client: bool,
    bytes: &[u8],
    cuts: &[(usize, bool, bool)],
) {
    let (first, mut pieces, mut start) = (wire.sent(is_from_client), Vec::new(), 0);
    for &(len, is_late, is_repeated) in cuts.iter().cycle() {
        let end = bytes.len().min(start + len);
        let piece = Piece {
            is_from_client,
            offset: first + start as u32,
            bytes: &bytes[start..end],
            skipped: 0,
        };
        pieces.insert(pieces.len().saturating_sub(is_late.into()), piece);
        pieces.extend(is_repeated.then_some(piece));
        start = end;
        if start == bytes.len() {
            break;
        }
    }
    pieces.into_iter().for_each(|piece| wire.deliver(piece));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn http2s_calls_are_the_same_however_their_bytes_are_cut_reordered_and_repeated(
        at_client: bool,
        calls in vec((0..3_000_usize, 0..=GET_SAMPLE.len(), 0..20_u8), 1..12),
        cuts in vec((1..400_usize, any::<bool>(), any::<bool>()), 1..20),
    ) {
        let (mut requests, mut heads, mut bodies, mut expected) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (&(body_len, split, padding), stream) in calls.iter().zip((1..).step_by(2)) {
            let padded = |bytes: &[u8]| [&[padding], bytes, &vec![0; padding.into()]].concat();
            let request = [
                frame(HEADERS, PADDED | END_STREAM, stream, &padded(&GET_SAMPLE[..split])),
                frame(CONTINUATION, END_HEADERS, stream, &GET_SAMPLE[split..]),
            ].concat();
            let head = frame(HEADERS, END_HEADERS, stream, FOUND);
            let body = [
                frame(DATA, PADDED, stream, &padded(&vec![1; body_len])),
                frame(HEADERS, END_HEADERS | END_STREAM, stream, b"\x00\x01a\x01b"),
            ].concat();
            expected.push((Some(stream), request.len() as u64, (head.len() + body.len()) as u64));
            requests.extend([request, frame(PING, 0, 0, &[0; 8])].concat());
            heads.extend(head);
            bodies.splice(..0, body);
        }
        let mut wire = opened(at_client);
        deliver_badly(&mut wire, CLIENT, &requests, &cuts);
        wire.wait_us(5_000);
        deliver_badly(&mut wire, SERVER, &[heads, bodies].concat(), &cuts);
        let rows = wire.close();
        prop_assert_eq!(Vec::from_iter(rows.iter().map(|row| (row.stream, row.request_bytes, row.response_bytes))), expected);
        for row in &rows {
            prop_assert_eq!(names(row), (Some("GET /sample/path"), Some("302".to_owned())));
            prop_assert_eq!((row.kind, row.outcome, row.latency_us()), (Kind::Rpc, Outcome::Complete, 5_000));
        }
    }

    #[test]
    fn a_pipeline_is_the_same_however_its_answers_are_cut(
        at_client: bool,
        bodies in vec((0..2_000_usize, any::<bool>()), 2..8),
        cuts in vec((1..400_usize, any::<bool>(), any::<bool>()), 1..20),
    ) {
        let answer = |&(len, is_chunked): &(usize, bool)| match is_chunked && len > 0 {
            true => format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{len:x}\r\n{}\r\n0\r\n\r\n", "H".repeat(len)),
            false => format!("HTTP/1.1 200 OK\r\ncontent-length: {len}\r\n\r\n{}", "H".repeat(len)),
        };
        let answers = Vec::from_iter(bodies.iter().map(answer));
        let mut wire = Wire::new(Level::Names, at_client, false);
        wire.send(CLIENT, "GET /a?b HTTP/1.1\r\nHost: c\r\n\r\n".repeat(answers.len()).as_bytes());
        let all = answers.concat();
        wire.send(SERVER, &all.as_bytes()[..12]);
        deliver_badly(&mut wire, SERVER, &all.as_bytes()[12..], &cuts);
        let rows = wire.close();
        prop_assert_eq!(Vec::from_iter(rows.iter().map(|row| row.response_bytes as usize)), Vec::from_iter(answers.iter().map(String::len)));
        prop_assert!(rows.iter().all(|row| names(row) == (Some("GET /a"), Some("200".to_owned()))));
    }

    #[test]
    fn any_frames_at_all_give_rows_whose_causes_sum_to_their_latency(
        at_client: bool,
        frames in vec((any::<bool>(), 0..10_u8, any::<u8>(), 0..8_u32, vec(any::<u8>(), 0..12), 0..25_u8), 0..60),
    ) {
        let mut wire = opened(at_client);
        for (is_from_client, kind, flags, stream, payload, wait) in frames {
            wire.send(is_from_client, &frame(kind, flags, stream, &payload));
            wire.wait_us(1 << wait);
        }
        for row in wire.close() {
            prop_assert_eq!(row.causes.total_us(), row.latency_us());
        }
    }
}

#[test]
fn resets_and_goaway_are_failures_of_the_streams_that_they_name() {
    for at_client in [true, false] {
        let mut wire = opened(at_client);
        wire.send(CLIENT, &[1, 3, 5, 7].map(get).concat());
        wire.wait_us(1_000);
        wire.send(CLIENT, &frame(RST_STREAM, 0, 1, &[0, 0, 0, 8]));
        wire.send(SERVER, &frame(RST_STREAM, 0, 3, &[0, 0, 0, 2]));
        wire.send(SERVER, &frame(GOAWAY, 0, 0, &[0, 0, 0, 5, 0, 0, 0, 0]));
        wire.send(SERVER, &frame(HEADERS, END_HEADERS | END_STREAM, 5, FOUND));
        wire.send(SERVER, &frame(RST_STREAM, 0, 5, &[0; 4]));
        let ends = Vec::from_iter(
            wire.close()
                .iter()
                .map(|row| (row.outcome, row.flags == Flags::GAVE_UP)),
        );
        assert_eq!(
            ends,
            [
                (Outcome::Reset, true),
                (Outcome::Reset, false),
                (Outcome::Complete, false),
                (Outcome::Unanswered, false)
            ]
        );
    }
}

#[test]
fn a_name_that_was_indexed_before_recording_began_stays_null() {
    let mut wire = Wire::new(Level::Names, false, true);
    wire.send(CLIENT, b"the end of some frame that began unseen");
    // The newest entry of a table that was never seen, and then a path that is spelled out.
    for (stream, block) in [(101, &b"\x82\xbe"[..]), (103, GET_SAMPLE)] {
        wire.send(
            CLIENT,
            &frame(HEADERS, END_HEADERS | END_STREAM, stream, block),
        );
        wire.send(
            SERVER,
            &frame(HEADERS, END_HEADERS | END_STREAM, stream, b"\x88"),
        );
    }
    let rows = wire.close();
    let ok = || Some("200".to_owned());
    assert_eq!(
        Vec::from_iter(rows.iter().map(names)),
        [(None, ok()), (Some("GET /sample/path"), ok())]
    );
}

#[test]
fn a_wait_is_for_the_window_only_if_the_frame_follows_its_grant() {
    for (pause_us, cause) in [(0, Cause::FlowControl), (50_000, Cause::Unknown)] {
        let mut wire = opened(false);
        wire.send(
            CLIENT,
            &[frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 100]), get(1)].concat(),
        );
        wire.send(
            SERVER,
            &[
                frame(HEADERS, END_HEADERS, 1, FOUND),
                frame(DATA, 0, 1, &[7; 100]),
            ]
            .concat(),
        );
        wire.wait_us(40_000);
        wire.send(CLIENT, &frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 100]));
        wire.wait_us(pause_us);
        wire.send(SERVER, &frame(DATA, END_STREAM, 1, &[7; 100]));
        let [row] = &wire.close()[..] else { panic!() };
        assert_eq!(
            (row.causes.leading(), row.causes[cause]),
            (cause, 40_000 + pause_us)
        );
        assert_eq!(
            row.leading_evidence().and_then(|evidence| evidence.value),
            (pause_us == 0).then_some(100)
        );
    }
}

#[test]
fn a_long_call_comes_in_pieces_and_a_flood_of_open_ones_is_bounded() {
    let mut wire = opened(true);
    wire.send(CLIENT, &get(1));
    (0..25).for_each(|_| wire.wait_us(1_000_000));
    wire.send(SERVER, &frame(HEADERS, END_HEADERS | END_STREAM, 1, FOUND));
    let rows = wire.close();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.outcome)),
        [Outcome::Open, Outcome::Open, Outcome::Complete]
    );
    assert_eq!(rows.iter().map(Record::latency_us).sum::<u64>(), 25_000_000);

    let mut wire = opened(false);
    (0..5_000).for_each(|index| wire.send(CLIENT, &get(2 * index + 1)));
    let rows = wire.close();
    assert_eq!(rows.len(), 5_000);
    assert_eq!(
        rows.iter()
            .filter(|row| row.outcome == Outcome::Open)
            .count(),
        5_000 - 4_096
    );
}

#[test]
fn a_status_of_200_is_not_believed_of_a_call_that_may_be_grpc() {
    let mut wire = Wire::new(Level::Names, false, true);
    wire.send(
        CLIENT,
        &frame(HEADERS, END_HEADERS | END_STREAM, 101, b"\x83\xbe"),
    );
    wire.send(
        SERVER,
        &frame(HEADERS, END_HEADERS | END_STREAM, 101, b"\x88\xbe\xbf"),
    );
    assert_eq!(
        Vec::from_iter(wire.close().iter().map(names)),
        [(None, None)]
    );
}

#[test]
fn framing_is_found_when_the_preface_was_missed() {
    let mut wire = Wire::new(Level::Frames, false, false);
    wire.send(CLIENT, &get(7));
    wire.send(SERVER, &frame(HEADERS, END_HEADERS | END_STREAM, 7, FOUND));
    assert_eq!(
        Vec::from_iter(wire.close().iter().map(|row| row.stream)),
        [Some(7)]
    );
}

#[test]
fn a_pipeline_that_has_lost_an_answer_gives_no_later_one_to_the_wrong_request() {
    let answer = |status: u16| format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
    let mut wire = Wire::new(Level::Names, false, false);
    wire.send(
        CLIENT,
        b"GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\nGET /c HTTP/1.1\r\n\r\n",
    );
    wire.send(SERVER, answer(200).as_bytes());
    wire.deliver(Piece {
        is_from_client: SERVER,
        offset: wire.sent(SERVER),
        bytes: &[],
        skipped: answer(200).len() as u32,
    });
    wire.send(SERVER, answer(503).as_bytes());
    let rows = wire.close();
    let calls = Vec::from_iter(rows.iter().filter(|row| row.stream.is_some()).map(names));
    assert_eq!(calls, [(Some("GET /a"), Some("200".to_owned()))]);
}

#[test]
fn a_handlers_pause_beside_a_long_stream_is_no_wait_behind_it() {
    let mut wire = opened(false);
    wire.send(CLIENT, &[get(1), get(3)].concat());
    wire.send(
        SERVER,
        &[frame(DATA, 0, 1, &[7; 50_001]), frame(DATA, 0, 3, &[7; 10])].concat(),
    );
    for _ in 0..10 {
        wire.wait_us(50_000);
        wire.send(SERVER, &frame(DATA, 0, 1, &[7; 100]));
    }
    wire.send(SERVER, &frame(DATA, END_STREAM, 3, &[7; 10]));
    let rows = wire.close();
    assert_eq!(
        (rows[1].latency_us(), rows[1].causes[Cause::HeadOfLine]),
        (500_000, 0)
    );
}

/// The lengths are those of curl and nginx with TLS 1.2. The client's acknowledgement of settings is all that shows HTTP/2.
#[test]
fn http2_inside_tls_has_no_rpcs_however_late_the_client_reads_the_servers_settings() {
    let record = |kind: u8, body: &[u8]| {
        [&[kind, 3, 3], &(body.len() as u16).to_be_bytes()[..], body].concat()
    };
    let sealed = |kind: u8, len: usize| record(kind, &vec![7; len]);
    // RFC 7301's offer of both protocols, after a hello with a session, a cipher and no compression.
    let offer = b"\x00\x12\x00\x10\x00\x0e\x00\x0c\x02h2\x08http/1.1";
    let hello = [
        &[1; 38][..],
        &[64],
        &[1; 64],
        &[0, 2, 0xc0, 0x2f, 1, 0],
        offer,
    ]
    .concat();
    let (preface, headers, ack) = ((88, 33), (71, 3_151), (33, 0));
    for turns in [[preface, ack, headers], [preface, headers, ack]] {
        let mut wire = Wire::new(Level::Frames, false, false);
        wire.send(CLIENT, &record(22, &hello));
        wire.send(SERVER, &sealed(22, 1_200));
        wire.send(
            CLIENT,
            &[sealed(22, 37), sealed(20, 1), sealed(22, 40)].concat(),
        );
        wire.send(
            SERVER,
            &[sealed(20, 1), sealed(22, 40), sealed(23, 64)].concat(),
        );
        for (request, response) in turns.into_iter().chain([(47, 3_151); 3]) {
            wire.wait_us(100);
            wire.send(CLIENT, &sealed(23, request));
            if response > 0 {
                wire.send(SERVER, &sealed(23, response));
            }
        }
        let mut rows = wire.close();
        rows.retain(|row| !row.flags.contains(Flags::SETUP));
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| row.kind)),
            [Kind::Multiplexed; 5],
            "{turns:?}"
        );
    }
}
