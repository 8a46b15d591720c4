//! Reads kernel structures at the offsets that the agent resolved.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::{
    bpf_get_current_task_btf, bpf_get_socket_cookie, bpf_ktime_get_ns, bpf_probe_read_kernel,
    bpf_skc_to_tcp_sock,
};
use aya_ebpf::programs::SkBuffContext;
use narrows_agent_ebpf::layout::{FIELD_COUNT, Field, Layout, Location};

#[unsafe(no_mangle)]
static LAYOUT: Layout = [Location {
    offset: 0,
    shift: 0,
    mask: 0,
}; FIELD_COUNT];

#[inline(always)]
fn location(field: Field) -> &'static Location {
    &LAYOUT[field as usize]
}

/// Reads a global that the agent overrides, which the compiler must not fold.
#[inline(always)]
pub fn overridden<T: Copy>(global: &'static T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(global) }
}

#[inline(always)]
pub fn offset(field: Field) -> usize {
    usize::from(overridden(&location(field).offset))
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Copies from an address that the verifier knows nothing about.
#[inline(always)]
pub fn copy_from<T>(address: usize) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and callers ask for plain integers.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}

/// A pointer to a kernel structure whose type the verifier tracks. It proves
/// each load in bounds, and a load that faults gives zero.
#[derive(Clone, Copy)]
pub struct Object(*const u8);

impl Object {
    #[inline(always)]
    pub fn new(pointer: *const c_void) -> Self {
        Self(pointer.cast())
    }

    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: takes no arguments.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    /// This socket as a `tcp_sock`, if it is a full TCP socket.
    #[inline(always)]
    pub fn as_tcp(self) -> Option<Self> {
        // SAFETY: the verifier checks that this is a socket.
        let tcp = unsafe { bpf_skc_to_tcp_sock(self.as_ptr()) };
        (!tcp.is_null()).then_some(Self(tcp.cast()))
    }

    /// The same for a packet's socket.
    #[inline(always)]
    pub fn tcp_of(packet: &SkBuffContext) -> Option<Self> {
        // SAFETY: the context is valid while the program runs.
        let sock = unsafe { (*packet.skb.skb).__bindgen_anon_2.sk };
        (!sock.is_null()).then(|| Self::new(sock.cast()).as_tcp())?
    }

    /// The cookie of this socket, or of this packet's socket.
    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the verifier checks the argument's type for each kind of program.
        unsafe { bpf_get_socket_cookie(self.as_ptr()) }
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut c_void {
        self.0.cast_mut().cast()
    }

    #[inline(always)]
    fn load<T: Copy>(self, offset: usize) -> T {
        // SAFETY: see the type's comment.
        unsafe { ptr::read_volatile(self.0.add(offset).cast()) }
    }

    #[inline(always)]
    pub fn get<T: Copy>(self, field: Field) -> T {
        self.load(offset(field))
    }

    /// A field of at most one byte, which may be a bitfield.
    #[inline(always)]
    pub fn bits(self, field: Field) -> u8 {
        let location = location(field);
        (self.get::<u8>(field) >> overridden(&location.shift)) & overridden(&location.mask)
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.get(field))
    }

    /// A name or an IPv6 address.
    #[inline(always)]
    pub fn copy_16(self, field: Field, into: &mut [u8; 16]) {
        let start = offset(field);
        let (halves, _) = into.as_chunks_mut::<8>();
        for (index, half) in halves.iter_mut().enumerate() {
            *half = self.load::<u64>(start + 8 * index).to_ne_bytes();
        }
    }
}
