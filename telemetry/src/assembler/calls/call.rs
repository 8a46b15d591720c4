//! One call: its two messages, and the row that they make.

use super::{message::Message, sight::Sight, window::Window};
use crate::{
    assembler::{
        ledger::{Counters, Ledger, micros},
        opening::Connect,
        rows::Ending,
        turn::QUIET,
    },
    budget::Phase,
    cause::Causes,
    inspect::Names,
    record::{Flags, Kind, Metrics, Record, Role, Tier},
    stitch::Stitcher,
    units::{Instant, Span},
};

#[derive(Debug, Default)]
pub(super) struct Call {
    pub began: Instant,
    pub request: Message,
    pub response: Message,
    pub names: Names,
    pub is_grpc: Option<bool>,
    pub flags: Flags,
    pub weight: u32,
    /// Its start was not seen.
    pub is_adopted: bool,
    /// No other call has been open beside it.
    pub is_alone: bool,
    pub is_responding: bool,
    /// This end has sent its message, and has yet to hear that it arrived.
    pub is_in_flight: bool,
    was_stream: bool,
    pub piece: u32,
    pub stitcher: Stitcher,
    pub ledger: Ledger,
    /// How long its bytes have waited for those of other calls.
    pub behind_others: Span,
    pub unread: Option<Span>,
}

impl Call {
    /// `windows` are by their sender.
    pub fn new(began: Instant, windows: [Option<u32>; 2]) -> Box<Self> {
        let mut call = Box::new(Self {
            began,
            ..Self::default()
        });
        for sender in [Role::Client, Role::Server] {
            call.message_mut(sender).window = Window::new(windows[sender as usize]);
        }
        call.ledger.restart(began);
        call
    }

    pub fn message(&self, sender: Role) -> &Message {
        match sender {
            Role::Client => &self.request,
            Role::Server => &self.response,
        }
    }

    pub fn message_mut(&mut self, sender: Role) -> &mut Message {
        match sender {
            Role::Client => &mut self.request,
            Role::Server => &mut self.response,
        }
    }

    pub fn last_at(&self) -> Instant {
        self.request.last_at.max(self.response.last_at)
    }

    /// A gRPC call streams if an end sends several messages, or stays open after one.
    pub fn kind(&self, now: Instant) -> Kind {
        let is_grpc = self.is_grpc.unwrap_or(self.response.has_trailers);
        let streams = |message: &Message| {
            let stays_open =
                message.parts.are_whole() && !message.is_ended && now - message.last_at > QUIET;
            stays_open || (message.parts.count > 1 && (is_grpc || !message.parts.is_lost))
        };
        let is_stream =
            self.is_grpc != Some(false) && (streams(&self.request) || streams(&self.response));
        match is_stream || self.was_stream || self.is_adopted {
            true => Kind::Stream,
            false => Kind::Rpc,
        }
    }

    pub fn note_pause(&mut self, now: Instant) {
        self.was_stream = self.kind(now) == Kind::Stream;
    }

    /// Fills in a row with the time that has been charged, and starts the next piece.
    pub fn take_row(&mut self, ending: Ending, sight: Sight<'_>, bare: Record) -> Record {
        let (budget, now) = (self.ledger.budget(), self.ledger.charged_until);
        let (causes, evidence) = self.ledger.claims.grant(budget.waits());
        let (request_bytes, response_bytes) = (
            self.request.unwritten_bytes(),
            self.response.unwritten_bytes(),
        );
        let is_detailed = sight.detail.is_some_and(|detail| {
            detail.connection.service.is_none()
                || detail.timelines.since <= self.ledger.start.max(self.began)
        });
        let metrics = Metrics {
            request_transfer_us: Some(budget.phase_us(Phase::Request)),
            service_time_us: Some(budget.phase_us(Phase::Service)),
            transfer_latency_us: self.is_responding.then(|| budget.phase_us(Phase::Response)),
            throughput_bps: budget.throughput_bps(request_bytes + response_bytes),
            min_rtt_us: sight.min_rtt.map(micros),
            ..if is_detailed {
                self.detailed_metrics(sight)
            } else {
                Metrics::default()
            }
        };
        let mut record = Record {
            piece: self.piece,
            request_seq: self.request.seq.unwrap_or_default(),
            response_seq: self.response.seq.unwrap_or_default(),
            request_bytes,
            response_bytes,
            kind: self.kind(now),
            outcome: ending.outcome,
            flags: bare.flags | self.flags | ending.flags,
            weight: self.weight,
            tier: if is_detailed {
                Tier::Detailed
            } else {
                Tier::Light
            },
            names: self.names.clone(),
            congestion_control: sight.socket().map(|socket| socket.congestion_control),
            budget,
            causes,
            evidence,
            metrics,
            ..bare
        };
        if (record.turn, record.piece) == (0, 0) {
            add_connect(&mut record, sight);
        }
        self.piece += 1;
        (self.request.written_bytes, self.response.written_bytes) =
            (self.request.bytes, self.response.bytes);
        (self.behind_others, self.unread) = Default::default();
        self.ledger.restart(now);
        record
    }

    /// The kernel's counts of packets are the whole connection's, and are left out.
    fn detailed_metrics(&mut self, sight: Sight<'_>) -> Metrics {
        let Some(detail) = sight.detail else {
            return Metrics::default();
        };
        let (flow, now) = (detail.flow, self.ledger.charged_until);
        self.ledger.scalars.baseline = flow.socket.as_ref().map(Counters::from);
        Metrics {
            path_rtt_us: detail.connection.path.recent(now).map(micros),
            behind_calls_us: Some(micros(self.behind_others)),
            receive_queue_latency_us: self.unread.map(micros),
            retransmitted_packets: None,
            delivered_packets: None,
            ce_marked_packets: None,
            ..self.ledger.sender_metrics(
                flow.sending_phase(),
                flow.socket.as_ref(),
                flow.outgoing.mss,
                0,
            )
        }
    }
}

/// A connection's first call waited for its handshake too.
fn add_connect(record: &mut Record, sight: Sight<'_>) -> Option<()> {
    let connection = sight.detail?.connection;
    let (handshake, role) = (&connection.handshake, sight.role);
    let (_, waits) = handshake.waits(role, &connection.path)?;
    let connect = Connect {
        start_us: 0,
        waits,
        repeats: handshake.cause_of_repeats(role),
    };
    record.setup = waits;
    record.causes += &Causes::of_setup(waits, &mut connect.claim());
    record.evidence = record.leading_evidence().or(Some(connect.repeats));
    record.metrics.connect_us = handshake
        .connect_time()
        .filter(|_| role == Role::Client)
        .map(micros);
    Some(())
}
