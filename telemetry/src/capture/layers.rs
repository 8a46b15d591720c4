//! Walks a frame's link headers, labels and tunnels, down to the IP packet that holds TCP.
//!
//! Tunnels' headers are read by `packet-dissector`. Ethernet and IP are read here: every
//! packet has them, and their lengths must outlast a short snap length and segmentation offload.

use std::net::IpAddr;

use packet_dissector::{
    dissector::{DispatchHint, Dissector},
    dissectors::{erspan, geneve, gre, gtpv1u, mpls, ppp, pppoe, vxlan},
    error::PacketError,
    packet::DissectBuffer,
};
use pcap_parser::data::{parse_nflog_header, parse_nflog_tlv};

use super::{Skip, container::Frame};

/// EtherTypes.
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ETHERNET: u16 = 0x6558;

/// IP's protocol numbers.
const TCP: u8 = 6;
const UDP: u8 = 17;

/// Real packets have half as many headers.
const MAX_LAYERS: usize = 24;

pub(super) struct Ip<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub ttl: u8,
    pub id: u16,
    protocol: u8,
    /// What was captured past the IP headers, and how long that really was.
    pub payload: &'a [u8],
    pub payload_len: Option<u32>,
}

/// The innermost IP packet, and whether the capturing host sent it, where the link header says.
pub(super) fn tcp_packet<'a>(frame: &Frame<'a>) -> Result<(Ip<'a>, Option<bool>), Skip> {
    let (mut ether_type, mut bytes, is_outgoing) = past_link_header(frame)?;
    for _ in 0..MAX_LAYERS {
        (ether_type, bytes) = match ether_type {
            ETHERNET => (word(bytes, 12)?, past(bytes, 14)),
            // VLAN tags.
            0x8100 | 0x88a8 | 0x9100 => (word(bytes, 2)?, past(bytes, 4)),
            IPV4 | IPV6 => {
                let ip = if ether_type == IPV4 {
                    ipv4(bytes)?
                } else {
                    ipv6(bytes)?
                };
                if ip.protocol == TCP {
                    return Ok((ip, is_outgoing));
                }
                within_ip(&ip)?
            }
            0x8847 | 0x8848 => open(&mpls::MplsDissector, bytes)?,
            0x8864 => open(&pppoe::PppoeSessionDissector, bytes)?,
            0x880b => open(&ppp::PppDissector, bytes)?,
            0x88be => open(&erspan::ErspanDissector, bytes)?,
            0x22eb => open(&erspan::ErspanType3Dissector, bytes)?,
            _ => return Err(Skip::NotTcp),
        };
    }
    Err(Skip::Malformed)
}

/// Link types are those of tcpdump.org's registry.
fn past_link_header<'a>(frame: &Frame<'a>) -> Result<(u16, &'a [u8], Option<bool>), Skip> {
    const OUTGOING: u8 = 4;
    let bytes = frame.bytes;
    let is_outgoing = |at: usize| chunk(bytes, at).map(|[kind]| Some(kind == OUTGOING));
    let raw = |bytes: &'a [u8]| match chunk(bytes, 0).map(|[first]| first >> 4)? {
        4 => Ok((IPV4, bytes, None)),
        6 => Ok((IPV6, bytes, None)),
        _ => Err(Skip::NotTcp),
    };
    match frame.link_type {
        1 => Ok((ETHERNET, bytes, None)),
        // BSD loopback, and raw IP.
        0 | 108 => raw(past(bytes, 4)),
        12 | 14 | 101 | 228 | 229 => raw(bytes),
        // Linux's cooked headers.
        113 => Ok((word(bytes, 14)?, past(bytes, 16), is_outgoing(1)?)),
        276 => Ok((word(bytes, 0)?, past(bytes, 20), is_outgoing(10)?)),
        239 => raw(logged_packet(bytes)?),
        other => Err(Skip::UnknownLink(other)),
    }
}

/// NFLOG has the packet as its last attribute, which a snap length may have cut.
fn logged_packet(bytes: &[u8]) -> Result<&[u8], Skip> {
    const PAYLOAD: [u8; 2] = 9_u16.to_le_bytes();
    let (mut rest, _) = parse_nflog_header(bytes).map_err(|_| Skip::CutOff)?;
    while chunk(rest, 2)? != PAYLOAD {
        (rest, _) = parse_nflog_tlv(rest).map_err(|_| Skip::CutOff)?;
    }
    Ok(past(rest, 4))
}

fn within_ip<'a>(ip: &Ip<'a>) -> Result<(u16, &'a [u8]), Skip> {
    const IPSEC_PORT: u16 = 4_500;
    let bytes = ip.payload;
    match ip.protocol {
        4 => Ok((IPV4, bytes)),
        41 => Ok((IPV6, bytes)),
        47 => open(&gre::GreDissector, bytes),
        50 => Err(Skip::Encrypted),
        UDP => match (word(bytes, 2)?, past(bytes, 8)) {
            // IANA's port, and Linux's own, which Flannel and Cilium use.
            (4_789 | 8_472, inner) => open(&vxlan::VxlanDissector, inner),
            (6_081, inner) => open(&geneve::GeneveDissector, inner),
            (6_635, inner) => open(&mpls::MplsDissector, inner),
            (2_152, inner) => open_gtp(inner),
            (IPSEC_PORT, _) => Err(Skip::Encrypted),
            _ => Err(Skip::NotTcp),
        },
        _ => Err(Skip::NotTcp),
    }
}

/// The EtherType and the bytes of what one header wraps.
fn open<'a>(header: &dyn Dissector, bytes: &'a [u8]) -> Result<(u16, &'a [u8]), Skip> {
    match header.dissect(bytes, &mut DissectBuffer::new(), 0) {
        Ok(read) => match read.next {
            DispatchHint::ByEtherType(inner) => Ok((inner, past(bytes, read.bytes_consumed))),
            _ => Err(Skip::NotTcp),
        },
        Err(PacketError::Truncated { .. }) => Err(Skip::CutOff),
        Err(_) => Err(Skip::Malformed),
    }
}

/// GTP's reader wants the whole packet, so it gets zeros for what was not captured.
fn open_gtp(bytes: &[u8]) -> Result<(u16, &[u8]), Skip> {
    let mut whole = bytes.to_vec();
    whole.resize(8 + usize::from(word(bytes, 2)?), 0);
    let (inner, rest) = open(&gtpv1u::Gtpv1uDissector, &whole)?;
    Ok((inner, past(bytes, whole.len() - rest.len())))
}

fn ipv4(bytes: &[u8]) -> Result<Ip<'_>, Skip> {
    const FRAGMENT_BITS: u16 = 0x3fff;
    let header: [u8; 20] = chunk(bytes, 0)?;
    let header_len = u16::from(header[0] & 0x0f) * 4;
    if header[0] >> 4 != 4 || header_len < 20 {
        return Err(Skip::Malformed);
    }
    if word(&header, 6)? & FRAGMENT_BITS != 0 {
        return Err(Skip::Fragment);
    }
    Ok(Ip {
        source: chunk::<4>(&header, 12)?.into(),
        destination: chunk::<4>(&header, 16)?.into(),
        traffic_class: header[1],
        ttl: header[8],
        id: word(&header, 4)?,
        protocol: header[9],
        payload: past(bytes, header_len.into()),
        payload_len: word(&header, 2)?.checked_sub(header_len).map(u32::from),
    })
}

fn ipv6(bytes: &[u8]) -> Result<Ip<'_>, Skip> {
    const FIXED_LEN: usize = 40;
    let header: [u8; FIXED_LEN] = chunk(bytes, 0)?;
    let (mut protocol, mut start) = (header[6], FIXED_LEN);
    // Hop-by-hop, routing, fragment, authentication, and destination options.
    while matches!(protocol, 0 | 43 | 44 | 51 | 60) {
        let [following, length] = chunk(bytes, start)?;
        start += match protocol {
            44 => return Err(Skip::Fragment),
            51 => (usize::from(length) + 2) * 4,
            _ => (usize::from(length) + 1) * 8,
        };
        protocol = following;
    }
    let payload_len = u32::from(word(&header, 4)?);
    Ok(Ip {
        source: chunk::<16>(&header, 8)?.into(),
        destination: chunk::<16>(&header, 24)?.into(),
        traffic_class: (word(&header, 0)? >> 4) as u8,
        ttl: header[7],
        id: 0,
        protocol,
        payload: past(bytes, start),
        payload_len: payload_len
            .checked_sub((start - FIXED_LEN) as u32)
            .filter(|_| payload_len > 0),
    })
}

fn past(bytes: &[u8], len: usize) -> &[u8] {
    bytes.get(len..).unwrap_or_default()
}

pub(super) fn chunk<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Skip> {
    past(bytes, at).first_chunk().copied().ok_or(Skip::CutOff)
}

pub(super) fn word(bytes: &[u8], at: usize) -> Result<u16, Skip> {
    chunk(bytes, at).map(u16::from_be_bytes)
}
