//! What each direction of a connection has been waiting for, whichever call its bytes belong to.

use std::collections::VecDeque;

use crate::{
    assembler::{
        flow::Flow,
        outgoing::Standing,
        path::Path,
        wait::{Ending, Holder, Interval, Verdict},
    },
    budget::Constraint,
    cause::Evidence,
    clue::ThreadTime,
    units::{Instant, Position},
};

/// Of spells, of writes and of reads. Past it, the oldest are forgotten.
const MOST_KEPT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State {
    pub constraint: Constraint,
    pub holder: Holder,
    pub evidence: Option<Evidence>,
    /// The send buffer was full, so the application could not write what it had.
    pub is_blocked: bool,
}

impl State {
    /// The sender had nothing to send.
    pub const IDLE: Self = Self::of(Constraint::Application);
    pub const UNKNOWN: Self = Self::of(Constraint::Unknown);

    pub const fn of(constraint: Constraint) -> Self {
        Self {
            constraint,
            holder: Holder::Other,
            evidence: None,
            is_blocked: false,
        }
    }

    /// Whether TCP was seen to hold data back.
    pub fn is_held(self) -> bool {
        !matches!(
            self.constraint,
            Constraint::Application | Constraint::Unknown
        )
    }
}

/// Spells of one state each, without gaps.
#[derive(Debug)]
pub(super) struct Timeline {
    since: Instant,
    /// Each with its end.
    spells: VecDeque<(Instant, State)>,
}

impl Timeline {
    fn until(&self) -> Instant {
        self.spells.back().map_or(self.since, |&(until, _)| until)
    }

    fn extend(&mut self, until: Instant, state: State) {
        if until <= self.until() {
            return;
        }
        self.spells.pop_back_if(|(_, last)| *last == state);
        if self.spells.len() >= MOST_KEPT {
            self.merge_oldest();
        }
        self.spells.push_back((until, state));
    }

    /// The longer of the two stands for both.
    fn merge_oldest(&mut self) {
        if let Some(((end, first), (until, second))) =
            self.spells.pop_front().zip(self.spells.front_mut())
            && end - self.since > *until - end
        {
            *second = first;
        }
    }

    /// The spells from one time to another, each with its end.
    pub fn between(&self, from: Instant, to: Instant) -> impl Iterator<Item = (Instant, State)> {
        let first = self.spells.partition_point(|&(until, _)| until <= from);
        let count = self.spells.partition_point(|&(until, _)| until < to) + 1;
        let known = self
            .spells
            .range(first..count.clamp(first, self.spells.len()))
            .copied();
        let spells = [(self.since, State::UNKNOWN)]
            .into_iter()
            .chain(known)
            .chain([(to, State::IDLE)]);
        spells.map(move |(until, state)| (until.min(to), state))
    }
}

/// How far the application had written or read, and when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    end: Position,
    pub at: Instant,
    /// How far TCP had sent by then.
    pub sent: Position,
}

#[derive(Debug, Default)]
pub(super) struct Marks(VecDeque<Mark>);

impl Marks {
    fn add(&mut self, mark: Mark) {
        if self.0.len() >= MOST_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(mark);
    }

    /// The one that first reached `end`.
    pub fn reaching(&self, end: Position) -> Option<Mark> {
        let index = self.0.partition_point(|mark| mark.end < end);
        self.0
            .get(index)
            .copied()
            .filter(|_| index > 0 || self.0.len() < MOST_KEPT)
    }
}

#[derive(Debug)]
pub(in crate::assembler) struct Timelines {
    pub(super) since: Instant,
    pub(super) sending: Timeline,
    pub(super) receiving: Timeline,
    pub(super) writes: Marks,
    pub(super) reads: Marks,
    /// When a write began whose size is not yet known.
    writing_since: Option<Instant>,
    /// What the thread that last wrote had been doing, and when that was.
    pub worked: Option<(Instant, ThreadTime)>,
}

impl Timelines {
    pub(super) fn new(since: Instant) -> Self {
        let timeline = || Timeline {
            since,
            spells: VecDeque::new(),
        };
        Self {
            since,
            sending: timeline(),
            receiving: timeline(),
            writes: Marks::default(),
            reads: Marks::default(),
            writing_since: None,
            worked: None,
        }
    }

    pub fn note_write(&mut self, written: Option<Position>, sent: Position, now: Instant) {
        let at = self.writing_since.take().unwrap_or(now);
        match written {
            Some(end) => self.writes.add(Mark { end, at, sent }),
            None => self.writing_since = Some(at),
        }
    }

    pub fn note_read(&mut self, end: Position, sent: Position, at: Instant) {
        self.reads.add(Mark { end, at, sent });
    }
}

impl Flow {
    /// Judges the sender as [`Flow::charge_sender`] does, whatever its turn is doing.
    pub(in crate::assembler) fn note_sending(
        &mut self,
        before: &Standing,
        ending: Ending,
        resumes: bool,
        path: &Path,
        now: Instant,
    ) {
        let Some(mut timelines) = self.timelines.take() else {
            return;
        };
        let interval = Interval {
            from: timelines.sending.until(),
            to: now,
            before,
            ending,
            outgoing: &self.outgoing,
            path,
            socket: self.socket.as_ref(),
        };
        let is_pause = resumes
            && before.unsent == 0
            && !before.writing
            && self.outgoing.on_wire == self.outgoing.sent;
        let parts = match interval.judge() {
            Verdict::Waited(constraint, holder) => [Some((now, constraint, holder)), None],
            Verdict::Stalled {
                constraint,
                holder,
                due_back,
            } => [
                Some((due_back, constraint, holder)),
                Some((now, Constraint::Bandwidth, Holder::Other)),
            ],
            Verdict::Overdue {
                constraint,
                due,
                then,
            } => [
                Some((due.min(now), constraint, Holder::Pacing)),
                Some((now, then.0, then.1)),
            ],
            Verdict::InFlight { .. } | Verdict::Undecided => {
                let (constraint, holder) = interval.cause_of_pause(false);
                [is_pause.then_some((now, constraint, holder)), None]
            }
        };
        let is_blocked = self.socket.is_some_and(|socket| socket.send_buffer_full);
        let is_queued = self.outgoing.has_seen_queue(path, now);
        for (until, constraint, holder) in parts.into_iter().flatten() {
            // Late ACKs alone are more likely a busy peer's.
            let is_doubtful =
                (constraint, holder) == (Constraint::Bandwidth, Holder::Other) && !is_queued;
            let constraint = if is_doubtful {
                Constraint::Unknown
            } else {
                constraint
            };
            let waited = until - timelines.sending.until();
            let evidence = match constraint {
                Constraint::Loss => Some(self.evidence_of_loss(path, now)),
                _ => self.evidence_of_wait(before, (constraint, holder), waited, path, now),
            };
            timelines.sending.extend(
                until,
                State {
                    constraint,
                    holder,
                    evidence,
                    is_blocked,
                },
            );
        }
        self.timelines = Some(timelines);
    }

    /// The peer's data from `start` is about to be taken in.
    pub(in crate::assembler) fn note_receiving(
        &mut self,
        start: Position,
        path: &Path,
        now: Instant,
    ) {
        let Some(timelines) = &mut self.timelines else {
            return;
        };
        let state = match self
            .incoming
            .cause_of_gap(start, self.outgoing.mss, path, now)
        {
            // Until this segment showed a hole, the sender may have had nothing to send.
            Constraint::Loss if !self.incoming.has_hole() => State::UNKNOWN,
            Constraint::RemoteHost => State::IDLE,
            Constraint::LocalHost => {
                let (waited, round_trip) = (
                    now - timelines.receiving.until(),
                    path.recent(now).unwrap_or_default(),
                );
                let evidence = Some(
                    self.incoming
                        .windows
                        .evidence(self.role, waited, round_trip),
                );
                State {
                    evidence,
                    ..State::of(Constraint::LocalHost)
                }
            }
            constraint => State::of(constraint),
        };
        timelines.receiving.extend(now, state);
    }
}
