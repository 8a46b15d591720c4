//! One connection's segments with their payload, as a capture would give them to the assembler.

use narrows_telemetry::{
    assembler::Assembler,
    event::{Endpoints, Event, EventKind, Sampling, Segment, TcpFlags},
    inspect::{Excerpt, Level},
    record::{Record, Role},
    units::{Instant, Seq, Span},
};

/// The server's first number and the client's. That one soon wraps.
const FIRST: [Seq; 2] = [Seq(5_000), Seq(u32::MAX - 200)];

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub is_from_client: bool,
    /// From its direction's first byte.
    pub offset: u32,
    pub bytes: &'a [u8],
    pub skipped: u32,
}

pub struct Wire {
    assembler: Assembler,
    at_client: bool,
    now: Instant,
    sent: [u32; 2],
}

impl Wire {
    pub fn new(level: Level, at_client: bool, midstream: bool) -> Self {
        let mut assembler = Assembler::new(1);
        assembler.use_inspection(level, |_| 1);
        let mut wire = Self {
            assembler,
            at_client,
            now: Instant(1_000),
            sent: [0; 2],
        };
        let ends = [([192, 0, 2, 1], 80).into(), ([192, 0, 2, 2], 40_000).into()];
        wire.observe(EventKind::Open(&Endpoints {
            local: ends[usize::from(at_client)],
            remote: ends[usize::from(!at_client)],
            netns: None,
            role: if at_client {
                Role::Client
            } else {
                Role::Server
            },
            role_guessed: false,
            midstream,
        }));
        wire
    }

    fn observe(&mut self, kind: EventKind<'_>) {
        self.assembler.observe(&Event {
            connection: 1,
            at: self.now,
            sampling: Sampling::EVERY_TURN,
            follows_loss: false,
            kind,
        });
    }

    pub fn sent(&self, is_from_client: bool) -> u32 {
        self.sent[usize::from(is_from_client)]
    }

    pub fn wait_us(&mut self, micros: u64) {
        self.now = self.now + Span::micros(micros);
        self.assembler.tick(self.now);
    }

    pub fn send(&mut self, is_from_client: bool, bytes: &[u8]) {
        self.deliver(Piece {
            is_from_client,
            offset: self.sent(is_from_client),
            bytes,
            skipped: 0,
        });
    }

    /// It acknowledges all that the other end has sent.
    pub fn deliver(
        &mut self,
        Piece {
            is_from_client,
            offset,
            bytes,
            skipped,
        }: Piece<'_>,
    ) {
        let (own, other) = (usize::from(is_from_client), usize::from(!is_from_client));
        let (seq, ack, len) = (
            FIRST[own] + offset,
            FIRST[other] + self.sent[other],
            bytes.len() as u32 + skipped,
        );
        self.sent[own] = self.sent[own].max(offset.wrapping_add(len).min(i32::MAX as u32));
        let segment = Segment {
            seq,
            ack,
            len,
            flags: TcpFlags::ACK,
            window: Some(1 << 24),
            ..Segment::default()
        };
        let is_sent = is_from_client == self.at_client;
        self.observe(match is_sent {
            true => EventKind::Sent(&segment, None),
            false => EventKind::Received(&segment, None),
        });
        self.assembler.inspect(Excerpt {
            connection: 1,
            at: self.now,
            is_sent,
            seq,
            ack,
            bytes,
            skipped,
            starts_segment: true,
            ends_segment: true,
        });
    }

    pub fn close(mut self) -> Vec<Record> {
        self.send(true, &[]);
        self.observe(EventKind::Closed(None));
        let mut rows = std::mem::take(self.assembler.records());
        rows.sort_by_key(|row| (row.turn, row.piece));
        rows
    }
}
