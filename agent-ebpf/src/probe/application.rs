//! The application's reads and writes. Inside its system call, they also tell
//! who owns the socket.

use core::ffi::c_void;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use narrows_agent_ebpf::{
    events::{Read, kind},
    layout::Field,
};

use crate::{
    emit,
    kernel::{Object, now_ns},
    meter,
    quiet::{Reason, Slot},
    serving,
    socket::Socket,
};

#[btf_tracepoint(function = "tcp_rcv_space_adjust")]
pub fn narrows_read(context: BtfTracePointContext) -> i32 {
    meter::run(|| read(Object::new(context.arg::<*const c_void>(0))));
    0
}

/// Optional: Linux 6.1 and 6.12 lack this tracepoint.
#[btf_tracepoint(function = "tcp_sendmsg_locked")]
pub fn narrows_write(context: BtfTracePointContext) -> i32 {
    meter::run(|| write(Object::new(context.arg::<*const c_void>(0))));
    0
}

#[inline(always)]
fn read(sock: Object) -> Option<()> {
    // iSCSI and sockmap read in softirq, on top of whatever was running. A process holds the lock.
    let is_process = sock.get::<u32>(Field::LockOwned) != 0;
    let Some(socket) = Socket::unless_quiet(sock) else {
        if is_process && Slot::of(sock).says(Reason::Unsampled) {
            serving::read_unsampled(sock);
        }
        return None;
    };
    if is_process && !socket.is_server {
        serving::read_answer(socket, sock);
    }
    if socket.weight == 0 {
        if is_process && socket.is_server {
            serving::read_unsampled(sock);
        }
        return None;
    }
    let tcp = sock.as_tcp()?;
    let now = emit::introduce(socket, tcp, sock);
    if is_process {
        emit::owner(socket, now);
        if socket.is_server {
            serving::read_request(socket, sock, now);
        }
    }
    emit::event(socket, kind::READ, now, |read: &mut Read, header| {
        read.header = header;
        read.copied_seq = tcp.get(Field::CopiedSeq);
    });
    Some(())
}

/// Notes a write to an empty send queue, for the next packet's event to carry.
/// Any other write only adds to a backlog, which `write_seq` shows.
#[inline(always)]
fn write(sock: Object) -> Option<()> {
    let socket = Socket::unless_quiet(sock)?;
    // A client writes before its turn opens, and so before it is sampled.
    if socket.weight == 0 && socket.is_server {
        return None;
    }
    let tcp = sock.as_tcp()?;
    if tcp.get::<u32>(Field::WriteSeq) != tcp.get::<u32>(Field::SndNxt) {
        return None;
    }
    if socket.weight == 0 {
        socket.wrote_ns = now_ns();
        return None;
    }
    socket.wrote_ns = emit::introduce(socket, tcp, sock);
    emit::owner(socket, socket.wrote_ns);
    serving::wrote(socket, socket.wrote_ns);
    Some(())
}
