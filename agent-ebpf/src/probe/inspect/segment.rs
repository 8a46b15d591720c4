//! The segment in hand, and the events that carry its bytes.

use core::{hint::black_box, mem::MaybeUninit};

use aya_ebpf::{bindings::__sk_buff, helpers::bpf_skb_load_bytes, programs::SkBuffContext};
use narrows_agent_ebpf::{
    events::{Excerpt, excerpt, kind},
    framing::Start,
};

use super::cursor::{Cursor, Cursors};
use crate::{emit, headers::Headers, socket::Socket};

/// The most that one event carries.
pub const MOST_BYTES: u32 = 2_048;

#[repr(C)]
struct Event<const N: usize> {
    excerpt: Excerpt,
    bytes: MaybeUninit<[u8; N]>,
}

pub struct Segment<'a> {
    pub buffer: *mut __sk_buff,
    pub socket: &'a mut Socket,
    pub cursors: &'a mut Cursors,
    pub now: u64,
    /// What turns a sequence number into a place in the buffer.
    pub offset: u32,
    /// The numbers of its first byte, of the next to tell of, and of its end.
    pub first: u32,
    pub seq: u32,
    pub end: u32,
    pub ack: u32,
    pub outgoing: bool,
}

impl<'a> Segment<'a> {
    #[inline(always)]
    pub fn new(
        packet: &SkBuffContext,
        headers: &Headers,
        outgoing: bool,
        (socket, cursors): (&'a mut Socket, &'a mut Cursors),
        now: u64,
    ) -> Self {
        let seq = headers.tcp.seq();
        Self {
            buffer: packet.skb.skb,
            socket,
            cursors,
            now,
            offset: (headers.tcp_offset + headers.tcp.len()).wrapping_sub(seq),
            first: seq,
            seq,
            end: seq.wrapping_add(headers.payload_len),
            ack: headers.tcp.ack(),
            outgoing,
        }
    }

    #[inline(always)]
    pub fn cursor(&mut self) -> &mut Cursor {
        let [incoming, outgoing] = &mut self.cursors.ways;
        if self.outgoing { outgoing } else { incoming }
    }

    #[inline(always)]
    pub fn is_from_client(&self) -> bool {
        self.outgoing != self.socket.is_server
    }

    #[inline(always)]
    pub fn left(&self) -> u32 {
        self.end.wrapping_sub(self.seq)
    }

    /// Copies up to `N` of the next `len` bytes, and says how many.
    #[inline(always)]
    pub fn load<const N: usize>(&self, len: u32, into: *mut [u8; N]) -> u32 {
        // The verifier must see these bounds on the register that is passed.
        let len = black_box(u64::from(len).wrapping_sub(1));
        if len >= N as u64 {
            return 0;
        }
        let (start, len) = (
            self.seq.wrapping_add(self.offset),
            (len & (N as u64 - 1)) as u32 + 1,
        );
        // SAFETY: `len` fits `into`, and the helper checks it against the packet.
        let failure = unsafe { bpf_skb_load_bytes(self.buffer.cast(), start, into.cast(), len) };
        if failure == 0 { len } else { 0 }
    }

    /// Enough of the next bytes to tell a protocol by.
    #[inline(always)]
    pub fn peek(&self, start: &mut Start) {
        self.load(self.left().min(9), &raw mut start.0);
    }

    /// The same for the bytes that lie `distance` on, which must be within the segment.
    #[inline(always)]
    pub fn peek_ahead(&mut self, distance: u32, start: &mut Start) {
        let seq = self.seq;
        self.seq = seq.wrapping_add(distance);
        self.peek(start);
        self.seq = seq;
    }

    /// Tells where the stream starts, with an empty excerpt.
    #[inline(always)]
    pub fn send_start(&mut self, start: u32) {
        let seq = core::mem::replace(&mut self.seq, start);
        self.send(0, 0);
        self.seq = seq;
    }

    /// Sends the next `read` bytes, and passes over `skipped` more.
    #[inline(never)]
    pub fn send(&mut self, read: u32, skipped: u32) {
        match read {
            ..=16 => self.send_in::<16>(read, skipped, 0),
            17..=256 => self.send_in::<256>(read, skipped, 0),
            _ => self.send_in::<{ MOST_BYTES as usize }>(read, skipped, 0),
        }
    }

    #[inline(never)]
    pub fn send_other(&mut self) {
        self.send_in::<16>(0, self.left(), excerpt::IS_OTHER);
    }

    #[inline(always)]
    fn send_in<const N: usize>(&mut self, read: u32, skipped: u32, flags: u16) {
        let next = self.seq.wrapping_add(read).wrapping_add(skipped);
        let flags = flags
            | (u16::from(self.outgoing) * excerpt::IS_SENT)
            | (u16::from(!self.socket.tracked) * excerpt::IS_UNCLAIMED)
            | (u16::from(self.seq == self.first) * excerpt::STARTS_SEGMENT)
            | (u16::from(next == self.end) * excerpt::ENDS_SEGMENT);
        let this = &raw const *self;
        emit::aside(
            self.socket,
            kind::EXCERPT,
            self.now,
            #[inline(always)]
            |event: &mut Event<N>, header| {
                // SAFETY: nothing writes to the segment while the event is filled.
                let this = unsafe { &*this };
                let len = this.load(read, event.bytes.as_mut_ptr());
                event.excerpt = Excerpt {
                    header,
                    seq: this.seq,
                    ack: this.ack,
                    skipped: read + skipped - len,
                    len: len as u16,
                    flags,
                };
            },
        );
        self.seq = next;
    }
}
