//! Data leaving the qdisc for the device.
//!
//! Shapers split and free buffers, so a packet is known by its socket and its
//! sequence number. It keeps its socket through a tunnel, a veth pair, a bridge and
//! a redirect to ifb, and loses it once another namespace routes it.

use core::ffi::c_void;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use narrows_agent_ebpf::{
    events::{Transmit, kind},
    layout::Field,
};

use crate::{
    emit, encrypted,
    headers::TcpHeader,
    kernel::{Object, copy_from, now_ns, offset},
    meter,
    socket::Socket,
};

/// Passing through an empty qdisc takes a few microseconds. An exit this soon
/// after the packet was sent is not worth an event.
const PROMPT_NS: u64 = 50_000;

/// cake is taken to have a rate for this long after it last held to one.
const SHAPING_NS: u64 = 1_000_000_000;

const NO_QUEUE: u64 = u64::from_ne_bytes(*b"noqueue\0");
const CAKE: u64 = u64::from_ne_bytes(*b"cake\0\0\0\0");
const NETEM: u64 = u64::from_ne_bytes(*b"netem\0\0\0");

#[btf_tracepoint(function = "net_dev_start_xmit")]
pub fn narrows_xmit(context: BtfTracePointContext) -> i32 {
    let skb = Object::new(context.arg::<*const c_void>(0));
    let device = Object::new(context.arg::<*const c_void>(1));
    meter::run(|| transmit(skb, device));
    0
}

#[inline(always)]
fn transmit(skb: Object, device: Object) -> Option<()> {
    let sock = skb.follow(Field::SkbSocket);
    if sock.as_ptr().is_null() {
        return None;
    }
    let socket = Socket::unless_quiet(sock).filter(|socket| socket.weight != 0)?;
    let root: u64 = device
        .follow(Field::DeviceQdisc)
        .follow(Field::QdiscOps)
        .get(Field::QdiscName);
    if root == NO_QUEUE {
        // A VLAN, a bond or a tunnel hands its packets to a device that does queue.
        if !socket.has_qdisc {
            socket.wire_seq = socket.sent_seq;
        }
        return None;
    }

    let end_seq = data_end(skb, socket)?;
    socket.has_qdisc = true;
    if (end_seq.wrapping_sub(socket.wire_seq) as i32) > 0 {
        socket.wire_seq = end_seq;
    }
    let now = now_ns();
    if end_seq == socket.sent_seq && now < socket.sent_ns + PROMPT_NS {
        return None;
    }
    let qdisc = own_qdisc(skb, device)?;
    let ops: usize = copy_from(qdisc + offset(Field::QdiscOps))?;
    let name = copy_from(ops + offset(Field::QdiscName))?;
    let has_rate = match name {
        CAKE => cake_shapes(qdisc, socket, now),
        NETEM => {
            let shapes = netem_only_shapes(qdisc).unwrap_or(false);
            socket.is_emulated = !shapes;
            if socket.is_emulated {
                socket.wire_seq = socket.sent_seq;
                return None;
            }
            shapes
        }
        _ => false,
    };
    emit::event(
        socket,
        kind::TRANSMIT,
        now,
        |event: &mut Transmit, header| {
            event.header = header;
            event.due_ns = skb.get(Field::SkbTstamp);
            event.qdisc = name.to_ne_bytes();
            event.end_seq = end_seq;
            event.has_rate = has_rate.into();
            device.copy_16(Field::DeviceName, &mut event.device);
        },
    );
    Some(())
}

/// The sequence number after the packet's data, if it is this socket's segment and has any.
#[inline(always)]
fn data_end(skb: Object, socket: &Socket) -> Option<u32> {
    let len: u32 = skb.get(Field::SkbLen);
    if socket.encrypted_mss != 0 {
        let waiting = socket.sent_seq.wrapping_sub(socket.wire_seq);
        let payload_len = encrypted::payload_len(len, waiting, socket.encrypted_mss.into());
        return (payload_len != 0).then(|| socket.wire_seq.wrapping_add(payload_len));
    }
    // Under a tunnel, the first mark is at the tunnel's own header.
    own_data_end(skb, socket, Field::SkbTransport)
        .or_else(|| own_data_end(skb, socket, Field::SkbInnerTransport))
        .flatten()
}

/// The same from the header at one of the buffer's marks, if that is the socket's own. NAT may
/// have changed its ports, so it is known by being a plain ACK with a number that was lately sent.
#[inline(always)]
fn own_data_end(skb: Object, socket: &Socket, mark: Field) -> Option<Option<u32>> {
    /// No qdisc holds this much of one socket's data.
    const MAX_BACKLOG: u32 = 1 << 26;
    /// SYN, RST, ACK and URG.
    const KIND_BITS: u8 = 0x36;
    let header_at = skb.get::<usize>(Field::SkbHead) + usize::from(skb.get::<u16>(mark));
    let header: TcpHeader = copy_from(header_at)?;
    let headers_len = header_at.wrapping_sub(skb.get(Field::SkbData)) as u32 + header.len();
    let payload_len = skb.get::<u32>(Field::SkbLen).saturating_sub(headers_len);
    let end_seq = header.seq().wrapping_add(payload_len);
    let is_own = header.flags & KIND_BITS == TcpHeader::ACK
        && header.len() >= TcpHeader::FIXED_LEN
        && socket.sent_seq.wrapping_sub(end_seq) <= MAX_BACKLOG;
    is_own.then_some((payload_len != 0).then_some(end_seq))
}

/// The address of the qdisc of the packet's own queue, which under `mq` is not the root.
#[inline(always)]
fn own_qdisc(skb: Object, device: Object) -> Option<usize> {
    let queues: usize = copy_from(device.as_ptr() as usize + offset(Field::DeviceQueues))?;
    let index = usize::from(skb.get::<u16>(Field::SkbQueue));
    copy_from(queues + index * offset(Field::QueueSize) + offset(Field::QueueQdisc))
}

/// cake counts an overlimit whenever its rate makes it wait. Without a rate it never does.
#[inline(always)]
fn cake_shapes(qdisc: usize, socket: &mut Socket, now: u64) -> bool {
    let overlimits = copy_from(qdisc + offset(Field::QdiscOverlimits)).unwrap_or(0);
    if overlimits != socket.overlimits {
        (socket.overlimits, socket.overlimit_ns) = (overlimits, now);
    }
    overlimits != 0 && now < socket.overlimit_ns + SHAPING_NS
}

/// With a rate and no delay netem is a shaper. Otherwise it plays a network.
#[inline(always)]
fn netem_only_shapes(qdisc: usize) -> Option<bool> {
    let settings = qdisc + offset(Field::QdiscPrivate);
    let setting = |field: Field| match offset(field) {
        0 => None,
        offset => copy_from::<u64>(settings + offset),
    };
    Some(setting(Field::NetemRate)? != 0 && setting(Field::NetemDelay)? == 0)
}
