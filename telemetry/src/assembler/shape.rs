//! Tells set-up from RPCs by the shape of a connection's opening, since payload is never read.
//!
//! ```text
//! [greeting] [request for TLS] [hello → retry] hello → server's flight, client's flight → [tickets]
//! ```
//!
//! The first exchanges of plain HTTP can have the sizes of a hello and a flight. What
//! tells them apart is the client's next message: in TLS it is far shorter than the hello,
//! or gets no answer, or gets one that is only a Finished. Where a client certificate or a
//! request sent along with the Finished hides that, a hint decides. Sizes follow from
//! RFC 5246 and RFC 8446.

use std::ops::RangeInclusive;

/// From a bare hello to one with a post-quantum key share and a resumption ticket.
const CLIENT_HELLO: RangeInclusive<u64> = 110..=4_096;

/// A HelloRetryRequest, with room for a cookie.
const RETRY: RangeInclusive<u64> = 50..=400;

/// From a resumed session's to one with a long chain of certificates.
const SERVER_FLIGHT: RangeInclusive<u64> = 90..=32_768;

/// A flight with a certificate in it is at least this long.
const CERTIFIED: u64 = 400;

/// A Finished, with any ChangeCipherSpec, empty certificate list or 256-bit key share.
const CLIENT_FLIGHT: RangeInclusive<u64> = 43..=140;

/// TLS 1.3's own, with SHA-384 and a ChangeCipherSpec.
const LONGEST_FINISHED_1_3: u64 = 80;

/// The same with an RSA or finite-field key exchange, or with certificates.
const LONG_CLIENT_FLIGHT: RangeInclusive<u64> = 85..=16_384;

/// Key exchanges, with their length bytes: X25519 and P-256; P-384, P-521, and 2,048 bits and more.
const SMALL_KEYS: [u64; 2] = [1 + 32, 1 + 65];
const LARGE_KEYS: [u64; 5] = [1 + 97, 1 + 133, 2 + 256, 2 + 384, 2 + 512];

/// TLS 1.2's ChangeCipherSpec and Finished, by cipher.
const AEAD_FINISHED: [u64; 2] = [43, 51];
const CBC_FINISHED: [u64; 5] = [47, 59, 75, 91, 107];

/// TLS 1.3's Finished, with SHA-256 and SHA-384.
const FINISHED_1_3: [u64; 2] = [58, 74];

/// No encrypted record is this short.
const CHANGE_CIPHER_SPEC: u64 = 6;

/// Session tickets, which may hold the client's certificate.
const MAX_TICKETS: u64 = 4_096;

/// The largest message that counts as a greeting when the server speaks first.
const MAX_GREETING: u64 = 4_096;

/// PostgreSQL's client asks for encryption in eight bytes, and is told in one.
const REQUEST_FOR_TLS: (u64, u64) = (8, 1);

/// An alert is two bytes in a record: under ChaCha20, in TLS 1.3, and under AES-GCM.
const ALERTS: [u64; 3] = [23, 24, MAX_ALERT];
pub(super) const MAX_ALERT: u64 = 31;

pub(super) fn is_alert(len: u64) -> bool {
    ALERTS.contains(&len)
}

/// Before the keys are in use an alert is 7 bytes, and the first under them may follow a ChangeCipherSpec.
pub(super) fn is_handshake_alert(len: u64) -> bool {
    len == 7 || is_alert(len) || len == CHANGE_CIPHER_SPEC + ALERTS[1]
}

/// An alert, after HTTP/2's GOAWAY or by itself.
pub(super) fn is_dismissal(len: u64) -> bool {
    const GOAWAY: u64 = 17;
    let fits = |&alert: &u64| len == alert || len == (alert - 2 + GOAWAY) + alert;
    ALERTS.iter().any(fits)
}

/// One turn's sizes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Exchange {
    pub request: u64,
    pub response: u64,
    pub first_segment: u64,
    /// How many times the client wrote, as far as its segments show.
    pub writes: u32,
}

/// What came after the exchanges so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sequel {
    /// Another request, whose first segment is this long.
    Request(u64),
    Close,
    NothingYet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Security {
    Tls,
    Plain,
    #[default]
    Unsure,
}

/// What else speaks for TLS or against it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hints {
    /// This end read a record's header by itself, as OpenSSL does.
    pub reads_records: bool,
    /// What the port's number and its other connections suggest.
    pub of_port: Security,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Judgement {
    /// How many of the first turns are set-up.
    pub setup_turns: usize,
    pub security: Security,
    /// The shape alone says so, and hints had no part.
    pub is_evident: bool,
    /// No later turn could change it.
    pub is_final: bool,
}

impl Exchange {
    fn is_hello(&self, most_writes: u32) -> bool {
        CLIENT_HELLO.contains(&self.request) && self.writes <= most_writes
    }

    /// TLS 1.2's ChangeCipherSpec and Finished. Every cipher's overhead is a multiple of four.
    fn is_answered_by_finished(&self) -> bool {
        (43..=107).contains(&self.response) && self.response % 4 == 3
    }

    /// TLS 1.2's flight with a key of P-384, P-521, or 2,048 bits and more, answered with a ticket.
    fn is_key_exchange(&self) -> bool {
        self.holds_key(&LARGE_KEYS, &AEAD_FINISHED)
            && self.writes == 1
            && (1..=MAX_TICKETS).contains(&self.response)
    }

    fn holds_key(&self, keys: &[u64], endings: &[u64]) -> bool {
        const HEADERS: u64 = 5 + 4;
        let fits = |key: &u64| endings.contains(&self.request.wrapping_sub(HEADERS + key));
        keys.iter().any(fits)
    }

    /// Whether the request has just the length of a common client's flight.
    pub fn is_usual_flight(&self) -> bool {
        let endings = [AEAD_FINISHED.as_slice(), &CBC_FINISHED];
        let is_1_2 = |endings: &[u64]| {
            endings.contains(&self.request)
                || self.holds_key(&SMALL_KEYS, endings)
                || self.holds_key(&LARGE_KEYS, endings)
        };
        // By itself or after a ChangeCipherSpec; with no certificate list, or an empty one.
        let is_1_3 = |finished: u64| {
            [0, 8, 30].into_iter().any(|list| {
                [0, CHANGE_CIPHER_SPEC].contains(&self.request.wrapping_sub(finished + list))
            })
        };
        endings.into_iter().any(is_1_2) || FINISHED_1_3.into_iter().any(is_1_3)
    }
}

/// Where the hello would be, after any greeting and requests for TLS.
pub(super) fn preamble(exchanges: &[Exchange]) -> usize {
    let is_greeting = |first: &Exchange| first.request == 0 && first.response <= MAX_GREETING;
    let greetings = usize::from(exchanges.first().is_some_and(is_greeting));
    let asks = |each: &&Exchange| (each.request, each.response) == REQUEST_FOR_TLS;
    greetings + exchanges[greetings..].iter().take_while(asks).count()
}

/// The exchange that could be the last hello and the server's flight.
fn last_hello(exchanges: &[Exchange]) -> Option<usize> {
    let first = preamble(exchanges);
    // MySQL's client writes a request for TLS, and then its hello at once.
    let hello = exchanges
        .get(first)
        .filter(|hello| hello.is_hello(if first > 0 { 2 } else { 1 }))?;
    match exchanges.get(first + 1) {
        Some(again) if RETRY.contains(&hello.response) && again.is_hello(2) => {
            SERVER_FLIGHT.contains(&again.response).then_some(first + 1)
        }
        _ => SERVER_FLIGHT.contains(&hello.response).then_some(first),
    }
}

/// Whether the last exchange's request is the client's first hello, or its answer to the server's flight.
pub(super) fn ends_before_finished(exchanges: &[Exchange]) -> bool {
    exchanges.len() <= last_hello(exchanges).map_or(preamble(exchanges) + 1, |hello| hello + 2)
}

/// Whether the last exchange's request could be the client's whole flight. It goes by
/// sizes alone, so that both ends cut their turns alike.
pub(super) fn ends_in_client_flight(exchanges: &[Exchange]) -> bool {
    let flight = last_hello(exchanges).map(|hello| (&exchanges[hello], &exchanges[hello + 1..]));
    matches!(flight, Some((hello, [flight])) if is_short_flight(hello, flight))
}

/// Requests on one connection are mostly headers, and so of a size.
fn is_short_flight(hello: &Exchange, flight: &Exchange) -> bool {
    CLIENT_FLIGHT.contains(&flight.request) && 3 * flight.request < 2 * hello.request
}

/// Whether only session tickets could answer this.
pub(super) fn is_finished_1_3(flight: &Exchange) -> bool {
    flight.request <= LONGEST_FINISHED_1_3
}

/// The last exchange may be unfinished, if nothing has come after it yet.
pub(super) fn judge(exchanges: &[Exchange], sequel: Sequel, hints: Hints) -> Judgement {
    let is_over = sequel == Sequel::Close;
    let preamble = preamble(exchanges);
    let unsure = Judgement {
        setup_turns: preamble,
        is_final: is_over,
        ..Judgement::default()
    };
    let plain = Judgement {
        security: Security::Plain,
        is_evident: true,
        is_final: true,
        ..unsure
    };
    let Some(at) = last_hello(exchanges) else {
        return match &exchanges[preamble..] {
            [] => unsure,
            [first] if first.is_hello(2) && first.response == 0 => unsure,
            [first] if first.is_hello(2) && RETRY.contains(&first.response) => unsure,
            [first, again] if RETRY.contains(&first.response) && again.response == 0 => unsure,
            _ => plain,
        };
    };
    let (hello, rest) = (&exchanges[at], &exchanges[at + 1..]);
    let is_hinted = hints.reads_records || hints.of_port == Security::Tls;
    let tls = |turns_after_hello: usize, is_evident: bool, is_final: bool| Judgement {
        setup_turns: at + 1 + turns_after_hello,
        security: Security::Tls,
        is_evident: is_evident || hints.reads_records,
        is_final: is_final || is_over,
    };
    let Some(flight) = rest.first() else {
        return match sequel {
            Sequel::Close if !hints.reads_records => plain,
            _ if is_hinted => tls(0, false, false),
            _ => unsure,
        };
    };

    let next = match (rest.get(1), sequel) {
        (Some(next), _) => Some(next.first_segment),
        (None, Sequel::Request(len)) => Some(len),
        (None, _) => None,
    };
    let next_has_ended = rest.len() > 2 || (rest.len() == 2 && sequel != Sequel::NothingYet);
    let is_short = is_short_flight(hello, flight);
    if is_short && flight.response == 0 && next.is_some() {
        // The client spoke twice. In TLS 1.2 the second write may be the rest of its flight.
        let is_rest = rest.get(1).is_some_and(|rest| {
            let starts_cipher = rest.first_segment == CHANGE_CIPHER_SPEC;
            starts_cipher
                || (rest.is_answered_by_finished()
                    && rest.request + CHANGE_CIPHER_SPEC == rest.response)
        });
        return tls(1 + usize::from(is_rest), true, next_has_ended);
    }
    let is_long = LONG_CLIENT_FLIGHT.contains(&flight.request) && hello.response >= CERTIFIED;
    let has_ended = next.is_some();
    let is_unlike_next = next.is_some_and(|len| len.abs_diff(flight.request) > flight.request / 8);
    let is_vouched = is_hinted || flight.is_usual_flight();
    let fits = (is_short
        && (is_unlike_next || is_vouched)
        && flight.response <= MAX_TICKETS
        && (flight.response > 0 || is_finished_1_3(flight)))
        || (is_long && flight.is_answered_by_finished() && (is_unlike_next || is_vouched))
        || (is_long && flight.is_key_exchange() && is_unlike_next);
    // A port may serve both, as PostgreSQL's does.
    let is_typical = is_short && flight.is_usual_flight() && hello.response >= CERTIFIED;
    if fits && (hints.of_port != Security::Plain || hints.reads_records || is_typical) {
        // More tickets may come in the next turn.
        return tls(
            1,
            false,
            if is_finished_1_3(flight) {
                next_has_ended
            } else {
                has_ended
            },
        );
    }
    let ends_in_alert = next.is_some_and(is_alert);
    if !is_hinted && !ends_in_alert {
        return Judgement {
            is_final: has_ended || is_over,
            ..unsure
        };
    }
    // It is TLS. A request may have come along with the flight, and then that turn is an RPC.
    let is_like_next = |len: u64| CLIENT_FLIGHT.contains(&flight.request.saturating_sub(len));
    let is_handshake = is_long
        && flight.writes == 1
        && flight.response <= MAX_TICKETS
        && !ends_in_alert
        && next.is_some_and(|len| !is_like_next(len));
    tls(usize::from(is_handshake), ends_in_alert, has_ended)
}
