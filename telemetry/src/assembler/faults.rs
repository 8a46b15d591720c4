//! TCP's classic faults, told from segments alone, so that captures show them too.
//!
//! `docs/causes.md` gives each rule with what it can be mistaken for.

use super::{flow::Flow, outgoing::Standing, path::Path, wait::Holder};
use crate::{
    budget::{Budget, Constraint},
    cause::{Cause, Causes, Evidence, Subject, word},
    event::{KernelName, SocketState},
    record::Role,
    units::{Instant, Span},
};

/// TCP sends what it held within this long of the ACK that frees it.
const AT_ONCE: Span = Span::millis(1);

/// Linux resets a window after a timeout's worth of silence, and no timeout is shorter.
const LEAST_IDLE: Span = Span::millis(200);

/// Twice the initial window (RFC 6928), in packets.
const GROWN_WINDOW: u64 = 20;

/// A sender has tried three times to fill a hole that is this old.
pub(super) const HOPELESS_HOLE: Span = Span::secs(1);

/// What a connection remembers from turn to turn.
#[derive(Debug, Default)]
pub(super) struct History {
    /// When the peer's timer last released an ACK, and how long it had held it.
    pub held_ack: Option<(Instant, Span)>,
    /// When this end's timer last released one, if no data has come since.
    pub own_held_ack: Option<Instant>,
    largest_flight: u64,
    /// Why the current turn's congestion window began small, if that is known.
    window_start: Option<&'static str>,

    pub device: Option<KernelName>,
}

/// The windows that one end has offered.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Windows {
    latest: u32,
    widest: u32,
}

impl Windows {
    pub fn note(&mut self, window: Option<u32>) {
        self.latest = window.unwrap_or(self.latest);
        self.widest = self.widest.max(self.latest);
    }

    /// A prompt reader's window is always about as wide as it gets, and opens within a round trip.
    pub fn evidence(self, reader: Role, waited: Span, round_trip: Span) -> Evidence {
        let evidence = Evidence::at(reader, Cause::ReceiveWindow).value(Some(self.widest));
        let is_prompt = waited <= round_trip + round_trip + AT_ONCE;
        match is_prompt && self.latest >= self.widest / 2 {
            true => evidence.word(word::BUFFER),
            false => evidence.word(word::READER),
        }
    }
}

impl Flow {
    fn claim(&mut self, evidence: Evidence, span: Span) {
        if let Some(ledger) = self.ledger() {
            ledger.claims.add(evidence, span);
        }
    }

    /// `len` bytes of new data are about to be sent.
    pub(super) fn look_at_send(&mut self, len: u32, now: Instant) {
        let mss = self.outgoing.mss;
        let is_first = self.ledger().is_some_and(|ledger| !ledger.scalars.has_sent);
        if is_first {
            self.outgoing.black_hole.forget();
            self.outgoing.drops.note_idle();
            self.history.window_start = self.window_start(now);
        }
        let flight = self.outgoing.sent - self.outgoing.acked + u64::from(len);
        self.history.largest_flight = self.history.largest_flight.max(flight);

        // Linux holds a short segment only while another short one is unacknowledged.
        let was_held = len < mss && self.outgoing.ended_short;
        if let Some((acked_at, held)) = self.history.held_ack.take()
            && was_held
            && !is_first
            && now - acked_at < AT_ONCE
        {
            self.claim(Evidence::at(self.role, Cause::Nagle), held);
        }
    }

    fn window_start(&self, now: Instant) -> Option<&'static str> {
        let largest_flight = self.history.largest_flight;
        let has_unseen_past = |socket: SocketState| u64::from(socket.delivered) > 5 * GROWN_WINDOW;
        if largest_flight == 0 && self.socket.is_some_and(has_unseen_past) {
            return None;
        }
        // BBR keeps its window through a silence.
        let is_reset = self.socket.is_none_or(|socket| {
            u64::from(socket.cwnd_packets) <= GROWN_WINDOW && !socket.is_bbr()
        });
        let has_grown = largest_flight > GROWN_WINDOW * u64::from(self.outgoing.mss);
        let was_idle = now - self.outgoing.last_sent_at > LEAST_IDLE;
        Some(if has_grown && is_reset && was_idle {
            word::IDLE
        } else {
            word::NEW
        })
    }

    /// The sender waited, and that was charged to a constraint.
    pub(super) fn claim_wait(
        &mut self,
        before: &Standing,
        charged: (Constraint, Holder),
        waited: Span,
        path: &Path,
        now: Instant,
    ) {
        if waited == Span::ZERO {
            return;
        }
        if charged.1 == Holder::SendBuffer {
            self.outgoing.pace.buffer_filled_at = Some(now);
        }
        if let Some(evidence) = self.evidence_of_wait(before, charged, waited, path, now) {
            self.claim(evidence, waited);
        } else if let (Constraint::Application | Constraint::LocalHost, Some(turn)) =
            (charged.0, &mut self.turn)
            && let Some(ledger) = &mut turn.ledger
        {
            self.thread.claim_work(waited, &mut ledger.claims);
        }
    }

    pub(super) fn evidence_of_wait(
        &self,
        before: &Standing,
        charged: (Constraint, Holder),
        waited: Span,
        path: &Path,
        now: Instant,
    ) -> Option<Evidence> {
        let at_sender = |cause: Cause| Evidence::at(self.role, cause);
        let pace = &self.outgoing.pace;
        Some(match charged {
            (_, Holder::PeerWindow) => {
                let round_trip = path.recent(now).unwrap_or_default();
                before
                    .windows
                    .evidence(self.role.other(), waited, round_trip)
            }
            (_, Holder::SendBuffer) => at_sender(Cause::SendBuffer).value(pace.send_buffer),
            (Constraint::CongestionControl, Holder::Pacing)
                if self
                    .socket
                    .is_some_and(|socket| pace.has_collapsed(&socket)) =>
            {
                at_sender(Cause::BbrStall).value(pace.rate.and_then(|rate| rate.checked_mul(8)))
            }
            (Constraint::CongestionControl, Holder::Pacing)
                if self
                    .socket
                    .is_some_and(|socket| pace.is_set_by_buffer(&socket, path.minimum(), now)) =>
            {
                at_sender(Cause::SendBuffer).value(pace.send_buffer)
            }
            (Constraint::RateLimiter, Holder::Pacing) => {
                let limit = self
                    .socket
                    .and_then(|socket| socket.pacing_limit.checked_mul(8));
                at_sender(Cause::Shaper).word(word::PACING).value(limit)
            }
            (Constraint::RateLimiter, _) => Evidence {
                subject: self.history.device.map(Subject::Name),
                ..at_sender(Cause::Shaper)
            },
            (Constraint::CongestionControl, _) if self.is_window_growing() => Evidence {
                subject: self.history.window_start.map(Subject::Word),
                ..at_sender(Cause::SlowStart)
            },
            _ => return None,
        })
    }

    /// In a capture, a window that has met no loss is taken to be in slow start.
    fn is_window_growing(&self) -> bool {
        let is_first_start = match self.socket {
            Some(socket) => socket.starting_up,
            None => self.outgoing.lost_at.is_none(),
        };
        is_first_start || self.history.window_start == Some(word::IDLE)
    }

    /// The receiver waited for data, and that was charged to `constraint`.
    pub(super) fn claim_gap(
        &mut self,
        constraint: Constraint,
        waited: Span,
        path: &Path,
        now: Instant,
    ) {
        let (peer, round_trip) = (self.role.other(), path.recent(now).unwrap_or_default());
        // The peer's kernel answers an ACK a round trip later, give or take a tenth.
        let answers_ack = |sent_at: Instant| {
            now - sent_at < round_trip + Span(round_trip.0 / 10) + AT_ONCE
                && now - sent_at >= Span(path.minimum().unwrap_or_default().0 / 2)
        };
        let is_nagle = self.history.own_held_ack.take().is_some_and(answers_ack);
        let largest = self.incoming.largest_segment;
        let evidence = match constraint {
            Constraint::RemoteHost | Constraint::Unknown if is_nagle => {
                Evidence::at(peer, Cause::Nagle)
            }
            Constraint::RemoteHost => Evidence::at(peer, Cause::PeerPause),
            Constraint::LocalHost => self
                .incoming
                .windows
                .evidence(self.role, waited, round_trip),
            Constraint::Loss
                if waited > HOPELESS_HOLE
                    && self.incoming.lacks_larger_segment(self.outgoing.mss) =>
            {
                Evidence::at(peer, Cause::Mtu).value((largest > 0).then_some(largest))
            }
            Constraint::Loss => Evidence::at(peer, Cause::PacketLoss),
            _ => return,
        };
        self.claim(evidence, waited);
    }

    pub(super) fn evidence_of_loss(&self, path: &Path, now: Instant) -> Evidence {
        let at_sender = |cause: Cause| Evidence::at(self.role, cause);
        let black_hole = &self.outgoing.black_hole;
        let is_queued = self.outgoing.has_seen_queue(path, now);
        let policer = self
            .outgoing
            .drops
            .policed_rate(self.outgoing.mss)
            .filter(|_| !is_queued);
        match policer {
            _ if black_hole.is_proven() => at_sender(Cause::Mtu).value(black_hole.largest_passed()),
            Some(bps) => at_sender(Cause::Policer).value(Some(bps)),
            None => at_sender(Cause::PacketLoss),
        }
    }

    /// The causes of the current piece. Only by now is it known what its losses had in common.
    pub(super) fn causes(
        &mut self,
        budget: &Budget,
        path: &Path,
        now: Instant,
    ) -> (Causes, Option<Evidence>) {
        let phase = self.sending_phase();
        let lost = Span::micros(budget.in_phase(phase, Constraint::Loss));
        if lost > Span::ZERO {
            self.claim(self.evidence_of_loss(path, now), lost);
        }
        let granted = self
            .ledger()
            .map(|ledger| ledger.claims.grant(budget.waits()));
        granted.unwrap_or_default()
    }
}
