//! Finds the TCP header in a frame. Lengths come from the IP header, so a short
//! snap length costs at most the options.

use std::{
    hash::BuildHasher,
    net::{IpAddr, SocketAddr},
};

use super::container::Frame;
use crate::{
    event::{Segment, TcpFlags, TcpOptions},
    units::{Instant, Seq},
};

const TCP: u8 = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub at: Instant,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Its window is as yet unscaled.
    pub segment: Segment,
    pub ttl: u8,
    /// Whether the capturing host sent it, where the link header says.
    pub is_outgoing: Option<bool>,
    /// The same for two copies of one packet, and with `has_id` for nothing else.
    pub fingerprint: u64,
    pub has_id: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Skip {
    NotTcp,
    Unreadable,
    UnknownLink,
}

struct Ip<'a> {
    source: IpAddr,
    destination: IpAddr,
    traffic_class: u8,
    ttl: u8,
    id: u16,
    /// What was captured from the TCP header on, and how long that really was.
    tcp: &'a [u8],
    tcp_len: Option<u32>,
}

pub(super) fn packet(frame: &Frame<'_>) -> Result<Packet, Skip> {
    let (bytes, is_outgoing) = past_link_header(frame.link_type, frame.bytes)?;
    let ip = match bytes.first().map(|first| first >> 4) {
        Some(4) => ipv4(bytes)?,
        Some(6) => ipv6(bytes)?,
        _ => return Err(Skip::NotTcp),
    };
    let fixed: [u8; 16] = chunk(ip.tcp, 0)?;
    let header_len = usize::from(fixed[12] >> 4) * 4;
    // Segmentation offload can leave the IP length at zero.
    let tcp_len = ip
        .tcp_len
        .unwrap_or(frame.cut_off.saturating_add(ip.tcp.len() as u32));
    let len = tcp_len
        .checked_sub(header_len as u32)
        .filter(|_| header_len >= 20)
        .ok_or(Skip::Unreadable)?;
    let options = ip
        .tcp
        .get(20..header_len.min(ip.tcp.len()))
        .unwrap_or_default();
    Ok(Packet {
        at: frame.at,
        source: SocketAddr::new(ip.source, word(&fixed, 0)?),
        destination: SocketAddr::new(ip.destination, word(&fixed, 2)?),
        segment: Segment {
            seq: Seq(u32::from_be_bytes(chunk(&fixed, 4)?)),
            ack: Seq(u32::from_be_bytes(chunk(&fixed, 8)?)),
            len,
            flags: TcpFlags::from_bits_truncate(fixed[13]),
            window: Some(word(&fixed, 14)?.into()),
            dscp: ip.traffic_class >> 2,
            options: TcpOptions::parse(options),
        },
        ttl: ip.ttl,
        is_outgoing,
        fingerprint: foldhash::fast::FixedState::default().hash_one((fixed, options, ip.id, len)),
        has_id: ip.id != 0,
    })
}

fn chunk<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Skip> {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or(Skip::Unreadable)
}

fn word(bytes: &[u8], at: usize) -> Result<u16, Skip> {
    chunk(bytes, at).map(u16::from_be_bytes)
}

/// Link types are those of tcpdump.org's registry.
fn past_link_header(link_type: i32, bytes: &[u8]) -> Result<(&[u8], Option<bool>), Skip> {
    const OUTGOING: u8 = 4;
    let is_outgoing = |at: usize| chunk(bytes, at).map(|[kind]| Some(kind == OUTGOING));
    let (mut ether_type, mut start, is_outgoing) = match link_type {
        // BSD loopback, and raw IP.
        0 | 108 => return Ok((bytes.get(4..).unwrap_or_default(), None)),
        12 | 14 | 101 | 228 | 229 => return Ok((bytes, None)),
        // Ethernet, and Linux's cooked headers.
        1 => (word(bytes, 12)?, 14, None),
        113 => (word(bytes, 14)?, 16, is_outgoing(1)?),
        276 => (word(bytes, 0)?, 20, is_outgoing(10)?),
        _ => return Err(Skip::UnknownLink),
    };
    // VLAN tags, of which there may be several.
    while matches!(ether_type, 0x8100 | 0x88a8 | 0x9100) {
        ether_type = word(bytes, start + 2)?;
        start += 4;
    }
    match ether_type {
        0x0800 | 0x86dd => Ok((bytes.get(start..).unwrap_or_default(), is_outgoing)),
        _ => Err(Skip::NotTcp),
    }
}

fn ipv4(bytes: &[u8]) -> Result<Ip<'_>, Skip> {
    const FRAGMENT_BITS: u16 = 0x3fff;
    let header: [u8; 20] = chunk(bytes, 0)?;
    if header[9] != TCP {
        return Err(Skip::NotTcp);
    }
    let header_len = u16::from(header[0] & 0x0f) * 4;
    if word(&header, 6)? & FRAGMENT_BITS != 0 || header_len < 20 {
        return Err(Skip::Unreadable);
    }
    Ok(Ip {
        source: chunk::<4>(&header, 12)?.into(),
        destination: chunk::<4>(&header, 16)?.into(),
        traffic_class: header[1],
        ttl: header[8],
        id: word(&header, 4)?,
        tcp: bytes.get(header_len.into()..).unwrap_or_default(),
        tcp_len: word(&header, 2)?.checked_sub(header_len).map(u32::from),
    })
}

fn ipv6(bytes: &[u8]) -> Result<Ip<'_>, Skip> {
    const FIXED_LEN: usize = 40;
    let header: [u8; FIXED_LEN] = chunk(bytes, 0)?;
    let (mut next, mut start) = (header[6], FIXED_LEN);
    while next != TCP {
        let [following, length] = match next {
            // Hop-by-hop, routing, authentication, destination options, and fragment.
            0 | 43 | 51 | 60 | 44 => chunk(bytes, start)?,
            _ => return Err(Skip::NotTcp),
        };
        start += match next {
            44 => {
                return Err(if following == TCP {
                    Skip::Unreadable
                } else {
                    Skip::NotTcp
                });
            }
            51 => (usize::from(length) + 2) * 4,
            _ => (usize::from(length) + 1) * 8,
        };
        next = following;
    }
    let payload_len = u32::from(word(&header, 4)?);
    Ok(Ip {
        source: chunk::<16>(&header, 8)?.into(),
        destination: chunk::<16>(&header, 24)?.into(),
        traffic_class: (word(&header, 0)? >> 4) as u8,
        ttl: header[7],
        id: 0,
        tcp: bytes.get(start..).unwrap_or_default(),
        tcp_len: payload_len
            .checked_sub((start - FIXED_LEN) as u32)
            .filter(|_| payload_len > 0),
    })
}
