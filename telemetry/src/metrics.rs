//! Every metric of a record, declared once.
//!
//! A declaration gives the field of [`Metrics`], the column and its line in `docs/columns.md`, and
//! how stitching, the join, digests and mixtures treat it. A new metric needs one, and code in
//! the assembler that measures it.

use crate::about::{
    About, CONTEXT, DELAY,
    End::{Client, Each, Sender},
    Pieces::{self, First, Last, Sum},
    RATE, VOLUME,
};

/// The spread of a metric within one RPC, in the order of [`Summary::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary(pub [u32; 8]);

impl Summary {
    pub const NAMES: [&str; 8] = ["min", "p5", "p25", "p50", "p75", "p95", "max", "mean"];

    pub fn median(&self) -> u32 {
        self.0[3]
    }

    pub fn max(&self) -> u32 {
        self.0[6]
    }
}

/// Reads one field.
pub(crate) trait Getter<From, To>:
    Fn(&From) -> Option<To> + Copy + Send + Sync + 'static
{
}
impl<From, To, F: Fn(&From) -> Option<To> + Copy + Send + Sync + 'static> Getter<From, To> for F {}

/// Is shown each metric, by the sort of value that it holds.
pub(crate) trait Visitor {
    fn whole<T: TryInto<i64>>(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, T>,
    );
    fn share(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, f32>,
    );
    /// In `family`, `*` stands for the statistic.
    fn summary(
        &mut self,
        family: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, Summary>,
    );
}

/// A value that may be declared to add up over pieces. Those that cannot keep the first piece's.
trait Add: Sized {
    fn add(self, _other: Self) -> Self {
        self
    }
}

impl Add for bool {}
impl Add for f32 {}
impl Add for Summary {}

impl Add for u32 {
    fn add(self, other: Self) -> Self {
        self.saturating_add(other)
    }
}

impl Add for u64 {
    fn add(self, other: Self) -> Self {
        self.saturating_add(other)
    }
}

macro_rules! metrics {
    ($(#[doc = $meaning:literal] $sort:ident $field:ident: $type:ty $(as $family:literal)? = $about:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Metrics {
            $(#[doc = $meaning] pub $field: Option<$type>,)*
        }

        impl Metrics {
            pub(crate) fn visit(visitor: &mut impl Visitor) {
                $(visitor.$sort([$($family,)? stringify!($field)][0], $about, $meaning.trim(), |metrics: &Self| metrics.$field);)*
            }

            /// Of two pieces of one turn. `longest` is one of them.
            pub(crate) fn stitched(first: &Self, last: &Self, longest: &Self) -> Self {
                Self {
                    $($field: match const { $about.pieces } {
                        Pieces::Longest => longest.$field,
                        Pieces::First => first.$field,
                        Pieces::Last => last.$field,
                        Pieces::Sum => first.$field.into_iter().chain(last.$field).reduce(Add::add),
                    },)*
                }
            }
        }
    };
}

metrics! {
    /// The request phase: from its first byte to the delivery of its last.
    whole request_transfer_us: u64 = DELAY.pieces(Sum).features(&[("", 65)]);
    /// The service phase: from then until the response begins.
    whole service_time_us: u64 = DELAY.pieces(Sum).features(&[("", 30)]).digest_features(&[(95, 40)]).compared();
    /// The response phase: from its first byte to the delivery of its last.
    whole transfer_latency_us: u64 = DELAY.pieces(Sum).features(&[("", 60)]).digest_features(&[(75, 80)]);
    /// From a segment leaving the qdisc to its ACK. Leaves out retransmitted data, and ACKs that waited for a timer or for data to ride on.
    summary rtt_us: Summary as "rtt_*_us" = DELAY.end(Sender).features(&[("p50", 25), ("min", 90)]).digest_features(&[(75, 45)]);
    /// From an ACK to the server's next new data, within one response.
    summary server_delay_us: Summary as "server_delay_*_us" = DELAY.features(&[("p95", 95)]);
    /// From response data reaching the client to its ACK.
    summary client_delay_us: Summary as "client_delay_*_us" = DELAY.end(Client).features(&[("p50", 85)]);
    /// The connection's minimum RTT.
    whole min_rtt_us: u32 = DELAY;
    /// The recent RTT to the peer, from this connection or its neighbours.
    whole path_rtt_us: u32 = DELAY.features(&[("", 75)]).digest_features(&[(75, 85)]).compared();
    /// How long written bytes waited in TCP's send queue.
    whole tcp_queueing_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 70)]).digest_features(&[(95, 55)]);
    /// How long the RPC waited on pacing.
    whole pacing_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 80)]).digest_features(&[(95, 50)]);
    /// How long the RPC waited in this host's qdisc.
    whole rate_limit_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 40)]).digest_features(&[(95, 25)]).compared();
    /// How long it waited while the peer's receive window was full.
    whole peer_window_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 45)]).digest_features(&[(95, 30)]);
    /// How long it waited while lost data was being repaired.
    whole recovery_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 50)]);
    /// How long it waited with all sent and the send buffer full.
    whole send_buffer_latency_us: u32 = DELAY.pieces(Sum).end(Sender).features(&[("", 55)]);
    /// How long a call's bytes waited for those of other calls on its connection.
    whole behind_calls_us: u32 = DELAY.pieces(Sum).end(Sender);
    /// From the arrival of the peer's last byte to the read that took it.
    whole receive_queue_latency_us: u32 = DELAY.end(Each).features(&[("", 35)]).digest_features(&[(95, 35)]).compared();
    /// The RPC's bits over its request and response phases.
    whole throughput_bps: u64 = RATE.features(&[("", 15)]).digest_features(&[(25, 70), (75, 15), (95, 75)]).compared();
    /// TCP's last delivery rate sample.
    whole delivery_rate_bps: u64 = RATE.end(Sender);
    /// TCP's pacing rate at the end.
    whole pacing_rate_bps: u64 = RATE.end(Sender);
    /// Bytes on the wire and neither acknowledged nor SACKed, at each new segment.
    summary bytes_in_flight: Summary as "bytes_in_flight_*" = VOLUME.end(Sender).features(&[("p50", 20)]).digest_features(&[(75, 20)]).compared();
    /// The congestion window at the end.
    whole cwnd_packets: u32 = VOLUME.end(Sender);
    /// The smallest receive window that the peer offered.
    whole peer_window_bytes: u32 = VOLUME.end(Sender);
    /// How long after the end the last ACK came. Not part of the duration.
    whole late_ack_us: u32 = CONTEXT.pieces(Last);
    /// The handshake, on a client's first row. Not part of the duration.
    whole connect_us: u32 = CONTEXT.pieces(First).end(Client).digested();
    /// From the handshake to the first read, if the request came before `accept`.
    whole accept_wait_us: u32 = CONTEXT.pieces(First);
    /// 1 if the application limited that rate sample, else 0.
    whole delivery_rate_app_limited: bool = CONTEXT.end(Sender);
    /// Packets that this end sent again.
    whole retransmitted_packets: u32 = CONTEXT.pieces(Sum).end(Sender).digested();
    /// Packets of this end's that the peer acknowledged.
    whole delivered_packets: u32 = CONTEXT.pieces(Sum).end(Sender);
    /// Of those, the ones that met an ECN congestion mark.
    whole ce_marked_packets: u32 = CONTEXT.pieces(Sum).end(Sender);
    /// The share of the sending phase in which the peer's window was full.
    share rwnd_limited_share: f32 = CONTEXT.end(Sender);
    /// The share in which all was sent and the send buffer was full.
    share sndbuf_limited_share: f32 = CONTEXT.end(Sender);
}
