//! Tells a policer from random loss.
//!
//! A policer drops only when its bucket is empty. So its drops come in runs, and what passes from
//! one run to the next is its rate times the time between them. The idea is from Flach and others,
//! "An Internet-Wide Analysis of Traffic Policing" (SIGCOMM 2016).

use std::collections::VecDeque;

use crate::units::{Instant, Position, Span};

/// A loss that shows only after this many more transmissions is missed.
const MAX_TRANSMISSIONS: usize = 1_024;
const MAX_STRETCHES: usize = 32;

/// Counts are halved at this many packets, so that the past fades.
const FADES_AT: u64 = 16_384;

/// Fewer lost packets can fall in any pattern by chance.
const FEWEST_LOSSES: u64 = 15;

/// After a loss, the chance of another must be higher than usual by this much.
const RUNS: f64 = 0.25;

/// A stretch between drops shows a rate once this many packets have passed in it.
const SHORTEST_STRETCH: u64 = 8;

/// Stretches within a share of one rate must hold a share of the time, and be so many.
#[derive(Clone, Copy)]
struct Steadiness {
    within: f64,
    time_share: f64,
    stretches: usize,
}

const BETWEEN_RUNS: Steadiness = Steadiness {
    within: 0.2,
    time_share: 0.6,
    stretches: 3,
};

/// A sender that paces a little too fast loses single packets. Only a policer then passes one exact rate through heavy loss.
const WHEN_PACED: Steadiness = Steadiness {
    within: 0.04,
    time_share: 0.8,
    stretches: 16,
};
const HEAVY_LOSS: f64 = 0.06;

#[derive(Clone, Copy, Debug)]
struct Transmission {
    at: Instant,
    start: Position,
    end: Position,
    lost: u64,
    opens_message: bool,
}

/// Empty until a connection has lost something.
#[derive(Debug, Default)]
pub(super) struct Drops {
    /// Those that may yet turn out to be lost.
    latest: VecDeque<Transmission>,
    earlier: Pattern,
    is_between_messages: bool,
}

#[derive(Clone, Debug, Default)]
struct Pattern {
    packets: u64,
    lost: u64,
    lost_after_loss: u64,
    follows_loss: bool,
    /// When the current stretch began with a drop, and the bytes that have passed since.
    stretch: Option<(Instant, u64)>,
    stretches: VecDeque<(Span, u64)>,
}

impl Drops {
    pub fn is_watching(&self) -> bool {
        !self.latest.is_empty()
    }

    /// The sender had nothing to send, which says nothing of the path's rate.
    pub fn note_idle(&mut self) {
        self.is_between_messages = true;
    }

    /// What the peer has acknowledged can no longer turn out to be lost.
    pub fn note_acked(&mut self, acked: Position, mss: u32) {
        while let Some(oldest) = self.latest.pop_front_if(|sent| sent.end <= acked) {
            self.earlier.add(&oldest, mss);
        }
    }

    pub fn note_sent(&mut self, (start, end): (Position, Position), mss: u32, at: Instant) {
        if self.latest.len() == MAX_TRANSMISSIONS
            && let Some(oldest) = self.latest.pop_front()
        {
            self.earlier.add(&oldest, mss);
        }
        self.latest.push_back(Transmission {
            at,
            start,
            end,
            lost: 0,
            opens_message: std::mem::take(&mut self.is_between_messages),
        });
    }

    /// These bytes are sent again, so their last transmission was lost.
    pub fn note_resent(&mut self, (start, end): (Position, Position), mss: u32, at: Instant) {
        let mut left = end - start;
        for sent in self.latest.iter_mut().rev() {
            let overlap = sent.end.min(end) - sent.start.max(start);
            let lost = overlap.min(left).min(sent.end - sent.start - sent.lost);
            (sent.lost, left) = (sent.lost + lost, left - lost);
            if left == 0 {
                break;
            }
        }
        self.note_sent((start, end), mss, at);
    }

    /// All has been acknowledged, so the latest transmissions can be summed up and freed.
    pub fn settle(&mut self, mss: u32) {
        let latest = std::mem::take(&mut self.latest);
        latest.iter().for_each(|sent| self.earlier.add(sent, mss));
        self.earlier.stretch = None;
    }

    /// In bits a second.
    pub fn policed_rate(&self, mss: u32) -> Option<u64> {
        let mut pattern = self.earlier.clone();
        self.latest.iter().for_each(|sent| pattern.add(sent, mss));
        (pattern.lost >= FEWEST_LOSSES).then_some(())?;
        let share = |part: u64, whole: u64| part as f64 / whole as f64;
        let loss = share(pattern.lost, pattern.packets);
        if share(pattern.lost_after_loss, pattern.lost) >= loss + RUNS {
            return pattern.steady_rate(BETWEEN_RUNS);
        }
        pattern
            .steady_rate(WHEN_PACED)
            .filter(|_| loss >= HEAVY_LOSS)
    }
}

impl Pattern {
    fn add(&mut self, sent: &Transmission, mss: u32) {
        let (len, mss) = (sent.end - sent.start, u64::from(mss));
        // In a virtual network an offloaded segment is dropped whole, and that is one drop.
        let (packets, lost) = match sent.lost == len && len > 0 {
            true => (1, 1),
            false => (len.div_ceil(mss), sent.lost.div_ceil(mss)),
        };
        self.packets += packets;
        self.lost += lost;
        self.lost_after_loss += lost.saturating_sub((!self.follows_loss).into());
        self.follows_loss = lost > 0;
        if self.packets > FADES_AT {
            for count in [&mut self.packets, &mut self.lost, &mut self.lost_after_loss] {
                *count /= 2;
            }
        }

        self.stretch.take_if(|_| sent.opens_message);
        match &mut self.stretch {
            None => self.stretch = (lost > 0).then_some((sent.at, 0)),
            Some((since, passed)) => {
                *passed += len - sent.lost;
                if lost > 0 && *passed >= SHORTEST_STRETCH * mss && sent.at > *since {
                    if self.stretches.len() == MAX_STRETCHES {
                        self.stretches.pop_front();
                    }
                    self.stretches.push_back((sent.at - *since, *passed));
                    self.stretch = Some((sent.at, 0));
                }
            }
        }
    }

    fn steady_rate(&self, needed: Steadiness) -> Option<u64> {
        let rate = |&(length, bytes): &(Span, u64)| {
            (8.0 * bytes as f64 / length.as_secs(), length.as_secs())
        };
        let rates: Vec<(f64, f64)> = self.stretches.iter().map(rate).collect();
        let all_secs: f64 = rates.iter().map(|(_, secs)| secs).sum();
        let is_steady = |usual: &f64| {
            let alike = || {
                rates
                    .iter()
                    .filter(|(rate, _)| (rate - usual).abs() <= needed.within * usual)
            };
            alike().count() >= needed.stretches
                && alike().map(|(_, secs)| secs).sum::<f64>() >= needed.time_share * all_secs
        };
        let mut steady: Vec<f64> = rates
            .iter()
            .map(|&(rate, _)| rate)
            .filter(is_steady)
            .collect();
        steady.sort_by(f64::total_cmp);
        steady.get(steady.len() / 2).map(|&rate| rate as u64)
    }
}
