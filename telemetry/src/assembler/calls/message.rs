//! A call's request or its response, as far as its frames have got.

use super::window::Window;
use crate::{
    inspect::{Content, Frame},
    units::{Instant, Seq},
};

/// gRPC puts this before each of its messages.
const PREFIX_LEN: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Message {
    /// Where its first frame starts, and its latest ends.
    pub seq: Option<Seq>,
    pub end: Seq,
    pub last_at: Instant,
    /// Of its frames, with their headers: in all, and in the pieces that have been written.
    pub bytes: u64,
    pub written_bytes: u64,
    pub has_data: bool,
    pub has_trailers: bool,
    pub is_ended: bool,
    pub window: Window,
    pub parts: Parts,
}

/// Its data, read as gRPC's messages. Other data can look so by chance.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub count: u32,
    left: u64,
    /// One did not begin with a frame, so the rest cannot be followed.
    pub is_lost: bool,
}

impl Parts {
    fn add(&mut self, counted: u32, message_len: Option<u32>) {
        if self.is_lost || counted == 0 {
            return;
        }
        if self.left == 0 {
            let Some(len) = message_len else {
                return self.is_lost = true;
            };
            (self.count, self.left) = (self.count.saturating_add(1), PREFIX_LEN + u64::from(len));
        }
        match self.left.checked_sub(counted.into()) {
            Some(left) => self.left = left,
            None => (self.count, self.is_lost) = (self.count.saturating_add(1), true),
        }
    }

    /// Whether the latest frame ended just where a message does.
    pub fn are_whole(&self) -> bool {
        self.count > 0 && self.left == 0 && !self.is_lost
    }
}

impl Message {
    pub fn add(&mut self, frame: &Frame) {
        self.seq.get_or_insert(frame.seq);
        (self.end, self.last_at) = (frame.seq + frame.len, frame.at);
        self.bytes += u64::from(frame.len);
        self.is_ended |= frame.ends_message;
        match frame.content {
            Content::Data {
                counted,
                message_len,
            } => {
                self.has_data = true;
                self.parts.add(counted, message_len);
            }
            _ => self.has_trailers |= self.has_data,
        }
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.bytes - self.written_bytes
    }
}
