//! A copy of each turn in progress, in arrays that the agent maps and sweeps. That is how it learns
//! of the turns that no packet ends: those that are stuck, and the last on each idle connection.
//!
//! An entry belongs to the socket whose cookie it has, until the agent has taken its turn and another socket wants it.
//! A turn that finds no entry is still reported at the next request or the close.

use aya_ebpf::{bindings::BPF_F_MMAPABLE, btf_maps::Array, macros::btf_map};
use narrows_agent_ebpf::{
    control::DESCRIBE_EVERY_NS,
    events::{Header, Timed, kind, occasion, seen},
    fast::{CHOICES, FastTurn, MAX_OPEN_TURNS, QUIET_NS, entry_index, form},
    layout::Field,
};

use crate::{
    kernel::{Object, now_ns},
    light,
    socket::Socket,
};

/// The fast path gets through fewer turns than this before it hands back.
const MOST_FAST_TURNS: u32 = 1 << 22;

#[btf_map]
static OPEN_TURNS: Array<Timed, MAX_OPEN_TURNS, { BPF_F_MMAPABLE as usize }> = Array::new();

/// While it is active, it holds what has happened since the entry of `OPEN_TURNS` was written.
#[btf_map]
static FAST_TURNS: Array<FastTurn, MAX_OPEN_TURNS, { BPF_F_MMAPABLE as usize }> = Array::new();

#[inline(always)]
pub fn fast_turn<'a>(index: u32) -> Option<&'a mut FastTurn> {
    // SAFETY: entries are plain integers, and each field is written whole.
    FAST_TURNS
        .get_ptr_mut(index)
        .map(|turn| unsafe { &mut *turn })
}

#[inline(always)]
fn entry<'a>(index: u32) -> Option<(&'a mut Timed, &'a mut FastTurn)> {
    // SAFETY: as above. Two sockets that take one entry at once spoil one copy, which the next packet mends.
    Some((
        unsafe { &mut *OPEN_TURNS.get_ptr_mut(index)? },
        fast_turn(index)?,
    ))
}

/// Takes the turn back from the fast path, and notes whether the agent has found it at rest.
/// Says whether segments may be unaccounted for: the fast path has rested, or what it saw is lost with the entry.
#[inline(never)]
pub fn take_back(socket: &mut Socket) -> bool {
    let Some(fast) = fast_turn(socket.entry.into()) else {
        return false;
    };
    let is_own = fast.tag == socket.cookie as u32;
    let was_fast = core::mem::take(&mut socket.is_fast);
    socket.is_busy = is_own && fast.counter != 0;
    let may_have_gap = was_fast && (!is_own || fast.weight == 0);
    if is_own && was_fast {
        fast.is_active = 0;
        if fast.number != socket.turn {
            (socket.request_ack, socket.was_cut) = (fast.response[0], false);
        }
        fast.apply(&mut socket.light, &mut socket.turn);
    }
    if is_own && fast.is_taken == 0 {
        return may_have_gap;
    }
    socket.has_entry = is_own;
    if socket.light.moved_ns != 0 && now_ns() > socket.light.moved_ns + QUIET_NS {
        socket.light.seen |= seen::REPORTED;
    }
    if was_fast && !is_own {
        socket.turn = socket.turn.wrapping_add(MOST_FAST_TURNS);
    }
    may_have_gap
}

#[inline(never)]
pub fn remove(socket: &mut Socket) {
    if core::mem::take(&mut socket.has_entry)
        && let Some((copy, _)) = entry(socket.entry.into())
        && copy.header.socket == socket.cookie
    {
        copy.header.socket = 0;
    }
}

#[inline(never)]
fn claim(socket: &mut Socket) {
    for choice in 0..CHOICES {
        let index = entry_index(socket.cookie, choice);
        let Some((copy, fast)) = entry(index) else {
            return;
        };
        if copy.header.socket == 0 || fast.is_taken != 0 {
            if fast.tag != socket.cookie as u32 {
                (fast.is_active, fast.counter, fast.tag) = (0, 0, socket.cookie as u32);
            }
            (socket.entry, socket.has_entry) = (index as u16, true);
            return;
        }
    }
}

/// `acked` is how far the server's stream has been acknowledged, with the segment in hand. `now` is zero if that has no data.
#[inline(never)]
pub fn update(socket: &mut Socket, tcp: Object, acked: u32, now: u64) {
    if !socket.has_entry {
        claim(socket);
    }
    let Some((copy, fast)) = entry(socket.entry.into()).filter(|_| socket.has_entry) else {
        return;
    };
    // A FIN counts as a byte.
    let unacked = tcp.get::<u32>(Field::WriteSeq).wrapping_sub(acked);
    let progress = match socket.light.moved_ns {
        0 => occasion::IN_PROGRESS,
        _ if !socket.is_server && socket.light.seen & seen::HOLE != 0 => occasion::IN_PROGRESS,
        _ if !socket.is_server || unacked <= 1 => occasion::ANSWERED,
        _ if unacked <= 2 * tcp.get::<u32>(Field::MssCache) => occasion::ALL_BUT_ACKED,
        _ => occasion::IN_PROGRESS,
    };
    copy.header = Header {
        time_ns: socket.light.began_ns,
        socket: socket.cookie,
        turn: socket.turn,
        weight: socket.weight,
        kind: kind::TIMED,
        follows_loss: 0,
    };
    light::fill(copy, socket, tcp, (progress, 0));
    fast.is_taken = 0;
    let is_steady = socket.has_asked
        && !socket.is_opening
        && socket.owner_pid != 0
        && socket.encrypted_mss == 0;
    let is_plain = socket.light.seen & !seen::LONE_ACK == 0 && socket.light.ended_ns == 0;
    if now != 0 && socket.weight == 0 && is_steady && is_plain {
        hand_over(socket, fast, copy.rtt_min_us, now);
    }
}

#[inline(always)]
fn hand_over(socket: &mut Socket, fast: &mut FastTurn, rtt_min_us: u32, now: u64) {
    let turn = &socket.light;
    (fast.request[1], fast.response[1]) = turn.ends();
    fast.restart(now);
    let is_whole = turn.began_ns == now && turn.response_bytes == 0;
    if is_whole {
        fast.request[0] = turn.request_seq;
    }
    fast.is_answered = u8::from(socket.request_ack != fast.response[1]);
    (fast.number, fast.weight) = (socket.turn, turn.weight);
    fast.rtt_min_ns = rtt_min_us.min(1_000_000) * 1_000;
    fast.until = FastTurn::coarse(socket.described_ns + DESCRIBE_EVERY_NS).wrapping_add(1);
    let is_plain = socket.turns_until_plain == 0 && !socket.has_calls;
    fast.form = u8::from(is_whole) * form::IS_WHOLE + u8::from(is_plain) * form::IS_PLAIN;
    fast.is_server = socket.is_server.into();
    socket.is_fast = true;
    // SAFETY: a reference is valid to write. This write must come last.
    unsafe { core::ptr::write_volatile(&mut fast.is_active, 1) };
}
