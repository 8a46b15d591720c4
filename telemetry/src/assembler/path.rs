//! What round trips say about the path to a peer.

use std::{cell::Cell, rc::Rc};

use crate::{
    budget::{is_queue, is_queue_in_stream},
    units::{Instant, Span},
};

/// Delayed-ACK timers run 40 ms or more on Linux, Windows and the BSDs, less a tick.
pub(super) const ACK_TIMER: Span = Span::millis(35);

/// A queue comes and goes, so an RTT older than this says nothing about it.
const RECENT_FOR: Span = Span::secs(2);

/// A route can get longer. A path that stays full for this long passes for one.
const MINIMUM_FOR: Span = Span::secs(30 * 60);

#[derive(Clone, Copy, Debug)]
struct Reading {
    rtt: Span,
    at: Instant,
}

/// Shared by the connections to one destination, since a new connection
/// inherits a standing queue and could not tell it from distance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Destination {
    minimum: Option<Reading>,
    recent: Option<Reading>,
}

impl Destination {
    pub fn is_stale(&self, now: Instant) -> bool {
        self.minimum
            .is_none_or(|minimum| now - minimum.at > MINIMUM_FOR)
    }
}

/// How far a round trip can be put down to the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// The peer had to answer at once.
    Prompt,
    /// The peer was free to hold its ACK, and sent it alone.
    MaybeHeld,
    /// The ACK waited for something else to carry it: only an upper bound.
    Held,
}

#[derive(Debug)]
pub(super) struct Path {
    destination: Rc<Cell<Destination>>,
    recent: Option<Reading>,
    previous_sample: Option<Span>,
    /// This connection's own minimum.
    own_minimum: Option<Span>,
}

impl Path {
    pub fn new(destination: Rc<Cell<Destination>>) -> Self {
        Self {
            destination,
            recent: None,
            previous_sample: None,
            own_minimum: None,
        }
    }

    pub fn minimum(&self) -> Option<Span> {
        self.destination.get().minimum.map(|minimum| minimum.rtt)
    }

    pub fn own_minimum(&self) -> Option<Span> {
        self.own_minimum
    }

    /// The best guess at a round trip that starts now.
    pub fn recent(&self, now: Instant) -> Option<Span> {
        let fresh = |reading: &Reading| now - reading.at < RECENT_FOR + reading.rtt;
        let shared = || self.destination.get().recent.filter(fresh);
        let recent = self.recent.filter(fresh).or_else(shared);
        recent.map(|reading| reading.rtt).or(self.minimum())
    }

    /// Whether data that a stream of ACKs has taken this long to reach was in a queue.
    pub fn shows_queue(&self, rtt: Span) -> bool {
        self.minimum()
            .is_some_and(|minimum| is_queue_in_stream(rtt - minimum, minimum))
    }

    pub fn has_queue(&self, now: Instant) -> bool {
        let readings = self.recent(now).zip(self.minimum());
        readings.is_some_and(|(rtt, minimum)| is_queue(rtt - minimum, minimum))
    }

    /// Whether an ACK this late looks like the work of the peer's timer.
    pub fn is_timer(&self, rtt: Span, now: Instant) -> bool {
        self.recent(now)
            .is_some_and(|recent| rtt >= recent + ACK_TIMER)
    }

    /// The minimum RTT is no more than this.
    pub fn bound(&mut self, rtt: Span, now: Instant) {
        self.own_minimum = Some(self.own_minimum.map_or(rtt, |own| own.min(rtt)));
        let mut destination = self.destination.get();
        let lower = destination.minimum.is_none_or(|minimum| rtt <= minimum.rtt);
        if lower || destination.is_stale(now) {
            destination.minimum = Some(Reading { rtt, at: now });
            self.destination.set(destination);
        }
    }

    pub fn sample(&mut self, rtt: Span, trust: Trust, now: Instant) {
        let believed = match trust {
            Trust::Prompt => Some(rtt),
            // One slow ACK may be a busy peer. Two in a row are a queue.
            Trust::MaybeHeld => Some(self.previous_sample.map_or(rtt, |last| last.min(rtt))),
            Trust::Held => self.recent(now).filter(|&recent| rtt < recent).map(|_| rtt),
        };
        if trust != Trust::Held {
            self.previous_sample = Some(rtt);
        }
        self.bound(rtt, now);
        if let Some(rtt) = believed {
            self.recent = Some(Reading { rtt, at: now });
            self.destination.set(Destination {
                recent: self.recent,
                ..self.destination.get()
            });
        }
    }
}
