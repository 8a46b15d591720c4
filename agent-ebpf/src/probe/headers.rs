//! Finds the TCP header of a packet that starts at its IP header.

use aya_ebpf::programs::SkBuffContext;

const TCP: u8 = 6;
/// Without options or extensions.
const IPV4_LEN: u32 = 20;
const IPV6_LEN: u32 = 40;
/// RFC 8200 lets each kind of extension header appear once or twice.
const MAX_EXTENSION_HEADERS: usize = 6;

/// The fixed part of a TCP header, in network byte order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TcpHeader {
    pub source: u16,
    pub destination: u16,
    seq: u32,
    ack: u32,
    data_offset: u8,
    pub flags: u8,
    window: u16,
}

impl TcpHeader {
    pub const FIXED_LEN: u32 = 20;
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;

    /// One with no ports or options, and the widest window.
    #[inline(always)]
    pub fn made_up(seq: u32, ack: u32, flags: u8) -> Self {
        Self {
            source: 0,
            destination: 0,
            seq: seq.to_be(),
            ack: ack.to_be(),
            data_offset: 0,
            flags,
            window: u16::MAX,
        }
    }

    #[inline(always)]
    pub fn seq(&self) -> u32 {
        u32::from_be(self.seq)
    }

    #[inline(always)]
    pub fn ack(&self) -> u32 {
        u32::from_be(self.ack)
    }

    #[inline(always)]
    pub fn ends_stream(&self) -> bool {
        self.flags & (Self::FIN | Self::RST) != 0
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

impl Headers {
    /// Another protocol, such as ESP, hides the TCP header. All of the packet then passes for payload.
    #[inline(always)]
    pub fn is_wrapped(&self) -> bool {
        self.tcp_offset == 0
    }
}

/// Always zero, which the verifier cannot know.
static mut OPAQUE_ZERO: u32 = 0;

/// Linux 6.1 follows the rest of a hook anew for each range that these values can have, and there
/// are enough ways through the IP headers to pass its limit. With their ranges hidden, the ways meet.
#[inline(always)]
pub fn parse(packet: &SkBuffContext) -> Option<Headers> {
    let headers = find(packet)?;
    // SAFETY: it is never written.
    let zero = unsafe { core::ptr::read_volatile(&raw const OPAQUE_ZERO) };
    Some(Headers {
        tcp: headers.tcp,
        tcp_offset: headers.tcp_offset ^ zero,
        payload_len: headers.payload_len ^ zero,
        traffic_class: headers.traffic_class ^ zero as u8,
    })
}

/// Those of TCP right behind a bare IP header.
#[inline(always)]
pub fn plain(packet: &SkBuffContext) -> Option<Headers> {
    let start: [u8; 12] = load(packet, 0)?;
    let (tcp, tcp_offset): (TcpHeader, u32) = match start {
        [0x45, .., TCP, _, _] => (load(packet, IPV4_LEN)?, IPV4_LEN),
        [0x60..=0x6f, _, _, _, _, _, TCP, ..] => (load(packet, IPV6_LEN)?, IPV6_LEN),
        _ => return None,
    };
    Some(Headers {
        tcp,
        tcp_offset,
        payload_len: packet.len().saturating_sub(tcp_offset + tcp.len()),
        traffic_class: 0,
    })
}

#[inline(always)]
fn find(packet: &SkBuffContext) -> Option<Headers> {
    let start: [u8; 12] = load(packet, 0)?;
    let ((protocol, tcp_offset), traffic_class) = if start[0] >> 4 == 4 {
        ((start[9], u32::from(start[0] & 0x0f) * 4), start[1])
    } else {
        let traffic_class = (start[0] << 4) | (start[1] >> 4);
        (skip_extensions(packet, start[6])?, traffic_class)
    };
    if protocol != TCP {
        return Some(Headers {
            tcp: TcpHeader::made_up(0, 0, 0),
            tcp_offset: 0,
            payload_len: packet.len(),
            traffic_class,
        });
    }
    let tcp: TcpHeader = match tcp_offset {
        IPV4_LEN => load(packet, IPV4_LEN)?,
        IPV6_LEN => load(packet, IPV6_LEN)?,
        _ => packet.load(tcp_offset as usize).ok()?,
    };
    Some(Headers {
        tcp,
        tcp_offset,
        // The IP length field is zero in packets over 64 kB, so use the buffer's.
        payload_len: packet.len().saturating_sub(tcp_offset + tcp.len()),
        traffic_class,
    })
}

/// Reads at a constant offset without a helper call. TCP keeps a packet's
/// headers in the linear part of its buffer, in both directions.
#[inline(always)]
fn load<T: Copy>(packet: &SkBuffContext, offset: u32) -> Option<T> {
    // SAFETY: the context is valid while the program runs.
    let buffer = unsafe { &*packet.skb.skb };
    let start = buffer.data as usize + offset as usize;
    // SAFETY: the verifier proves the load in bounds, and `T` is plain integers.
    (start + size_of::<T>() <= buffer.data_end as usize)
        .then(|| unsafe { (start as *const T).read() })
}

/// The protocol after any extension headers, and its offset.
#[inline(always)]
fn skip_extensions(packet: &SkBuffContext, mut next: u8) -> Option<(u8, u32)> {
    const HOP_BY_HOP: u8 = 0;
    const ROUTING: u8 = 43;
    const DESTINATION: u8 = 60;
    const FRAGMENT: u8 = 44;
    const AUTHENTICATION: u8 = 51;
    let mut offset = IPV6_LEN;
    for _ in 0..MAX_EXTENSION_HEADERS {
        if !matches!(
            next,
            HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION
        ) {
            return Some((next, offset));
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
