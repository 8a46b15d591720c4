//! What the probe remembers about a socket, and which of its turns it samples.

use core::{ops::Range, ptr};

use aya_ebpf::{
    bindings::{BPF_F_CLONE, BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_SK_STORAGE},
    btf_maps::Array,
    helpers::bpf_sk_storage_get,
    macros::btf_map,
};
use narrows_agent_ebpf::{
    control::{KEPT_FOR_PARENT, MAX_SERVER_PORTS, Settings, is_sampled, mix},
    layout::Field,
};

use crate::{
    kernel::{Object, overridden},
    links,
    quiet::{Reason, Slot},
    thread::Mark,
};

#[unsafe(no_mangle)]
static SETTINGS: Settings = Settings {
    ring_mask: 0,
    follows_threads: 0,
    sees_writes: 0,
    server_ports: [0; MAX_SERVER_PORTS],
};

/// One turn in this many is recorded. The agent changes it as load changes,
/// and zero pauses the probe.
#[btf_map]
static ONE_IN: Array<u32, 1> = Array::new();

/// A connection's first turns are sampled together, since only together do they show which are
/// set-up and how long its first RPC took. This many hold the longest handshake and that RPC.
const OPENING_TURNS: u32 = 6;

/// A first request of this size is neither a request for TLS nor a hello, so no set-up follows.
const PLAINLY_AN_RPC: Range<u32> = 9..110;

/// aya's `SkStorage` with `BPF_F_CLONE` added, so that an accepted socket is
/// born with its listener's mark and its first moments are seen.
#[repr(C)]
struct InheritedStorage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const Socket,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize],
}

// SAFETY: the pointers only carry types into BTF, and are never read.
unsafe impl Sync for InheritedStorage {}

#[btf_map]
static SOCKETS: InheritedStorage = InheritedStorage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    max_entries: ptr::null(),
    map_flags: ptr::null(),
};

/// All zero until [`Socket::begin`], which a listener never reaches.
///
/// Hooks on two CPUs can race here. Every field is written whole, so the worst
/// outcome is a repeated description or a missed hint.
#[repr(C)]
pub struct Socket {
    pub cookie: u64,
    pub described_ns: u64,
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
    /// How much of the server's stream the latest request had seen.
    pub request_ack: u32,
    pub turn: u32,
    pub owner_pid: u32,
    /// cake's count of the times that it held to its rate, and when that last rose.
    pub overlimits: u32,
    pub overlimit_ns: u64,
    /// Non-zero when segments leave encrypted.
    pub encrypted_mss: u16,
    /// Zero while the current turn is not sampled.
    pub weight: u16,
    pub ring: u8,
    pub tracked: bool,
    /// Set on a listener, and so on the sockets that it accepts from then on.
    pub from_listener: bool,
    pub is_server: bool,
    pub role_guessed: bool,
    pub midstream: bool,
    pub is_opening: bool,
    pub has_asked: bool,
    pub sends_plainly: bool,
    pub has_qdisc: bool,
    /// Its qdisc plays a network, and so is part of the path.
    pub is_emulated: bool,
    pub lost_event: bool,
    pub has_shared_thread: bool,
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
    fn storage<'a>(sock: Object, flags: u64) -> Option<&'a mut Self> {
        let map = ptr::from_ref(&SOCKETS).cast_mut().cast();
        // SAFETY: the storage is zeroed when made, and outlives the program's run.
        unsafe {
            bpf_sk_storage_get(map, sock.as_ptr(), ptr::null_mut(), flags)
                .cast::<Self>()
                .as_mut()
        }
    }

    /// The state of a socket that a cgroup hook has marked.
    #[inline(always)]
    pub fn marked<'a>(sock: Object) -> Option<&'a mut Self> {
        Self::storage(sock, 0)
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
        const CREATE: u64 = 1;
        // If two CPUs create it at once, one fails. The second try finds the other's.
        Self::storage(sock, CREATE).or_else(|| Self::storage(sock, CREATE))
    }

    /// Starts to track a connection, and decides on its first turn.
    #[inline(always)]
    pub fn begin(&mut self, tcp: Object, origin: Origin) {
        // An accepted socket keeps its listener's backlog, and others have none.
        // A listener may ask for none too, so the second reading is a guess.
        let accepted = origin == Origin::Accepted || tcp.get::<u32>(Field::ListenBacklog) != 0;
        let named = named_role(tcp);
        self.is_server = named.unwrap_or(accepted);
        self.midstream = origin == Origin::AlreadyOpen;
        self.role_guessed = self.midstream && !accepted && named.is_none();

        let connecting = u32::from(origin == Origin::Connected);
        let sent: u32 = tcp.get::<u32>(Field::SndUna).wrapping_add(connecting);
        let received: u32 = tcp.get(Field::RcvNxt);
        self.sent_seq = sent;
        self.wire_seq = sent;
        self.ring = (mix(sent) & overridden(&SETTINGS.ring_mask)) as u8;
        self.cookie = 0;
        self.described_ns = 0;
        (self.parent, self.reported_parent) = (0, 0);
        self.turn = 0;
        (self.is_opening, self.has_asked) = (!self.midstream, false);
        self.align_with(tcp);
        self.weight = weight_of(if self.is_server { received } else { sent });
        if self.is_server {
            links::serve(self, received);
        }
        self.tracked = true;
        // An earlier connection may have had the same addresses and ports.
        Slot::of(tcp).wake();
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

    /// `len` new request bytes start at `request_seq` and acknowledge `ack`. They
    /// open a turn when the client has seen a reply since its last request. Says whether they begin a request.
    #[inline(always)]
    pub fn saw_request(&mut self, request_seq: u32, ack: u32, len: u32) -> bool {
        let is_new = ack != self.request_ack || !self.has_asked;
        if ack != self.request_ack {
            self.request_ack = ack;
            self.turn = self.turn.wrapping_add(1);
            self.mark.thread = 0;
            if !self.is_opening || self.turn > OPENING_TURNS {
                self.is_opening = false;
                self.weight = weight_of(request_seq);
            } else if self.weight == KEPT_FOR_PARENT {
                self.weight = 0;
            }
        }
        if !self.has_asked {
            self.has_asked = true;
            // After a greeting, a request for TLS may be of any size.
            self.is_opening &= self.turn != 0 || !PLAINLY_AN_RPC.contains(&len);
        }
        is_new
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

#[inline(always)]
pub fn follows_threads() -> bool {
    overridden(&SETTINGS.follows_threads) != 0
}

#[inline(always)]
pub fn sees_writes() -> bool {
    overridden(&SETTINGS.sees_writes) != 0
}

/// How many turns the one whose request starts here stands for. Zero if it is not sampled.
#[inline(always)]
pub fn weight_of(request_seq: u32) -> u16 {
    let one_in = ONE_IN.get(0).copied().unwrap_or(0);
    if is_sampled(request_seq, one_in) {
        one_in as u16
    } else {
        0
    }
}

/// Whether the socket is a server's, if the operator named either of its ports.
#[inline(always)]
fn named_role(tcp: Object) -> Option<bool> {
    let local: u16 = tcp.get(Field::LocalPort);
    let remote = u16::from_be(tcp.get(Field::RemotePort));
    for port in &SETTINGS.server_ports {
        match overridden(port) {
            0 => break,
            port if port == local => return Some(true),
            port if port == remote => return Some(false),
            _ => {}
        }
    }
    None
}
