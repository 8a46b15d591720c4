//! One connection's calls: sorts its frames into them, and says when each is over.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
};

use super::{
    call::Call,
    charge::Neighbours,
    window::{FIRST_SIZE, Window},
    writer::Writer,
};
use crate::{
    assembler::{
        rows::Ending,
        turn::{PIECE, QUIET},
    },
    inspect::{Content, Frame},
    record::{Flags, Kind, Outcome, Role},
    units::{Instant, Seq, Span},
};

/// Past this many open calls, the oldest is written as it stands.
const MOST_CALLS: usize = 4_096;

/// A call is far larger than another at this many times its size, and at least this many bytes.
const FAR_LARGER: (u64, u64) = (10, 32 << 10);

/// It holds up others until it has been silent for this long.
const BULK_MEMORY: Span = Span::millis(100);

/// The largest message that is on its way.
#[derive(Clone, Copy, Default)]
struct Bulk {
    stream: u32,
    bytes: u64,
    at: Instant,
}

pub(super) struct Channel {
    pub is_http2: bool,
    calls: BTreeMap<u32, Box<Call>>,
    /// The first and the last stream since frames were last missed. Those between that are not open are over.
    seen: Option<(u32, u32)>,
    /// This end's messages that await an ACK: where each ends, and its stream.
    in_flight: VecDeque<(Seq, u32)>,
    /// By sender: the connection's window, a new stream's, and the largest message.
    windows: [Window; 2],
    first_sizes: [Option<u32>; 2],
    bulk: [Bulk; 2],
    answered_at: Option<Instant>,
    has_missed_frames: bool,
}

impl Channel {
    pub fn new(is_http2: bool) -> Self {
        Self {
            is_http2,
            calls: BTreeMap::new(),
            seen: None,
            in_flight: VecDeque::new(),
            windows: [(); 2].map(|()| Window::new(Some(FIRST_SIZE))),
            first_sizes: [Some(FIRST_SIZE); 2],
            bulk: Default::default(),
            answered_at: None,
            has_missed_frames: false,
        }
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.values().map(Box::as_ref)
    }

    /// HTTP/1's calls that were answered before any overlapped have their rows as turns.
    pub fn forget_turns(&mut self) {
        self.calls
            .retain(|_, call| self.is_http2 || call.response.seq.is_none());
    }

    /// Frames have gone by unread, so no window's size is known.
    pub fn lose_count(&mut self) {
        (self.windows, self.first_sizes) = Default::default();
        for call in self.calls.values_mut() {
            (call.request.window, call.response.window) = Default::default();
        }
    }

    pub fn note_gap(&mut self) {
        self.has_missed_frames = true;
        self.calls
            .values_mut()
            .for_each(|call| call.flags |= Flags::EVENTS_LOST);
    }

    pub fn take(&mut self, frame: &Frame, writer: &mut Writer<'_>) {
        let receiver = frame.from.other();
        match frame.content {
            Content::Head(_) | Content::Data { .. } => self.carry(frame, writer),
            Content::Grant(more) if frame.stream == 0 => {
                self.windows[receiver as usize].grant(more.into(), frame.at)
            }
            Content::Grant(more) => {
                if let Some(call) = self.calls.get_mut(&frame.stream) {
                    call.message_mut(receiver)
                        .window
                        .grant(more.into(), frame.at);
                }
            }
            Content::InitialWindow(size) => {
                let before = self.first_sizes[receiver as usize].replace(size);
                let change = i64::from(size) - i64::from(before.unwrap_or(size));
                for call in self.calls.values_mut().filter(|_| change != 0) {
                    call.message_mut(receiver).window.grant(change, frame.at);
                }
            }
            Content::Reset => self.fail(
                frame.stream,
                (Some(frame.from), frame.at),
                Some(Outcome::Reset),
                writer,
            ),
            Content::GoAway(last) if frame.from == Role::Server => {
                let refused = self.calls.range((Bound::Excluded(last), Bound::Unbounded));
                for stream in Vec::from_iter(refused.map(|(&stream, _)| stream)) {
                    self.fail(stream, (Some(Role::Server), frame.at), None, writer);
                }
            }
            Content::GoAway(_) => {}
        }
    }

    /// A frame of a request or a response.
    fn carry(&mut self, frame: &Frame, writer: &mut Writer<'_>) {
        self.open(frame, writer);
        let (sender, sight) = (frame.from, writer.sight);
        let (shared, bulk) = (
            &mut self.windows[sender as usize],
            &mut self.bulk[sender as usize],
        );
        let Some(call) = self
            .calls
            .get_mut(&frame.stream)
            .filter(|call| !call.message(sender).is_ended)
        else {
            if let Content::Data { counted, .. } = frame.content {
                shared.spend(counted, frame.at);
            }
            return;
        };
        let bytes = call.message(sender).bytes + u64::from(frame.len);
        let is_larger =
            bulk.stream != frame.stream && bulk.bytes >= (FAR_LARGER.0 * bytes).max(FAR_LARGER.1);
        let neighbours = Neighbours {
            bulk_at: is_larger.then_some(bulk.at),
            ahead_until: self.answered_at.filter(|_| !self.is_http2),
        };
        if bytes >= bulk.bytes || frame.at - bulk.at > BULK_MEMORY {
            *bulk = Bulk {
                stream: frame.stream,
                bytes,
                at: frame.at,
            };
        }
        call.note_pause(frame.first_at);
        call.charge_frame(frame, shared, neighbours, sight);
        call.message_mut(sender).add(frame);
        if let Content::Head(head) = &frame.content {
            writer.name(call, head, frame);
        }
        if !frame.ends_message || (sender == Role::Client && call.is_responding) {
            return;
        }
        if sender == Role::Server {
            self.answered_at = Some(frame.at);
        }
        if sender == sight.role {
            call.is_in_flight = true;
            self.in_flight
                .push_back((frame.seq + frame.len, frame.stream));
            self.note_acks(frame.at, writer);
        } else if sender == Role::Server {
            self.end(frame.stream, Ending::COMPLETE, writer);
        }
    }

    /// Starts a call if this is the first that is seen of it.
    fn open(&mut self, frame: &Frame, writer: &mut Writer<'_>) {
        let stream = frame.stream;
        let is_pushed = self.is_http2 && stream.is_multiple_of(2);
        let is_seen = self
            .seen
            .is_some_and(|(first, last)| (first..=last).contains(&stream));
        if is_seen || is_pushed || self.calls.contains_key(&stream) {
            return;
        }
        let is_latest = self.seen.is_none_or(|(_, last)| stream > last);
        let is_new =
            is_latest && frame.from == Role::Client && matches!(frame.content, Content::Head(_));
        if !is_new && !self.is_http2 {
            return;
        }
        let mut call = Call::new(
            frame.first_at,
            if is_new { self.first_sizes } else { [None; 2] },
        );
        (call.is_adopted, call.is_alone) = (!is_new, self.calls.is_empty());
        call.weight = writer.weigh(frame.seq);
        if is_new {
            let first = self
                .seen
                .filter(|_| !self.has_missed_frames)
                .map_or(stream, |(first, _)| first);
            (self.seen, self.has_missed_frames) = (Some((first, stream)), false);
        } else {
            call.flags |= Flags::MIDSTREAM;
        }
        if let Some(mut oldest) = self.calls.first_entry() {
            oldest.get_mut().is_alone = false;
            let oldest = *oldest.key();
            if self.calls.len() >= MOST_CALLS {
                self.stop(oldest, frame.at, writer);
            }
        }
        self.calls.insert(stream, call);
    }

    /// Takes in the ACKs that have come by `now`.
    pub fn note_acks(&mut self, now: Instant, writer: &mut Writer<'_>) {
        let sight = writer.sight;
        while let Some((_, stream)) = self
            .in_flight
            .pop_front_if(|(end, _)| !sight.awaits_ack(*end))
        {
            self.land(stream, now, writer);
        }
        if self.in_flight.len() > MOST_CALLS {
            self.in_flight
                .pop_front()
                .into_iter()
                .for_each(|(_, stream)| self.land(stream, now, writer));
        }
    }

    /// This end's message has arrived.
    fn land(&mut self, stream: u32, now: Instant, writer: &mut Writer<'_>) {
        let sight = writer.sight;
        let Some(call) = self.calls.get_mut(&stream).filter(|call| call.is_in_flight) else {
            return;
        };
        match (sight.role, sight.detail) {
            // The answer will say when it had arrived at the latest.
            (Role::Client, None) => {}
            (Role::Client, Some(_)) => call.charge_flight(now, sight),
            (Role::Server, detail) => {
                call.charge_flight(detail.map_or(Instant(u64::MAX), |_| now), sight);
                self.end(stream, Ending::COMPLETE, writer);
            }
        }
    }

    /// An end, or a timeout, cut a call off. Without an `outcome`, that goes by whether any of the answer had come.
    fn fail(
        &mut self,
        stream: u32,
        (by, at): (Option<Role>, Instant),
        outcome: Option<Outcome>,
        writer: &mut Writer<'_>,
    ) {
        let Some(call) = self.calls.get_mut(&stream) else {
            return;
        };
        // A server may reset a stream that it has answered, and a client may close before its ACK is seen.
        if call.response.is_ended && at - call.response.last_at < QUIET {
            let latest = at.max(call.response.last_at + writer.sight.least_round_trip());
            call.charge_flight(latest, writer.sight);
            return self.end(stream, Ending::COMPLETE, writer);
        }
        call.charge_wait(&self.windows, at, writer.sight);
        let outcome = outcome.unwrap_or(if call.is_responding {
            Outcome::Reset
        } else {
            Outcome::Unanswered
        });
        let ending = if by == Some(Role::Server) {
            Ending::of(outcome)
        } else {
            Ending::given_up(outcome)
        };
        self.end(stream, ending, writer);
    }

    fn end(&mut self, stream: u32, ending: Ending, writer: &mut Writer<'_>) {
        if let Some(mut call) = self.calls.remove(&stream) {
            writer.write(&mut call, self.numbers(stream), ending);
            writer.finish(&mut call);
        }
    }

    /// No more of a call will be seen.
    fn stop(&mut self, stream: u32, now: Instant, writer: &mut Writer<'_>) {
        match self.calls.get_mut(&stream) {
            Some(call) if call.response.is_ended && now - call.response.last_at < QUIET => {
                self.fail(stream, (None, now), None, writer)
            }
            Some(call) => {
                call.charge_wait(&self.windows, now, writer.sight);
                self.end(stream, Ending::of(Outcome::Open), writer);
            }
            None => {}
        }
    }

    /// Its `turn`, and its `stream`.
    fn numbers(&self, stream: u32) -> (u32, u32) {
        let turn = if self.is_http2 {
            stream / 2
        } else {
            stream.saturating_sub(1)
        };
        (turn, stream)
    }

    /// Writes a piece of each call that has run long.
    pub fn tick(&mut self, now: Instant, writer: &mut Writer<'_>) {
        if writer.sight.detail.is_none() {
            self.note_acks(now, writer);
        }
        let due = self
            .calls
            .iter()
            .filter(|(_, call)| now - call.ledger.start > PIECE);
        for (stream, numbers) in
            Vec::from_iter(due.map(|(&stream, _)| (stream, self.numbers(stream))))
        {
            let Some(call) = self.calls.get_mut(&stream) else {
                continue;
            };
            call.note_pause(now);
            let is_silent = call.request.unwritten_bytes() + call.response.unwritten_bytes() == 0;
            let may_have_ended = call.flags.intersects(Flags::EVENTS_LOST | Flags::MIDSTREAM);
            if may_have_ended && now - call.last_at() > PIECE {
                if call.is_adopted && !is_silent {
                    writer.write(call, numbers, Ending::COMPLETE);
                }
                writer.finish(call);
                self.calls.remove(&stream);
            } else if is_silent && call.kind(now) == Kind::Stream {
                call.ledger.restart(now);
            } else {
                call.charge_wait(&self.windows, now, writer.sight);
                writer.write(call, numbers, Ending::of(Outcome::Open));
            }
        }
    }

    /// The connection has ended, by an end or by a timeout.
    pub fn close(&mut self, ended: (Option<Role>, Instant), writer: &mut Writer<'_>) {
        self.calls.retain(|_, call| {
            call.piece > 0 || !call.flags.contains(Flags::EVENTS_LOST) || call.response.is_ended
        });
        while let Some((&stream, _)) = self.calls.first_key_value() {
            self.fail(stream, ended, None, writer);
        }
    }

    /// Writes the calls that have been answered, and leaves the others' bytes to turns.
    pub fn abandon(&mut self, now: Instant, writer: &mut Writer<'_>) {
        self.calls.retain(|_, call| call.response.is_ended);
        self.stop_all(now, writer);
    }

    /// Recording has ended.
    pub fn stop_all(&mut self, now: Instant, writer: &mut Writer<'_>) {
        while let Some((&stream, _)) = self.calls.first_key_value() {
            self.stop(stream, now, writer);
        }
    }
}
