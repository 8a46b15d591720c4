//! When each process's cgroup was last throttled, as its reads of requests show.
//!
//! A pool's thread sleeps until another hands it a request, and that other is not followed. So no
//! account shows that it was throttled, but the cgroup's total has risen since the process last read.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use narrows_agent_ebpf::layout::Field;

use crate::{
    kernel::Object,
    task::{self, Throttling},
};

const SLOTS: usize = 256;

/// If the last read was longer than this before a request came, the rise may be of earlier spells. A usual period is 100 ms.
const STALE_NS: u64 = 250_000_000;

#[btf_map]
static THROTTLES: Array<Process, SLOTS> = Array::new();

/// Two threads may write at once, which can cost one spell.
#[repr(C)]
struct Process {
    id: u64,
    read_ns: u64,
    total_ns: u64,
    /// The last rise of that total, the read that showed it, and the read before.
    rise_ns: u64,
    rose_ns: u64,
    before_ns: u64,
}

/// The running task reads a request. Gives how long its cgroup was throttled since that `arrived`.
#[inline(always)]
pub fn since(task: Object, arrived: u64, now: u64) -> Option<Throttling> {
    let Throttling { total_ns, limit } =
        Some(task::throttling(task)).filter(|all| all.limit != 0)?;
    let id: u32 = task.get(Field::TaskPid);
    // SAFETY: the table's memory is never freed. See the type's comment on who writes.
    let process = unsafe { &mut *THROTTLES.get_ptr_mut(id % SLOTS as u32)? };
    if process.id != u64::from(id) {
        (process.id, process.rose_ns) = (id.into(), 0);
    } else if total_ns > process.total_ns {
        process.rise_ns = total_ns - process.total_ns;
        (process.rose_ns, process.before_ns) = (now, process.read_ns);
    }
    (process.read_ns, process.total_ns) = (now, total_ns);
    (process.before_ns + STALE_NS > arrived).then_some(Throttling {
        total_ns: process.rise_ns.min(process.rose_ns.saturating_sub(arrived)),
        limit,
    })
}
