//! The packet hooks' fast path. It reads neither the socket's storage nor, for a server's data, the socket.
//!
//! With tiers these two programs are attached, and jump to those of [`packets`](crate::packets) with what they cannot take.
//! They run with cold caches, so their cost is the lines and pages that they touch, of code too. Each is one function.

use core::hint::black_box;

use aya_ebpf::{
    EbpfContext,
    btf_maps::{PerCpuArray, ProgramArray},
    macros::{btf_map, cgroup_skb},
    programs::SkBuffContext,
};
use narrows_agent_ebpf::{
    control::{TIME_ONE_RUN_IN, Work, is_sampled},
    fast::{COUNTERS, Counts, FAST_CHOICES, FastTurn, QUIET_NS, ack, entry_index, form},
    layout::Field,
};

use crate::{
    control,
    headers::{self, Headers, TcpHeader},
    kernel::{Object, now_ns},
    light::LONGEST_ALERT,
    links, meter, open_turns,
    packets::PASS,
};

/// The slow path adds up longer times and lengths, in wider numbers.
const LONGEST_NS: u64 = 1 << 31;
const MOST_BYTES: u32 = 1 << 30;

/// Two for each counter, which the agent reads in turn.
#[btf_map]
static COUNTS: PerCpuArray<Counts, { 2 * COUNTERS }> = PerCpuArray::new();

/// One for each direction, since a table's programs must all have one type of attachment.
#[btf_map]
static SLOW_INGRESS: ProgramArray<1> = ProgramArray::new();
#[btf_map]
static SLOW_EGRESS: ProgramArray<1> = ProgramArray::new();

#[cgroup_skb(ingress)]
pub fn narrows_fast_ingress(packet: SkBuffContext) -> i32 {
    run(&packet, false, &SLOW_INGRESS)
}

#[cgroup_skb(egress)]
pub fn narrows_fast_egress(packet: SkBuffContext) -> i32 {
    run(&packet, true, &SLOW_EGRESS)
}

#[inline(always)]
fn run(packet: &SkBuffContext, outgoing: bool, slow_path: &ProgramArray<1>) -> i32 {
    if take(packet, outgoing).is_none() {
        // SAFETY: nothing is left to drop.
        unsafe { slow_path.tail_call(packet, 0) };
    }
    PASS
}

/// `None` leaves the packet to the slow path.
#[inline(always)]
fn take(packet: &SkBuffContext, outgoing: bool) -> Option<()> {
    let Headers {
        tcp: header,
        payload_len,
        ..
    } = headers::plain(packet)?;
    // The meter's own count of runs would be one more cache miss.
    let is_timed = is_sampled(
        header.seq() ^ header.ack().rotate_left(16),
        TIME_ONE_RUN_IN as u32,
    );
    // Otherwise the compiler gives timed runs a copy of the code, which is colder and so slower.
    let started = black_box(if is_timed { now_ns() } else { 0 });
    let work = follow(packet, &header, payload_len, outgoing);
    meter::finish(work.unwrap_or(Work::Light), started);
    work.map(drop)
}

#[inline(always)]
fn follow(
    packet: &SkBuffContext,
    header: &TcpHeader,
    payload_len: u32,
    outgoing: bool,
) -> Option<Work> {
    let cookie = Object::new(packet.as_ptr()).cookie();
    let now = match payload_len {
        0 => 0,
        _ if outgoing => departure_ns(packet),
        _ => {
            prefetch(cookie);
            now_ns()
        }
    };
    let turn = find(cookie)?;
    if header.flags & (TcpHeader::SYN | TcpHeader::FIN | TcpHeader::RST) != 0 {
        return None;
    }
    let toward_server = outgoing != (turn.is_server != 0);
    if turn.weight == 0 && turn.counter != 0 && rests(turn, header, toward_server, now) {
        return Some(Work::Resting);
    }
    // A quiet service never rests, however many packets it has.
    let work = if turn.counter == 0 {
        Work::Light
    } else {
        Work::Counting
    };
    if payload_len == 0 {
        let is_of_all =
            header.ack() == turn.response[1] && turn.is_answered != 0 && turn.acked == 0;
        return match toward_server && !outgoing && is_of_all {
            true => note_ack(packet, turn).map(|()| work),
            false => Some(work),
        };
    }
    let age = now.wrapping_sub(turn.base_ns).max(1);
    let (own, other) = match toward_server {
        true => (turn.request, turn.response),
        false => (turn.response, turn.request),
    };
    let end = own[1].wrapping_add(payload_len);
    if (header.seq(), header.ack()) != (own[1], other[1])
        || age > LONGEST_NS
        || end.wrapping_sub(own[0]) > MOST_BYTES
    {
        return None;
    }
    if !toward_server {
        if turn.answered == 0 {
            turn.answered = age as u32;
        }
        (turn.response[1], turn.moved, turn.acked, turn.is_answered) = (end, age as u32, 0, 1);
        return Some(work);
    }
    if turn.is_answered != 0 {
        next_turn(packet, turn, u16::from_be(header.destination), now)?;
    } else if payload_len > LONGEST_ALERT {
        turn.asked = age as u32;
    }
    turn.request[1] = end;
    Some(work)
}

/// Another core last wrote the entry. Reading the clock waits for earlier loads but not for a store, so this overlaps the two.
#[inline(always)]
fn prefetch(cookie: u64) {
    if control::current().is_some_and(|control| !control.may_rest())
        && let Some(turn) = open_turns::fast_turn(entry_index(cookie, 0))
    {
        // SAFETY: a reference is valid to write.
        unsafe { core::ptr::write_volatile(&mut turn.scratch, 0) };
    }
}

/// TCP has just read the clock, and stamped the segment with when it may leave: now, unless it is paced.
#[inline(always)]
fn departure_ns(packet: &SkBuffContext) -> u64 {
    // SAFETY: the context is valid while the program runs.
    unsafe { (*packet.skb.skb).tstamp }
}

/// Between windows, a busy service's connection is not followed. Its entry is then only read, and so stays in every core's cache.
/// The next segment that is followed is out of step, and the slow path takes up from the socket.
#[inline(always)]
fn rests(turn: &FastTurn, header: &TcpHeader, toward_server: bool, now: u64) -> bool {
    control::current().is_some_and(|control| {
        let may_have_parent = control.has_tracepoints != 0
            && toward_server
            && (turn.is_server == 0 || links::is_kept(header.seq()));
        !control.light.holds(now) && !may_have_parent
    })
}

#[inline(always)]
fn find<'a>(cookie: u64) -> Option<&'a mut FastTurn> {
    for choice in 0..FAST_CHOICES {
        let turn = open_turns::fast_turn(entry_index(cookie, choice))?;
        if turn.tag == cookie as u32 {
            return (turn.is_active != 0 && turn.is_taken == 0).then_some(turn);
        }
    }
    None
}

#[inline(always)]
fn note_ack(packet: &SkBuffContext, turn: &mut FastTurn) -> Option<()> {
    let (tcp, age) = (Object::tcp_of(packet)?, now_ns().wrapping_sub(turn.base_ns));
    if age > LONGEST_NS {
        return None;
    }
    let is_lone = turn.response[1].wrapping_sub(tcp.get(Field::SndUna)) <= tcp.get(Field::MssCache);
    let is_of_all = tcp.get::<u32>(Field::WriteSeq) == turn.response[1];
    turn.ack = u8::from(is_lone) * ack::IS_LONE + u8::from(is_of_all) * ack::IS_OF_ALL_WRITTEN;
    turn.acked = age.max(1) as u32;
    Some(())
}

/// Counts the turn that a request has ended, and begins the next, unless either needs an event.
#[inline(always)]
fn next_turn(
    packet: &SkBuffContext,
    turn: &mut FastTurn,
    server_port: u16,
    now: u64,
) -> Option<()> {
    let (control, age) = (control::current()?, now.wrapping_sub(turn.base_ns));
    let is_due = FastTurn::coarse(now).wrapping_sub(turn.until) as i16 >= 0;
    if turn.form != form::IS_WHOLE | form::IS_PLAIN
        || turn.counter == 0
        || age >= QUIET_NS
        || is_due
    {
        return None;
    }
    if turn.is_server == 0 {
        // A call may have a parent, and a request may have been sent before the last answer was read.
        let tcp = Object::tcp_of(packet).filter(|_| control.has_tracepoints == 0)?;
        (tcp.get::<u32>(Field::RcvNxt) == tcp.get::<u32>(Field::CopiedSeq)).then_some(())?;
    } else if control.has_tracepoints != 0
        && (control::detail_weight(turn.request[1], server_port, now) != 0
            || links::is_kept(turn.request[1]))
    {
        return None;
    }
    if turn.weight != 0 {
        // SAFETY: the counts are this CPU's own.
        let counts =
            unsafe { &mut *COUNTS.get_ptr_mut(2 * u32::from(turn.counter) + control.half)? };
        let cell = black_box(turn.cell(age as u32, &counts.classes));
        let count = counts.cells.get_mut(cell)?;
        if *count < 0 {
            *count += 1;
            return None;
        }
        *count += i32::from(turn.weight);
    }
    turn.restart(now);
    (turn.number, turn.is_answered) = (turn.number.wrapping_add(1), 0);
    turn.weight = if control.light.holds(now) {
        control.light_weight
    } else {
        0
    };
    Some(())
}
