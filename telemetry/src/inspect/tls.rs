//! The headers of a TLS connection's first records (RFC 5246 and 8446): where the handshake ends, and whether HTTP/2 follows.

use std::ops::RangeInclusive;

use super::{
    excerpt::{Excerpt, Partial},
    sign::Sealing,
};
use crate::{record::Role, units::Seq};

const HEADER_LEN: usize = 5;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

const LONGEST_RECORD: u32 = 16_384 + 2_048;
const LONGEST_HELLO: usize = 4_096;

/// Of each end, this many are read.
const MOST_RECORDS: u32 = 24;

/// TLS 1.2's Finished is no longer than this, and every hello is.
const LONGEST_FINISHED_1_2: u32 = 100;

/// TLS 1.3's, in a record of its own: with a short tag, with SHA-256 and with SHA-384.
const FINISHED_1_3: [u32; 3] = [45, 53, 69];

/// A certificate in two records, its proof, and the Finished.
const MOST_IN_FLIGHT: u32 = 4;

/// HTTP/2's preface in a record of its own.
const PREFACE_LEN: [u32; 3] = [40, 41, 48];

/// An acknowledgement of settings in one, and the longest first record that is a preface with its settings.
const SETTINGS_ACK_LEN: [u32; 3] = [25, 26, 33];
const LONGEST_OPENING: u32 = 128;

/// A record with a frame or two of control is longer than an alert, and shorter than any HTTP/1 request.
const CONTROL_LEN: RangeInclusive<u32> = 25..=42;

fn record([kind, major, minor, high, low]: [u8; HEADER_LEN]) -> Option<(u8, u32)> {
    let len = u32::from(u16::from_be_bytes([high, low]));
    (matches!((kind, major, minor), (20..=DATA, 3, ..=4)) && (1..=LONGEST_RECORD).contains(&len))
        .then_some((kind, len))
}

pub(super) fn starts_record(bytes: &[u8]) -> bool {
    bytes.first_chunk().copied().and_then(record).is_some()
}

#[derive(Default)]
struct Direction {
    is_in_step: bool,
    partial: Partial<HEADER_LEN>,
    start: Seq,
    left: u32,
    records: u32,
    /// How many have been of the type for data, and the ACK of the last.
    sealed: u32,
    last_ack: Seq,
}

#[derive(Default)]
pub(super) struct Tls {
    directions: [Direction; 2],
    pub is_sure: bool,
    is_exact: bool,
    /// The client's, while it is being read.
    hello: Option<Vec<u8>>,
    offers_http2: bool,
    is_http2: bool,
    last_handshake_len: u32,
    /// In TLS 1.3 the client's last flight passes for data. These say whether that is under way, and with what ACK it began.
    is_in_flight: bool,
    flight_ack: Option<Seq>,
    data_seq: Option<Seq>,
    first_data_len: u32,
}

impl Tls {
    pub fn is_in_step(&self, from: Role) -> bool {
        self.directions[from as usize].is_in_step
    }

    pub fn sealing(&self) -> Option<Sealing> {
        self.is_sure.then_some(Sealing::Tls {
            is_exact: self.is_exact,
            data_seq: self.data_seq,
            is_http2: self.is_http2,
        })
    }

    pub fn read(&mut self, from: Role, mut excerpt: Excerpt<'_>) {
        let direction = &mut self.directions[from as usize];
        let may_resume = direction.records < MOST_RECORDS
            && excerpt.starts_segment
            && starts_record(excerpt.bytes);
        direction.is_in_step |= may_resume;
        while excerpt.len() > 0 && self.is_in_step(from) {
            if self.directions[from as usize].left == 0 {
                self.read_header(from, &mut excerpt);
            }
            let direction = &mut self.directions[from as usize];
            let was_open = direction.left > 0;
            if let Some(hello) = self.hello.as_mut().filter(|_| from == Role::Client) {
                let more = excerpt.read((direction.left as usize).min(LONGEST_HELLO - hello.len()));
                hello.extend_from_slice(more);
                direction.left -= more.len() as u32;
            }
            direction.left -= excerpt.pass(direction.left.into());
            if was_open && direction.left == 0 {
                self.is_sure |=
                    direction.records > 1 || (excerpt.ends_segment && excerpt.len() == 0);
                direction.is_in_step = direction.records < MOST_RECORDS;
                if let Some(hello) = self.hello.take_if(|_| from == Role::Client) {
                    self.read_offer(&hello);
                }
            }
        }
    }

    fn read_header(&mut self, from: Role, excerpt: &mut Excerpt<'_>) {
        let is_first = self
            .directions
            .iter()
            .all(|direction| direction.records == 0);
        let direction = &mut self.directions[from as usize];
        if direction.partial.is_empty() {
            direction.start = excerpt.seq;
        }
        let (kind, len) = match direction.partial.fill(excerpt).map(record) {
            Some(Some(record)) => record,
            None if excerpt.skipped == 0 => return,
            _ => {
                (direction.is_in_step, direction.partial) = Default::default();
                self.is_exact &= self.data_seq.is_some();
                return;
            }
        };
        (direction.left, direction.records) = (len, direction.records + 1);
        match (from, kind) {
            (Role::Client, HANDSHAKE) => {
                self.last_handshake_len = len;
                if is_first && len > LONGEST_FINISHED_1_2 {
                    (self.is_exact, self.hello) = (true, Some(Vec::new()));
                }
            }
            (Role::Client, DATA) => self.note_clients(len, excerpt.ack),
            (Role::Server, DATA) => self.note_servers(),
            _ => {}
        }
    }

    fn note_clients(&mut self, len: u32, ack: Seq) {
        let client = &mut self.directions[Role::Client as usize];
        client.sealed += 1;
        let follows_answer = std::mem::replace(&mut client.last_ack, ack) != ack;
        self.is_in_flight &=
            *self.flight_ack.get_or_insert(ack) == ack && client.sealed <= MOST_IN_FLIGHT;
        if self.is_in_flight && FINISHED_1_3.contains(&len) {
            (self.is_in_flight, self.data_seq) = (false, None);
        } else if !self.is_in_flight || client.sealed > 1 {
            // If no Finished follows, the flight was all in its first record.
            let is_first = self.data_seq.is_none();
            self.data_seq.get_or_insert(client.start);
            if is_first {
                self.first_data_len = len;
            }
            let is_ack = self.first_data_len <= LONGEST_OPENING && SETTINGS_ACK_LEN.contains(&len);
            let is_frame = match is_first {
                true => PREFACE_LEN.contains(&len),
                false => is_ack || (follows_answer && CONTROL_LEN.contains(&len)),
            };
            self.is_http2 |= self.offers_http2 && is_frame;
        }
    }

    fn note_servers(&mut self) {
        let [server, client] = &mut self.directions;
        server.sealed += 1;
        if server.sealed == 1 && client.sealed == 0 {
            self.is_in_flight = self.last_handshake_len > LONGEST_FINISHED_1_2;
        }
    }

    fn read_offer(&mut self, hello: &[u8]) {
        let (mut offers_http1, mut list) = (false, protocols(hello).unwrap_or_default());
        while let Some(protocol) = vector(&mut list, 1) {
            self.offers_http2 |= protocol == b"h2";
            offers_http1 |= protocol.starts_with(b"http/1");
        }
        self.is_http2 = self.offers_http2 && !offers_http1;
    }
}

/// A ClientHello's list of protocols (RFC 7301).
fn protocols(hello: &[u8]) -> Option<&[u8]> {
    const ALPN: &[u8] = &[0, 16];
    // Its type, length, version and random bytes; then its session, ciphers and kinds of compression.
    let mut rest = hello.get(38..)?;
    for width in [1, 2, 1] {
        vector(&mut rest, width)?;
    }
    rest.split_off(..2)?;
    loop {
        let (kind, mut value) = (rest.split_off(..2)?, vector(&mut rest, 2)?);
        if kind == ALPN {
            return vector(&mut value, 2);
        }
    }
}

/// Takes off bytes that follow their length, which is `width` bytes.
fn vector<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let len = bytes
        .split_off(..width)?
        .iter()
        .fold(0, |len, &byte| len << 8 | usize::from(byte));
    bytes.split_off(..len)
}
