//! The records in the ring buffers. Each starts with a [`Header`].
//!
//! State is cumulative, never a delta, so the event after a lost one repairs
//! the picture. Sequence numbers are raw, and times are `CLOCK_MONOTONIC`.

use bytemuck::{Pod, Zeroable};

use crate::threads::activity;

/// Values of [`Header::kind`].
pub mod kind {
    /// An [`Open`](super::Open).
    pub const OPEN: u8 = 1;
    /// An [`Owner`](super::Owner).
    pub const OWNER: u8 = 2;
    /// A [`Packet`](super::Packet) on its way in. Its state is from before TCP saw it.
    pub const INGRESS: u8 = 3;
    /// A [`Packet`](super::Packet) on its way to the qdisc.
    pub const EGRESS: u8 = 4;
    /// A [`Transmit`](super::Transmit).
    pub const TRANSMIT: u8 = 5;
    /// A [`Read`](super::Read).
    pub const READ: u8 = 6;
    /// A [`Change`](super::Change) to the established state.
    pub const ESTABLISHED: u8 = 7;
    /// A [`Change`](super::Change) to the closed state.
    pub const CLOSED: u8 = 8;
    /// A [`ThreadTime`](super::ThreadTime) from a request's arrival to its read.
    pub const UNREAD: u8 = 9;
    /// A [`ThreadTime`](super::ThreadTime) from the last read or write to this write.
    pub const WORKED: u8 = 10;
    /// A [`Call`](super::Call).
    pub const CALL: u8 = 11;
    /// A [`Timed`](super::Timed).
    pub const TIMED: u8 = 12;
    /// An [`Excerpt`](super::Excerpt), and then its bytes.
    pub const EXCERPT: u8 = 13;
    /// A [`Claim`](super::Claim).
    pub const CLAIM: u8 = 14;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub time_ns: u64,
    /// The socket's cookie, unique until the host restarts.
    pub socket: u64,
    /// Turns that the probe has seen on this socket before the current one.
    pub turn: u32,
    /// How many turns the current one stands for. Zero on the segment that
    /// opens an unsampled turn, after which the socket falls silent.
    pub weight: u16,
    pub kind: u8,
    /// Non-zero when an earlier event of this socket was lost.
    pub follows_loss: u8,
}

/// Describes a socket, ahead of its other events.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Open {
    pub header: Header,
    /// IPv6, or IPv4-mapped.
    pub local_addr: [u8; 16],
    pub remote_addr: [u8; 16],
    pub local_port: u16,
    pub remote_port: u16,
    /// The network namespace's inode number.
    pub netns: u32,
    pub is_server: u8,
    pub role_guessed: u8,
    /// Non-zero when the connection is older than the probe.
    pub midstream: u8,
    pub padding: [u8; 5],
}

/// The process that read, wrote or connected, when it is not the last one named.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Owner {
    pub header: Header,
    pub cgroup_id: u64,
    pub pid: u32,
    pub uid: u32,
    /// The name of the process, not of its thread.
    pub name: [u8; 16],
}

/// A TCP header, and the socket as it stood.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Packet {
    pub header: Header,
    pub state: TcpState,
    /// When the application wrote to an empty send queue, if it has since the
    /// last packet; otherwise zero.
    pub wrote_ns: u64,
    pub seq: u32,
    pub ack: u32,
    pub payload_len: u32,
    /// In bytes, already scaled.
    pub window: u32,
    pub tcp_flags: u8,
    /// The IP header's DSCP and ECN bits.
    pub traffic_class: u8,
    /// How much of `options` is filled. Zero when they cannot hold a SACK block.
    pub options_len: u8,
    pub padding: [u8; 5],
    pub options: [u8; 40],
}

/// Data left the qdisc after a wait. A prompt exit shows only in
/// [`TcpState::wire_seq`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Transmit {
    pub header: Header,
    /// When TCP's pacing wanted it to leave.
    pub due_ns: u64,
    /// The start of the qdisc's name, as `tc` prints it.
    pub qdisc: [u8; 8],
    pub end_seq: u32,
    /// Non-zero when the qdisc is one that may or may not shape, and it does.
    pub has_rate: u32,
    pub device: [u8; 16],
}

/// What a server's thread did for a while.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadTime {
    pub header: Header,
    /// By [`activity`].
    pub micros: [u32; activity::COUNT],
    /// Of the longest activity that can have one.
    pub note: Note,
}

/// Who or what a thread waited for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Note {
    /// The process that had the CPU, or the thread that ended a wait for a lock.
    pub name: [u8; 16],
    /// The upstream, or the last client of that thread. IPv6, or IPv4-mapped.
    pub address: [u8; 16],
    /// A CPU limit in thousandths of a core, or a system call's number.
    pub value: u32,
    pub port: u16,
    /// Which [`activity`] it is about, plus one. Zero if there is no note.
    pub about: u16,
}

/// What a client's turns are made for from now on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub header: Header,
    /// The cookie of the socket whose request was being served. Zero if there is none, or it is not recorded.
    pub parent: u64,
    /// Non-zero if the thread serves several requests at once.
    pub has_shared_thread: u64,
}

/// The light tier's one event for a turn. [`Header::weight`] is that of its detailed events.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Timed {
    pub header: Header,
    pub turn: Turn,
    /// The first segment of the next request, if that is what ended the turn.
    pub next_len: u32,
    /// What a server has yet to send, or a client to read.
    pub backlog: u32,
    pub rtt_min_us: u32,
    pub server_port: u16,
    /// One of [`occasion`].
    pub occasion: u8,
    /// Non-zero if it began in detail, and the tracepoints have been detached since.
    pub was_cut: u8,
}

/// Values of [`Timed::occasion`].
pub mod occasion {
    pub const NEXT_REQUEST: u8 = 0;
    pub const CLOSE: u8 = 1;
    /// The rest are for the copies of open turns.
    pub const ANSWERED: u8 = 2;
    /// Only a short tail is unacknowledged, and the client is free to delay that ACK.
    pub const ALL_BUT_ACKED: u8 = 3;
    pub const IN_PROGRESS: u8 = 4;
}

/// The times and sizes of a turn. A time is zero until it has come.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Turn {
    /// The request's first and last segment. For a greeting or a connect, when the wait began.
    pub began_ns: u64,
    pub asked_ns: u64,
    /// The response's first and last segment.
    pub answered_ns: u64,
    pub moved_ns: u64,
    /// When a server got an ACK of all that it had sent.
    pub acked_ns: u64,
    /// The connection's first FIN or RST.
    pub ended_ns: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub request_seq: u32,
    pub response_seq: u32,
    /// How long the connection's handshake took.
    pub connect_us: u32,
    /// The long silences that a repeated segment ended, summed, and how many segments were repeated.
    pub stalled_us: u32,
    pub repeats: u16,
    /// The request's first segment, or the most that fits.
    pub first_len: u16,
    /// How many turns it stands for. Zero if it is not counted.
    pub weight: u16,
    /// Of [`seen`].
    pub seen: u16,
}

impl Turn {
    /// Begins a turn whose messages start at these numbers.
    #[inline(always)]
    pub fn open(&mut self, (request_seq, response_seq): (u32, u32), now: u64, weight: u16) {
        (self.began_ns, self.asked_ns) = (now, now);
        // Plain zeros would become a call of `memset`.
        let zero = core::hint::black_box(0);
        (self.answered_ns, self.moved_ns, self.acked_ns) = (zero, zero, zero);
        (self.request_bytes, self.response_bytes) = (zero, zero);
        (self.stalled_us, self.repeats) = (zero as u32, zero as u16);
        (self.request_seq, self.response_seq) = (request_seq, response_seq);
        self.weight = weight;
        self.seen &= seen::CLIENT_ENDED_FIRST | seen::CLIENT_RESET | seen::SERVER_RESET;
    }

    /// Where the request and the response have got to.
    #[inline(always)]
    pub fn ends(&self) -> (u32, u32) {
        (
            self.request_seq.wrapping_add(self.request_bytes as u32),
            self.response_seq.wrapping_add(self.response_bytes as u32),
        )
    }
}

/// Bits of [`Turn::seen`].
pub mod seen {
    pub const CONNECTING: u16 = 1;
    /// A request and a response were on their way at once.
    pub const OVERLAP: u16 = 1 << 1;
    /// The last ACK was of one segment, so the client was free to delay it.
    pub const LONE_ACK: u16 = 1 << 2;
    /// These bytes came after a long silence, and are no part of the answer.
    pub const AFTER_SILENCE: u16 = 1 << 3;
    pub const CLIENT_ENDED_FIRST: u16 = 1 << 4;
    pub const CLIENT_RESET: u16 = 1 << 5;
    pub const SERVER_RESET: u16 = 1 << 6;
    /// The agent has found it at rest, and it has not moved since.
    pub const REPORTED: u16 = 1 << 7;
    /// The last ACK came on a FIN or a RST.
    pub const ACK_ON_END: u16 = 1 << 8;
    /// The incoming message lacks bytes before some that have come.
    pub const HOLE: u16 = 1 << 9;
    /// It lacks a full segment's worth, and the connection has never brought as much.
    pub const ONLY_SMALL_CAME: u16 = 1 << 10;
}

/// With `--inspect`: a stretch of a segment's payload, of which the first `len` bytes follow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Excerpt {
    pub header: Header,
    pub seq: u32,
    pub ack: u32,
    pub skipped: u32,
    pub len: u16,
    /// Of [`excerpt`].
    pub flags: u16,
}

/// Bits of [`Excerpt::flags`].
pub mod excerpt {
    pub const IS_SENT: u16 = 1;
    pub const STARTS_SEGMENT: u16 = 1 << 1;
    pub const ENDS_SEGMENT: u16 = 1 << 2;
    /// It is of no protocol that is inspected. No bytes follow.
    pub const IS_OTHER: u16 = 1 << 3;
    /// It came before its socket existed, and has a stand-in's cookie. A [`Claim`](super::Claim) may follow.
    pub const IS_UNCLAIMED: u16 = 1 << 4;
}

/// The excerpts that had a stand-in's cookie are this socket's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Claim {
    pub header: Header,
    pub stand_in: u64,
}

/// The application read, or peeked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Read {
    pub header: Header,
    pub copied_seq: u32,
    pub padding: u32,
}

/// The socket changed state. [`TcpState::tcp_state`] is the one that it left.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Change {
    pub header: Header,
    pub state: TcpState,
    /// For a connection that has just been accepted, what its listener saw; otherwise zero.
    pub syns: Syns,
}

/// When a client's SYN first reached a listener, and when it last did.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Syns {
    pub first_ns: u64,
    pub last_ns: u64,
    /// How many connections may wait for `accept`.
    pub backlog: u32,
    /// Non-zero if more than that were waiting when a packet of the handshake came.
    pub was_full: u32,
}

/// Fields of the kernel's `tcp_sock`, under their own names and units.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TcpState {
    pub pacing_rate: u64,
    pub max_pacing_rate: u64,
    pub congestion_control: [u8; 16],
    pub snd_una: u32,
    pub snd_nxt: u32,
    pub write_seq: u32,
    /// The probe's own: the end of the data that has left the qdisc.
    pub wire_seq: u32,
    pub rcv_nxt: u32,
    pub copied_seq: u32,
    pub snd_wnd: u32,
    pub snd_cwnd: u32,
    pub snd_ssthresh: u32,
    pub rtt_min_us: u32,
    pub total_retrans: u32,
    pub delivered: u32,
    pub delivered_ce: u32,
    pub rate_delivered: u32,
    pub rate_interval_us: u32,
    pub mss_cache: u32,
    pub sk_sndbuf: u32,
    pub tcp_state: u8,
    pub ca_state: u8,
    pub chrono_type: u8,
    pub rate_app_limited: u8,
    pub pacing_status: u8,
    /// Non-zero once a process holds the socket: after `accept`, before `close`.
    pub has_file: u8,
    /// Non-zero while the send buffer is too full for a blocked writer to be woken.
    pub is_unwritable: u8,
    pub padding: [u8; 5],
}

/// Values of [`TcpState::tcp_state`], from the kernel's `tcp_states.h`.
pub mod tcp_state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const SYN_RECV: u8 = 3;
    pub const FIN_WAIT1: u8 = 4;
    pub const FIN_WAIT2: u8 = 5;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;
    pub const CLOSING: u8 = 11;
}
