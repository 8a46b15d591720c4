//! What only a host knows of why an RPC waits. A clue never changes the time budget.
//!
//! A clue comes before the events that it is about. Captures have none, and traces do not keep them.

use crate::{
    cause::{Cause, Subject},
    event::KernelName,
    record::Parent,
    units::Span,
};

#[derive(Clone, Copy, Debug)]
pub enum Clue<'a> {
    /// What the thread that read the request had been doing since it arrived.
    Unread(&'a ThreadTime),
    /// What the thread that is writing did for this request since it last read or wrote.
    Worked(&'a ThreadTime),
    /// The request that this client's turns are made for from now on.
    Parent(Option<Parent>),
    /// The send buffer is full, and has this size.
    SendBuffer(u32),
    /// The device in whose qdisc data waited.
    Device(KernelName),
    /// How many connections may wait for `accept`, and whether the handshake found them all there.
    ListenQueue { backlog: u32, was_full: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadTime {
    pub parts: [(Cause, Span); 10],
    /// The subject and the value of one of them.
    pub note: Option<(Cause, Option<Subject>, Option<u64>)>,
}

impl ThreadTime {
    /// Both must list their causes in one order.
    pub(crate) fn add(&mut self, other: &Self) {
        if other.total() > self.total() {
            self.note = other.note;
        }
        let parts = self.parts.iter_mut().zip(other.parts);
        parts.for_each(|((_, sum), (_, part))| *sum += part);
    }

    pub fn total(&self) -> Span {
        Span(self.parts.iter().map(|(_, part)| part.0).sum())
    }
}
