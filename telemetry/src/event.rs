//! What happened to a TCP connection, as one of its ends saw it.
//!
//! The kernel probe and the capture reader both speak this type. A capture has
//! only segments; the probe adds the socket's state and the application's part.
//!
//! A [trace](crate::trace) stores the serialisable types here field by field.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::{
    record::Role,
    units::{Instant, Seq, Span},
};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// Unique among one source's connections.
    pub connection: u64,
    pub at: Instant,
    pub sampling: Sampling,
    /// An earlier event of this connection was lost.
    pub follows_loss: bool,
    pub kind: EventKind<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum EventKind<'a> {
    /// Comes before a connection's other events, and may be repeated.
    Open(&'a Endpoints),
    Owner(&'a Arc<Owner>),
    Established(&'a SocketState),
    /// A segment arrived. The state is from before TCP took it in.
    Received(&'a Segment, Option<&'a SocketState>),
    /// TCP sent a segment, which may yet wait in a qdisc.
    Sent(&'a Segment, Option<&'a SocketState>),
    /// Data up to `end` left a qdisc after a wait. Pacing wanted it out at `due`.
    Dequeued {
        end: Seq,
        due: Instant,
        qdisc: Qdisc,
    },
    /// The application began to write to an empty send queue.
    Wrote,
    /// The application has read up to here.
    Read(Seq),
    Closed(Option<&'a SocketState>),
}

/// Where an event stands in its source's sampling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    /// Turns before this one, skipped ones included. Zero if none are skipped.
    pub turn: u32,
    /// How many turns this one stands for. Zero on a segment that opens an
    /// unsampled turn: nothing follows until a sampled one opens.
    pub weight: u32,
}

impl Sampling {
    pub const EVERY_TURN: Self = Self { turn: 0, weight: 1 };

    /// The weight of a turn that is recorded only because its parent is. Its row stands for no RPC.
    pub const KEPT_FOR_PARENT: u32 = u32::MAX;

    pub(crate) fn row_weight(self) -> u32 {
        match self.weight {
            Self::KEPT_FOR_PARENT => 0,
            weight => weight,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoints {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub netns: Option<u32>,
    #[serde(with = "StoredRole")]
    pub role: Role,
    pub role_guessed: bool,
    /// The handshake was not seen.
    pub midstream: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role")]
enum StoredRole {
    Server,
    Client,
}

impl Endpoints {
    /// What connections that share a path have in common.
    pub(crate) fn destination(&self) -> (Option<u32>, IpAddr, IpAddr) {
        (self.netns, self.local.ip(), self.remote.ip())
    }

    pub fn server(&self) -> SocketAddr {
        match self.role {
            Role::Server => self.local,
            Role::Client => self.remote,
        }
    }
}

/// The process that holds a socket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub process: String,
    pub pid: u32,
    pub user: String,
    pub cgroup: Option<String>,
    pub unit: Option<String>,
    pub container: Option<String>,
    pub container_name: Option<String>,
    pub pod: Option<String>,
    pub pod_namespace: Option<String>,
}

impl Owner {
    pub fn service(&self) -> &str {
        let container = (self.container.as_deref(), self.container_name.as_deref());
        service_name(container, self.unit.as_deref()).unwrap_or(&self.process)
    }
}

/// A container's name, or else the systemd service's. Without either, a service is called after its
/// process. These outlast a restart, as a pod's name and a pid do not.
pub fn service_name<'a>(
    (container, container_name): (Option<&str>, Option<&'a str>),
    unit: Option<&'a str>,
) -> Option<&'a str> {
    let unit = unit.filter(|_| container.is_none());
    container_name.or(unit.and_then(|unit| unit.strip_suffix(".service")))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcpFlags(u8);

bitflags! {
    impl TcpFlags: u8 {
        const FIN = 0x01;
        const SYN = 0x02;
        const RST = 0x04;
        const PSH = 0x08;
        const ACK = 0x10;
    }
}

/// A TCP header. With segmentation offload, one may stand for many packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub seq: Seq,
    pub ack: Seq,
    pub len: u32,
    pub flags: TcpFlags,
    /// In bytes. Unknown in a capture that missed the window scale.
    pub window: Option<u32>,
    pub dscp: u8,
    pub options: TcpOptions,
}

/// The TCP options that bear on measurement (RFC 9293, 7323 and 2018).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcpOptions {
    pub mss: Option<u16>,
    pub window_scale: Option<u8>,
    pub has_timestamps: bool,
    sack_count: u8,
    sack: [(Seq, Seq); 4],
    /// A capture's snap length cut some of them off. Traces are never cut.
    #[serde(skip)]
    pub is_cut: bool,
}

impl TcpOptions {
    /// Reads as many options as `bytes` holds whole.
    pub fn parse(mut bytes: &[u8]) -> Self {
        const PADDING: u8 = 1;
        let mut options = Self::default();
        loop {
            bytes = match bytes {
                [PADDING, rest @ ..] => rest,
                [kind @ (2..), len @ (2..), rest @ ..] => {
                    let Some((value, rest)) = rest.split_at_checked(usize::from(*len) - 2) else {
                        return options;
                    };
                    options.take(*kind, value);
                    rest
                }
                _ => return options,
            };
        }
    }

    fn take(&mut self, kind: u8, value: &[u8]) {
        match (kind, value) {
            (2, &[high, low]) => self.mss = Some(u16::from_be_bytes([high, low])),
            (3, &[shift]) => self.window_scale = Some(shift.min(14)),
            (5, _) => {
                let (edges, _) = value.as_chunks::<4>();
                let (blocks, _) = edges.as_chunks::<2>();
                self.sack_count = blocks.len().min(self.sack.len()) as u8;
                for (block, [start, end]) in self.sack.iter_mut().zip(blocks) {
                    *block = (
                        Seq(u32::from_be_bytes(*start)),
                        Seq(u32::from_be_bytes(*end)),
                    );
                }
            }
            (8, _) => self.has_timestamps = true,
            _ => {}
        }
    }

    /// The start and end of each selectively acknowledged range.
    pub fn sack(&self) -> &[(Seq, Seq)] {
        &self.sack[..self.sack.len().min(self.sack_count.into())]
    }
}

/// The kernel's view of a socket. Stream positions count data, and not a FIN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SocketState {
    /// The ends of what the peer has acknowledged, what has left the qdisc,
    /// what TCP has sent, and what the application has written.
    pub acked: Seq,
    pub on_wire: Seq,
    pub sent: Seq,
    pub written: Seq,
    /// The ends of what has arrived in order, and what the application has read.
    pub received: Seq,
    pub read: Seq,
    pub peer_window: u32,
    pub mss: u32,
    pub cwnd_packets: u32,
    /// Congestion control has yet to find the path's limit.
    pub starting_up: bool,
    pub recovering: bool,
    pub send_buffer_full: bool,
    /// A process holds the socket: it has been accepted, and not closed.
    pub accepted: bool,
    /// TCP or the qdisc holds packets back to keep to `pacing_rate`.
    pub paced: bool,
    /// In bytes a second.
    pub pacing_rate: u64,
    pub pacing_limit: u64,
    pub min_rtt: Option<Span>,
    /// TCP's latest rate sample: this many packets in this long.
    pub rate_sample: (u32, Span),
    pub rate_app_limited: bool,
    /// Counts over the connection's life, which wrap.
    pub retransmitted: u32,
    pub delivered: u32,
    pub delivered_ce: u32,
    pub congestion_control: KernelName,
}

impl SocketState {
    pub(crate) fn is_bbr(&self) -> bool {
        self.congestion_control.0.starts_with(b"bbr")
    }
}

/// A short name as the kernel stores it, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelName(pub [u8; 16]);

impl fmt::Display for KernelName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        formatter.write_str(&String::from_utf8_lossy(name))
    }
}

/// Why a qdisc holds packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Qdisc {
    /// To keep to a configured rate.
    Shaper,
    /// To send each at the time that TCP's pacing set.
    Pacer,
    /// Because the device is busy.
    Queue,
}

impl Qdisc {
    /// From the name that `tc` uses, which may be padded with zeros. cake and netem
    /// shape only when given a rate, which their names do not say.
    pub fn named(name: &[u8]) -> Self {
        match name.split(|&byte| byte == 0).next().unwrap_or_default() {
            b"tbf" | b"htb" | b"hfsc" | b"cbq" | b"cbs" => Self::Shaper,
            b"fq" => Self::Pacer,
            _ => Self::Queue,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_as_linux_sends_them_are_read() {
        let syn = [
            2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7,
        ];
        let options = TcpOptions::parse(&syn);
        assert_eq!((options.mss, options.window_scale), (Some(1460), Some(7)));
        assert!(options.has_timestamps);

        let sack = [
            1, 1, 5, 18, 0, 0, 0, 31, 0, 0, 0, 51, 0, 0, 0, 61, 0, 0, 0, 71,
        ];
        let blocks = [(Seq(31), Seq(51)), (Seq(61), Seq(71))];
        assert_eq!(TcpOptions::parse(&sack).sack(), blocks);
        assert_eq!(TcpOptions::parse(&sack[..12]).sack(), []);
    }
}
