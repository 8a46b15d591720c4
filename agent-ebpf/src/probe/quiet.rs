//! A cache of the sockets that there is nothing to report about.
//!
//! Most hook runs are for such sockets, and a look at a socket's storage costs
//! a helper call and several cache misses. This costs one load. Sockets that
//! share a slot evict each other, which costs only that look.

use core::ptr;

use narrows_agent_ebpf::layout::Field;

use crate::kernel::Object;

const SLOTS: usize = 1 << 14;

/// Each is a socket's hash and ports, with a [`Reason`] in place of the hash's
/// lowest bits, which the slot's index already implies.
static mut QUIET: [u64; SLOTS] = [0; SLOTS];

const REASON_BITS: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// No cgroup hook has marked it. Tracepoints say this, and packet hooks undo it.
    Unmarked = 1,
    /// It is a server's, in a turn that is not sampled: only a request matters.
    /// Only the ingress hook says this, so it cannot race with the next choice.
    Unsampled = 2,
}

#[derive(Clone, Copy)]
pub struct Slot {
    entry: *mut u64,
    tag: u64,
}

impl Slot {
    #[inline(always)]
    pub fn of(sock: Object) -> Self {
        let hash: u32 = sock.get(Field::Hash);
        let ports: u32 = sock.get(Field::Ports);
        Self {
            // SAFETY: the index is in bounds.
            entry: unsafe { (&raw mut QUIET).cast::<u64>().add(hash as usize % SLOTS) },
            tag: (u64::from(ports) << 32 | u64::from(hash)) & !REASON_BITS,
        }
    }

    #[inline(always)]
    fn read(self) -> u64 {
        // SAFETY: the entry is aligned, and always read and written whole.
        unsafe { ptr::read_volatile(self.entry) }
    }

    #[inline(always)]
    fn write(self, value: u64) {
        // SAFETY: as above.
        unsafe { ptr::write_volatile(self.entry, value) }
    }

    #[inline(always)]
    pub fn is_quiet(self) -> bool {
        self.read() & !REASON_BITS == self.tag
    }

    #[inline(always)]
    pub fn says(self, reason: Reason) -> bool {
        self.read() == self.tag | reason as u64
    }

    /// Writes only on a change, so that the cores can share the cache line.
    #[inline(always)]
    pub fn silence(self, reason: Reason) {
        if !self.says(reason) {
            self.write(self.tag | reason as u64);
        }
    }

    #[inline(always)]
    pub fn wake(self) {
        if self.is_quiet() {
            self.write(0);
        }
    }
}
