//! One of HTTP/2's flow-control windows (RFC 9113, 5.2), and which grant each frame had to wait for.

use std::collections::VecDeque;

use crate::units::Instant;

/// Every window starts at this size.
pub(super) const FIRST_SIZE: u32 = 65_535;

const MOST_GRANTS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Window {
    /// The most room that it has had. `None` if its start was not seen.
    pub size: Option<u32>,
    /// Counts of bytes: sent, allowed from the start, and allowed by now.
    used: i64,
    first_limit: i64,
    limit: i64,
    longest_frame: u32,
    /// The limits that have yet to be reached, and when each was granted.
    grants: VecDeque<(i64, Instant)>,
}

impl Window {
    pub fn new(size: Option<u32>) -> Self {
        let limit = size.unwrap_or_default().into();
        Self {
            size,
            first_limit: limit,
            limit,
            ..Self::default()
        }
    }

    /// A change of settings can take room away.
    pub fn grant(&mut self, more: i64, at: Instant) {
        self.limit += more;
        let room = u32::try_from(self.limit - self.used).ok();
        // A receiver may give back the part of a frame that has come, before the frame is counted here.
        let is_wider = |size: u32| room > Some(size.saturating_add(self.longest_frame));
        if self.size.is_some_and(is_wider) {
            self.size = room;
        }
        if more < 0 {
            (self.first_limit, self.grants) = (self.limit, VecDeque::new());
            self.size = self.size.map(|size| (i64::from(size) + more).max(0) as u32);
            return;
        }
        if self.grants.len() >= MOST_GRANTS {
            self.grants.pop_front();
        }
        self.grants.push_back((self.limit, at));
    }

    /// Counts a frame, and gives the time of the grant that made room for it. With the size
    /// unknown, that can only be the last grant up to `latest`.
    pub fn spend(&mut self, len: u32, latest: Instant) -> Option<Instant> {
        self.used += i64::from(len);
        self.longest_frame = self.longest_frame.max(len);
        let passed = match self.size {
            Some(_) => self.grants.partition_point(|&(limit, _)| limit < self.used),
            None => self
                .grants
                .partition_point(|&(_, at)| at <= latest)
                .saturating_sub(1),
        };
        self.grants.drain(..passed);
        let &(_, at) = self.grants.front()?;
        (len > 0 && self.used > self.first_limit && (self.size.is_some() || at <= latest))
            .then_some(at)
    }

    pub fn is_spent(&self) -> bool {
        self.size.is_some() && self.used >= self.limit
    }
}
