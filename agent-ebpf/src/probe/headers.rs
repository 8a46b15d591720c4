//! Finds the TCP header of a packet that starts at its IP header.

use aya_ebpf::programs::SkBuffContext;

const TCP: u8 = 6;
/// RFC 8200 lets each kind of extension header appear once or twice.
const MAX_EXTENSION_HEADERS: usize = 6;

/// The fixed part of a TCP header, in network byte order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TcpHeader {
    ports: u32,
    seq: u32,
    ack: u32,
    data_offset: u8,
    pub flags: u8,
    window: u16,
}

impl TcpHeader {
    pub const FIXED_LEN: u32 = 20;
    pub const SYN: u8 = 0x02;

    #[inline(always)]
    pub fn seq(&self) -> u32 {
        u32::from_be(self.seq)
    }

    #[inline(always)]
    pub fn ack(&self) -> u32 {
        u32::from_be(self.ack)
    }

    #[inline(always)]
    pub fn window(&self) -> u32 {
        u16::from_be(self.window).into()
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        u32::from(self.data_offset >> 4) * 4
    }
}

pub struct Headers {
    pub tcp: TcpHeader,
    pub tcp_offset: u32,
    pub payload_len: u32,
    pub traffic_class: u8,
}

#[inline(always)]
pub fn parse(packet: &SkBuffContext) -> Option<Headers> {
    let start: [u8; 8] = packet.load(0).ok()?;
    let (tcp_offset, traffic_class) = if start[0] >> 4 == 4 {
        (u32::from(start[0] & 0x0f) * 4, start[1])
    } else {
        let traffic_class = (start[0] << 4) | (start[1] >> 4);
        (skip_extensions(packet, start[6])?, traffic_class)
    };
    let tcp: TcpHeader = packet.load(tcp_offset as usize).ok()?;
    Some(Headers {
        tcp,
        tcp_offset,
        // The IP length field is zero in packets over 64 kB, so use the buffer's.
        payload_len: packet.len().saturating_sub(tcp_offset + tcp.len()),
        traffic_class,
    })
}

#[inline(always)]
fn skip_extensions(packet: &SkBuffContext, mut next: u8) -> Option<u32> {
    const FRAGMENT: u8 = 44;
    const AUTHENTICATION: u8 = 51;
    let mut offset: u32 = 40;
    for _ in 0..MAX_EXTENSION_HEADERS {
        if next == TCP {
            return Some(offset);
        }
        let [following, length]: [u8; 2] = packet.load(offset as usize).ok()?;
        offset += match next {
            FRAGMENT => 8,
            AUTHENTICATION => (u32::from(length) + 2) * 4,
            _ => (u32::from(length) + 1) * 8,
        };
        next = following;
    }
    None
}
