//! A call's time budget, from its own frames and its connection's timelines. `docs/inspecting.md` gives the rules.

use super::{call::Call, sight::Sight, timeline::State, window::Window};
use crate::{
    assembler::{
        thread::Thread,
        wait::{Holder, Verdict},
    },
    budget::{Constraint, Phase},
    cause::{Cause, Evidence, word},
    inspect::{Content, Frame},
    record::Role,
    units::{Instant, Span},
};

/// A sender that was waiting for a window goes on within this long of its opening.
const AT_ONCE: Span = Span::millis(1);

/// BBR paces at what it has achieved. A peer renews a window once half is used, so that is between a half
/// and a whole window a round trip, and BBR's cycle takes it down by another quarter.
const PACES_AT_WINDOW: f64 = 0.35;

/// With less than a full frame of others' bytes ahead of it, a frame was not waiting for those.
const LEAST_AHEAD: u32 = 16_384;

/// What the other calls on a connection were doing.
#[derive(Clone, Copy, Default)]
pub(super) struct Neighbours {
    /// When a far larger one last sent a frame the same way.
    pub bulk_at: Option<Instant>,
    /// In a pipeline, when the answer before this one ended.
    pub ahead_until: Option<Instant>,
}

/// The window that a frame had to wait for.
#[derive(Clone, Copy)]
struct Limit {
    word: &'static str,
    size: Option<u32>,
    /// The frame could have been seen no sooner.
    until: Instant,
}

/// What held a stretch of a message, beside TCP.
#[derive(Clone, Copy, Default)]
struct Holdups {
    limit: Option<Limit>,
    /// The share of the bytes that were other calls', and whether a far larger one's.
    others: f64,
    is_behind_bulk: bool,
}

impl Call {
    /// Charges the time up to the end of a frame, before that is added to its message.
    pub(super) fn charge_frame(
        &mut self,
        frame: &Frame,
        shared: &mut Window,
        neighbours: Neighbours,
        sight: Sight<'_>,
    ) {
        let (sender, is_own) = (frame.from, frame.from == sight.role);
        let write = sight.write(frame.seq + frame.len).filter(|_| is_own);
        let ready_at = write.map_or(frame.first_at, |write| write.at.min(frame.first_at));
        let mut limit = self.spend(frame, shared, ready_at, sight);
        let message = self.message(sender);
        let is_first = match sender {
            Role::Client if self.is_responding => return,
            Role::Client => message.seq.is_none(),
            // Some servers send their headers before they have an answer.
            Role::Server
                if !self.is_responding
                    && !frame.ends_message
                    && matches!(frame.content, Content::Head(_)) =>
            {
                return;
            }
            Role::Server => !self.is_responding,
        };
        let others = match write.filter(|_| is_first) {
            Some(write) => (frame.seq.0.wrapping_sub(write.sent.seq().0) as i32 as i64
                - message.bytes as i64)
                .max(0) as u32,
            None if is_first => 0,
            None => frame.seq.0.wrapping_sub(message.end.0),
        };
        if is_first && sender == Role::Server {
            // Of a longer wait for a window that others use too, the rest may have been service.
            let (head_at, round_trip) = (message.last_at, sight.round_trip(frame.at));
            limit = limit.filter(|limit| limit.until > head_at);
            let began = limit.map_or(ready_at, |limit| {
                head_at.max(Instant(limit.until.0.saturating_sub(round_trip.0)))
            });
            self.charge_service(began, neighbours, sight);
            self.is_responding = true;
        } else if is_first {
            self.ledger.restart(ready_at);
        }
        let from = self.ledger.charged_until;
        let is_prompt = |limit: &Limit| {
            let patience = if limit.size.is_some() {
                limit.until - from
            } else {
                sight.least_round_trip()
            };
            ready_at - limit.until <= AT_ONCE + Span(patience.0 / 4)
        };
        let holdups = Holdups {
            limit: limit.filter(is_prompt).map(|limit| Limit {
                until: if limit.until > from { ready_at } else { from },
                ..limit
            }),
            others: f64::from(others) / (f64::from(others) + f64::from(frame.len)).max(1.0),
            is_behind_bulk: others >= LEAST_AHEAD
                && neighbours.bulk_at.is_some_and(|at| at >= from),
        };
        self.charge_message(sender, frame.at, holdups, sight);
        if let Some(detail) = sight.detail.filter(|_| is_own) {
            let outgoing = &detail.flow.outgoing;
            self.ledger
                .bytes_in_flight
                .add(outgoing.bytes_in_flight(outgoing.sent));
            self.ledger.scalars.in_tcp_queue += frame.at - ready_at.max(from);
            self.ledger.scalars.has_sent = true;
        }
    }

    /// Counts a frame against both its windows, and gives the one that let it go last.
    fn spend(
        &mut self,
        frame: &Frame,
        shared: &mut Window,
        ready_at: Instant,
        sight: Sight<'_>,
    ) -> Option<Limit> {
        let Content::Data { counted, .. } = frame.content else {
            return None;
        };
        // A receiver's grant must reach the sender, and the frame must come back.
        let lag = if frame.from == sight.role {
            Span::ZERO
        } else {
            sight.least_round_trip()
        };
        let message = self.message_mut(frame.from);
        let is_mid_message = message.has_data && !message.parts.are_whole();
        let spend = |(window, word): (&mut Window, &'static str)| {
            let until = window.spend(counted, Instant(ready_at.0.saturating_sub(lag.0)))? + lag;
            (window.size.is_some() || is_mid_message).then_some(Limit {
                word,
                size: window.size,
                until,
            })
        };
        let limits = [
            (shared, word::CONNECTION),
            (&mut message.window, word::STREAM),
        ]
        .map(spend);
        // Two grants that come together were both needed, and the smaller window is the one to widen.
        let latest = limits.iter().flatten().map(|limit| limit.until).max()?;
        let needed = limits
            .into_iter()
            .flatten()
            .filter(|limit| latest - limit.until <= AT_ONCE);
        needed
            .rev()
            .min_by_key(|limit| limit.size)
            .map(|limit| Limit {
                until: latest,
                ..limit
            })
    }

    /// Charges whatever the call is waiting for, up to `now`.
    pub(super) fn charge_wait(&mut self, shared: &[Window; 2], now: Instant, sight: Sight<'_>) {
        let sender = if self.is_responding {
            Role::Server
        } else {
            Role::Client
        };
        if self.message(sender).is_ended && !self.is_responding {
            return self.charge_service(now, Neighbours::default(), sight);
        }
        let windows = [
            (&self.message(sender).window, word::STREAM),
            (&shared[sender as usize], word::CONNECTION),
        ];
        let spent = windows.into_iter().find(|(window, _)| window.is_spent());
        let limit = spent.map(|(window, word)| Limit {
            word,
            size: window.size,
            until: now,
        });
        self.charge_message(
            sender,
            now,
            Holdups {
                limit,
                ..Holdups::default()
            },
            sight,
        );
    }

    fn charge_message(&mut self, sender: Role, to: Instant, holdups: Holdups, sight: Sight<'_>) {
        let (from, phase) = (self.ledger.charged_until, phase_of(sender));
        let is_own = sender == sight.role;
        let windowed = holdups
            .limit
            .map(|limit| (limit, window_state(limit, sender, from, sight)));
        for (until, state) in sight.spells(sender, from, to) {
            match windowed {
                Some((limit, windowed)) if !state.is_held() => {
                    self.charge(phase, windowed, until.min(limit.until))
                }
                Some((limit, windowed))
                    if state.holder == Holder::Pacing && paces_at(limit, state, sight) =>
                {
                    self.charge(phase, windowed, until);
                }
                _ => {}
            }
            let is_idle = state.constraint == Constraint::Application;
            let state = match state.constraint {
                Constraint::Application if !is_own => State {
                    evidence: Some(Evidence::at(sender, Cause::PeerPause)),
                    ..State::of(Constraint::RemoteHost)
                },
                _ => state,
            };
            if !is_idle && (state.is_held() || holdups.is_behind_bulk) {
                let behind =
                    Span(((until - self.ledger.charged_until).0 as f64 * holdups.others) as u64);
                let evidence = if holdups.is_behind_bulk {
                    Some(Evidence::at(sender, Cause::HeadOfLine))
                } else {
                    state.evidence
                };
                self.behind_others += behind;
                self.charge(
                    phase,
                    State { evidence, ..state },
                    self.ledger.charged_until + behind,
                );
            }
            self.charge(phase, state, until);
        }
    }

    /// This end's message arrived by `latest`. What an ACK waited beyond that is not the call's.
    pub(super) fn charge_flight(&mut self, latest: Instant, sight: Sight<'_>) {
        let (from, phase) = (self.ledger.charged_until, phase_of(sight.role));
        self.is_in_flight = false;
        if sight.detail.is_none() {
            return self.charge(
                phase,
                State::UNKNOWN,
                latest.min(from + sight.least_round_trip()),
            );
        }
        let mut spell_began = from;
        self.charge(
            phase,
            State::of(Constraint::Delay),
            latest.min(from + sight.least_round_trip()),
        );
        for (until, state) in sight.spells(sight.role, from, latest) {
            let span = until - spell_began;
            spell_began = spell_began.max(until);
            if matches!(state.holder, Holder::Qdisc | Holder::Recovery) {
                self.charge(phase, state, latest.min(self.ledger.charged_until + span));
            }
        }
        let round_trip = sight.round_trip(latest);
        let excess = if sight.has_queue(latest) {
            Constraint::Bandwidth
        } else {
            Constraint::Delay
        };
        let arrived = self.ledger.charged_until + (round_trip - sight.least_round_trip());
        self.charge(phase, State::of(excess), latest.min(arrived));
        self.ledger.rtt.add_span(round_trip);
    }

    fn charge_service(&mut self, to: Instant, neighbours: Neighbours, sight: Sight<'_>) {
        if self.is_in_flight {
            self.charge_flight(to, sight);
        }
        let (asked, is_server) = (self.ledger.charged_until, sight.role == Role::Server);
        let serving = match sight.detail {
            None => Constraint::Unknown,
            Some(_) if is_server => Constraint::Application,
            Some(_) => Constraint::RemoteHost,
        };
        if let Some(until) = neighbours.ahead_until {
            let evidence = Some(Evidence::at(Role::Client, Cause::HeadOfLine).word(word::PIPELINE));
            self.behind_others += until.min(to) - asked;
            self.charge(
                Phase::Service,
                State {
                    evidence,
                    ..State::of(serving)
                },
                until.min(to),
            );
        }
        if let Some(read_at) = sight.read_at(self.request.end).filter(|_| is_server) {
            self.unread = Some(read_at - asked);
            self.charge(
                Phase::Service,
                State::of(Constraint::LocalHost),
                read_at.min(to),
            );
        }
        let from = self.ledger.charged_until;
        let is_behind_bulk = neighbours.bulk_at.is_some_and(|at| at >= from);
        for (until, state) in sight.spells(Role::Server, from, to) {
            // The answer may have been ready, with no way out.
            let is_hidden = match sight.socket().filter(|_| is_server) {
                Some(_) => state.is_blocked,
                None => is_behind_bulk && state.constraint != Constraint::Application,
            };
            let constraint = match state.constraint {
                _ if is_hidden => Constraint::Unknown,
                Constraint::Loss if !is_server && to - until < AT_ONCE => Constraint::Loss,
                _ => serving,
            };
            self.charge(Phase::Service, State::of(constraint), until);
        }
        self.claim_thread_time(to - from, sight);
    }

    /// The thread that writes tells of the call only if it had no other, and did not hand this one on.
    fn claim_thread_time(&mut self, span: Span, sight: Sight<'_>) {
        let worked = sight.detail.and_then(|detail| detail.timelines.worked);
        let Some((_, mut time)) = worked.filter(|&(at, _)| self.is_alone && at >= self.began)
        else {
            return;
        };
        for (cause, _) in time
            .parts
            .iter_mut()
            .filter(|(cause, _)| *cause == Cause::Lock)
        {
            *cause = Cause::Unknown;
        }
        let mut thread = Thread {
            worked: Some(Box::new(time)),
            ..Thread::default()
        };
        thread.claim_work(span, &mut self.ledger.claims);
    }

    fn charge(&mut self, phase: Phase, state: State, until: Instant) {
        let span = self.ledger.apply(
            phase,
            Verdict::Waited(state.constraint, state.holder),
            until,
        );
        if let Some(evidence) = state.evidence {
            self.ledger.claims.add(evidence, span);
        }
    }
}

fn phase_of(sender: Role) -> Phase {
    match sender {
        Role::Client => Phase::Request,
        Role::Server => Phase::Response,
    }
}

/// What a wait for a window since `from` is charged to.
fn window_state(limit: Limit, sender: Role, from: Instant, sight: Sight<'_>) -> State {
    let is_own = sender == sight.role;
    // A wider window would only lengthen the queue.
    if is_own && sight.has_queue(limit.until) {
        return State::of(Constraint::Bandwidth);
    }
    let round_trip = sight.round_trip(limit.until);
    let is_prompt = limit.until - from <= round_trip + round_trip + AT_ONCE;
    let evidence = Evidence::at(sender.other(), Cause::FlowControl).value(limit.size);
    State {
        evidence: Some(evidence.word(if is_prompt { limit.word } else { word::READER })),
        ..State::of(if is_own {
            Constraint::RemoteHost
        } else {
            Constraint::LocalHost
        })
    }
}

/// Whether the window has set the pacing rate, and no cap or loss has.
fn paces_at(limit: Limit, state: State, sight: Sight<'_>) -> bool {
    let is_free = !matches!(state.constraint, Constraint::RateLimiter | Constraint::Loss);
    let known = sight.socket().zip(limit.size).filter(|_| is_free);
    known.is_some_and(|(socket, size)| {
        socket.pacing_rate as f64 * sight.least_round_trip().as_secs()
            >= PACES_AT_WINDOW * f64::from(size)
    })
}
