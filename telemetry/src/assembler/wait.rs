//! Why a sender waited between two events: the heart of the time budget.
//!
//! The rules go in the order of `docs/constraints.md`, which gives the reasons.
//! They judge an interval by how things stood at its start and by the event
//! that ended it, since the thing that was awaited is the thing that comes.

use super::{
    outgoing::{Ack, Outgoing, Standing},
    path::Path,
};
use crate::{
    budget::{Constraint, is_queue},
    event::{Qdisc, SocketState},
    units::{Instant, Span},
};

/// A paced packet that leaves later than this waited for something else too.
const PACER_SLACK: Span = Span::millis(1);

/// BBR cycles its pacing rate down to 0.75 of its estimate, which a cap sets.
const NEAR_PACING_LIMIT: f64 = 0.7;

/// BBR's own window is twice what it sends in a round trip, or 1.6 times while it probes.
pub(super) const FILLS_WINDOW: f64 = 0.7;

/// How long a loss or a queue goes on explaining a window or a pacing rate:
/// this, or [`MEMORY_ROUND_TRIPS`] if that is longer.
pub(super) const MEMORY: Span = Span::secs(2);
const MEMORY_ROUND_TRIPS: u64 = 30;

/// In a capture, data sent this soon after an ACK was waiting for it.
const ACK_CLOCKED: Span = Span::millis(1);

/// The event that ended an interval.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Ack(Ack),
    Retransmission,
    Dequeue {
        due: Instant,
        qdisc: Qdisc,
    },
    /// New data, a write, a duplicate ACK, a window update, or the clock.
    Other,
}

/// Where the bytes were. The queueing metrics come from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Qdisc,
    Pacing,
    PeerWindow,
    SendBuffer,
    Recovery,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Waited(Constraint, Holder),
    /// A window was full. That was the wait until its oldest data was due back,
    /// and any longer wait was that data's, in a queue.
    Stalled {
        constraint: Constraint,
        holder: Holder,
        due_back: Instant,
    },
    /// Pacing held data for `constraint` until it was `due`. It left late because of `then`.
    Overdue {
        constraint: Constraint,
        due: Instant,
        then: (Constraint, Holder),
    },
    /// All was sent. It was propagation until `clear_by`, and a queue from then
    /// until `delivered_by`. What follows depends on whether more is written.
    InFlight {
        clear_by: Instant,
        delivered_by: Instant,
    },
    /// A later event will tell.
    Undecided,
}

impl Verdict {
    /// What the interval's first part is charged to, unless that is a path's doing.
    pub fn first(self) -> Option<(Constraint, Holder)> {
        match self {
            Self::Waited(constraint, holder)
            | Self::Stalled {
                constraint, holder, ..
            } => Some((constraint, holder)),
            Self::Overdue { constraint, .. } => Some((constraint, Holder::Pacing)),
            Self::InFlight { .. } | Self::Undecided => None,
        }
    }
}

pub(super) struct Interval<'a> {
    pub from: Instant,
    pub to: Instant,
    pub before: &'a Standing,
    pub ending: Ending,
    pub outgoing: &'a Outgoing,
    pub path: &'a Path,
    pub socket: Option<&'a SocketState>,
}

impl Interval<'_> {
    pub fn judge(&self) -> Verdict {
        let before = self.before;
        let recovering = before.unacked > 0
            && (before.recovering || self.socket.is_some_and(|socket| socket.recovering));
        match self.ending {
            Ending::Dequeue { due, qdisc } => self.in_qdisc(due, qdisc),
            Ending::Retransmission => self.recovery(),
            // Only the exit says what kind of qdisc it was.
            _ if before.in_qdisc && self.outgoing.on_wire < self.outgoing.sent => {
                Verdict::Undecided
            }
            Ending::Ack(Ack { rtt: None, .. })
                if before.in_qdisc
                    && let Some(qdisc) = self.busy_qdisc() =>
            {
                self.in_qdisc(self.to, qdisc)
            }
            _ if recovering => self.recovery(),
            _ if before.unsent > 0 || before.writing => self.backlog(),
            _ if before.unacked == 0 => Verdict::Undecided,
            _ if self.send_buffer_full() => self.stalled(Constraint::LocalHost, Holder::SendBuffer),
            _ => self.in_flight(),
        }
    }

    /// While ACKs keep coming through a standing queue, the bottleneck is busy
    /// and repairs cost nothing extra. Any other recovery is time lost.
    fn recovery(&self) -> Verdict {
        let round_trip = self.path.recent(self.to).unwrap_or_default();
        let link_busy = self.outgoing.queue_stands(self.path, self.to)
            && self.to - self.from < Span(round_trip.0 / 2);
        let constraint = if link_busy {
            Constraint::Bandwidth
        } else {
            Constraint::Loss
        };
        Verdict::Waited(constraint, Holder::Recovery)
    }

    fn in_qdisc(&self, due: Instant, qdisc: Qdisc) -> Verdict {
        match qdisc {
            Qdisc::Shaper => Verdict::Waited(Constraint::RateLimiter, Holder::Qdisc),
            Qdisc::Pacer if self.to - due < PACER_SLACK => {
                Verdict::Waited(self.pace_setter(), Holder::Pacing)
            }
            Qdisc::Pacer => Verdict::Overdue {
                constraint: self.pace_setter(),
                due,
                then: (Constraint::Bandwidth, Holder::Qdisc),
            },
            Qdisc::Queue => Verdict::Waited(Constraint::Bandwidth, Holder::Qdisc),
        }
    }

    /// Written bytes waited in TCP's own queue.
    fn backlog(&self) -> Verdict {
        let before = self.before;
        let mss = u64::from(self.outgoing.mss);
        let next = before.unsent.clamp(1, mss);
        let window_room = before.window_room.unwrap_or(u64::MAX);
        let cwnd = self
            .socket
            .map_or(u64::MAX, |socket| u64::from(socket.cwnd_packets) * mss);
        let cwnd_room = cwnd.saturating_sub(before.unacked);
        let pacing = cwnd_room >= next && self.outgoing.pace.held_until > self.from;
        let awaited_ack = matches!(self.ending, Ending::Ack(_));

        // With room for only part of an offloaded segment, TCP waits for more.
        let deferred = awaited_ack && !pacing && window_room < cwnd_room.min(before.unsent);
        if window_room < next || deferred {
            return match awaited_ack && self.outgoing.is_backed_up() {
                true => self.stalled(Constraint::RemoteHost, Holder::PeerWindow),
                false => Verdict::Waited(Constraint::RemoteHost, Holder::PeerWindow),
            };
        }
        let due = self.outgoing.pace.held_until;
        // On a host that is short of CPU, the pacing timer's softirq waits its turn.
        if pacing && !awaited_ack && before.unsent >= mss && self.to - due >= PACER_SLACK {
            return Verdict::Overdue {
                constraint: self.pace_setter(),
                due,
                then: (Constraint::LocalHost, Holder::Other),
            };
        }
        if pacing {
            return Verdict::Waited(self.pace_setter(), Holder::Pacing);
        }
        let constraint = match self.ending {
            Ending::Ack(ack) if ack.by_timer => {
                return Verdict::Waited(Constraint::RemoteHost, Holder::Other);
            }
            _ if awaited_ack && self.send_buffer_full() && cwnd_room >= before.unsent.max(mss) => {
                return self.stalled(Constraint::LocalHost, Holder::SendBuffer);
            }
            // Nagle's algorithm holds a small write for one round trip.
            Ending::Ack(_) if cwnd_room >= mss && before.unsent < mss => Constraint::Delay,
            _ if awaited_ack || cwnd_room < next => self.small_window(),
            // The write is under way, or corked until the next.
            _ if before.unsent < mss => Constraint::Application,
            _ => Constraint::LocalHost,
        };
        self.stalled(constraint, Holder::Other)
    }

    fn stalled(&self, constraint: Constraint, holder: Holder) -> Verdict {
        match self.due_back() {
            Some(due_back) => Verdict::Stalled {
                constraint,
                holder,
                due_back: due_back.min(self.to),
            },
            None => Verdict::Waited(constraint, holder),
        }
    }

    /// On a full path, when the oldest data would have been acknowledged on an empty one.
    fn due_back(&self) -> Option<Instant> {
        let (left_at, minimum) = self.before.oldest_left_at.zip(self.path.minimum())?;
        self.path_is_full().then_some(left_at + minimum)
    }

    /// When the newest data was due back, if distance cannot explain its taking until `until`.
    fn overdue_since(&self, until: Instant) -> Option<Instant> {
        let (left_at, minimum) = self.before.newest_left_at.zip(self.path.minimum())?;
        is_queue(until - left_at - minimum, minimum).then_some(left_at + minimum)
    }

    fn pace_setter(&self) -> Constraint {
        let capped = |socket: &SocketState| {
            self.pacing_rate(socket) as f64 >= NEAR_PACING_LIMIT * socket.pacing_limit as f64
        };
        match self.socket {
            Some(socket) if capped(socket) => Constraint::RateLimiter,
            _ if self.path_is_full() && self.known_bottleneck() == Some(Constraint::Bandwidth) => {
                Constraint::Bandwidth
            }
            Some(socket) if self.outgoing.pace.is_disowned(socket) => Constraint::CongestionControl,
            Some(socket) if self.paces_at(socket.peer_window.into()) => Constraint::RemoteHost,
            Some(socket)
                if socket.starting_up
                    || self.paces_at(u64::from(socket.cwnd_packets) * u64::from(socket.mss)) =>
            {
                self.small_window()
            }
            _ if let Some(constraint) = self.known_bottleneck() => constraint,
            Some(socket)
                if self
                    .outgoing
                    .pace
                    .is_set_by_buffer(socket, self.path.minimum(), self.to) =>
            {
                self.small_window()
            }
            Some(socket) if self.outgoing.pace.follows_unseen_loss(socket) => Constraint::Loss,
            Some(socket) if self.lost_lately() || !self.is_plateau(socket) => self.small_window(),
            _ => Constraint::Bandwidth,
        }
    }

    fn pacing_rate(&self, socket: &SocketState) -> u64 {
        self.outgoing.pace.rate.unwrap_or(socket.pacing_rate)
    }

    fn is_plateau(&self, socket: &SocketState) -> bool {
        let round_trip = self.path.recent(self.to).unwrap_or_default();
        let pace = &self.outgoing.pace;
        pace.is_plateau(self.pacing_rate(socket), round_trip, self.to)
    }

    /// Whether the pacing rate would fill this window within a round trip, and so has been set by it.
    fn paces_at(&self, window: u64) -> bool {
        let rates = self.socket.zip(self.path.minimum());
        rates.is_some_and(|(socket, minimum)| {
            self.pacing_rate(socket) as f64 * minimum.as_secs() >= FILLS_WINDOW * window as f64
        })
    }

    /// The congestion window was the limit. A switch that marks packets keeps it
    /// small so that its queue stays short, and its link is full all the same.
    fn small_window(&self) -> Constraint {
        if self.outgoing.marked_at.is_some_and(|at| self.remembers(at)) {
            Constraint::Bandwidth
        } else if self.lost_lately() {
            Constraint::Loss
        } else {
            Constraint::CongestionControl
        }
    }

    fn in_flight(&self) -> Verdict {
        let before = self.before;
        let maybe_held = match self.ending {
            Ending::Ack(ack) => ack.maybe_held,
            _ => {
                before.unacked < 2 * u64::from(self.outgoing.mss)
                    || self.outgoing.is_squeezed(self.to)
            }
        };
        let predicted = before.newest_left_at.zip(self.path.recent(self.to));
        let delivered_by = match predicted.filter(|_| maybe_held) {
            Some((left_at, round_trip)) => {
                (left_at + round_trip).max(before.next_ack_at).min(self.to)
            }
            None => self.to,
        };
        let due_back = self.due_back().or_else(|| self.overdue_since(delivered_by));
        Verdict::InFlight {
            clear_by: due_back.unwrap_or(delivered_by).min(delivered_by),
            delivered_by,
        }
    }

    /// Why a sender that seemed to have finished had not, now that it goes on.
    pub fn cause_of_pause(&self, has_unread: bool) -> (Constraint, Holder) {
        let constraint = match self.socket {
            Some(_) if self.send_buffer_full() => {
                return (Constraint::LocalHost, Holder::SendBuffer);
            }
            Some(_) if has_unread => Constraint::LocalHost,
            Some(_) => Constraint::Application,
            // A capture shows no writes, so it goes by the shape of the traffic.
            None if self.outgoing.window_filled => {
                return (Constraint::RemoteHost, Holder::PeerWindow);
            }
            None if self.outgoing.ended_short => Constraint::Application,
            None if self.path_is_full() => Constraint::Bandwidth,
            None if self.to - self.outgoing.progress_at < ACK_CLOCKED => self.small_window(),
            None => Constraint::Unknown,
        };
        (constraint, Holder::Other)
    }

    fn path_is_full(&self) -> bool {
        let sending = self.before.unacked > 0;
        sending && (self.outgoing.is_backed_up() || self.path.has_queue(self.to))
    }

    fn send_buffer_full(&self) -> bool {
        self.socket.is_some_and(|socket| socket.send_buffer_full)
    }

    /// The qdisc that has lately held data, for when an exit from it was missed.
    fn busy_qdisc(&self) -> Option<Qdisc> {
        let (qdisc, at) = self.outgoing.last_qdisc?;
        (at >= self.before.newest_left_at?).then_some(qdisc)
    }

    fn known_bottleneck(&self) -> Option<Constraint> {
        let (constraint, at) = self.outgoing.bottleneck?;
        self.remembers(at).then_some(constraint)
    }

    fn lost_lately(&self) -> bool {
        // A loss that cut the window has ended the start-up, unless it proved false and was undone.
        let was_cut = self.socket.is_none_or(|socket| !socket.starting_up);
        was_cut && self.outgoing.lost_at.is_some_and(|at| self.remembers(at))
    }

    fn remembers(&self, at: Instant) -> bool {
        let round_trip = self.path.recent(self.to).unwrap_or_default();
        self.to - at < MEMORY.max(Span(round_trip.0.saturating_mul(MEMORY_ROUND_TRIPS)))
    }
}
