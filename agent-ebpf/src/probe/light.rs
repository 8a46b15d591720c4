//! The light tier: the times and sizes of every turn, from its segments alone, in one event.

use narrows_agent_ebpf::{
    events::{Timed, Turn, kind, occasion, seen},
    layout::Field,
};

use crate::{
    control, emit,
    headers::{Headers, TcpHeader},
    kernel::{Object, now_ns},
    socket::Socket,
    words,
};

/// A last segment of a request that is no longer than a TLS alert may be the client giving up.
pub const LONGEST_ALERT: u32 = 31;

/// Data that comes after this long is no longer the answer. The agent's assembler has the same limit.
const SILENCE_NS: u64 = 10_000_000_000;

/// A sender's probe may repeat a segment whose ACK is only delayed, which Linux does for 40 ms.
const LEAST_STALL_NS: u64 = 50_000_000;

/// A connection's turns are not counted in the kernel until this many have gone by with no overlap.
const PLAIN_AFTER: u8 = 64;

#[inline(always)]
pub fn open(socket: &mut Socket, starts: (u32, u32), now: u64) {
    let weight = control::light_weight(socket.is_busy, now);
    socket.light.open(starts, now, weight);
}

/// Whether data has moved that the packet hooks did not see.
#[inline(always)]
fn has_missed_data(socket: &Socket, tcp: Object) -> bool {
    socket.light.ends() != socket.stream_ends(tcp)
}

/// The packet hooks are back after a gap or a rest. A counted turn that moved meanwhile was reported as it stood when they left.
#[inline(never)]
pub fn resume(socket: &mut Socket, tcp: Object) {
    if !has_missed_data(socket, tcp) {
        return;
    }
    let starts = socket.stream_ends(tcp);
    socket.light.open(starts, 0, 0);
    socket.turn = socket.turn.wrapping_add(1);
    (socket.is_opening, socket.has_asked) = (false, true);
    // If the client spoke last, more from it is more of that request.
    let lead = tcp
        .get::<u32>(Field::LastReceived)
        .wrapping_sub(tcp.get(Field::LastSent)) as i32;
    let is_asking = if socket.is_server { lead > 0 } else { lead < 0 };
    socket.request_ack = starts.1.wrapping_sub(u32::from(!is_asking));
}

/// A request begins with this segment, and so the turn before it is over.
#[inline(always)]
pub fn next_request(
    socket: &mut Socket,
    (tcp, packet): (Object, Object),
    headers: &Headers,
    request_seq: u32,
    now: u64,
) {
    emit::introduce_at(socket, tcp, packet, now);
    let unseen = match socket.is_server {
        true => tcp
            .get::<u32>(Field::WriteSeq)
            .wrapping_sub(headers.tcp.ack()),
        false => backlog(socket, tcp),
    };
    // Two ends that close at once each leave the other's alert behind, and a FIN counts as a byte.
    let slack = if headers.payload_len > LONGEST_ALERT {
        0
    } else {
        LONGEST_ALERT + 1
    };
    let overlap = if unseen > slack { seen::OVERLAP } else { 0 };
    let turn = &mut socket.light;
    turn.seen |= overlap;
    socket.turns_until_plain = match turn.seen & seen::OVERLAP {
        0 => socket.turns_until_plain.saturating_sub(1),
        _ => PLAIN_AFTER,
    };
    if turn.request_bytes | turn.response_bytes != 0 && turn.seen & seen::REPORTED == 0 {
        report(
            socket,
            tcp,
            now,
            (occasion::NEXT_REQUEST, headers.payload_len),
        );
    }
    let response_seq = socket.light.ends().1;
    open(socket, (request_seq, response_seq), now);
    set_first_len(&mut socket.light, headers.payload_len);
    socket.light.seen |= overlap;
}

#[inline(always)]
fn set_first_len(turn: &mut Turn, len: u32) {
    turn.first_len = len.min(u16::MAX.into()) as u16;
}

/// Bytes of the request, new or sent again, up to `end_seq`.
#[inline(always)]
pub fn request(turn: &mut Turn, end_seq: u32, now: u64) {
    let new = end_seq.wrapping_sub(turn.ends().0);
    if new as i32 > 0 {
        turn.request_bytes += u64::from(new);
        turn.seen &= !seen::REPORTED;
        if new > LONGEST_ALERT {
            turn.asked_ns = now;
        }
    } else if turn.moved_ns == 0 {
        note_repeat(turn, now.saturating_sub(turn.asked_ns));
        turn.asked_ns = now;
    }
}

#[inline(always)]
fn note_repeat(turn: &mut Turn, silence_ns: u64) {
    turn.repeats = turn.repeats.saturating_add(1);
    if silence_ns > LEAST_STALL_NS {
        turn.stalled_us = turn.stalled_us.wrapping_add((silence_ns / 1_000) as u32);
    }
}

/// Data came in, for a message that had got to `end`.
#[inline(always)]
pub fn arrival(turn: &mut Turn, tcp: Object, headers: &Headers, end: u32) {
    let (gap, mss) = (
        headers.tcp.seq().wrapping_sub(end),
        tcp.get::<u32>(Field::MssCache),
    );
    if gap as i32 > 0 && turn.seen & seen::HOLE == 0 {
        turn.seen |= seen::HOLE;
        if gap >= mss && tcp.get::<u64>(Field::BytesReceived) < mss.into() {
            turn.seen |= seen::ONLY_SMALL_CAME;
        }
    }
    if headers.payload_len >= mss {
        turn.seen &= !seen::ONLY_SMALL_CAME;
    }
}

/// A segment left. TCP sends one at once when a hole has been filled (RFC 5681, 4.2).
#[inline(always)]
pub fn departure(socket: &mut Socket, header: &TcpHeader) {
    let (request, response) = socket.light.ends();
    let incoming = if socket.is_server { request } else { response };
    if header.flags & TcpHeader::ACK != 0 && header.ack().wrapping_sub(incoming) as i32 >= 0 {
        socket.light.seen &= !(seen::HOLE | seen::ONLY_SMALL_CAME);
    }
}

/// Bytes of the response, new or sent again.
#[inline(always)]
pub fn response(socket: &mut Socket, headers: &Headers, now: u64) {
    let (turn, end_seq) = (
        &mut socket.light,
        headers.tcp.seq().wrapping_add(headers.payload_len),
    );
    let taken = headers.tcp.ack().wrapping_sub(turn.ends().0) as i32;
    if taken < 0 && !socket.is_server {
        turn.seen |= seen::OVERLAP;
    } else if taken > 1 && !socket.has_asked {
        // The request came with the handshake, and so to the listener.
        turn.request_bytes = taken as u64;
        set_first_len(turn, taken as u32);
        socket.has_asked = true;
    }
    let starts = turn.ends();
    let new = end_seq.wrapping_sub(starts.1) as i32;
    if turn.seen & seen::REPORTED != 0 {
        if new <= 0 {
            return;
        }
        if now > turn.moved_ns + SILENCE_NS {
            turn.open(starts, now, control::light_weight(socket.is_busy, now));
            turn.seen |= seen::AFTER_SILENCE;
        }
    }
    if new > 0 {
        turn.response_bytes += new as u64;
    } else if turn.moved_ns != 0 {
        note_repeat(turn, now.saturating_sub(turn.moved_ns));
    }
    if turn.answered_ns == 0 {
        turn.answered_ns = now;
    }
    (turn.moved_ns, turn.acked_ns) = (now, 0);
    turn.seen &= !(seen::REPORTED | seen::LONE_ACK | seen::ACK_ON_END);
}

/// A segment with no data reached a server.
#[inline(always)]
pub fn ack(turn: &mut Turn, tcp: Object, header: &TcpHeader) {
    let ack = header.ack();
    if turn.acked_ns == 0 && turn.moved_ns != 0 && ack.wrapping_sub(turn.ends().1) as i32 >= 0 {
        turn.acked_ns = now_ns();
        if ack.wrapping_sub(tcp.get(Field::SndUna)) <= tcp.get(Field::MssCache) {
            turn.seen |= seen::LONE_ACK;
        }
        if header.ends_stream() {
            turn.seen |= seen::ACK_ON_END;
        }
    }
}

/// A FIN or a RST.
#[inline(never)]
pub fn ending(turn: &mut Turn, flags: u8, is_from_client: bool) {
    if turn.ended_ns == 0 {
        turn.ended_ns = now_ns();
        turn.seen |= if is_from_client {
            seen::CLIENT_ENDED_FIRST
        } else {
            0
        };
    }
    if flags & TcpHeader::RST != 0 && turn.seen & (seen::CLIENT_RESET | seen::SERVER_RESET) == 0 {
        turn.seen |= if is_from_client {
            seen::CLIENT_RESET
        } else {
            seen::SERVER_RESET
        };
    }
}

/// The handshake, which began at `syn_ns`, is over. A greeting is waited for from here.
#[inline(always)]
pub fn established(socket: &mut Socket, tcp: Object, syn_ns: u64, now: u64) {
    let mut starts = socket.stream_ends(tcp);
    // A client's own stream may not have moved past its SYN yet.
    starts.0 = socket.light.request_seq;
    open(socket, starts, now);
    if syn_ns != 0 {
        socket.light.connect_us = (now.saturating_sub(syn_ns) / 1_000) as u32;
    }
}

/// Whether the turn has anything that the agent has yet to hear of.
#[inline(always)]
pub fn has_news(turn: &Turn) -> bool {
    let has_begun =
        turn.request_bytes | turn.response_bytes != 0 || turn.seen & seen::CONNECTING != 0;
    has_begun && turn.seen & seen::REPORTED == 0
}

#[inline(always)]
pub fn backlog(socket: &Socket, tcp: Object) -> u32 {
    match socket.is_server {
        true => tcp
            .get::<u32>(Field::WriteSeq)
            .wrapping_sub(tcp.get(Field::SndNxt)),
        false => tcp
            .get::<u32>(Field::RcvNxt)
            .wrapping_sub(tcp.get(Field::CopiedSeq)),
    }
}

/// A turn that is not counted still tells which of a connection's first turns are set-up.
#[inline(always)]
pub fn is_wanted(socket: &Socket) -> bool {
    socket.light.weight != 0 || socket.is_opening
}

#[inline(never)]
pub fn report(socket: &mut Socket, tcp: Object, now: u64, occasion: (u8, u32)) -> bool {
    if !is_wanted(socket) {
        return true;
    }
    let source = &raw const *socket;
    emit::event(socket, kind::TIMED, now, |timed: &mut Timed, header| {
        timed.header = header;
        // SAFETY: nothing writes to the socket while the event is filled.
        fill(timed, unsafe { &*source }, tcp, occasion);
    })
}

/// Sets all but the header. The occasion comes with the length of the next request's first segment.
#[inline(always)]
pub fn fill(timed: &mut Timed, socket: &Socket, tcp: Object, (occasion, next_len): (u8, u32)) {
    type Words = [u64; size_of::<Turn>() / 8];
    words::copy::<u64, _>(
        bytemuck::cast_ref::<_, Words>(&socket.light),
        bytemuck::cast_mut(&mut timed.turn),
    );
    (timed.next_len, timed.backlog) = (next_len, backlog(socket, tcp));
    timed.rtt_min_us = tcp.get(Field::RttMin);
    (timed.server_port, timed.occasion, timed.was_cut) =
        (socket.server_port(tcp), occasion, socket.was_cut.into());
}
