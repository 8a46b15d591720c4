//! Connections played segment by segment, as a capture at either end would show them.

// Each test file uses a part of this.
#![allow(dead_code)]

use narrows_telemetry::{
    assembler::Assembler,
    event::{Endpoints, Event, EventKind, Sampling, Segment, TcpFlags, TcpOptions},
    record::{Record, Role},
    units::{Instant, Seq},
};

pub const MSS: u32 = 1_448;
pub const ENDS: [Role; 2] = [Role::Server, Role::Client];

const TICK_US: u64 = 500_000;

pub struct Script {
    pub assembler: Assembler,
    endpoints: Endpoints,
    connection: u64,
    now_us: u64,
    pub rtt_us: u64,
    /// By role: how much each end has sent, and how much of the other's it has seen.
    sent: [u32; 2],
    seen: [u32; 2],
}

impl Script {
    /// Seen from `role`, with a server on `port`, 100 µs away.
    pub fn new(role: Role, port: u16) -> Self {
        let server = ([192, 0, 2, 1], port).into();
        let client = ([192, 0, 2, 2], 40_000).into();
        let [local, remote] = if role == Role::Server {
            [server, client]
        } else {
            [client, server]
        };
        let mut assembler = Assembler::new(100);
        assembler.keep_whole_records();
        Self {
            assembler,
            endpoints: Endpoints {
                local,
                remote,
                netns: None,
                role,
                role_guessed: false,
                midstream: false,
            },
            connection: 0,
            now_us: 0,
            rtt_us: 100,
            sent: [0; 2],
            seen: [0; 2],
        }
    }

    fn observe(&mut self, kind: EventKind<'_>) {
        self.assembler.observe(&Event {
            connection: self.connection,
            at: Instant(1_000 * self.now_us),
            sampling: Sampling::EVERY_TURN,
            follows_loss: false,
            kind,
        });
    }

    pub fn wait(&mut self, micros: u64) -> &mut Self {
        let until = self.now_us + micros;
        for tick in self.now_us / TICK_US + 1..=until / TICK_US {
            self.assembler.tick(Instant(1_000 * tick * TICK_US));
        }
        self.now_us = until;
        self
    }

    /// One segment, with its offset into its sender's stream.
    pub fn segment(
        &mut self,
        from: Role,
        offset: u32,
        len: u32,
        flags: TcpFlags,
        options: &[u8],
    ) -> &mut Self {
        let segment = Segment {
            seq: Seq(1) + offset,
            ack: Seq(1) + self.seen[from as usize],
            len,
            flags,
            window: Some(1 << 20),
            options: TcpOptions::parse(options),
            ..Segment::default()
        };
        self.observe(match from == self.endpoints.role {
            true => EventKind::Sent(&segment, None),
            false => EventKind::Received(&segment, None),
        });
        self
    }

    /// A far end's answer takes a round trip.
    fn answer(&mut self, from: Role) -> &mut Self {
        self.wait(if from == self.endpoints.role {
            0
        } else {
            self.rtt_us
        })
    }

    pub fn syn(&mut self) -> &mut Self {
        self.segment(Role::Client, u32::MAX, 0, TcpFlags::SYN, &[])
    }

    pub fn open(&mut self) -> &mut Self {
        (self.connection, self.sent, self.seen) = (self.connection + 1, [0; 2], [0; 2]);
        self.observe(EventKind::Open(&self.endpoints.clone()));
        self.syn()
    }

    pub fn accept(&mut self) -> &mut Self {
        self.answer(Role::Server);
        self.segment(
            Role::Server,
            u32::MAX,
            0,
            TcpFlags::SYN | TcpFlags::ACK,
            &[],
        );
        self.ack(Role::Client)
    }

    pub fn connect(&mut self) -> &mut Self {
        self.open().accept()
    }

    /// One write, which the other end has yet to see.
    pub fn send(&mut self, from: Role, len: u32) -> &mut Self {
        let (start, end) = (self.sent[from as usize], self.sent[from as usize] + len);
        for offset in (start..end).step_by(MSS as usize) {
            let push = if end - offset <= MSS {
                TcpFlags::PSH
            } else {
                TcpFlags::empty()
            };
            self.segment(
                from,
                offset,
                MSS.min(end - offset),
                TcpFlags::ACK | push,
                &[],
            );
        }
        self.sent[from as usize] = end;
        self
    }

    /// Sends the last `len` bytes again.
    pub fn resend(&mut self, from: Role, len: u32) -> &mut Self {
        self.segment(
            from,
            self.sent[from as usize] - len,
            len,
            TcpFlags::ACK,
            &[],
        )
    }

    /// Acknowledges all that the other end has sent.
    pub fn ack(&mut self, from: Role) -> &mut Self {
        self.seen[from as usize] = self.sent[from.other() as usize];
        self.answer(from).flags(from, TcpFlags::ACK)
    }

    /// Reports that the other end's last `len` bytes came twice.
    pub fn dsack(&mut self, from: Role, len: u32) -> &mut Self {
        let end = 1 + self.sent[from.other() as usize];
        self.seen[from as usize] = end - 1;
        let block = [[1, 1, 5, 10], (end - len).to_be_bytes(), end.to_be_bytes()].concat();
        self.segment(from, self.sent[from as usize], 0, TcpFlags::ACK, &block)
    }

    fn flags(&mut self, from: Role, flags: TcpFlags) -> &mut Self {
        self.segment(from, self.sent[from as usize], 0, flags, &[])
    }

    /// Writes that are acknowledged: the client's are positive, and the server's negative.
    pub fn talk(&mut self, writes: &[i32]) -> &mut Self {
        for &len in writes {
            let from = if len > 0 { Role::Client } else { Role::Server };
            self.send(from, len.unsigned_abs()).ack(from.other());
        }
        self
    }

    pub fn fin(&mut self, from: Role) -> &mut Self {
        self.flags(from, TcpFlags::FIN | TcpFlags::ACK)
    }

    pub fn reset(&mut self, from: Role) -> &mut Self {
        self.flags(from, TcpFlags::RST | TcpFlags::ACK);
        self.observe(EventKind::Closed(None));
        self
    }

    /// Both ends close, this one first.
    pub fn close(&mut self, first: Role) -> &mut Self {
        self.fin(first).answer(first.other()).fin(first.other());
        self.observe(EventKind::Closed(None));
        self
    }

    /// The rows as they are written, and with their pieces put together.
    pub fn finish(&mut self) -> [Vec<Record>; 2] {
        self.assembler.finish(Instant(1_000 * self.now_us));
        let whole = std::mem::take(self.assembler.whole_records().unwrap());
        [std::mem::take(self.assembler.records()), whole]
    }

    /// The plain RPCs, whole.
    pub fn rpcs(&mut self) -> Vec<Record> {
        let [_, whole] = self.finish();
        whole.into_iter().filter(Record::is_plain).collect()
    }
}

pub fn sizes(rpcs: &[Record]) -> Vec<(u64, u64)> {
    rpcs.iter()
        .map(|rpc| (rpc.request_bytes, rpc.response_bytes))
        .collect()
}
