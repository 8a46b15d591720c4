//! Reads a frame's TCP header. Lengths come from the IP header, so a short
//! snap length costs at most the options.

use std::{hash::BuildHasher, net::SocketAddr};

use super::{
    Skip,
    container::Frame,
    layers::{self, chunk, word},
};
use crate::{
    event::{Segment, TcpFlags, TcpOptions},
    units::{Instant, Seq},
};

const FIXED_LEN: usize = 20;
const MAX_HEADER_LEN: usize = 60;

/// Timestamps, with their padding.
const TIMESTAMPS: ([u8; 4], usize) = ([1, 1, 8, 10], 12);

#[derive(Clone)]
pub(super) struct Packet {
    pub at: Instant,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// 0 from the lower address and port to the higher, and 1 the other way.
    pub direction: usize,
    /// Its window is as yet unscaled.
    pub segment: Segment,
    pub ttl: u8,
    /// Whether the capturing host sent it, where the link header says.
    pub is_outgoing: Option<bool>,
    /// The same for two copies of one packet, and with `has_id` for nothing else.
    pub fingerprint: u64,
    pub has_id: bool,
    /// The snap length that would hold this packet with the most options that TCP allows.
    pub enough_snap_len: usize,
    /// As much as was captured, if it is to be inspected.
    pub payload: Option<Box<[u8]>>,
}

pub(super) fn packet(frame: &Frame<'_>, keeps_payload: bool) -> Result<Packet, Skip> {
    let (ip, is_outgoing) = layers::tcp_packet(frame)?;
    let fixed: [u8; 16] = chunk(ip.payload, 0)?;
    let header_len = usize::from(fixed[12] >> 4) * 4;
    // Segmentation offload can leave the IP length at zero.
    let tcp_len = ip
        .payload_len
        .unwrap_or(frame.cut_off.saturating_add(ip.payload.len() as u32));
    let len = tcp_len
        .checked_sub(header_len as u32)
        .filter(|_| header_len >= FIXED_LEN)
        .ok_or(Skip::Malformed)?;
    let options = ip
        .payload
        .get(FIXED_LEN..header_len.min(ip.payload.len()))
        .unwrap_or_default();
    let mut parsed = TcpOptions::parse(options);
    // Nothing is read from the timestamps' values.
    let are_timestamps =
        (options.first_chunk(), header_len - FIXED_LEN) == (Some(&TIMESTAMPS.0), TIMESTAMPS.1);
    parsed.is_cut = options.len() < header_len - FIXED_LEN && !are_timestamps;
    let source = SocketAddr::new(ip.source, word(&fixed, 0)?);
    let destination = SocketAddr::new(ip.destination, word(&fixed, 2)?);
    Ok(Packet {
        at: frame.at,
        source,
        destination,
        direction: (source > destination).into(),
        segment: Segment {
            seq: Seq(u32::from_be_bytes(chunk(&fixed, 4)?)),
            ack: Seq(u32::from_be_bytes(chunk(&fixed, 8)?)),
            len,
            flags: TcpFlags::from_bits_truncate(fixed[13]),
            window: Some(word(&fixed, 14)?.into()),
            dscp: ip.traffic_class >> 2,
            options: parsed,
        },
        ttl: ip.ttl,
        is_outgoing,
        fingerprint: foldhash::fast::FixedState::default().hash_one((fixed, options, ip.id, len)),
        has_id: ip.id != 0,
        enough_snap_len: frame.bytes.len() - ip.payload.len() + MAX_HEADER_LEN,
        payload: (keeps_payload && len > 0).then(|| {
            let captured = ip.payload.get(header_len..).unwrap_or_default();
            captured[..captured.len().min(len as usize)].into()
        }),
    })
}
