//! Sorts packets into connections, and tells the assembler of each as its capturing end saw it.

use std::net::SocketAddr;

use foldhash::HashMap;

use super::{Options, PacketCounts, decode::Packet, vantage};
use crate::{
    assembler::Assembler,
    event::{Endpoints, Event, EventKind, Sampling, Segment, TcpFlags, TcpOptions},
    inspect::Excerpt,
    record::Record,
    units::{Instant, Seq, Span},
};

const MAX_CONNECTIONS: usize = 1_000_000;

const TICK: Span = Span::secs(1);

/// A connection that is silent for this long is forgotten, as the assembler's stuck ones are.
const FORGET: Span = Span::secs(16 * 60);

/// After a close, stragglers are dropped for this long.
const LINGER: Span = Span::secs(10);

/// A mirror port or a bridge shows a packet twice within this time. Without an
/// IP id to tell a copy from a retransmission, the second limit holds.
const COPY_WITH_ID: Span = Span::millis(100);
const COPY_WITHOUT_ID: Span = Span::micros(100);

pub(super) struct Conversations<'a> {
    options: &'a Options,
    table: HashMap<(SocketAddr, SocketAddr), Conversation>,
    sink: Sink<'a>,
    opened: u64,
    now: Instant,
    ticked_at: Instant,
}

/// Where events go.
struct Sink<'a> {
    assembler: Assembler,
    watch: &'a mut dyn FnMut(&Event<'_>),
}

impl Sink<'_> {
    fn observe(&mut self, event: &Event<'_>) {
        (self.watch)(event);
        self.assembler.observe(event);
    }
}

#[derive(Default)]
struct Conversation {
    id: u64,
    /// `None` while the first packets are held back, to judge the vantage from.
    endpoints: Option<Endpoints>,
    held: Vec<Packet>,
    /// For the lower address and port, then the higher.
    directions: [Direction; 2],
    last_at: Instant,
    is_closed: bool,
}

#[derive(Default)]
struct Direction {
    syn: Option<Segment>,
    fin_end: Option<Seq>,
    fin_is_acked: bool,
    recent: [(u64, Instant); 4],
}

/// Scaling applies after the SYNs, if both offered it. One that was cut may have.
fn window_shift(own: &TcpOptions, other: &TcpOptions) -> Option<u8> {
    let declined = |syn: &TcpOptions| syn.window_scale.is_none() && !syn.is_cut;
    match declined(own) || declined(other) {
        true => Some(0),
        false => other.window_scale.and(own.window_scale),
    }
}

impl<'a> Conversations<'a> {
    pub fn new(options: &'a Options, watch: &'a mut dyn FnMut(&Event<'_>)) -> Self {
        let mut assembler = Assembler::new(MAX_CONNECTIONS);
        assembler.use_inspection(options.inspect, |_| 1);
        Self {
            options,
            table: HashMap::default(),
            sink: Sink { assembler, watch },
            opened: 0,
            now: Instant::default(),
            ticked_at: Instant::default(),
        }
    }

    pub fn records(&mut self) -> &mut Vec<Record> {
        self.sink.assembler.records()
    }

    pub fn observe(&mut self, packet: &Packet, counts: &mut PacketCounts) {
        counts.tcp_packets += 1;
        if packet.segment.options.is_cut {
            counts.cut_options += 1;
            counts.enough_snap_len = counts.enough_snap_len.max(packet.enough_snap_len);
        }
        self.now = packet.at;
        // A scan of the table is repaid by a tick's length of packets, or waits longer.
        if self.now - self.ticked_at >= TICK.max(Span::micros(100 * self.table.len() as u64)) {
            self.tick();
        }
        let key = match packet.direction {
            0 => (packet.source, packet.destination),
            _ => (packet.destination, packet.source),
        };
        if self.table.len() >= MAX_CONNECTIONS && !self.table.contains_key(&key) {
            counts.connections_over_limit += 1;
            return;
        }
        let conversation = self.table.entry(key).or_default();
        if conversation.is_copy(packet) {
            counts.duplicates += 1;
            return;
        }
        if conversation.is_reopened_by(packet) {
            conversation.close(self.options, &mut self.sink);
            *conversation = Conversation::default();
            conversation.is_copy(packet);
        }
        if conversation.id == 0 {
            self.opened += 1;
            conversation.id = self.opened;
        }
        conversation.take(packet, self.options, &mut self.sink);
    }

    fn tick(&mut self) {
        let now = self.now;
        self.ticked_at = now;
        self.table.retain(|_, conversation| {
            let silence = now - conversation.last_at;
            if silence > LINGER {
                conversation.release(self.options, &mut self.sink);
            }
            silence
                <= if conversation.is_closed {
                    LINGER
                } else {
                    FORGET
                }
        });
        self.sink.assembler.tick(now);
    }

    pub fn finish(&mut self) {
        for conversation in self.table.values_mut() {
            conversation.release(self.options, &mut self.sink);
        }
        self.sink.assembler.finish(self.now);
    }
}

impl Conversation {
    /// Remembers the packet, and says whether it has just been seen.
    fn is_copy(&mut self, packet: &Packet) -> bool {
        let within = if packet.has_id {
            COPY_WITH_ID
        } else {
            COPY_WITHOUT_ID
        };
        let recent = &mut self.directions[packet.direction].recent;
        let is_copy = recent.iter().any(|&(fingerprint, at)| {
            fingerprint == packet.fingerprint && packet.at - at <= within
        });
        if !is_copy {
            recent.rotate_right(1);
            recent[0] = (packet.fingerprint, packet.at);
        }
        is_copy
    }

    /// A SYN with another number starts a new connection on the same ports.
    fn is_reopened_by(&self, packet: &Packet) -> bool {
        let is_opening = packet.segment.flags & (TcpFlags::SYN | TcpFlags::ACK) == TcpFlags::SYN;
        let is_repeat = self.directions[packet.direction]
            .syn
            .is_some_and(|syn| syn.seq == packet.segment.seq);
        is_opening && self.id != 0 && (self.is_closed || !is_repeat)
    }

    fn take(&mut self, packet: &Packet, options: &Options, sink: &mut Sink<'_>) {
        self.last_at = packet.at;
        if packet.segment.flags.contains(TcpFlags::SYN) {
            self.directions[packet.direction].syn = Some(packet.segment);
        }
        if self.endpoints.is_some() {
            return self.forward(packet, sink);
        }
        self.held.push(packet.clone());
        if vantage::is_enough(&self.held) {
            self.release(options, sink);
        }
    }

    /// Settles the vantage on what has been seen, and forwards the held packets.
    fn release(&mut self, options: &Options, sink: &mut Sink<'_>) {
        let held = std::mem::take(&mut self.held);
        self.endpoints = self
            .endpoints
            .or_else(|| vantage::endpoints(&held, options));
        held.iter().for_each(|packet| self.forward(packet, sink));
    }

    fn forward(&mut self, packet: &Packet, sink: &mut Sink<'_>) {
        let Some(endpoints) = self.endpoints.filter(|_| !self.is_closed) else {
            return;
        };
        let (own, other) = (packet.direction, 1 - packet.direction);
        let mut segment = packet.segment;
        let syns = self.directions[own].syn.zip(self.directions[other].syn);
        let shift = syns.and_then(|(own, other)| window_shift(&own.options, &other.options));
        // With the scale unknown, only zero is sure.
        if !segment.flags.contains(TcpFlags::SYN) {
            segment.window = segment
                .window
                .and_then(|window| Some(window << shift.or((window == 0).then_some(0))?));
        }

        if !sink.assembler.knows(self.id) {
            sink.observe(&self.event(packet.at, EventKind::Open(&endpoints)));
        }
        let is_sent = packet.source == endpoints.local;
        let kind = if is_sent {
            EventKind::Sent(&segment, None)
        } else {
            EventKind::Received(&segment, None)
        };
        sink.observe(&self.event(packet.at, kind));
        if let Some(bytes) = packet
            .payload
            .as_deref()
            .filter(|_| !segment.flags.intersects(TcpFlags::SYN | TcpFlags::RST))
        {
            sink.assembler.inspect(Excerpt {
                connection: self.id,
                at: packet.at,
                is_sent,
                seq: segment.seq,
                ack: segment.ack,
                bytes,
                skipped: segment.len - bytes.len() as u32,
                starts_segment: true,
                ends_segment: true,
            });
        }

        if segment.flags.contains(TcpFlags::FIN) {
            self.directions[own].fin_end = Some(segment.seq + segment.len + 1);
        }
        self.directions[other].fin_is_acked |= self.directions[other].fin_end == Some(segment.ack);
        if segment.flags.contains(TcpFlags::RST)
            || self
                .directions
                .iter()
                .all(|direction| direction.fin_is_acked)
        {
            sink.observe(&self.event(packet.at, EventKind::Closed(None)));
            self.is_closed = true;
        }
    }

    fn close(&mut self, options: &Options, sink: &mut Sink<'_>) {
        self.release(options, sink);
        if sink.assembler.knows(self.id) {
            sink.observe(&self.event(self.last_at, EventKind::Closed(None)));
        }
    }

    fn event<'a>(&self, at: Instant, kind: EventKind<'a>) -> Event<'a> {
        Event {
            connection: self.id,
            at,
            sampling: Sampling::EVERY_TURN,
            follows_loss: false,
            kind,
        }
    }
}
