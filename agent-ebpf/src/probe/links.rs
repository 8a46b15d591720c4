//! Which request a call was made for, and the sampling that keeps the two together.
//!
//! A thread works for the request that it last read, or for the one whose call's answer it last
//! read. That is exact for a thread that serves one request at a time, and for an event loop that
//! acts on each read before the next. The modeler checks it against the times.

use core::ptr;

use narrows_agent_ebpf::{
    control::mix,
    events::{Call, kind},
    layout::Field,
};

use crate::{control::follows_threads, emit, kernel::Object, socket::Socket, thread::Thread};

const SLOTS: usize = 1 << 10;

/// The first sequence numbers of the latest calls that were kept for their parents, so that a
/// server on this host keeps them too.
static mut KEPT_CALLS: [u32; SLOTS] = [0; SLOTS];

#[inline(always)]
fn slot(request_seq: u32) -> *mut u32 {
    // SAFETY: the index is in bounds.
    unsafe {
        (&raw mut KEPT_CALLS)
            .cast::<u32>()
            .add(mix(request_seq) as usize % SLOTS)
    }
}

/// A client connects, or begins a request, at `request_seq`.
#[inline(always)]
pub fn call(socket: &mut Socket, tcp: Object, request_seq: u32, is_first_request: bool) {
    if !follows_threads() {
        return;
    }
    // Otherwise a timer or an ACK is sending, on top of whatever was running.
    let is_process = tcp.get::<u32>(Field::LockOwned) != 0;
    match Thread::of(Object::current_task()).filter(|_| is_process) {
        // An event loop connects for one request, and reads others before it can write.
        Some(thread) if is_first_request && thread.is_shared() => {}
        Some(thread) => {
            (socket.parent, socket.has_shared_thread) = (thread.parent(), thread.is_shared());
        }
        None => socket.parent = 0,
    }
    if socket.weight == 0 && socket.parent != 0 {
        socket.keep_for_parent();
    }
    if socket.is_for_parent {
        // SAFETY: the slot is aligned, and always read and written whole.
        unsafe { ptr::write_volatile(slot(request_seq), request_seq) };
    }
}

/// A server's turn opens at `request_seq`.
#[inline(always)]
pub fn serve(socket: &mut Socket, request_seq: u32) {
    if socket.weight == 0 && follows_threads() && is_kept(request_seq) {
        socket.keep_for_parent();
    }
}

#[inline(always)]
pub fn is_kept(request_seq: u32) -> bool {
    // SAFETY: the slot is aligned, and always read and written whole.
    unsafe { ptr::read_volatile(slot(request_seq)) == request_seq }
}

/// Tells of a recorded call's parent, unless that is on the same connection as the last call's.
#[inline(always)]
pub fn report(socket: &mut Socket, now: u64) {
    let (parent, has_shared_thread) = (socket.parent, socket.has_shared_thread);
    if parent == socket.reported_parent {
        return;
    }
    let is_sent = emit::event(socket, kind::CALL, now, |call: &mut Call, header| {
        (call.header, call.parent) = (header, parent);
        call.has_shared_thread = has_shared_thread.into();
    });
    if is_sent {
        socket.reported_parent = parent;
    }
}
