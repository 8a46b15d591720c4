//! Segments in and out, in every TCP state. These hooks mark the sockets of
//! the watched cgroup, and decide which turns are sampled.

use aya_ebpf::{
    EbpfContext, helpers::bpf_skb_load_bytes, macros::cgroup_skb, programs::SkBuffContext,
};
use narrows_agent_ebpf::{
    control::Loss,
    events::{Packet, kind, tcp_state},
    layout::Field,
};

use crate::{
    control::{self, follows_threads, has_tiers, has_tracepoints, sees_writes},
    emit, encrypted,
    headers::{self, Headers, TcpHeader},
    kernel::{Object, now_ns},
    light, links, listener, meter, open_turns,
    quiet::{Reason, Slot},
    serving,
    socket::{Origin, Socket},
};

/// The only verdict that these hooks give.
pub const PASS: i32 = 1;

#[cgroup_skb(ingress)]
pub fn narrows_ingress(packet: SkBuffContext) -> i32 {
    meter::run(
        #[inline(always)]
        || observe(&packet, kind::INGRESS),
    );
    PASS
}

#[cgroup_skb(egress)]
pub fn narrows_egress(packet: SkBuffContext) -> i32 {
    meter::run(
        #[inline(always)]
        || observe(&packet, kind::EGRESS),
    );
    PASS
}

/// Gives `Some` if the segment is of a detailed turn.
#[inline(always)]
fn observe(packet: &SkBuffContext, direction: u8) -> Option<()> {
    let tcp = Object::tcp_of(packet)?;
    let outgoing = direction == kind::EGRESS;

    // A SYN is a new connection's, whose addresses and ports an old one had.
    let unsampled = !has_tiers()
        && Slot::of(tcp).says(Reason::Unsampled)
        && tcp.bits(Field::State) != tcp_state::SYN_SENT;
    if unsampled && outgoing {
        return None;
    }
    let Some(mut headers) = headers::parse(packet) else {
        emit::count(Loss::Unparsed);
        Socket::marked(tcp)?.lost_event = true;
        return None;
    };
    if unsampled && headers.payload_len == 0 {
        return None;
    }
    let Some(socket) = Socket::mark(tcp) else {
        emit::count(Loss::NoStorage);
        return None;
    };
    if !socket.tracked {
        meet(packet, &headers, tcp, socket)?;
    } else if has_tiers() {
        socket.catch_up(tcp);
    }
    if headers.is_wrapped() {
        // A tunnel may bring a segment by a second time.
        if socket.sends_plainly || !outgoing {
            return None;
        }
        socket.encrypted_mss = tcp.get::<u32>(Field::MssCache) as u16;
        headers = encrypted::headers(packet.len(), headers.traffic_class, tcp, socket);
    } else if outgoing && !socket.sends_plainly {
        socket.sends_plainly = true;
    }

    let toward_server = outgoing != socket.is_server;
    let was_sampled = socket.weight != 0;
    let end_seq = headers.tcp.seq().wrapping_add(headers.payload_len);
    let has_data = headers.payload_len != 0 && headers.tcp.flags & TcpHeader::SYN == 0;
    let timed_at = if has_tiers() && has_data { now_ns() } else { 0 };
    if toward_server && has_data {
        take_request(packet, &headers, outgoing, tcp, socket, timed_at);
    }
    if has_tiers() {
        time(packet, &headers, outgoing, tcp, socket, timed_at);
    }
    if !(was_sampled || (toward_server && has_tracepoints())) {
        return None;
    }
    let slot = Slot::of(tcp);
    if socket.weight == 0 && socket.is_server && !outgoing {
        slot.silence(Reason::Unsampled);
    } else {
        slot.wake();
    }
    if socket.weight == 0 && !was_sampled {
        if has_data && socket.wrote_ns != 0 {
            socket.wrote_ns = 0;
        }
        return None;
    }
    if !was_sampled {
        // The qdisc hook has not been following this socket.
        socket.sent_seq = tcp.get(Field::SndNxt);
        socket.wire_seq = socket.sent_seq;
    }

    let now = if timed_at == 0 { now_ns() } else { timed_at };
    emit::introduce_at(socket, tcp, Object::new(packet.as_ptr()), now);
    if has_data && socket.is_server {
        match outgoing {
            // Where the kernel has no hook for writes, a segment stands for one.
            true if !sees_writes() => serving::wrote(socket, now),
            true => {}
            false => socket.arrived_ns = now,
        }
    }
    links::report(socket, now);
    report(packet, &headers, direction, tcp, socket, now);
    if outgoing && has_data {
        socket.sent_ns = now;
        if (end_seq.wrapping_sub(socket.sent_seq) as i32) > 0 {
            socket.sent_seq = end_seq;
        }
        socket.skip_missed_exits(tcp.get(Field::SndUna));
    }
    Some(())
}

/// Data on its way to the server may begin a turn.
#[inline(always)]
fn take_request(
    packet: &SkBuffContext,
    headers: &Headers,
    outgoing: bool,
    tcp: Object,
    socket: &mut Socket,
    now: u64,
) {
    let next: u32 = tcp.get(if outgoing {
        Field::SndNxt
    } else {
        Field::RcvNxt
    });
    let (end_seq, ack) = (
        headers.tcp.seq().wrapping_add(headers.payload_len),
        headers.tcp.ack(),
    );
    if end_seq.wrapping_sub(next) as i32 <= 0 {
        // A keep-alive may repeat the last byte.
        if has_tiers() && outgoing && headers.payload_len > 1 {
            light::request(&mut socket.light, end_seq, now);
        }
        return;
    }
    if socket.is_new_request(ack) {
        if has_tiers() {
            light::next_request(
                socket,
                (tcp, Object::new(packet.as_ptr())),
                headers,
                next,
                now,
            );
        }
        let is_first = !socket.has_asked && !socket.midstream;
        socket.begin_request(tcp, (next, ack, headers.payload_len), now);
        match outgoing {
            true => links::call(socket, tcp, next, is_first),
            false => links::serve(socket, next),
        }
    }
    if has_tiers() {
        if !outgoing {
            let (end, _) = socket.light.ends();
            light::arrival(&mut socket.light, tcp, headers, end);
        }
        light::request(&mut socket.light, end_seq, now);
    }
    if outgoing && follows_threads() {
        socket.asked_ns = if has_tiers() { now } else { now_ns() };
    }
}

/// The rest of the light tier's work on a segment. `now` is zero if that has no data.
#[inline(always)]
fn time(
    packet: &SkBuffContext,
    headers: &Headers,
    outgoing: bool,
    tcp: Object,
    socket: &mut Socket,
    now: u64,
) {
    let (header, toward_server) = (&headers.tcp, outgoing != socket.is_server);
    if outgoing {
        light::departure(socket, header);
    } else if now != 0 && !toward_server {
        let (_, end) = socket.light.ends();
        light::arrival(&mut socket.light, tcp, headers, end);
    }
    if now != 0 && !toward_server {
        // A client that has these bytes already was not waiting for them.
        let end_seq = header.seq().wrapping_add(headers.payload_len);
        if outgoing || end_seq.wrapping_sub(tcp.get(Field::RcvNxt)) as i32 > 0 {
            light::response(socket, headers, now);
        }
    } else if now == 0 && toward_server && !outgoing && header.flags & TcpHeader::ACK != 0 {
        light::ack(&mut socket.light, tcp, header);
    }
    if header.ends_stream() {
        light::ending(&mut socket.light, header.flags, toward_server);
    }
    if !light::has_news(&socket.light) || !(light::is_wanted(socket) || socket.has_entry) {
        return open_turns::remove(socket);
    }
    if now != 0 {
        emit::introduce_at(socket, tcp, Object::new(packet.as_ptr()), now);
    }
    // With the lock held, the owner is sending. Otherwise a timer or an ACK is, on top of whatever was running.
    if outgoing && now != 0 && socket.owner_pid == 0 && tcp.get::<u32>(Field::LockOwned) != 0 {
        emit::owner(socket, now);
    }
    if socket.cookie != 0 {
        let acked = if outgoing {
            tcp.get(Field::SndUna)
        } else {
            header.ack()
        };
        open_turns::update(socket, tcp, acked, now);
    }
}

/// Starts to track a socket on its first packet, unless it is a listener or has ended.
#[inline(always)]
fn meet(packet: &SkBuffContext, headers: &Headers, tcp: Object, socket: &mut Socket) -> Option<()> {
    match tcp.bits(Field::State) {
        tcp_state::LISTEN => {
            socket.from_listener = true;
            listener::note(tcp, &headers.tcp);
            return None;
        }
        tcp_state::CLOSE => return None,
        tcp_state::SYN_RECV => socket.begin(tcp, Origin::Accepted),
        tcp_state::SYN_SENT => {
            socket.begin(tcp, Origin::Connected);
            // Only the first SYN is sent from inside `connect`, before `snd_nxt` moves.
            let inside_connect = tcp.get::<u32>(Field::SndNxt) == tcp.get::<u32>(Field::SndUna);
            if inside_connect {
                let request_seq = socket.sent_seq;
                links::call(socket, tcp, request_seq, false);
            }
            if inside_connect && (socket.weight != 0 || has_tiers()) {
                let now = emit::introduce(socket, tcp, Object::new(packet.as_ptr()));
                emit::owner(socket, now);
            }
        }
        // The kernel skipped the hook at the end of the handshake, unless the hooks were away.
        _ if socket.from_listener && !control::has_had_gap() => socket.begin(tcp, Origin::Accepted),
        _ => socket.begin(tcp, Origin::AlreadyOpen),
    }
    Some(())
}

#[inline(always)]
fn report(
    packet: &SkBuffContext,
    headers: &Headers,
    direction: u8,
    tcp: Object,
    socket: &mut Socket,
    now: u64,
) {
    let (wire_seq, wrote_ns) = (socket.wire_seq, socket.wrote_ns);
    if wrote_ns != 0 {
        socket.wrote_ns = 0;
    }
    let window_scale = if headers.tcp.flags & TcpHeader::SYN != 0 {
        0
    } else if direction == kind::EGRESS {
        tcp.bits(Field::RcvWscale)
    } else {
        tcp.bits(Field::SndWscale)
    };
    emit::event(socket, direction, now, |event: &mut Packet, header| {
        event.header = header;
        emit::snapshot(tcp, wire_seq, &mut event.state);
        event.wrote_ns = wrote_ns;
        event.seq = headers.tcp.seq();
        event.ack = headers.tcp.ack();
        event.payload_len = headers.payload_len;
        event.window = headers.tcp.window() << (window_scale & 0x0f);
        event.tcp_flags = headers.tcp.flags;
        event.traffic_class = headers.traffic_class;
        event.options_len = 0;
        if direction == kind::INGRESS {
            copy_options(packet, headers, event);
        }
    });
}

/// Copies the TCP options when they may hold a SACK block.
#[inline(always)]
fn copy_options(packet: &SkBuffContext, headers: &Headers, event: &mut Packet) {
    /// A SACK option takes at least 10 bytes, padded to 12.
    const SMALLEST_SACK: u64 = 12;
    let len = u64::from(headers.tcp.len()).wrapping_sub(TcpHeader::FIXED_LEN.into());
    if !(SMALLEST_SACK..=event.options.len() as u64).contains(&core::hint::black_box(len)) {
        return;
    }
    // Clamping again gives the verifier its bounds in the register that is passed.
    let len = len.clamp(SMALLEST_SACK, event.options.len() as u64) as u32;
    let start = headers.tcp_offset + TcpHeader::FIXED_LEN;
    let into = event.options.as_mut_ptr().cast();
    // SAFETY: `len` fits `options`, and ends where the TCP header ends.
    if unsafe { bpf_skb_load_bytes(packet.as_ptr(), start, into, len) } == 0 {
        event.options_len = len as u8;
    }
}
