//! Data leaving the qdisc for the device.
//!
//! Shapers split and free buffers, so a packet is known by its socket and its
//! sequence number. Only devices in the socket's own namespace count.

use core::ffi::c_void;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use narrows_agent_ebpf::{
    events::{Transmit, kind},
    layout::Field,
};

use crate::{
    emit,
    headers::TcpHeader,
    kernel::{Object, copy_from, now_ns, offset},
    socket::Socket,
};

/// Passing through an empty qdisc takes a few microseconds. An exit this soon
/// after the packet was sent is not worth an event.
const PROMPT_NS: u64 = 50_000;

/// No qdisc holds this much of one socket's data. A packet further back is
/// wrapped in a tunnel's headers, and was misread.
const MAX_BACKLOG: u32 = 1 << 26;

const NO_QUEUE: u64 = u64::from_ne_bytes(*b"noqueue\0");

#[btf_tracepoint(function = "net_dev_start_xmit")]
pub fn narrows_xmit(context: BtfTracePointContext) -> i32 {
    let skb = Object::new(context.arg::<*const c_void>(0));
    let device = Object::new(context.arg::<*const c_void>(1));
    transmit(skb, device);
    0
}

#[inline(always)]
fn transmit(skb: Object, device: Object) -> Option<()> {
    let sock = skb.follow(Field::SkbSocket);
    if sock.as_ptr().is_null() {
        return None;
    }
    let socket = Socket::unless_quiet(sock).filter(|socket| socket.weight != 0)?;
    if device.get::<u64>(Field::DeviceNet) != sock.get::<u64>(Field::SocketNet) {
        return None;
    }

    let root: u64 = device
        .follow(Field::DeviceQdisc)
        .follow(Field::QdiscOps)
        .get(Field::QdiscName);
    if root == NO_QUEUE {
        // A VLAN or a bond hands its packets to a device that does queue.
        if !socket.has_qdisc {
            socket.wire_seq = socket.sent_seq;
        }
        return None;
    }
    socket.has_qdisc = true;

    let end_seq = data_end(skb)?;
    let backlog = socket.sent_seq.wrapping_sub(end_seq);
    if backlog > MAX_BACKLOG {
        return None;
    }
    if (end_seq.wrapping_sub(socket.wire_seq) as i32) > 0 {
        socket.wire_seq = end_seq;
    }
    let now = now_ns();
    if backlog == 0 && now < socket.sent_ns + PROMPT_NS {
        return None;
    }
    let qdisc = queue_discipline(skb, device).unwrap_or(root);
    emit::event(
        socket,
        kind::TRANSMIT,
        now,
        |event: &mut Transmit, header| {
            event.header = header;
            event.due_ns = skb.get(Field::SkbTstamp);
            event.qdisc = qdisc.to_ne_bytes();
            event.end_seq = end_seq;
        },
    );
    Some(())
}

/// The sequence number after the packet's data, if it has any.
#[inline(always)]
fn data_end(skb: Object) -> Option<u32> {
    let header_at =
        skb.get::<usize>(Field::SkbHead) + usize::from(skb.get::<u16>(Field::SkbTransport));
    let header: TcpHeader = copy_from(header_at)?;
    let headers_len = header_at.wrapping_sub(skb.get(Field::SkbData)) as u32 + header.len();
    let payload_len = skb.get::<u32>(Field::SkbLen).saturating_sub(headers_len);
    (payload_len != 0).then(|| header.seq().wrapping_add(payload_len))
}

/// The qdisc of the packet's own queue, which under `mq` is not the root.
#[inline(always)]
fn queue_discipline(skb: Object, device: Object) -> Option<u64> {
    let queues: usize = copy_from(device.as_ptr() as usize + offset(Field::DeviceQueues))?;
    let index = usize::from(skb.get::<u16>(Field::SkbQueue));
    let queue = queues + index * offset(Field::QueueSize);
    let qdisc: usize = copy_from(queue + offset(Field::QueueQdisc))?;
    let ops: usize = copy_from(qdisc + offset(Field::QdiscOps))?;
    copy_from(ops + offset(Field::QdiscName))
}
