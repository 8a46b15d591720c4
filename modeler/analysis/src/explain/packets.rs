//! What the packets of one of an RPC's messages did (thesis, Figure 5.10).

use std::{collections::VecDeque, ops::RangeInclusive};

use narrows_data::{
    DataFrame,
    rows::{Budgets, Sorts},
    table::Cells,
};
use narrows_telemetry::{
    budget::{Constraint, Phase},
    event::{Event, EventKind, Segment, TcpFlags},
    units::{Instant, Seq},
};
use serde::Serialize;

/// Events are looked for this long past an RPC's end, for its last ACK.
const LINGER_US: i64 = 1_000_000;

/// And this long before its start, which the agent dates by another reading of the clock.
const LEAD_US: i64 = 1_000;

/// A longer transfer is drawn only this far.
const MOST_PACKETS: usize = 5_000_000;

/// Microseconds since the RPC began, and a value.
pub type Point = (f64, f64);

/// Collects one RPC's segments from the events of its host.
pub struct Collector {
    pub connection: u64,
    pub times: RangeInclusive<Instant>,
    start_ns: u64,
    first: Seq,
    bytes: i64,
    transfer: Transfer,
    segments: Vec<(Instant, bool, Segment)>,
}

#[derive(Default, Serialize)]
pub struct Transfer {
    /// `request` or `response`.
    pub message: &'static str,
    /// A receiver sees neither what is in flight nor a round trip.
    pub is_seen_by_sender: bool,
    /// Offsets into the message: of each new segment's end, of each that was sent
    /// again or came out of order, of each ACK, and of the receive window's edge.
    pub data: Vec<Point>,
    pub repeated: Vec<Point>,
    pub acked: Vec<Point>,
    pub window: Vec<Point>,
    /// Sent, and neither acknowledged nor SACKed.
    pub in_flight: Vec<Point>,
    /// In microseconds, for each ACK of data that was sent only once.
    pub rtt: Vec<Point>,
}

impl Collector {
    /// For a table's only row, if it says where its packets are. A call's lie among those of others.
    pub fn new(rpc: &DataFrame) -> Option<Self> {
        let int = |name: &str| Cells::of(rpc, name).int(0);
        int(narrows_telemetry::schema::STREAM)
            .is_none()
            .then_some(())?;
        // The message that held most of the blamed time, or else the larger.
        let blamed = Constraint::leading(&Budgets::of(rpc).parts(0));
        let rank = |phase: Phase| {
            let bytes = int(&format!("{}_bytes", phase.name()))?;
            Some((bytes > 0, int(&blamed.phase_column(phase)), bytes))
        };
        let is_request = rank(Phase::Request)? > rank(Phase::Response)?;
        let message = if is_request { "request" } else { "response" };
        let start = int("start")?;
        let end = start
            .checked_add(int("duration_us")?)?
            .checked_add(LINGER_US)?;
        let instant = |micros: i64| {
            Instant(
                u64::try_from(micros)
                    .unwrap_or_default()
                    .saturating_mul(1_000),
            )
        };
        Some(Self {
            connection: int("connection")?.try_into().ok()?,
            times: instant(start.saturating_sub(LEAD_US))..=instant(end),
            start_ns: instant(start).0,
            first: Seq(int(&format!("{message}_seq"))? as u32),
            bytes: int(&format!("{message}_bytes"))?,
            transfer: Transfer {
                message,
                is_seen_by_sender: is_request == Sorts::of(rpc).is_client(0),
                ..Transfer::default()
            },
            segments: Vec::new(),
        })
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        let (is_sent, segment) = match event.kind {
            EventKind::Sent(segment, _) => (true, segment),
            EventKind::Received(segment, _) => (false, segment),
            _ => return,
        };
        if event.connection == self.connection
            && self.times.contains(&event.at)
            && self.segments.len() < MOST_PACKETS
        {
            self.segments.push((
                event.at,
                is_sent == self.transfer.is_seen_by_sender,
                *segment,
            ));
        }
    }

    /// `None` if none of the message's data was seen.
    pub fn finish(mut self) -> Option<Transfer> {
        self.segments.sort_by_key(|&(at, ..)| at);
        let mut flight = Flight {
            first: self.first,
            bytes: self.bytes,
            ..Flight::default()
        };
        for (at, is_from_sender, segment) in &self.segments {
            let at_us = (*at - Instant(self.start_ns)).0 as f64 / 1e3;
            match is_from_sender {
                true => flight.send(at_us, segment, &mut self.transfer),
                false => flight.acknowledge(at_us, segment, &mut self.transfer),
            }
            if flight.acked >= self.bytes {
                break;
            }
        }
        if !self.transfer.is_seen_by_sender {
            (self.transfer.in_flight, self.transfer.rtt) = Default::default();
        }
        Some(self.transfer).filter(|transfer| !transfer.data.is_empty())
    }
}

/// The message as its sender would account for it, in offsets from its first byte.
#[derive(Default)]
struct Flight {
    first: Seq,
    bytes: i64,
    sent: i64,
    /// The same, with any later message.
    highest: i64,
    acked: i64,
    /// Apart, and in order.
    sacked: Vec<(i64, i64)>,
    /// The end of each segment not yet acknowledged, and when it was sent.
    waiting: VecDeque<(i64, f64)>,
    /// An ACK cannot be timed if it covers data below this, which may have waited for a repair.
    doubtful: i64,
}

impl Flight {
    /// Sequence numbers wrap, so this takes the offset nearest to what has been sent.
    fn offset(&self, seq: Seq) -> i64 {
        self.sent + i64::from(seq.0.wrapping_sub((self.first + self.sent as u32).0) as i32)
    }

    fn in_flight(&self) -> f64 {
        let sacked: i64 = self.sacked.iter().map(|(start, end)| end - start).sum();
        (self.sent - self.acked - sacked).max(0) as f64
    }

    fn send(&mut self, at_us: f64, segment: &Segment, transfer: &mut Transfer) {
        let start = self.offset(segment.seq);
        let end = (start + i64::from(segment.len)).min(self.bytes);
        let is_resent = segment.len > 0 && start < self.highest && self.sent > 0;
        self.highest = self.highest.max(start + i64::from(segment.len));
        if end <= start.max(0) {
            // A message also waits on the timers that resend other messages' bytes. Those are marked at its edge.
            transfer
                .repeated
                .extend(is_resent.then_some((at_us, end.max(0) as f64)));
            return;
        }
        if start < self.sent && self.sent > 0 {
            transfer.repeated.push((at_us, end as f64));
            self.doubtful = self.sent;
        } else {
            transfer.data.push((at_us, end as f64));
            self.waiting.push_back((end, at_us));
        }
        self.sent = self.sent.max(end);
        transfer.in_flight.push((at_us, self.in_flight()));
    }

    fn acknowledge(&mut self, at_us: f64, segment: &Segment, transfer: &mut Transfer) {
        let acked = self.offset(segment.ack);
        if !segment.flags.contains(TcpFlags::ACK) || acked < self.acked {
            return;
        }
        let edge = segment
            .window
            .map(|window| (at_us, (acked + i64::from(window)) as f64));
        transfer.window.extend(edge);
        let mut newest = None;
        while let Some((end, sent_us)) = self.waiting.pop_front_if(|&mut (end, _)| end <= acked) {
            newest = Some(sent_us).filter(|_| end == acked.min(self.bytes));
        }
        let is_timed = self.acked >= self.doubtful;
        transfer.rtt.extend(
            newest
                .filter(|_| is_timed)
                .map(|sent_us| (at_us, at_us - sent_us)),
        );
        self.acked = acked.min(self.bytes);

        let blocks = segment.options.sack().iter();
        let mut ranges: Vec<(i64, i64)> = blocks
            .map(|&(start, end)| (self.offset(start), self.offset(end)))
            .collect();
        ranges.append(&mut self.sacked);
        ranges.sort_unstable();
        let mut covered = self.acked;
        for (start, end) in ranges {
            match self.sacked.last_mut() {
                _ if end <= covered => continue,
                Some(last) if start <= last.1 => last.1 = end,
                _ => self.sacked.push((start.max(covered), end)),
            }
            covered = end;
        }
        transfer.acked.push((at_us, self.acked as f64));
        transfer.in_flight.push((at_us, self.in_flight()));
    }
}
