//! Segments that IPsec has encrypted by the time that the egress hook and the qdisc see them.
//!
//! Their headers cannot be read, so they are worked out from the socket's state and the
//! packet's length. Bytes are right in sum. One segment may be given a few bytes of the next.

use narrows_agent_ebpf::{events::tcp_state, layout::Field};

use crate::{
    headers::{Headers, TcpHeader},
    kernel::Object,
    socket::Socket,
};

/// IPv4, ESP's header, trailer and shortest check value, and TCP without options.
const LEAST_OVERHEAD: u32 = 20 + 8 + 2 + 8 + 20;

/// No packet without data is longer, with an IPv6 tunnel, UDP, padding and SACK blocks.
const LONGEST_ACK: u32 = 240;

/// How many of `waiting` bytes a packet of this length carries.
#[inline(always)]
pub fn payload_len(packet_len: u32, waiting: u32, mss: u32) -> u32 {
    let room = packet_len.saturating_sub(LEAST_OVERHEAD);
    match room.checked_rem(mss) {
        _ if waiting <= room => waiting,
        // A window or a record's end can cut a segment short, though more is waiting.
        _ if room < mss && packet_len > LONGEST_ACK => room,
        Some(odd) => room - odd,
        None => 0,
    }
}

#[inline(always)]
pub fn headers(packet_len: u32, traffic_class: u8, tcp: Object, socket: &Socket) -> Headers {
    let state = tcp.bits(Field::State);
    let (acked, next): (u32, u32) = (tcp.get(Field::SndUna), tcp.get(Field::SndNxt));
    let has_fin = matches!(
        state,
        tcp_state::FIN_WAIT1 | tcp_state::LAST_ACK | tcp_state::CLOSING
    );
    let written = tcp.get::<u32>(Field::WriteSeq).wrapping_sub(has_fin.into());
    let mss = tcp.get(Field::MssCache);

    // TCP counts an offloaded segment as sent only after all its packets have come by.
    let is_ahead = socket.weight != 0 && (socket.sent_seq.wrapping_sub(next) as i32) > 0;
    let mut seq = if is_ahead { socket.sent_seq } else { next };
    let waiting = (written.wrapping_sub(seq) as i32).max(0) as u32;
    let mut len = payload_len(packet_len, waiting, mss);
    if len == 0 && packet_len > LONGEST_ACK {
        seq = acked;
        len = payload_len(
            packet_len,
            (written.wrapping_sub(acked) as i32).max(0) as u32,
            mss,
        );
    }
    let mut flags = TcpHeader::ACK;
    if state == tcp_state::SYN_SENT {
        (seq, len, flags) = (acked, 0, TcpHeader::SYN);
    } else if has_fin && seq.wrapping_add(len) == written {
        flags |= TcpHeader::FIN;
    }
    Headers {
        tcp: TcpHeader::made_up(seq, tcp.get(Field::RcvNxt), flags),
        tcp_offset: 0,
        payload_len: len,
        traffic_class,
    }
}
