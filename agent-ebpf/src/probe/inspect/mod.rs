//! `--inspect`: the only programs that read payload. Without that option they are not loaded.
//!
//! They run after the packet hooks, follow each direction from header to header, and send the
//! agent those bytes and how many lie between. `docs/inspecting.md` lists what is read.

mod cursor;
mod first_segment;
mod http1;
mod segment;
mod walk;

use aya_ebpf::{EbpfContext, macros::cgroup_skb, programs::SkBuffContext};
use narrows_agent_ebpf::{
    control::Loss,
    events::tcp_state,
    framing::{FRAME_HEADER_LEN, MOST_RECORDS, PREFACE_LEN, STATUS_LEN, Start, level},
    layout::Field,
};

use self::{
    cursor::{Cursor, Cursors, is_before, mode, protocol},
    segment::Segment,
};
use crate::{
    control, emit,
    headers::{self, Headers, TcpHeader},
    kernel::{Object, now_ns},
    meter,
    packets::PASS,
    socket::Socket,
};

/// A connection is let be after this many segments of no known protocol: if its start was seen, and if not.
const MOST_TRIES: [u16; 2] = [16, 1_024];

#[cgroup_skb(ingress)]
pub fn narrows_inspect_ingress(packet: SkBuffContext) -> i32 {
    meter::run_light(
        #[inline(always)]
        || inspect(&packet, false),
    );
    PASS
}

#[cgroup_skb(egress)]
pub fn narrows_inspect_egress(packet: SkBuffContext) -> i32 {
    meter::run_light(
        #[inline(always)]
        || inspect(&packet, true),
    );
    PASS
}

#[inline(always)]
fn inspect(packet: &SkBuffContext, outgoing: bool) -> Option<()> {
    let headers = headers::parse(packet)?;
    let has_data = headers.payload_len != 0;
    if !(has_data || outgoing)
        || headers.is_wrapped()
        || headers.tcp.flags & (TcpHeader::SYN | TcpHeader::RST) != 0
    {
        return None;
    }
    let tcp = Object::tcp_of(packet)?;
    if !outgoing && tcp.bits(Field::State) == tcp_state::LISTEN {
        return inspect_at_listener(packet, &headers);
    }
    // A bare ACK matters only to claim a first segment, when no more than the SYN has been delivered.
    if !has_data && tcp.get::<u32>(Field::Delivered) > 1 {
        return None;
    }
    let Some(cursors) = Cursors::of(tcp) else {
        emit::count(Loss::NoStorage);
        return None;
    };
    if cursors.protocol == protocol::OTHER || cursors.ways[usize::from(outgoing)].mode == mode::DONE
    {
        return None;
    }
    let socket = Socket::marked(tcp).filter(|socket| socket.tracked)?;
    let now = now_ns();
    if socket.is_server && !cursors.have_begun() {
        first_segment::claim(socket, cursors, (tcp, Object::new(packet.as_ptr())), now);
    }
    if !has_data {
        return None;
    }
    let seq = headers.tcp.seq();
    let end = seq.wrapping_add(headers.payload_len);
    if !outgoing && first_segment::is_overtaken_by(socket, cursors, tcp, seq) {
        emit::introduce_at(socket, tcp, Object::new(packet.as_ptr()), now);
        let mut segment = Segment::new(packet, &headers, false, (socket, cursors), now);
        segment.send_start(tcp.get(Field::RcvNxt));
        walk::copy(&mut segment, end);
        return Some(());
    }
    let cursor = &mut cursors.ways[usize::from(outgoing)];
    if !cursor.has_begun {
        cursor.begin(seq);
    }
    let taken = if outgoing {
        cursor.highest
    } else {
        tcp.get(Field::RcvNxt)
    };
    // Before `accept`, data that came with the handshake is counted as taken.
    if !is_before(taken, end) && !is_before(cursor.highest, end) {
        return None;
    }
    // Once no hole is left, it must keep up with numbers that wrap.
    if is_before(cursor.copied_until, taken) {
        cursor.copied_until = taken;
    }
    emit::introduce_at(socket, tcp, Object::new(packet.as_ptr()), now);
    read(&mut Segment::new(
        packet,
        &headers,
        outgoing,
        (socket, cursors),
        now,
    ));
    Some(())
}

#[inline(always)]
fn inspect_at_listener(packet: &SkBuffContext, headers: &Headers) -> Option<()> {
    let now = now_ns();
    let (socket, cursors) = first_segment::stand_in(&headers.tcp, now)?;
    cursors.ways[0].begin(headers.tcp.seq());
    read(&mut Segment::new(
        packet,
        headers,
        false,
        (socket, cursors),
        now,
    ));
    first_segment::leave(&headers.tcp);
    Some(())
}

#[inline(never)]
fn read(segment: &mut Segment<'_>) {
    let (first, end, is_from_client) = (segment.first, segment.end, segment.is_from_client());
    let cursor = segment.cursor();
    let highest = cursor.highest;
    if !is_before(highest, end) {
        return fill_hole(segment);
    }
    cursor.highest = end;
    if cursor.mode == mode::WALKING && is_before(highest, first) {
        cursor.copied_until = first;
        if !cursor.can_skip(highest, first) {
            cursor.mode = mode::COPYING;
        }
    }
    let is_walking = cursor.mode == mode::WALKING;
    if is_walking && is_before(first, highest) {
        // The start is a repeat, or fills a hole.
        match is_before(first, cursor.copied_until) {
            true => walk::copy(segment, highest),
            false => segment.seq = highest,
        }
    } else if !is_walking && segment.cursors.protocol != protocol::PIPELINE {
        let mut start = Start::default();
        segment.peek(&mut start);
        if !recognise(segment, &start, is_from_client) {
            return;
        }
    }
    let mode = segment.cursor().mode;
    match mode {
        mode::WALKING => walk::headers(segment),
        _ if segment.cursors.protocol == protocol::TLS => segment.cursor().mode = mode::SEEKING,
        _ => {
            segment.cursor().copied_until = end;
            walk::copy(segment, end);
        }
    }
}

/// A late segment is read whole if it may fill a hole. Any other is a repeat.
#[inline(always)]
fn fill_hole(segment: &mut Segment<'_>) {
    let (first, end) = (segment.first, segment.end);
    let is_copied = is_before(first, segment.cursor().copied_until);
    match segment.cursors.protocol {
        protocol::HTTP2 | protocol::PIPELINE if is_copied => walk::copy(segment, end),
        protocol::TLS => segment.send(0, end.wrapping_sub(first)),
        _ => {}
    }
}

/// Looks for a header at the start of a segment. Says whether more of the segment is to be read.
#[inline(always)]
fn recognise(segment: &mut Segment<'_>, start: &Start, is_from_client: bool) -> bool {
    let (first, len) = (segment.first, segment.end.wrapping_sub(segment.first));
    let (known, is_midstream) = (segment.cursors.protocol, segment.socket.midstream);
    let is_open = !segment.socket.has_calls && known != protocol::TLS;
    let may_be_frame =
        known == protocol::HTTP2 || (is_open && is_midstream && known == protocol::UNKNOWN);
    // Only a hello can end HTTP/1, whose bodies may look like anything.
    let may_be_record = !segment.socket.has_calls
        && (known != protocol::HTTP1 || (is_from_client && start.is_handshake()));
    let found = if is_open && is_from_client && start.is_preface() {
        segment.cursor().walk_from(first, PREFACE_LEN);
        segment.socket.note_calls();
        protocol::HTTP2
    } else if len >= 9
        && ((may_be_frame && start.is_likely_frame() && may_stop_copying(segment, start))
            || (is_open && !is_from_client && start.is_first_settings()))
    {
        segment.cursor().walk_from(first, 0);
        protocol::HTTP2
    } else if is_from_client && known == protocol::HTTP2 && start.is_preface() {
        segment.cursor().walk_from(first, PREFACE_LEN);
        protocol::HTTP2
    } else if may_be_record && start.is_record() && segment.cursor().headers < MOST_RECORDS {
        segment.cursor().walk_from(first, 0);
        protocol::TLS
    } else if is_open && control::inspects() == level::NAMES && is_from_client && start.is_request()
    {
        segment.cursors.protocol = protocol::HTTP1;
        return http1::read_request(segment, start.has_path(), start.has_no_body());
    } else {
        if known == protocol::HTTP1 && !is_from_client && start.is_response() {
            let read = len.min(STATUS_LEN);
            segment.send(read, len - read);
        } else if known == protocol::UNKNOWN {
            give_up_in_time(segment, is_midstream);
        }
        return segment.cursor().mode == mode::COPYING;
    };
    segment.cursors.protocol = found;
    true
}

/// A wrong guess at a frame would lose bytes that the agent needs, so any next header must look like one too.
#[inline(never)]
fn may_stop_copying(segment: &mut Segment<'_>, start: &Start) -> bool {
    let distance = FRAME_HEADER_LEN + start.frame_len();
    if segment.cursor().mode != mode::COPYING || segment.left() < distance + FRAME_HEADER_LEN {
        return true;
    }
    let mut next = Start::default();
    segment.peek_ahead(distance, &mut next);
    next.is_likely_frame()
}

#[inline(always)]
fn give_up_in_time(segment: &mut Segment<'_>, is_midstream: bool) {
    // The agent need not guess from sizes whether this was a hello.
    if segment.cursors.tries == 0 && !is_midstream {
        segment.send_other();
    }
    segment.cursors.tries += 1;
    if segment.cursors.tries
        >= if is_midstream {
            MOST_TRIES[1]
        } else {
            MOST_TRIES[0]
        }
    {
        segment.cursors.protocol = protocol::OTHER;
    }
}

impl Cursor {
    #[inline(always)]
    fn begin(&mut self, seq: u32) {
        (self.has_begun, self.highest, self.copied_until) = (true, seq, seq);
    }

    /// A header lies `after` bytes into the segment that starts here. Those bytes are read too.
    #[inline(always)]
    fn walk_from(&mut self, seq: u32, after: u32) {
        (self.mode, self.have) = (mode::WALKING, 0);
        if !is_before(seq, self.copied_until) {
            self.copied_until = seq;
        }
        self.header_at = seq.wrapping_add(after);
        self.wanted_until = self.header_at;
    }
}
