//! How far each direction of a connection has been read.

use core::ptr;

use aya_ebpf::{bindings::BPF_F_NO_PREALLOC, macros::btf_map};

use crate::{kernel::Object, storage::Storage, words};

/// Values of [`Cursors::protocol`].
pub mod protocol {
    pub const UNKNOWN: u8 = 0;
    pub const HTTP2: u8 = 1;
    pub const TLS: u8 = 2;
    pub const HTTP1: u8 = 3;
    /// HTTP/1 whose requests overlap.
    pub const PIPELINE: u8 = 4;
    pub const OTHER: u8 = 5;
}

/// Values of [`Cursor::mode`].
pub mod mode {
    /// Only the start of each segment is looked at.
    pub const SEEKING: u8 = 0;
    pub const WALKING: u8 = 1;
    /// A header lay in a hole, so only the agent can find those after it.
    pub const COPYING: u8 = 2;
    pub const DONE: u8 = 3;
}

#[repr(C)]
pub struct Cursors {
    /// In, and out.
    pub ways: [Cursor; 2],
    /// The ACK of the latest HTTP/1 request.
    pub request_ack: u32,
    pub tries: u16,
    pub protocol: u8,
    pub has_request: bool,
}

#[repr(C)]
pub struct Cursor {
    /// As much of a header as has come. Its last bytes are room for the verifier's doubts.
    pub header: [u64; 4],
    /// The end of the latest segment, the next byte of a header, and the end of the bytes to read before that.
    pub highest: u32,
    pub header_at: u32,
    pub wanted_until: u32,
    /// Late segments from before this are read whole.
    pub copied_until: u32,
    /// The end of what is being copied now.
    pub copying_until: u32,
    pub have: u8,
    /// How many headers it has had, up to 255.
    pub headers: u8,
    pub mode: u8,
    pub has_begun: bool,
}

#[btf_map]
static CURSORS: Storage<Cursors, { BPF_F_NO_PREALLOC as usize }> = Storage::new();

impl Cursors {
    #[inline(always)]
    pub fn of<'a>(sock: Object) -> Option<&'a mut Self> {
        CURSORS.get_or_create(sock)
    }

    #[inline(always)]
    pub fn have_begun(&self) -> bool {
        self.ways[0].has_begun || self.ways[1].has_begun
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        type Words = [u64; size_of::<Cursors>() / 8];
        // SAFETY: it is all integers and flags, for which zero is valid, and is aligned as the words are.
        words::clear(unsafe { &mut *ptr::from_mut(self).cast::<Words>() });
    }

    /// Takes over from those that have read only what came in. Another CPU may be sending meanwhile.
    #[inline(always)]
    pub fn continue_from(&mut self, other: &Self) {
        type Words = [u64; size_of::<Cursor>() / 8];
        // SAFETY: the words are those of a valid cursor, which has no padding and is aligned as they are.
        unsafe {
            words::copy(
                &*ptr::from_ref(&other.ways[0]).cast::<Words>(),
                &mut *ptr::from_mut(&mut self.ways[0]).cast::<Words>(),
            );
        }
        (self.protocol, self.tries) = (other.protocol, other.tries);
        (self.request_ack, self.has_request) = (other.request_ack, other.has_request);
    }
}

impl Cursor {
    /// Whether a hole has nothing in it that is wanted.
    #[inline(always)]
    pub fn can_skip(&self, from: u32, until: u32) -> bool {
        !is_before(from, self.wanted_until) && !is_before(self.header_at, until)
    }
}

/// Of two sequence numbers.
#[inline(always)]
pub fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}
