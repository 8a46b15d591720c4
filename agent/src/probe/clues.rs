//! From the probe's account of a thread to the assembler's.

use std::net::{Ipv6Addr, SocketAddr};

use narrows_agent_ebpf::{
    events::{self, Note},
    threads::activity,
};
use narrows_telemetry::{
    cause::{Cause, Subject},
    clue::ThreadTime,
    event::KernelName,
    units::Span,
};

use super::calls;

/// In the order of [`activity`].
const CAUSES: [Cause; activity::COUNT] = [
    Cause::RunQueue,
    Cause::CpuQuota,
    Cause::Disk,
    Cause::Lock,
    Cause::Upstream,
    Cause::Cpu,
    Cause::Memory,
    Cause::Sleep,
    Cause::BusyWorker,
    Cause::Unknown,
];

pub fn thread_time(time: &events::ThreadTime) -> ThreadTime {
    let part = |index: usize| (CAUSES[index], Span::micros(time.micros[index].into()));
    ThreadTime {
        parts: std::array::from_fn(part),
        note: note(&time.note),
    }
}

fn note(note: &Note) -> Option<(Cause, Option<Subject>, Option<u64>)> {
    let name = KernelName(note.name);
    let peer = SocketAddr::new(Ipv6Addr::from(note.address).to_canonical(), note.port);
    let cause = *CAUSES.get(usize::from(note.about).checked_sub(1)?)?;
    let subject = match cause {
        Cause::CpuQuota => return Some((cause, None, Some(note.value.into()))),
        Cause::Disk => Subject::Word(calls::name(note.value)?),
        Cause::Lock if note.port != 0 => Subject::Serving(name, peer.ip()),
        Cause::Upstream => Subject::Address(peer),
        _ => Subject::Name(name),
    };
    Some((cause, Some(subject), None))
}
