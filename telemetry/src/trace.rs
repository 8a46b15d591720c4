//! The `.trace` file: the events behind the rows, as `narrows-agent run --trace`
//! keeps them. `docs/format.md` specifies it.
//!
//! A row's events are those of its `host` and `connection`, from its `start` for
//! its `duration_us`.

use std::{io, ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    event::{Endpoints, Event, EventKind, Owner, Qdisc, Sampling, Segment, SocketState},
    file::{
        Fault, Opening, Origin, ReadError,
        container::{Format, Frames},
        frame::{self, FrameEncoder},
    },
    units::{Instant, Seq},
};

pub const EXTENSION: &str = "trace";
pub const SIGNATURE: [u8; 8] = *b"\x89NTRC\r\n\x1a";

/// The types in [`crate::event`] are stored as they are declared, so a change to
/// one needs a new version.
const FORMAT: Format = Format {
    extension: EXTENSION,
    signature: SIGNATURE,
    version: 1,
    header_kind: frame::TRACE_HEADER,
};

/// An [`Event`] that owns what it refers to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    connection: u64,
    at: Instant,
    sampling: Sampling,
    follows_loss: bool,
    kind: KeptKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum KeptKind {
    Open(Endpoints),
    Owner(#[serde(with = "shared")] Arc<Owner>),
    Established(SocketState),
    Received(Segment, Option<SocketState>),
    Sent(Segment, Option<SocketState>),
    Dequeued(Seq, Instant, Qdisc),
    Wrote,
    Read(Seq),
    Closed(Option<SocketState>),
}

impl Kept {
    pub fn new(event: &Event<'_>) -> Self {
        Self {
            connection: event.connection,
            at: event.at,
            sampling: event.sampling,
            follows_loss: event.follows_loss,
            kind: match event.kind {
                EventKind::Open(endpoints) => KeptKind::Open(*endpoints),
                EventKind::Owner(owner) => KeptKind::Owner(Arc::clone(owner)),
                EventKind::Established(state) => KeptKind::Established(*state),
                EventKind::Received(segment, state) => KeptKind::Received(*segment, state.copied()),
                EventKind::Sent(segment, state) => KeptKind::Sent(*segment, state.copied()),
                EventKind::Dequeued { end, due, qdisc } => KeptKind::Dequeued(end, due, qdisc),
                EventKind::Wrote => KeptKind::Wrote,
                EventKind::Read(up_to) => KeptKind::Read(up_to),
                EventKind::Closed(state) => KeptKind::Closed(state.copied()),
            },
        }
    }

    pub fn event(&self) -> Event<'_> {
        Event {
            connection: self.connection,
            at: self.at,
            sampling: self.sampling,
            follows_loss: self.follows_loss,
            kind: match &self.kind {
                KeptKind::Open(endpoints) => EventKind::Open(endpoints),
                KeptKind::Owner(owner) => EventKind::Owner(owner),
                KeptKind::Established(state) => EventKind::Established(state),
                KeptKind::Received(segment, state) => EventKind::Received(segment, state.as_ref()),
                KeptKind::Sent(segment, state) => EventKind::Sent(segment, state.as_ref()),
                &KeptKind::Dequeued(end, due, qdisc) => EventKind::Dequeued { end, due, qdisc },
                KeptKind::Wrote => EventKind::Wrote,
                KeptKind::Read(up_to) => EventKind::Read(*up_to),
                KeptKind::Closed(state) => EventKind::Closed(state.as_ref()),
            },
        }
    }

    fn move_to_unix_time(&mut self, clock_origin_ns: i64) {
        self.at = unix_time(self.at, clock_origin_ns);
        if let KeptKind::Dequeued(_, due, _) = &mut self.kind {
            *due = unix_time(*due, clock_origin_ns);
        }
    }
}

fn unix_time(at: Instant, clock_origin_ns: i64) -> Instant {
    Instant(at.0.saturating_add_signed(clock_origin_ns))
}

/// Events stay encoded, so that a search passes over a block by its times alone.
#[derive(Default, Serialize, Deserialize)]
struct Block {
    clock_origin_ns: i64,
    earliest: Instant,
    latest: Instant,
    #[serde(with = "serde_bytes")]
    events: Vec<u8>,
}

/// Gathers events into frames, for an [`Appender`](crate::file::Appender).
pub struct Encoder {
    frames: FrameEncoder,
    block: Block,
    pending: usize,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            frames: FrameEncoder::new()?,
            block: Block::default(),
            pending: 0,
        })
    }

    pub fn opening(origin: &Origin) -> io::Result<Opening> {
        Opening::new(FORMAT, origin)
    }

    pub fn push(&mut self, event: &Event<'_>) {
        let block = &mut self.block;
        if self.pending == 0 {
            (block.earliest, block.latest) = (event.at, event.at);
        }
        block.earliest = block.earliest.min(event.at);
        block.latest = block.latest.max(event.at);
        let kept = Kept::new(event);
        let written =
            bincode::serde::encode_into_std_write(kept, &mut block.events, frame::encoding());
        self.pending += usize::from(written.is_ok());
    }

    /// How many events the next frame would hold.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// The pending events, whose clock read zero this many nanoseconds after 1970.
    pub fn frame(&mut self, clock_origin_ns: i64) -> io::Result<Vec<u8>> {
        if self.pending == 0 {
            return Ok(Vec::new());
        }
        self.block.clock_origin_ns = clock_origin_ns;
        let frame = self.frames.encode(frame::EVENTS, &self.block);
        self.block.events.clear();
        self.pending = 0;
        frame
    }
}

/// An iterator over a file's events, a block at a time. Their instants count from
/// 1970, UTC, and they are in order within each connection.
pub struct Reader<'a> {
    frames: Frames<'a>,
    origin: Origin,
    connection: Option<u64>,
    times: RangeInclusive<Instant>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let (frames, origin) = Frames::open(FORMAT, bytes)?;
        Ok(Self {
            frames,
            origin,
            connection: None,
            times: Instant(0)..=Instant(u64::MAX),
        })
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Gives only one connection's events, within these times.
    pub fn only(self, connection: u64, times: RangeInclusive<Instant>) -> Self {
        Self {
            connection: Some(connection),
            times,
            ..self
        }
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Vec<Kept>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let (connection, times) = (self.connection, &self.times);
        self.frames.read(&[frame::EVENTS], |frame| {
            let block: Block = frame.decode()?;
            let [earliest, latest] =
                [block.earliest, block.latest].map(|at| unix_time(at, block.clock_origin_ns));
            let mut events = Vec::new();
            let mut rest = &block.events[..];
            while !rest.is_empty() && earliest <= *times.end() && latest >= *times.start() {
                let (mut kept, len): (Kept, usize) =
                    bincode::serde::decode_from_slice(rest, frame::encoding()).ok()?;
                rest = &rest[len..];
                kept.move_to_unix_time(block.clock_origin_ns);
                if times.contains(&kept.at) && connection.is_none_or(|id| id == kept.connection) {
                    events.push(kept);
                }
            }
            Some(events)
        })
    }
}

/// Stores the value behind an `Arc`.
mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::event::Owner;

    pub fn serialize<S: Serializer>(owner: &Arc<Owner>, to: S) -> Result<S::Ok, S::Error> {
        Owner::serialize(owner, to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Owner>, D::Error> {
        Owner::deserialize(from).map(Arc::new)
    }
}
