//! The segments that have been sent and not yet acknowledged.

use std::collections::VecDeque;

use crate::units::{Instant, Position};

/// Past this many, a new segment is folded into the last, and gives no RTT.
const MAX_SEGMENTS: usize = 4_096;

/// Past this many, further selectively acknowledged ranges count as in flight.
const MAX_SACKED_RANGES: usize = 256;

#[derive(Clone, Copy, Debug)]
struct InFlight {
    end: Position,
    /// When it left the qdisc; until then, when TCP sent it.
    left_at: Instant,
    /// Its ACK will answer exactly one transmission (Karn's rule).
    timed: bool,
    /// The size of its packets, as last sent.
    packet_len: u32,
}

/// The newest data that an ACK covers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Covered {
    pub left_at: Instant,
    /// The ACK reaches the end of a segment, rather than into an offloaded one.
    pub whole: bool,
}

#[derive(Debug, Default)]
pub(super) struct Flight {
    segments: VecDeque<InFlight>,
    /// Disjoint and in order.
    sacked: Vec<(Position, Position)>,
}

impl Flight {
    pub fn push(&mut self, end: Position, packet_len: u32, at: Instant, timed: bool) {
        let full = self.segments.len() >= MAX_SEGMENTS;
        if full {
            self.segments.pop_back();
        }
        self.segments.push_back(InFlight {
            end,
            left_at: at,
            timed: timed && !full,
            packet_len,
        });
    }

    pub fn resent(&mut self, start: Position, end: Position, mss: u32) {
        let first = self
            .segments
            .partition_point(|segment| segment.end <= start);
        for segment in self.segments.range_mut(first..) {
            (segment.timed, segment.packet_len) = (false, segment.packet_len.min(mss));
            if segment.end >= end {
                break;
            }
        }
    }

    /// Data from `start` to `end` left the qdisc, which may have split a segment there.
    pub fn dequeued(&mut self, start: Position, end: Position, at: Instant) {
        let first = self
            .segments
            .partition_point(|segment| segment.end <= start);
        let index = self.segments.partition_point(|segment| segment.end < end);
        for segment in self.segments.range_mut(first.min(index)..index) {
            segment.left_at = at;
        }
        let has_room = self.segments.len() < MAX_SEGMENTS;
        match self.segments.get_mut(index) {
            Some(segment) if segment.end == end => segment.left_at = at,
            Some(&mut whole) if has_room => {
                let part = InFlight {
                    end,
                    left_at: at,
                    ..whole
                };
                self.segments.insert(index, part);
            }
            _ => {}
        }
    }

    /// The largest packet of those that start before `ack`.
    pub fn largest_before(&self, ack: Position) -> u32 {
        let covered = self.segments.partition_point(|segment| segment.end < ack);
        let segments = self.segments.iter().take(covered + 1);
        segments
            .map(|segment| segment.packet_len)
            .max()
            .unwrap_or_default()
    }

    /// Each segment's end, and when it left.
    pub fn segments(&self) -> impl Iterator<Item = (Position, Instant)> {
        self.segments
            .iter()
            .map(|segment| (segment.end, segment.left_at))
    }

    /// Drops what `ack` covers. Gives nothing if any of that was sent twice.
    pub fn acknowledge(&mut self, ack: Position) -> Option<Covered> {
        self.sacked.retain_mut(|(start, end)| {
            *start = ack.max(*start);
            *end > ack
        });
        let mut timed = true;
        let mut newest = None;
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.end <= ack) {
            timed &= segment.timed;
            newest = Some(segment);
        }
        let segment = newest.or(self.segments.front().copied())?;
        (timed && segment.timed).then_some(Covered {
            left_at: segment.left_at,
            whole: newest.is_some(),
        })
    }

    pub fn sack(&mut self, start: Position, end: Position) {
        let first = self.sacked.partition_point(|range| range.1 < start);
        let after = self.sacked.partition_point(|range| range.0 <= end);
        if first < after {
            let merged = (
                start.min(self.sacked[first].0),
                end.max(self.sacked[after - 1].1),
            );
            self.sacked.splice(first..after, [merged]);
        } else if self.sacked.len() < MAX_SACKED_RANGES {
            self.sacked.insert(first, (start, end));
        }
    }

    /// When the data just before `end` left, if it lies beyond all that has been SACKed and was sent once.
    pub fn newly_sacked(&self, end: Position) -> Option<Instant> {
        let is_new = self.sacked.last().is_none_or(|&(_, highest)| end > highest);
        let segment = self
            .segments
            .get(self.segments.partition_point(|segment| segment.end < end))?;
        (is_new && segment.timed).then_some(segment.left_at)
    }

    pub fn sacked_bytes(&self) -> u64 {
        self.sacked.iter().map(|&(start, end)| end - start).sum()
    }

    pub fn has_holes(&self) -> bool {
        !self.sacked.is_empty()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.segments.front().map(|segment| segment.left_at)
    }

    pub fn newest(&self) -> Option<Instant> {
        self.segments.back().map(|segment| segment.left_at)
    }

    pub fn shrink(&mut self) {
        self.segments.shrink_to_fit();
        self.sacked.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Seq;

    #[test]
    fn sacked_bytes_match_the_thesis_figure_5_4() {
        let at = |seq| Position::first(Seq(seq));
        let mut flight = Flight::default();
        flight.sack(at(31), at(41));
        flight.sack(at(61), at(71));
        flight.sack(at(31), at(51));
        assert_eq!(flight.sacked_bytes(), 30);
        flight.acknowledge(at(51));
        assert_eq!(flight.sacked_bytes(), 10);
    }
}
