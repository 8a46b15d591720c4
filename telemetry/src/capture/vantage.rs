//! From a connection's first packets: which end is the server, and at which end
//! the capture was taken.

use std::net::SocketAddr;

use super::{Options, decode::Packet};
use crate::{
    event::{Endpoints, TcpFlags},
    record::Role,
};

/// What systems put in a new packet's TTL. One that has crossed a router has less.
const INITIAL_TTLS: [u8; 3] = [64, 128, 255];

fn has_flags(packet: &Packet, flags: TcpFlags) -> bool {
    packet.segment.flags & (TcpFlags::SYN | TcpFlags::ACK) == flags
}

/// Whether there is nothing more to learn by waiting.
pub(super) fn is_enough(packets: &[Packet]) -> bool {
    const MOST: usize = 16;
    let has_both_ends = packets
        .iter()
        .any(|packet| packet.source != packets[0].source);
    let is_past_handshake = packets
        .last()
        .is_some_and(|packet| !packet.segment.flags.contains(TcpFlags::SYN));
    (has_both_ends && is_past_handshake) || packets.len() >= MOST
}

pub(super) fn endpoints(packets: &[Packet], options: &Options) -> Option<Endpoints> {
    let first = packets.first()?;
    let ends = [first.source, first.destination];
    let syn = packets
        .iter()
        .rfind(|packet| has_flags(packet, TcpFlags::SYN));
    let syn_ack = packets
        .iter()
        .rfind(|packet| has_flags(packet, TcpFlags::SYN | TcpFlags::ACK));
    let named = ends
        .into_iter()
        .find(|end| options.server_ports.contains(&end.port()));
    let known = named
        .or(syn.map(|syn| syn.destination))
        .or(syn_ack.map(|syn_ack| syn_ack.source));
    // Servers listen on low ports, and clients are given high ones.
    let server = known.or(ends.into_iter().min_by_key(SocketAddr::port))?;
    let client = if server == ends[0] { ends[1] } else { ends[0] };

    // Each sign names an end only if it holds for that end alone.
    let only_end = |holds: fn(&Packet) -> bool| {
        let holds_for = |end: SocketAddr| {
            packets
                .iter()
                .any(|packet| packet.source == end && holds(packet))
        };
        (holds_for(server) != holds_for(client))
            .then(|| if holds_for(server) { server } else { client })
    };
    // The near end answers within microseconds, and the far end after a round trip.
    let quicker_end = || {
        let (syn, syn_ack) = syn.zip(syn_ack)?;
        let ack = packets
            .iter()
            .find(|packet| packet.source == syn.source && has_flags(packet, TcpFlags::ACK))?;
        let (to_answer, to_confirm) = (syn_ack.at - syn.at, ack.at - syn_ack.at);
        Some(if to_answer > to_confirm + to_confirm {
            syn.source
        } else {
            syn.destination
        })
    };
    let local = match options.vantage {
        Some(Role::Server) => server,
        Some(Role::Client) => client,
        None => only_end(|packet| packet.is_outgoing == Some(true))
            .or_else(|| only_end(|packet| INITIAL_TTLS.contains(&packet.ttl)))
            .or_else(quicker_end)
            .unwrap_or(server),
    };
    Some(Endpoints {
        local,
        remote: if local == server { client } else { server },
        netns: None,
        role: if local == server {
            Role::Server
        } else {
            Role::Client
        },
        role_guessed: known.is_none(),
        midstream: syn.or(syn_ack).is_none(),
    })
}
