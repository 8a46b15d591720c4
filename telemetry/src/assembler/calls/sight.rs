//! What is known of a connection's TCP while one of its calls is charged.

use super::timeline::{Mark, State, Timelines};
use crate::{
    assembler::{connection::Connection, flow::Flow, path::Path},
    event::SocketState,
    record::Role,
    units::{Instant, Seq, Span},
};

#[derive(Clone, Copy)]
pub(super) struct Sight<'a> {
    pub role: Role,
    pub min_rtt: Option<Span>,
    /// `None` in the light tier, where only frames are seen.
    pub detail: Option<Detail<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Detail<'a> {
    pub connection: &'a Connection,
    pub flow: &'a Flow,
    pub timelines: &'a Timelines,
}

impl<'a> Detail<'a> {
    pub fn of(connection: &'a Connection) -> Option<Self> {
        let flow = connection.flow.as_ref()?;
        Some(Self {
            connection,
            flow,
            timelines: flow.timelines.as_deref()?,
        })
    }
}

impl<'a> Sight<'a> {
    pub fn path(self) -> Option<&'a Path> {
        Some(&self.detail?.connection.path)
    }

    /// A capture has none.
    pub fn socket(self) -> Option<&'a SocketState> {
        self.detail?.flow.socket.as_ref()
    }

    pub fn least_round_trip(self) -> Span {
        self.min_rtt.unwrap_or_default()
    }

    pub fn round_trip(self, now: Instant) -> Span {
        let recent = self.path().and_then(|path| path.recent(now));
        recent.unwrap_or(self.least_round_trip())
    }

    pub fn has_queue(self, now: Instant) -> bool {
        self.detail.is_some_and(
            |Detail {
                 connection, flow, ..
             }| {
                connection.path.has_queue(now)
                    && flow.outgoing.has_seen_queue(&connection.path, now)
            },
        )
    }

    /// What the bytes of `sender` waited for, in spells that each come with their end.
    pub fn spells(
        self,
        sender: Role,
        from: Instant,
        to: Instant,
    ) -> impl Iterator<Item = (Instant, State)> + 'a {
        let timeline = self.detail.map(|detail| match sender == self.role {
            true => &detail.timelines.sending,
            false => &detail.timelines.receiving,
        });
        let seen = timeline
            .into_iter()
            .flat_map(move |timeline| timeline.between(from, to));
        seen.chain([(to, State::UNKNOWN)])
    }

    /// The write that took this end's stream up to `end`.
    pub fn write(self, end: Seq) -> Option<Mark> {
        let detail = self.detail?;
        detail
            .timelines
            .writes
            .reaching(detail.flow.outgoing.locate(end))
    }

    pub fn read_at(self, end: Seq) -> Option<Instant> {
        let detail = self.detail?;
        Some(
            detail
                .timelines
                .reads
                .reaching(detail.flow.incoming.locate(end))?
                .at,
        )
    }

    /// Without detail, no ACK will be seen to wait for.
    pub fn awaits_ack(self, end: Seq) -> bool {
        self.detail
            .is_some_and(|detail| detail.flow.outgoing.acked < detail.flow.outgoing.locate(end))
    }
}
