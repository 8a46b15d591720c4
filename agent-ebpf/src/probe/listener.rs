//! The SYNs that reach a listener.
//!
//! A connection has no socket until its handshake ends, and a full listen queue can
//! put that off by seconds. So a SYN's time waits in a table for its socket.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use narrows_agent_ebpf::{events::Syns, layout::Field};

use crate::{
    control,
    headers::TcpHeader,
    kernel::{Object, now_ns},
};

/// The oldest give way to a flood, and their connections only lose the time before their last SYN.
#[btf_map]
static SYNS: LruHashMap<u64, Syns, 8192> = LruHashMap::new();

/// Stands for a connection that has no socket yet: the client's port as it is on the wire, and the number of one end's first byte.
#[inline(always)]
pub fn key(port: u16, first_seq: u32) -> u64 {
    u64::from(port) << 32 | u64::from(first_seq)
}

/// Takes in a SYN, or the ACK that would end a handshake.
#[inline(always)]
pub fn note(listener: Object, header: &TcpHeader) {
    let backlog: u32 = listener.get(Field::ListenBacklog);
    // The test of `sk_acceptq_is_full`.
    let is_full = listener.get::<u32>(Field::ListenQueued) > backlog;
    let is_syn = header.flags & (TcpHeader::SYN | TcpHeader::ACK) == TcpHeader::SYN;
    let request_seq = header.seq().wrapping_add(is_syn.into());
    let is_wanted = || control::has_tiers() || control::detail_weight(request_seq, 0, 0) != 0;
    if !(is_syn || is_full) || !is_wanted() {
        return;
    }
    let (key, now) = (key(header.source, request_seq), now_ns());
    // SAFETY: the table's memory is never freed, and each field is written whole.
    match SYNS.get_ptr_mut(key).map(|syns| unsafe { &mut *syns }) {
        Some(syns) => {
            syns.was_full |= u32::from(is_full);
            if is_syn {
                syns.last_ns = now;
            }
        }
        None if is_syn => {
            let syns = Syns {
                first_ns: now,
                last_ns: now,
                backlog,
                was_full: is_full.into(),
            };
            SYNS.insert(key, syns, 0).ok();
        }
        None => {}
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
