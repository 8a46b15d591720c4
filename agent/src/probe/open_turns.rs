//! The probe's copies of the turns in progress. A sweep finds those that no packet will end.

use std::mem::offset_of;

use anyhow::Result;
use aya::maps::MapData;
use narrows_agent_ebpf::{
    events::{Header, Timed, occasion},
    fast::{FAST_CHOICES, FastTurn, MAX_OPEN_TURNS, QUIET_NS, ack, entry_index, form},
};
use narrows_telemetry::{
    assembler::{Detail, Occasion, Timing},
    units::{Instant, Span},
};

use super::{mapped::Mapped, timing::timing};

/// A turn with no packet for this long is given up: its close was probably missed.
const STUCK: Span = Span::secs(15 * 60);

/// The fast path does not see how much a server has written. A response of up to this much goes out at once.
const ONE_BURST: u64 = 65_536;

pub struct OpenTurns {
    copies: Mapped<Timed>,
    fast: Mapped<FastTurn>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// Every event from before this has been taken in.
    pub now: Instant,
    /// Detailed turns from before this have been cut.
    pub last_cut: Instant,
    /// The packet hooks have been detached, so every turn is wanted as it stands.
    pub is_last_look: bool,
}

impl OpenTurns {
    pub fn map(copies: &MapData, fast: &MapData) -> Result<Self> {
        Ok(Self {
            copies: Mapped::new(copies, MAX_OPEN_TURNS)?,
            fast: Mapped::new(fast, MAX_OPEN_TURNS)?,
        })
    }

    /// Hands on each turn that is at rest or slow.
    pub fn sweep(&self, sweep: Sweep, mut observe: impl FnMut(&Timing)) {
        let is_open = |&index: &usize| {
            self.copies.field::<u64>(index, offset_of!(Header, socket)) != 0
                && self.fast.field::<u8>(index, offset_of!(FastTurn, is_taken)) == 0
        };
        let is_moving = |&index: &usize| {
            let began_ns: u64 = self.fast.field(index, offset_of!(FastTurn, base_ns));
            let is_whole =
                self.fast.field::<u8>(index, offset_of!(FastTurn, form)) & form::IS_WHOLE != 0;
            !sweep.is_last_look
                && ((is_whole && began_ns + QUIET_NS > sweep.now.0) || self.may_rest(index))
        };
        for index in (0..MAX_OPEN_TURNS).filter(|index| is_open(index) && !is_moving(index)) {
            let Some(timed) = self.read(index) else {
                continue;
            };
            let Some(timing) = sweep.reading_of(&timed) else {
                continue;
            };
            let silence = sweep.now - Instant(timed.turn.asked_ns.max(timed.turn.moved_ns));
            if timing.occasion != Occasion::InProgress || silence > STUCK {
                self.fast.set_byte(index, offset_of!(FastTurn, is_taken), 1);
            }
            observe(&timing);
        }
    }

    /// Its connection may have moved on unseen.
    fn may_rest(&self, index: usize) -> bool {
        self.fast
            .field::<u8>(index, offset_of!(FastTurn, is_active))
            != 0
            && self.fast.field::<u16>(index, offset_of!(FastTurn, weight)) == 0
    }

    fn read(&self, index: usize) -> Option<Timed> {
        let (mut timed, fast) = (self.copies.steady(index)?, self.fast.steady(index)?);
        if fast.is_active != 0 {
            timed.was_cut &= u8::from(fast.number == timed.header.turn);
            fast.apply(&mut timed.turn, &mut timed.header.turn);
            timed.occasion = match fast.acked {
                _ if fast.is_answered == 0 => occasion::IN_PROGRESS,
                _ if fast.is_server == 0 => occasion::ANSWERED,
                1.. if fast.ack & ack::IS_OF_ALL_WRITTEN != 0 => occasion::ANSWERED,
                0 if timed.turn.response_bytes <= ONE_BURST => occasion::ALL_BUT_ACKED,
                _ => occasion::IN_PROGRESS,
            };
        }
        Some(timed)
    }

    /// Has the fast path count a connection's turns in this counter.
    pub fn count_in(&self, counter: u8, cookie: u64) {
        for index in (0..FAST_CHOICES).map(|choice| entry_index(cookie, choice) as usize) {
            if self.fast.field::<u32>(index, offset_of!(FastTurn, tag)) == cookie as u32 {
                self.fast
                    .set_byte(index, offset_of!(FastTurn, counter), counter);
            }
        }
    }

    /// Takes every connection out of a counter.
    pub fn vacate(&self, counter: u8) {
        const COUNTER: usize = offset_of!(FastTurn, counter);
        (0..MAX_OPEN_TURNS)
            .filter(|&index| self.fast.field::<u8>(index, COUNTER) == counter)
            .for_each(|index| self.fast.set_byte(index, COUNTER, 0));
    }
}

impl Sweep {
    fn reading_of(self, timed: &Timed) -> Option<Timing> {
        let is_old = |time_ns: u64| time_ns + QUIET_NS < self.now.0;
        let turn = &timed.turn;
        let occasion = match (timed.occasion, self.is_last_look) {
            (occasion::ANSWERED | occasion::ALL_BUT_ACKED, true) => Occasion::AtRest,
            (_, true) => Occasion::LastLook,
            (_, false) if !is_old(turn.began_ns) => return None,
            (occasion::ANSWERED, false) if is_old(turn.moved_ns) => Occasion::AtRest,
            // More may come, or the next request.
            (occasion::ANSWERED, false) if turn.moved_ns < turn.answered_ns + QUIET_NS => {
                return None;
            }
            (_, false) => Occasion::InProgress,
        };
        let timing = timing(timed);
        let was_cut = timing.detail == Detail::Whole && timing.began < self.last_cut;
        Some(Timing {
            at: self.now,
            occasion,
            detail: if was_cut { Detail::Cut } else { timing.detail },
            ..timing
        })
    }
}
