//! A connection's first segment says what protocol follows. It may come late, or before its socket exists.
//!
//! Data that ends a handshake is shown only to the listener. That is every first segment under
//! `TCP_DEFER_ACCEPT`, and elsewhere one whose bare ACK was lost or overtaken. It is read for a
//! stand-in. The socket later claims the excerpts, and reads on from there.

use aya_ebpf::{
    btf_maps::{LruHashMap, PerCpuArray},
    macros::btf_map,
};
use narrows_agent_ebpf::{
    events::{Claim, kind},
    layout::Field,
};

use super::cursor::{Cursors, is_before, protocol};
use crate::{emit, headers::TcpHeader, kernel::Object, listener::key, socket::Socket};

/// A client can send no more than this at first, since a SYN-ACK's window is never scaled.
const FIRST_WINDOW: u32 = 1 << 16;

/// What reading a segment left behind.
#[repr(C)]
struct Reading {
    cursors: Cursors,
    cookie: u64,
    has_calls: bool,
}

#[repr(C)]
struct StandIn {
    reading: Reading,
    socket: Socket,
}

/// CPUs share a listener with no lock, so each has its own. Only arriving packets use it, and those do not nest.
#[btf_map]
static STAND_INS: PerCpuArray<StandIn, 1> = PerCpuArray::new();

/// By the [`key`] of the server's first byte. Those that no socket claims, as when a full listen queue drops the segment, give way to newer ones.
#[btf_map]
static UNCLAIMED: LruHashMap<u64, Reading, 8192> = LruHashMap::new();

#[inline(always)]
fn own<'a>() -> Option<&'a mut StandIn> {
    // SAFETY: see the map's comment.
    STAND_INS.get_ptr_mut(0).map(|own| unsafe { &mut *own })
}

/// Whether an arriving segment has overtaken the first, and may be needed once that comes.
#[inline(always)]
pub fn is_overtaken_by(socket: &Socket, cursors: &Cursors, tcp: Object, seq: u32) -> bool {
    let is_untried =
        socket.is_server && cursors.protocol == protocol::UNKNOWN && cursors.tries == 0;
    !cursors.ways[0].has_begun
        && !socket.midstream
        && (is_untried || cursors.protocol == protocol::HTTP2)
        && (1..FIRST_WINDOW).contains(&seq.wrapping_sub(tcp.get(Field::RcvNxt)))
}

/// A server's socket that has read nothing, and is not tracked. Its cookie is this segment's alone.
#[inline(always)]
pub fn stand_in<'a>(header: &TcpHeader, now: u64) -> Option<(&'a mut Socket, &'a mut Cursors)> {
    let StandIn { reading, socket } = own()?;
    reading.cursors.clear();
    socket.cookie = key(header.source, header.ack()) ^ now;
    socket.choose_ring(header.ack());
    (socket.is_server, socket.has_calls, socket.lost_event) = (true, false, false);
    Some((socket, &mut reading.cursors))
}

/// Keeps what the stand-in has read.
#[inline(always)]
pub fn leave(header: &TcpHeader) {
    let Some(StandIn { reading, socket }) = own().filter(|own| !own.socket.lost_event) else {
        return;
    };
    (reading.cookie, reading.has_calls) = (socket.cookie, socket.has_calls);
    UNCLAIMED
        .insert(key(header.source, header.ack()), reading, 0)
        .ok();
}

/// For a server's socket that has yet to send or read anything.
#[inline(always)]
pub fn claim(
    socket: &mut Socket,
    cursors: &mut Cursors,
    (tcp, packet): (Object, Object),
    now: u64,
) {
    let key = key(tcp.get(Field::RemotePort), tcp.get(Field::SndUna));
    // SAFETY: the table's memory is never freed.
    let Some(reading) = UNCLAIMED.get_ptr(key).map(|reading| unsafe { &*reading }) else {
        return;
    };
    // A full listen queue dropped the segment, or an earlier one is missing. The socket will see what comes again.
    if is_before(tcp.get(Field::RcvNxt), reading.cursors.ways[0].highest) {
        return;
    }
    cursors.continue_from(&reading.cursors);
    if reading.has_calls {
        socket.note_calls();
    }
    emit::introduce_at(socket, tcp, packet, now);
    emit::aside(socket, kind::CLAIM, now, |claim: &mut Claim, header| {
        (claim.header, claim.stand_in) = (header, reading.cookie);
    });
    UNCLAIMED.remove(key).ok();
}
