//! Writes events to the rings, and counts those that do not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    btf_maps::PerCpuArray,
    macros::{btf_map, map},
    maps::RingBuf,
};
use aya_log_ebpf::warn;
use narrows_agent_ebpf::{
    control::{DESCRIBE_EVERY_NS, Loss},
    events::{Header, Open, Owner, TcpState, kind},
    layout::Field,
};

use crate::{
    kernel::{Object, now_ns},
    socket::Socket,
};

const AF_INET: u16 = 2;

#[btf_map]
static LOSSES: PerCpuArray<u64, { Loss::ALL.len() }> = PerCpuArray::new();

macro_rules! rings {
    ($($index:literal => $ring:ident,)*) => {
        // The agent sizes the rings that it uses.
        $(#[map] static $ring: RingBuf = RingBuf::with_byte_size(4096, 0);)*

        #[inline(always)]
        fn ring(index: u8) -> &'static RingBuf {
            // `black_box` stops these from becoming a table of addresses, which
            // the loader cannot relocate.
            $(if core::hint::black_box(index) == $index { return &$ring; })*
            &RING_0
        }
    };
}

rings! {
    0 => RING_0, 1 => RING_1, 2 => RING_2, 3 => RING_3,
    4 => RING_4, 5 => RING_5, 6 => RING_6, 7 => RING_7,
}

#[inline(always)]
pub fn is_half_full(socket: &Socket) -> bool {
    let ring = ring(socket.ring);
    2 * ring.query(BPF_RB_AVAIL_DATA.into()) > ring.query(BPF_RB_RING_SIZE.into())
}

/// Counts a loss, and tells the agent's log of each CPU's first.
#[inline(never)]
pub fn count(loss: Loss) {
    let Some(counter) = LOSSES.get_ptr_mut(loss as u32) else {
        return;
    };
    // SAFETY: the counter is this CPU's own.
    let counter = unsafe { &mut *counter };
    *counter += 1;
    if *counter == 1 {
        match loss {
            Loss::RingFull => warn!((), "a ring buffer is full"),
            Loss::NoStorage => warn!((), "no kernel memory to track a socket"),
            Loss::Unparsed => warn!((), "no TCP header behind a packet's IP headers"),
        }
    }
}

/// Emits one event. `fill` gets its header, and must set every other field.
/// The agent polls, so nothing is woken.
#[inline(always)]
pub fn event<T: 'static>(
    socket: &mut Socket,
    kind: u8,
    now: u64,
    fill: impl FnOnce(&mut T, Header),
) -> bool {
    let Some(mut entry) = ring(socket.ring).reserve::<T>(0) else {
        socket.lost_event = true;
        count(Loss::RingFull);
        return false;
    };
    let header = Header {
        time_ns: now,
        socket: socket.cookie,
        turn: socket.turn,
        weight: socket.weight,
        kind,
        follows_loss: u8::from(socket.lost_event),
    };
    // SAFETY: events are plain integers, and ring memory is always initialised.
    fill(unsafe { entry.assume_init_mut() }, header);
    entry.submit(BPF_RB_NO_WAKEUP.into());
    if header.follows_loss != 0 {
        socket.lost_event = false;
    }
    true
}

/// The same for an event that is no part of a turn, and so cannot tell the agent that one was lost.
#[inline(always)]
pub fn aside<T: 'static>(
    socket: &mut Socket,
    kind: u8,
    now: u64,
    fill: impl FnOnce(&mut T, Header),
) {
    let follows_loss = socket.lost_event;
    event(socket, kind, now, fill);
    if follows_loss {
        socket.lost_event = true;
    }
}

/// Describes the connection unless that was done lately, and gives the time.
/// `identified` is what this kind of program takes a socket's cookie from.
#[inline(always)]
pub fn introduce(socket: &mut Socket, tcp: Object, identified: Object) -> u64 {
    let now = now_ns();
    introduce_at(socket, tcp, identified, now);
    now
}

#[inline(always)]
pub fn introduce_at(socket: &mut Socket, tcp: Object, identified: Object, now: u64) {
    if socket.described_ns == 0 || now > socket.described_ns + DESCRIBE_EVERY_NS {
        socket.cookie = identified.cookie();
        describe(socket, tcp, now);
    }
}

#[inline(never)]
fn describe(socket: &mut Socket, tcp: Object, now: u64) {
    let (is_server, role_guessed) = (socket.is_server, socket.role_guessed);
    let midstream = socket.midstream;
    let described = event(socket, kind::OPEN, now, |open: &mut Open, header| {
        open.header = header;
        match tcp.get::<u16>(Field::Family) {
            AF_INET => map_ipv4(tcp.get(Field::LocalV4), &mut open.local_addr),
            _ => tcp.copy_16(Field::LocalV6, &mut open.local_addr),
        }
        open.local_port = tcp.get(Field::LocalPort);
        open.remote_port = remote(tcp, &mut open.remote_addr);
        open.netns = tcp.follow(Field::SocketNet).get(Field::NetInode);
        open.is_server = u8::from(is_server);
        open.role_guessed = u8::from(role_guessed);
        open.midstream = u8::from(midstream);
    });
    if described {
        socket.described_ns = now;
        socket.owner_pid = 0;
        // The agent may have forgotten the last parent, or may not.
        if socket.reported_parent != 0 {
            socket.reported_parent = u64::MAX;
        }
    }
}

/// Copies the peer's address, and gives its port.
#[inline(always)]
pub fn remote(sock: Object, address: &mut [u8; 16]) -> u16 {
    match sock.get::<u16>(Field::Family) {
        AF_INET => map_ipv4(sock.get(Field::RemoteV4), address),
        _ => sock.copy_16(Field::RemoteV6, address),
    }
    u16::from_be(sock.get(Field::RemotePort))
}

#[inline(always)]
fn map_ipv4(address: u32, into: &mut [u8; 16]) {
    // Plain zeros would become a call of `memset`, whose loop the verifier walks on every path.
    let prefix = core::hint::black_box(0xffff_u128 << 32);
    *into = (prefix | u128::from(u32::from_be(address))).to_be_bytes();
}

/// Names the running process as the socket's owner. Only hooks that run inside
/// the owner's own system call may use this.
#[inline(always)]
pub fn owner(socket: &mut Socket, now: u64) {
    let task = Object::current_task();
    let pid: u32 = task.get(Field::TaskPid);
    // A work queue's thread reads and writes for anybody.
    const PF_WQ_WORKER: u32 = 0x20;
    if pid == socket.owner_pid || task.get::<u32>(Field::TaskFlags) & PF_WQ_WORKER != 0 {
        return;
    }
    let named = event(socket, kind::OWNER, now, |owner: &mut Owner, header| {
        owner.header = header;
        owner.pid = pid;
        owner.uid = task.follow(Field::TaskCred).get(Field::CredUid);
        owner.cgroup_id = task
            .follow(Field::TaskCgroups)
            .follow(Field::UnifiedCgroup)
            .follow(Field::CgroupNode)
            .get(Field::NodeId);
        task.follow(Field::TaskLeader)
            .copy_16(Field::TaskName, &mut owner.name);
    });
    if named {
        socket.owner_pid = pid;
    }
}

#[inline(always)]
pub fn snapshot(tcp: Object, wire_seq: u32, state: &mut TcpState) {
    // Closing sets the state and then counts the FIN in `write_seq`. Reading
    // them in the other order means that a FIN is never taken for data.
    state.write_seq = tcp.get(Field::WriteSeq);
    state.snd_nxt = tcp.get(Field::SndNxt);
    state.snd_una = tcp.get(Field::SndUna);
    state.rcv_nxt = tcp.get(Field::RcvNxt);
    state.copied_seq = tcp.get(Field::CopiedSeq);
    state.tcp_state = tcp.bits(Field::State);
    state.wire_seq = wire_seq;
    state.pacing_rate = tcp.get(Field::PacingRate);
    state.max_pacing_rate = tcp.get(Field::MaxPacingRate);
    state.pacing_status = tcp.get::<u32>(Field::PacingStatus) as u8;
    state.snd_wnd = tcp.get(Field::SndWnd);
    state.snd_cwnd = tcp.get(Field::SndCwnd);
    state.snd_ssthresh = tcp.get(Field::SndSsthresh);
    state.rtt_min_us = tcp.get(Field::RttMin);
    state.total_retrans = tcp.get(Field::TotalRetrans);
    state.delivered = tcp.get(Field::Delivered);
    state.delivered_ce = tcp.get(Field::DeliveredCe);
    state.rate_delivered = tcp.get(Field::RateDelivered);
    state.rate_interval_us = tcp.get(Field::RateInterval);
    state.rate_app_limited = tcp.bits(Field::RateAppLimited);
    state.mss_cache = tcp.get(Field::MssCache);
    state.ca_state = tcp.bits(Field::CaState);
    state.chrono_type = tcp.bits(Field::ChronoType);
    // The test of `sk_stream_is_writeable`.
    let queued: u32 = tcp.get(Field::SendQueued);
    state.sk_sndbuf = tcp.get(Field::SendBuffer);
    state.is_unwritable = u8::from(queued + queued / 2 > state.sk_sndbuf);
    state.has_file = u8::from(tcp.get::<u64>(Field::SocketFile) != 0);
    tcp.follow(Field::CaOps)
        .copy_16(Field::CaName, &mut state.congestion_control);
}
