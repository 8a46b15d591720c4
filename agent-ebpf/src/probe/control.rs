//! What the agent has asked for, and so which turns are recorded.

use aya_ebpf::{
    btf_maps::{Array, HashMap},
    macros::btf_map,
};
use narrows_agent_ebpf::{
    control::{Control, MAX_SERVER_PORTS, MAX_THINNED_PORTS, Settings, is_sampled, mix},
    layout::Field,
};

use crate::kernel::{Object, overridden};

#[unsafe(no_mangle)]
static SETTINGS: Settings = Settings {
    ring_mask: 0,
    follows_threads: 0,
    sees_writes: 0,
    server_ports: [0; MAX_SERVER_PORTS],
    has_tiers: 0,
    inspects: 0,
};

#[btf_map]
static CONTROL: Array<Control, 1> = Array::new();

/// For a busy server's port, one turn in how many is detailed.
#[btf_map]
static THINNED: HashMap<u16, u32, MAX_THINNED_PORTS> = HashMap::new();

#[inline(always)]
pub fn current() -> Option<&'static Control> {
    CONTROL.get(0)
}

/// The verifier knows this, and drops the code of the other case.
#[inline(always)]
pub fn has_tiers() -> bool {
    overridden(&SETTINGS.has_tiers) != 0
}

#[inline(always)]
pub fn inspects() -> u16 {
    overridden(&SETTINGS.inspects)
}

#[inline(always)]
pub fn has_tracepoints() -> bool {
    !has_tiers() || current().is_some_and(|control| control.has_tracepoints != 0)
}

#[inline(always)]
pub fn detail_epoch() -> u32 {
    match has_tiers() {
        true => current().map_or(0, |control| control.detail_epoch),
        false => 0,
    }
}

/// Whether the packet hooks have ever been detached.
#[inline(always)]
pub fn has_had_gap() -> bool {
    current().is_some_and(|control| control.light_epoch != 0)
}

#[inline(always)]
pub fn follows_threads() -> bool {
    overridden(&SETTINGS.follows_threads) != 0 && has_tracepoints()
}

#[inline(always)]
pub fn sees_writes() -> bool {
    overridden(&SETTINGS.sees_writes) != 0
}

#[inline(always)]
pub fn ring_mask() -> u32 {
    overridden(&SETTINGS.ring_mask)
}

/// How many turns the one that opens now stands for in the light tier. Zero if it is not counted.
#[inline(always)]
pub fn light_weight(is_busy: bool, now: u64) -> u16 {
    match current() {
        Some(control) if control.spares_quiet != 0 && !is_busy => 1,
        Some(control) if control.light.holds(now) => control.light_weight,
        _ => 0,
    }
}

/// How many counted turns its detailed row stands for. Without tiers, only `request_seq` matters.
#[inline(always)]
pub fn detail_weight(request_seq: u32, server_port: u16, now: u64) -> u16 {
    let Some(control) = current() else { return 0 };
    let (one_in, weight) = match has_tiers() {
        false => (control.one_in, control.one_in),
        true if !control.detail.holds(now) => return 0,
        true if control.one_in == 1 => (1, 1),
        true => (thinning(server_port), 1),
    };
    if is_sampled(request_seq, one_in) {
        weight as u16
    } else {
        0
    }
}

/// The same for a connection with calls, which the agent samples one by one. It stays detailed after a window, for its calls to end.
#[inline(always)]
pub fn detail_weight_of_calls(cookie: u64, weight: u16, server_port: u16, now: u64) -> u16 {
    /// A thinned port's connections take turns of about 4 s.
    const TURN_BITS: u32 = 32;
    match current() {
        Some(_) if !has_tiers() => 1,
        Some(control) if !control.detail.holds(now) => weight,
        _ => detail_weight(
            cookie as u32 ^ mix((now >> TURN_BITS) as u32),
            server_port,
            now,
        ),
    }
}

#[inline(always)]
fn thinning(server_port: u16) -> u32 {
    // SAFETY: the table's memory is never freed, and the value is read whole.
    THINNED
        .get_ptr(server_port)
        .map_or(1, |one_in| unsafe { *one_in })
}

/// Whether the socket is a server's, if the operator named either of its ports.
#[inline(always)]
pub fn named_role(tcp: Object) -> Option<bool> {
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
