//! How far each direction of a connection has been read.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_SK_STORAGE},
    helpers::bpf_sk_storage_get,
    macros::btf_map,
};

use crate::kernel::Object;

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

#[repr(C)]
struct Storage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const Cursors,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers only carry types into BTF, and are never read.
unsafe impl Sync for Storage {}

#[btf_map]
static CURSORS: Storage = Storage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    max_entries: ptr::null(),
    map_flags: ptr::null(),
};

impl Cursors {
    #[inline(always)]
    pub fn of<'a>(sock: Object) -> Option<&'a mut Self> {
        const CREATE: u64 = 1;
        let map = ptr::from_ref(&CURSORS).cast_mut().cast();
        // SAFETY: the storage is zeroed when made, and outlives the program's run.
        unsafe {
            bpf_sk_storage_get(map, sock.as_ptr(), ptr::null_mut(), CREATE)
                .cast::<Self>()
                .as_mut()
        }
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
