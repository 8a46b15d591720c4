//! The account that is kept of each thread that has read a sampled request.
//!
//! It is in a table by thread id and not in task storage, because the packet hooks need it
//! too, and so that a switch between other threads costs one load each. Threads that share
//! a slot evict each other, and their time is then unknown.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use narrows_agent_ebpf::{events::Note, layout::Field, threads::activity};

use crate::{
    control,
    kernel::{Object, now_ns},
    words,
};

const SLOTS: usize = 4_096;

#[btf_map]
static THREADS: Array<Thread, SLOTS> = Array::new();

pub const HISTORY: usize = 16;

/// After this many other requests, nothing is known of what a thread did for an earlier one.
pub const ROUND: usize = 64;

/// A shorter wait is not worth a note, nor a place in the history.
pub const BRIEF_NS: u64 = 100_000;

/// A thread's calls get no parent once about one of its replies in this many is out of turn, and three have been.
const DOUBT_STEP: u8 = 24;
const MOST_DOUBT: u8 = 64;

/// Nanoseconds by activity.
pub type Totals = [u64; activity::COUNT];

/// Values of [`Thread::state`].
pub mod state {
    pub const RUNNING: u8 = 0;
    pub const RUNNABLE: u8 = 1;
    pub const ON_DISK: u8 = 2;
    pub const ON_MEMORY: u8 = 3;
    /// Only its waker will tell why.
    pub const ASLEEP: u8 = 4;
}

/// A thread's own CPU changes it while it runs, and its waker's while it does not.
#[repr(C)]
pub struct Thread {
    pub id: u32,
    /// The account holds only while the tracepoints have stayed attached.
    pub epoch: u32,
    pub state: u8,
    /// The kind of the system call that it last slept in.
    pub call_kind: u8,
    pub is_reclaiming: bool,
    /// It has read no other socket since it was last woken.
    pub is_fresh: bool,
    /// The request that it last read is sampled.
    pub is_on_sample: bool,
    /// For how many more replies it counts as serving several requests at once.
    pub shared_for: u8,
    /// Rises with each reply that was not to the request that it seemed to work for, and falls with the others.
    pub doubt: u8,
    /// The cookie of the socket whose recorded request it works for, or zero, and when it took that up.
    pub parent: u64,
    pub parent_ns: u64,
    /// When it came into this state.
    pub since_ns: u64,
    pub totals: Totals,
    /// When its last sleep ended, and the totals then. A wait for disk or memory is no sleep.
    pub woken_ns: u64,
    pub totals_when_woken: Totals,
    /// When it was woken before it had left the CPU.
    pub woken_early_ns: u64,
    /// Its cgroup's throttled time when it became runnable.
    pub throttled_before_ns: u64,
    /// Sleeps that are charged once it shows what they were for, by what ended them:
    /// the network or something unseen, a task of its own service, and a timer.
    pub awaited_ns: u64,
    pub nudged_ns: u64,
    pub timed_out_ns: u64,
    /// Sleeps that a timer ended, after which it did other work. Only an upstream's answer can still explain them.
    pub slept_ns: u64,
    /// The ports and hash of the server's socket that it last read, how often that has changed, and when it last read there.
    pub serving: u64,
    pub requests: u32,
    pub newest: u32,
    pub request_ns: u64,
    /// That socket's peer.
    pub client: [u8; 16],
    pub client_port: u16,
    /// The system call in which it last waited for a disk.
    pub disk_call: u16,
    /// If its last read was of an upstream's answer, when that was asked for.
    pub asked_ns: u64,
    /// When each of its latest spells began, with the activity in the lowest bits.
    pub history: [u64; HISTORY],
    /// For each of its latest requests, its running time in microseconds when it turned to the next.
    pub ran_until: [u32; ROUND],
    pub notes: [Noted; activity::NOTED],
}

#[repr(C)]
pub struct Noted {
    pub ended_ns: u64,
    pub length_ns: u64,
    pub note: Note,
}

pub const ACTIVITY_BITS: u64 = 0xf;

impl Thread {
    #[inline(always)]
    fn slot<'a>(id: u32) -> Option<&'a mut Self> {
        // SAFETY: the table's memory is never freed. See the type's comment on who writes.
        THREADS
            .get_ptr_mut(id % SLOTS as u32)
            .map(|thread| unsafe { &mut *thread })
    }

    /// The account of a task, if it is followed. Idle tasks have the id of an empty slot.
    #[inline(always)]
    pub fn of<'a>(task: Object) -> Option<&'a mut Self> {
        let id: u32 = task.get(Field::TaskId);
        Self::slot(id)
            .filter(|thread| thread.id == id && id != 0 && thread.epoch == control::detail_epoch())
    }

    /// The same for a task that is being woken. One that was followed before a gap is followed again from here.
    #[inline(always)]
    pub fn of_woken<'a>(task: Object) -> Option<&'a mut Self> {
        let id: u32 = task.get(Field::TaskId);
        let thread = Self::slot(id).filter(|thread| thread.id == id && id != 0)?;
        if thread.epoch != control::detail_epoch() {
            thread.restart(id, now_ns());
            (thread.state, thread.call_kind) = (state::ASLEEP, 0);
        }
        Some(thread)
    }

    /// Starts to follow the running task, unless it is followed already.
    #[inline(always)]
    pub fn follow<'a>(task: Object, now: u64) -> Option<&'a mut Self> {
        let id: u32 = task.get(Field::TaskId);
        let thread = Self::slot(id)?;
        if thread.id != id || thread.epoch != control::detail_epoch() {
            thread.restart(id, now);
        }
        Some(thread)
    }

    #[inline(never)]
    fn restart(&mut self, id: u32, now: u64) {
        // How a thread serves its requests outlasts a gap.
        if self.id != id {
            (self.shared_for, self.doubt) = (0, 0);
        }
        (self.id, self.state, self.is_reclaiming) = (id, state::RUNNING, false);
        self.epoch = control::detail_epoch();
        (self.since_ns, self.woken_ns) = (now, now);
        (self.awaited_ns, self.nudged_ns) = (0, 0);
        (self.timed_out_ns, self.slept_ns) = (0, 0);
        (self.serving, self.asked_ns, self.client_port) = (0, 0, 0);
        self.parent = 0;
        words::copy(&self.totals, &mut self.totals_when_woken);
        // Whoever had the slot before is as good as idle from the start of time.
        self.newest = self.newest.wrapping_add(1);
        self.history[self.newest as usize % HISTORY] = activity::OTHER as u64;
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.shared_for != 0
    }

    /// An event loop that has slept since its last read was woken for something else.
    #[inline(always)]
    fn has_lost_track(&self) -> bool {
        self.is_shared() && self.woken_ns > self.parent_ns
    }

    #[inline(always)]
    pub fn parent(&self) -> u64 {
        match self.has_lost_track() || self.doubt >= MOST_DOUBT {
            true => 0,
            false => self.parent,
        }
    }

    /// It begins to answer a recorded request. That shows whether it acts on each read before the next.
    #[inline(always)]
    pub fn note_reply(&mut self, cookie: u64, mark: &Mark) {
        self.shared_for = match mark.thread == self.id && mark.requests == self.requests {
            true => self.shared_for.saturating_sub(1),
            false => u8::MAX,
        };
        if self.parent == cookie {
            self.doubt = self.doubt.saturating_sub(1);
        } else if !self.has_lost_track() {
            self.doubt = self.doubt.saturating_add(DOUBT_STEP);
        }
    }

    /// Ends the current spell, and gives its length.
    #[inline(always)]
    pub fn lap(&mut self, now: u64) -> u64 {
        let length = now.saturating_sub(self.since_ns);
        self.since_ns = now;
        length
    }

    /// Charges the time that it has been running, up to `now`.
    #[inline(always)]
    pub fn charge_running(&mut self, now: u64) {
        let length = self.lap(now);
        match self.is_reclaiming {
            true => self.charge(activity::MEMORY, length, now),
            false => {
                self.totals[activity::RUNNING] += length;
                self.remember(activity::BUSY, now - length);
            }
        }
    }

    /// Charges a wait that has just ended.
    #[inline(always)]
    pub fn charge(&mut self, waited_for: usize, length: u64, ended: u64) {
        self.totals[waited_for] += length;
        if length >= BRIEF_NS {
            self.remember(waited_for, ended - length);
        }
    }

    /// Notes what a request that went unread from `began` on was waiting for.
    #[inline(always)]
    pub fn remember(&mut self, waited_for: usize, began: u64) {
        if self.history[self.newest as usize % HISTORY] & ACTIVITY_BITS != waited_for as u64 {
            self.newest = self.newest.wrapping_add(1);
            self.history[self.newest as usize % HISTORY] =
                began & !ACTIVITY_BITS | waited_for as u64;
        }
    }

    /// A note to fill in for a wait, unless the current request has had a far longer one of its kind.
    #[inline(always)]
    pub fn note(&mut self, waited_for: usize, length: u64, now: u64) -> Option<&mut Note> {
        let noted = &mut self.notes[waited_for];
        if length < BRIEF_NS || (noted.ended_ns > self.request_ns && 2 * length < noted.length_ns) {
            return None;
        }
        (noted.ended_ns, noted.length_ns) = (now, length);
        noted.note.about = waited_for as u16 + 1;
        Some(&mut noted.note)
    }

    /// Charges the sleeps that no upstream's answer has explained.
    #[inline(always)]
    pub fn settle(&mut self) {
        self.totals[activity::OTHER] += core::mem::take(&mut self.awaited_ns);
        self.totals[activity::LOCK] += core::mem::take(&mut self.nudged_ns);
        self.totals[activity::SLEEP] +=
            core::mem::take(&mut self.timed_out_ns) + core::mem::take(&mut self.slept_ns);
    }
}

/// How a request's thread stood when it last read or wrote for it.
#[repr(C)]
pub struct Mark {
    pub at_ns: u64,
    /// Zero if there is no mark.
    pub thread: u32,
    pub requests: u32,
    pub micros: Micros,
    pub has_replied: bool,
}

/// By activity. They wrap.
pub type Micros = [u32; activity::COUNT];

#[inline(always)]
pub fn micros(nanos: u64) -> u32 {
    (nanos / 1_000) as u32
}

impl Mark {
    #[inline(always)]
    pub fn set(&mut self, thread: &Thread, now: u64, has_replied: bool) {
        (self.at_ns, self.thread, self.requests) = (now, thread.id, thread.requests);
        self.has_replied = has_replied;
        for (mark, &total) in self.micros.iter_mut().zip(&thread.totals) {
            *mark = micros(total);
        }
    }
}
