//! What the probe remembers about a socket, and which of its turns it samples.

use core::ops::Range;

use aya_ebpf::{
    bindings::{BPF_F_CLONE, BPF_F_NO_PREALLOC},
    macros::btf_map,
};
use narrows_agent_ebpf::{
    control::{KEPT_FOR_PARENT, mix},
    events::{Turn, seen},
    framing::level,
    layout::Field,
};

use crate::{
    control::{self, has_tiers},
    kernel::{Object, now_ns},
    light, links, open_turns,
    quiet::{Reason, Slot},
    storage::Storage,
    thread::Mark,
};

/// A connection's first turns are sampled together, since only together do they show which are
/// set-up and how long its first RPC took. This many hold the longest handshake and that RPC.
const OPENING_TURNS: u32 = 6;

/// A first request of this size is neither a request for TLS nor a hello, so no set-up follows.
const PLAINLY_AN_RPC: Range<u32> = 9..110;

/// With `BPF_F_CLONE`, an accepted socket is born with its listener's mark and its first moments are seen.
#[btf_map]
static SOCKETS: Storage<Socket, { (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize }> = Storage::new();

/// All zero until [`Socket::begin`], which a listener never reaches.
///
/// Hooks on two CPUs can race here. Every field is written whole, so the worst
/// outcome is a repeated description or a missed hint.
#[repr(C)]
pub struct Socket {
    // The light tier touches only the fields down to `light`.
    pub cookie: u64,
    pub described_ns: u64,
    /// How much of the server's stream the latest request had seen.
    pub request_ack: u32,
    pub turn: u32,
    pub owner_pid: u32,
    /// The epochs in which a packet was last seen, and in which `weight` was chosen.
    pub light_epoch: u32,
    pub detail_epoch: u32,
    /// Zero while the current turn is not recorded in detail.
    pub weight: u16,
    pub ring: u8,
    pub tracked: bool,
    pub is_server: bool,
    pub midstream: bool,
    pub is_opening: bool,
    pub has_asked: bool,
    pub sends_plainly: bool,
    pub lost_event: bool,
    /// The current turn is detailed only because the request that it was made for is.
    pub is_for_parent: bool,
    /// The current turn was detailed until the tracepoints were detached.
    pub was_cut: bool,
    /// Where its turn's copy is, if it has one.
    pub entry: u16,
    pub has_entry: bool,
    /// The fast path has had the turn since the slow one last ran.
    pub is_fast: bool,
    pub turns_until_plain: u8,
    /// The agent has given its entry a counter.
    pub is_busy: bool,
    pub light: Turn,
    pub wrote_ns: u64,
    pub sent_ns: u64,
    /// When a server last got some of a sampled request, and when a client last sent some of any.
    pub arrived_ns: u64,
    pub asked_ns: u64,
    pub mark: Mark,
    /// For a client: the cookie of the socket whose recorded request this turn is for, and the last that the agent was told.
    pub parent: u64,
    pub reported_parent: u64,
    /// The end of the data handed to the qdisc, and of that which has left it.
    pub sent_seq: u32,
    pub wire_seq: u32,
    /// When cake's count of the times that it held to its rate last rose, and that count.
    pub overlimit_ns: u64,
    pub overlimits: u32,
    /// Non-zero when segments leave encrypted.
    pub encrypted_mss: u16,
    /// Set on a listener, and so on the sockets that it accepts from then on.
    pub from_listener: bool,
    pub role_guessed: bool,
    pub has_qdisc: bool,
    /// Its qdisc plays a network, and so is part of the path.
    pub is_emulated: bool,
    pub has_shared_thread: bool,
    /// `--inspect` has found that it carries several calls at once.
    pub has_calls: bool,
}

/// How the probe came to meet a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Connected,
    Accepted,
    AlreadyOpen,
}

impl Socket {
    #[inline(always)]
    fn cut_stale_detail(&mut self) -> &mut Self {
        if self.has_stale_detail() {
            (self.weight, self.was_cut) = (0, true);
        }
        self
    }

    #[inline(always)]
    fn has_stale_detail(&self) -> bool {
        has_tiers() && self.weight != 0 && self.detail_epoch != control::detail_epoch()
    }

    /// Allows for the fast path, for a sweep, and for a gap in which the packet hooks were detached.
    #[inline(always)]
    pub fn catch_up(&mut self, tcp: Object) {
        let may_have_gap = self.has_entry && open_turns::take_back(self);
        let epoch = control::current().map_or(0, |control| control.light_epoch);
        if self.light_epoch != epoch || may_have_gap {
            self.light_epoch = epoch;
            light::resume(self, tcp);
        }
    }

    #[inline(always)]
    pub fn server_port(&self, tcp: Object) -> u16 {
        match self.is_server {
            true => tcp.get(Field::LocalPort),
            false => u16::from_be(tcp.get(Field::RemotePort)),
        }
    }

    /// Where the client's stream and the server's stand, as this end knows.
    #[inline(always)]
    pub fn stream_ends(&self, tcp: Object) -> (u32, u32) {
        let (sent, received) = (tcp.get(Field::SndNxt), tcp.get(Field::RcvNxt));
        if self.is_server {
            (received, sent)
        } else {
            (sent, received)
        }
    }

    /// Decides whether the turn whose request starts here is recorded in detail.
    #[inline(always)]
    fn choose(&mut self, tcp: Object, request_seq: u32, now: u64) {
        self.is_for_parent = false;
        let port = self.server_port(tcp);
        let weight = match control::inspects() != level::NONE && self.has_calls {
            true => control::detail_weight_of_calls(self.cookie, self.weight, port, now),
            false => control::detail_weight(request_seq, port, now),
        };
        self.set_weight(match has_tiers() {
            true => weight * self.light.weight,
            false => weight,
        });
    }

    #[inline(always)]
    pub fn keep_for_parent(&mut self) {
        self.is_for_parent = true;
        // A counted turn stands for itself in either tier.
        self.set_weight(match self.light.weight {
            0 => KEPT_FOR_PARENT,
            weight => weight,
        });
    }

    #[inline(always)]
    fn set_weight(&mut self, weight: u16) {
        self.weight = weight;
        if weight != 0 && self.detail_epoch != control::detail_epoch() {
            self.detail_epoch = control::detail_epoch();
            // The agent forgot the last parent when the tracepoints were detached.
            self.reported_parent = 0;
            self.mark.thread = 0;
        }
    }

    /// The state of a socket that a cgroup hook has marked.
    #[inline(always)]
    pub fn marked<'a>(sock: Object) -> Option<&'a mut Self> {
        Some(SOCKETS.get(sock)?.cut_stale_detail())
    }

    /// The same for a hook that runs often, and cares only for sockets that may be sampled.
    #[inline(always)]
    pub fn unless_quiet<'a>(sock: Object) -> Option<&'a mut Self> {
        let slot = Slot::of(sock);
        if slot.is_quiet() {
            return None;
        }
        let socket = Self::marked(sock);
        if socket.is_none() {
            slot.silence(Reason::Unmarked);
        }
        socket
    }

    #[inline(always)]
    pub fn mark<'a>(sock: Object) -> Option<&'a mut Self> {
        Some(SOCKETS.get_or_create(sock)?.cut_stale_detail())
    }

    /// Starts to track a connection, and decides on its first turn.
    #[inline(always)]
    pub fn begin(&mut self, tcp: Object, origin: Origin) {
        // An accepted socket keeps its listener's backlog, and others have none.
        // A listener may ask for none too, so the second reading is a guess.
        let accepted = origin == Origin::Accepted || tcp.get::<u32>(Field::ListenBacklog) != 0;
        let named = control::named_role(tcp);
        self.is_server = named.unwrap_or(accepted);
        self.midstream = origin == Origin::AlreadyOpen;
        self.role_guessed = self.midstream && !accepted && named.is_none();

        let connecting = u32::from(origin == Origin::Connected);
        let sent: u32 = tcp.get::<u32>(Field::SndUna).wrapping_add(connecting);
        let received: u32 = tcp.get(Field::RcvNxt);
        self.sent_seq = sent;
        self.wire_seq = sent;
        self.choose_ring(sent);
        self.cookie = 0;
        self.described_ns = 0;
        (self.parent, self.reported_parent) = (0, 0);
        self.turn = 0;
        (self.is_opening, self.has_asked) = (!self.midstream, false);
        self.align_with(tcp);
        let request_seq = if self.is_server { received } else { sent };
        let now = if has_tiers() { now_ns() } else { 0 };
        if has_tiers() {
            self.light_epoch = control::current().map_or(0, |control| control.light_epoch);
            (self.light.seen, self.light.ended_ns, self.light.connect_us) = (0, 0, 0);
            let response_seq = self.stream_ends(tcp).1;
            self.is_busy = false;
            light::open(self, (request_seq, response_seq), now);
            self.light.seen = connecting as u16 * seen::CONNECTING;
            self.was_cut = false;
        }
        self.choose(tcp, request_seq, now);
        if self.is_server {
            links::serve(self, received);
        }
        self.tracked = true;
        // An earlier connection may have had the same addresses and ports.
        Slot::of(tcp).wake();
    }

    /// By the number of the first byte that this end sends.
    #[inline(always)]
    pub fn choose_ring(&mut self, first_seq: u32) {
        self.ring = (mix(first_seq) & control::ring_mask()) as u8;
    }

    #[inline(always)]
    pub fn note_calls(&mut self) {
        (self.has_calls, self.is_opening) = (true, false);
    }

    /// Notes where the server's stream stands, so that a request which follows
    /// no reply stays in the current turn.
    #[inline(always)]
    pub fn align_with(&mut self, tcp: Object) {
        self.request_ack = if self.is_server {
            tcp.get(Field::SndNxt)
        } else {
            tcp.get(Field::RcvNxt)
        };
    }

    /// Whether new request bytes that acknowledge `ack` begin a request: the first, or one after a reply.
    #[inline(always)]
    pub fn is_new_request(&self, ack: u32) -> bool {
        ack != self.request_ack || !self.has_asked
    }

    /// A request begins with `len` bytes at `request_seq`.
    #[inline(always)]
    pub fn begin_request(
        &mut self,
        tcp: Object,
        (request_seq, ack, len): (u32, u32, u32),
        now: u64,
    ) {
        self.was_cut = false;
        if ack != self.request_ack {
            self.request_ack = ack;
            self.turn = self.turn.wrapping_add(1);
            if self.weight != 0 {
                self.mark.thread = 0;
            }
            if !self.is_opening || self.turn > OPENING_TURNS {
                self.is_opening = false;
                self.choose(tcp, request_seq, now);
            } else if self.is_for_parent {
                (self.weight, self.is_for_parent) = (0, false);
            }
        }
        if !self.has_asked {
            self.has_asked = true;
            // After a greeting, a request for TLS may be of any size.
            self.is_opening &= self.turn != 0 || !PLAINLY_AN_RPC.contains(&len);
        }
    }

    /// Stops waiting for exits from a qdisc that has gone, or is now part of the path.
    #[inline(always)]
    pub fn skip_missed_exits(&mut self, acked: u32) {
        if self.is_emulated {
            self.wire_seq = self.sent_seq;
        } else if (acked.wrapping_sub(self.wire_seq) as i32) > 0 {
            (self.wire_seq, self.has_qdisc) = (acked, false);
        }
    }
}
