//! The running account of one row: its time budget and its metrics.

use super::{
    claims::Claims,
    samples::Samples,
    wait::{Holder, Verdict},
};
use crate::{
    budget::{Budget, Constraint, Phase},
    event::SocketState,
    record::Metrics,
    units::{Instant, Position, Span},
};

/// Time is charged from `start` without gaps, so the parts sum to the duration.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub start: Instant,
    pub charged_until: Instant,
    spans: [[Span; Constraint::COUNT]; 3],
    /// Charged as propagation since the last write. If another write follows,
    /// the RPC was really waiting for that.
    unproven: Span,
    /// Charged to a queue only because ACKs were late: while more waited to be sent,
    /// while the application had written no more, and since its last write.
    lateness: Span,
    idle_lateness: Span,
    last_lateness: Span,
    /// Charged to a full send buffer since all that was written has been sent.
    pub blocked: Span,
    /// The loss that had been charged when the latest repair began.
    loss_before_repair: Option<Span>,
    /// The sender's latest pause, and what it was charged to.
    last_pause: Option<(Constraint, Span)>,
    /// How the response stood when it last seemed over: its end, the time, and its charges.
    rest: Option<(Position, Instant, [Span; Constraint::COUNT])>,
    pub rtt: Samples,
    pub bytes_in_flight: Samples,
    pub server_delay: Samples,
    pub client_delay: Samples,
    pub scalars: Scalars,
    pub claims: Claims,
}

/// The metrics that are a single number.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scalars {
    pub in_tcp_queue: Span,
    in_qdisc: Span,
    in_pacing: Span,
    behind_peer_window: Span,
    behind_send_buffer: Span,
    in_recovery: Span,
    pub has_sent: bool,
    pub late_ack: Option<Span>,
    pub smallest_peer_window: Option<u32>,
    /// As counted from segments, for when the kernel's count is not to be had.
    pub retransmitted: u32,
    pub delivered_bytes: u64,
    /// The kernel's counters when the row first sent data.
    pub baseline: Option<Counters>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Counters {
    retransmitted: u32,
    delivered: u32,
    delivered_ce: u32,
}

impl From<&SocketState> for Counters {
    fn from(socket: &SocketState) -> Self {
        Self {
            retransmitted: socket.retransmitted,
            delivered: socket.delivered,
            delivered_ce: socket.delivered_ce,
        }
    }
}

impl Ledger {
    pub fn restart(&mut self, start: Instant) {
        (self.start, self.charged_until) = (start, start);
        self.spans = Default::default();
        (
            self.unproven,
            self.lateness,
            self.idle_lateness,
            self.last_lateness,
        ) = Default::default();
        (self.blocked, self.loss_before_repair) = (Span::ZERO, None);
        (self.last_pause, self.rest) = (None, None);
        self.scalars = Scalars::default();
        self.claims.clear();
    }

    /// Charges the time that is still open, up to `until`. Gives its length.
    pub fn charge(&mut self, phase: Phase, constraint: Constraint, until: Instant) -> Span {
        let span = until - self.charged_until;
        self.spans[phase as usize][constraint as usize] += span;
        self.charged_until = self.charged_until.max(until);
        span
    }

    pub fn apply(&mut self, phase: Phase, verdict: Verdict, now: Instant) -> Span {
        match verdict {
            Verdict::Waited(constraint, holder) => {
                let span = self.charge(phase, constraint, now);
                match holder {
                    Holder::Qdisc => self.scalars.in_qdisc += span,
                    Holder::Pacing => self.scalars.in_pacing += span,
                    Holder::PeerWindow => self.scalars.behind_peer_window += span,
                    Holder::SendBuffer => self.scalars.behind_send_buffer += span,
                    Holder::Recovery => self.scalars.in_recovery += span,
                    Holder::Other => {}
                }
                span
            }
            Verdict::Stalled {
                constraint,
                holder,
                due_back,
            } => {
                let waited = self.apply(phase, Verdict::Waited(constraint, holder), due_back);
                let late = self.charge(phase, Constraint::Bandwidth, now);
                self.lateness += late;
                waited + late
            }
            Verdict::Overdue {
                constraint,
                due,
                then: (cause, holder),
            } => {
                self.apply(phase, Verdict::Waited(constraint, Holder::Pacing), due)
                    + self.apply(phase, Verdict::Waited(cause, holder), now)
            }
            Verdict::InFlight {
                clear_by,
                delivered_by,
            } => {
                let propagation = self.charge(phase, Constraint::Delay, clear_by);
                self.unproven += propagation;
                let late = self.charge(phase, Constraint::Bandwidth, delivered_by);
                self.last_lateness += late;
                propagation + late
            }
            Verdict::Undecided => Span::ZERO,
        }
    }

    /// The sender has more after all: its pause is charged to `cause`. Gives the pause.
    pub fn resume(&mut self, phase: Phase, cause: Constraint, now: Instant) -> Span {
        let unproven = std::mem::take(&mut self.unproven);
        // Had the ACKs been prompt, the sender would still have had nothing to send.
        let late = std::mem::take(&mut self.last_lateness);
        match cause {
            Constraint::Application => self.idle_lateness += late,
            _ => self.lateness += late,
        }
        let moved = self.recharge(phase, Constraint::Delay, cause, unproven);
        let waited = moved + self.charge(phase, cause, now);
        if cause == Constraint::RemoteHost {
            self.scalars.behind_peer_window += waited;
        }
        self.scalars.late_ack = None;
        self.last_pause = Some((cause, waited));
        waited
    }

    /// What followed a client's latest pause was no part of its request, so it had been waiting for the server.
    pub fn pause_was_service(&mut self) {
        let Some((cause, pause)) = self.last_pause.take() else {
            return;
        };
        let charged = &mut self.spans[Phase::Request as usize][cause as usize];
        let moved = pause.min(*charged);
        *charged = *charged - moved;
        self.spans[Phase::Service as usize][Constraint::RemoteHost as usize] += moved;
    }

    /// The response has been delivered up to `end`, and what follows may be no part of it.
    pub fn note_rest(&mut self, end: Position) {
        let charges = self.spans[Phase::Response as usize];
        self.rest = Some((end, self.charged_until, charges));
    }

    pub fn rested_at(&self) -> Option<Position> {
        self.rest.map(|(end, ..)| end)
    }

    /// Takes back all that was charged since the response rested.
    pub fn return_to_rest(&mut self) {
        if let Some((_, until, charges)) = self.rest.take() {
            (self.charged_until, self.spans[Phase::Response as usize]) = (until, charges);
        }
    }

    /// Nothing has borne out a queue, so late ACKs were more likely a busy peer's. Less than a
    /// round trip of that is left be. If the piece `ends_with_ack`, the last one's lateness is no part of it.
    pub fn doubt_queue(&mut self, phase: Phase, round_trip: Span, ends_with_ack: bool) {
        let (late, idle, last) = (self.lateness, self.idle_lateness, self.last_lateness);
        if late + idle + last <= round_trip {
            return;
        }
        self.recharge(phase, Constraint::Bandwidth, Constraint::Unknown, late);
        self.recharge(phase, Constraint::Bandwidth, Constraint::Application, idle);
        match phase {
            _ if ends_with_ack => self.take_back(phase, Constraint::Bandwidth, last),
            Phase::Request => {
                _ = self.recharge(phase, Constraint::Bandwidth, Constraint::RemoteHost, last)
            }
            _ => _ = self.recharge(phase, Constraint::Bandwidth, Constraint::Unknown, last),
        }
    }

    /// The message is over, so the send buffer that its end filled held nothing back.
    pub fn unblock(&mut self, phase: Phase, round_trip: Span) {
        let travel = self.recharge(
            phase,
            Constraint::LocalHost,
            Constraint::Delay,
            self.blocked.min(round_trip),
        );
        self.scalars.behind_send_buffer = self.scalars.behind_send_buffer - travel;
    }

    pub fn begin_repair(&mut self, phase: Phase) {
        self.loss_before_repair = Some(self.spans[phase as usize][Constraint::Loss as usize]);
    }

    /// The latest repair proved needless, so its time went to waiting for the peer's ACK. If it
    /// was the `tail` of a message, that had arrived within this round trip, and the rest is not charged.
    pub fn excuse_repair(&mut self, phase: Phase, tail: Option<Span>) {
        let Some(before) = self.loss_before_repair.take() else {
            return;
        };
        let needless = self.spans[phase as usize][Constraint::Loss as usize] - before;
        self.scalars.in_recovery = self.scalars.in_recovery - needless;
        let Some(round_trip) = tail else {
            self.recharge(phase, Constraint::Loss, Constraint::RemoteHost, needless);
            return;
        };
        let travel = self.recharge(
            phase,
            Constraint::Loss,
            Constraint::Delay,
            needless.min(round_trip),
        );
        self.unproven += travel;
        self.take_back(phase, Constraint::Loss, needless - travel);
    }

    /// Moves up to `span` from one constraint to another. Gives how much it moved.
    fn recharge(&mut self, phase: Phase, from: Constraint, to: Constraint, span: Span) -> Span {
        let spans = &mut self.spans[phase as usize];
        let moved = span.min(spans[from as usize]);
        spans[from as usize] = spans[from as usize] - moved;
        spans[to as usize] += moved;
        moved
    }

    /// The last `span` was spent waiting for an ACK of data that had arrived.
    fn take_back(&mut self, phase: Phase, constraint: Constraint, span: Span) {
        let charged = &mut self.spans[phase as usize][constraint as usize];
        let span = span.min(*charged);
        *charged = *charged - span;
        self.charged_until = Instant(self.charged_until.0 - span.0);
        self.scalars.late_ack = Some(self.scalars.late_ack.unwrap_or_default() + span);
    }

    /// What has been charged to one constraint in one phase.
    pub fn charged(&self, phase: Phase, constraint: Constraint) -> Span {
        self.spans[phase as usize][constraint as usize]
    }

    pub fn budget(&self) -> Budget {
        Budget::round(&self.spans)
    }

    /// The metrics of sending, which took place in `phase`. `unseen_packets`
    /// were acknowledged after `socket` was read.
    pub fn sender_metrics(
        &mut self,
        phase: Phase,
        socket: Option<&SocketState>,
        mss: u32,
        unseen_packets: u32,
    ) -> Metrics {
        let scalars = self.scalars;
        let sending = self.spans[phase as usize]
            .iter()
            .map(|span| span.0)
            .sum::<u64>();
        let share = |part: Span| (sending > 0).then(|| (part.0 as f32 / sending as f32).min(1.0));
        let mut metrics = Metrics {
            rtt_us: self.rtt.take(),
            bytes_in_flight: self.bytes_in_flight.take(),
            server_delay_us: self.server_delay.take(),
            client_delay_us: self.client_delay.take(),
            recovery_latency_us: scalars.has_sent.then(|| micros(scalars.in_recovery)),
            late_ack_us: scalars.late_ack.map(micros),
            peer_window_bytes: scalars.smallest_peer_window,
            peer_window_latency_us: scalars
                .smallest_peer_window
                .map(|_| micros(scalars.behind_peer_window)),
            rwnd_limited_share: scalars
                .smallest_peer_window
                .and(share(scalars.behind_peer_window)),
            ..Metrics::default()
        };
        match (socket, scalars.baseline) {
            (Some(socket), Some(baseline)) => {
                let (packets, interval) = socket.rate_sample;
                let bits = f64::from(packets) * f64::from(socket.mss) * 8.0;
                let has_rate = packets > 0 && interval > Span::ZERO;
                metrics.delivery_rate_bps = has_rate.then(|| (bits / interval.as_secs()) as u64);
                metrics.delivery_rate_app_limited = has_rate.then_some(socket.rate_app_limited);
                metrics.pacing_rate_bps = socket.pacing_rate.checked_mul(8);
                metrics.cwnd_packets = Some(socket.cwnd_packets);
                metrics.tcp_queueing_latency_us = Some(micros(scalars.in_tcp_queue));
                metrics.pacing_latency_us = Some(micros(scalars.in_pacing));
                metrics.rate_limit_latency_us = Some(micros(scalars.in_qdisc));
                metrics.send_buffer_latency_us = Some(micros(scalars.behind_send_buffer));
                metrics.sndbuf_limited_share = share(scalars.behind_send_buffer);
                metrics.retransmitted_packets =
                    Some(socket.retransmitted.wrapping_sub(baseline.retransmitted));
                let delivered = socket.delivered.wrapping_sub(baseline.delivered);
                metrics.delivered_packets = Some(delivered.saturating_add(unseen_packets));
                metrics.ce_marked_packets =
                    Some(socket.delivered_ce.wrapping_sub(baseline.delivered_ce));
            }
            (None, _) if sending > 0 => {
                metrics.retransmitted_packets = Some(scalars.retransmitted);
                metrics.delivered_packets =
                    u32::try_from(scalars.delivered_bytes.div_ceil(mss.into())).ok();
            }
            _ => {}
        }
        metrics
    }
}

pub(super) fn micros(span: Span) -> u32 {
    u32::try_from(span.as_micros()).unwrap_or(u32::MAX)
}
