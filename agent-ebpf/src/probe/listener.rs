//! The SYNs that reach a listener.
//!
//! A connection has no socket until its handshake ends, and a full listen queue can
//! put that off by seconds. So a SYN's time waits in a table for its socket.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use narrows_agent_ebpf::{events::Syns, layout::Field};

use crate::{
    headers::TcpHeader,
    kernel::{Object, now_ns},
    socket::weight_of,
};

/// The oldest give way to a flood, and their connections only lose the time before their last SYN.
#[btf_map]
static SYNS: LruHashMap<u64, Syns, 8192> = LruHashMap::new();

/// The client's port as it is on the wire, and the number of its first byte.
#[inline(always)]
fn key(port: u16, request_seq: u32) -> u64 {
    u64::from(port) << 32 | u64::from(request_seq)
}

#[inline(always)]
pub fn note(syn: &TcpHeader) {
    let request_seq = syn.seq().wrapping_add(1);
    if weight_of(request_seq) == 0 {
        return;
    }
    let (key, now) = (key(syn.source, request_seq), now_ns());
    match SYNS.get_ptr_mut(key) {
        // SAFETY: the table's memory is never freed, and the field is written whole.
        Some(syns) => unsafe { (*syns).last_ns = now },
        None => {
            _ = SYNS.insert(
                key,
                Syns {
                    first_ns: now,
                    last_ns: now,
                },
                0,
            )
        }
    }
}

/// What was noted for a socket whose handshake is just ending.
#[inline(always)]
pub fn take(tcp: Object) -> Option<Syns> {
    let key = key(tcp.get(Field::RemotePort), tcp.get(Field::RcvNxt));
    // SAFETY: as above.
    let syns = unsafe { *SYNS.get_ptr(key)? };
    SYNS.remove(key).ok();
    Some(syns)
}
