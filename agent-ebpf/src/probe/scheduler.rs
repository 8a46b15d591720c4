//! The hooks that keep each followed thread's totals. They emit nothing.
//!
//! A sleep is named by what ends it, since a backend that waits for a lock sleeps in the
//! same call as an idle one. All of these are optional.

use core::ffi::c_void;

use aya_ebpf::{
    btf_maps::PerCpuArray,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use narrows_agent_ebpf::{
    layout::Field,
    threads::{activity, call},
};

use crate::{
    kernel::{Object, now_ns},
    meter, task,
    thread::{BRIEF_NS, Thread, state},
    words,
};

/// From the kernel's `sched.h`.
const TASK_INTERRUPTIBLE: u32 = 1;
const TASK_UNINTERRUPTIBLE: u32 = 2;

/// A thread that runs for less than this between a timeout and its next sleep is still waiting for the same thing.
const RETRY_NS: u64 = 500_000;

/// A spell on the CPU that is shorter than this, and ends in a page fault that reads from disk, was mostly the faults' own work.
const FAULT_NS: u64 = 500_000;

/// Whether this CPU is running a timer's function.
#[btf_map]
static IN_TIMER: PerCpuArray<u32, 1> = PerCpuArray::new();

/// These hooks cost the same however few turns are detailed.
#[inline(always)]
fn metered(hook: impl FnOnce()) -> i32 {
    meter::run(|| {
        hook();
        None
    });
    0
}

#[btf_tracepoint(function = "sched_switch")]
pub fn narrows_switch(context: BtfTracePointContext) -> i32 {
    metered(|| switch(&context))
}

#[inline(always)]
fn switch(context: &BtfTracePointContext) {
    let [previous, next] = [1, 2].map(|index| Object::new(context.arg::<*const c_void>(index)));
    let (leaving, coming) = (Thread::of(previous), Thread::of(next));
    if leaving.is_none() && coming.is_none() {
        return;
    }
    let now = now_ns();
    if let Some(thread) = leaving {
        let is_preempted = context.arg::<u8>(0) != 0;
        let task_state = if is_preempted { 0 } else { context.arg(3) };
        leave(thread, previous, task_state, now);
    }
    if let Some(thread) = coming {
        come(thread, next, previous, now);
    }
}

#[inline(always)]
fn leave(thread: &mut Thread, task: Object, task_state: u32, now: u64) {
    let is_in_fault = task_state & TASK_UNINTERRUPTIBLE != 0
        && task.bits(Field::TaskInIoWait) != 0
        && task::call_number(task) < 0;
    if is_in_fault && now < thread.since_ns + FAULT_NS {
        let length = thread.lap(now);
        thread.charge(activity::MEMORY, length, now);
    }
    thread.charge_running(now);
    if task_state == 0 {
        return become_runnable(thread, task);
    }
    if task_state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE) == 0 {
        // It has ended or was stopped. A new thread may get its id.
        thread.id = 0;
        return;
    }
    let number = task::call_number(task);
    let kind = task::call_kind(number);
    let awaits_io = task.bits(Field::TaskInIoWait) != 0;
    let is_on_file = task_state & TASK_UNINTERRUPTIBLE != 0 && kind & call::FILE != 0;
    thread.state = if thread.is_reclaiming || task::is_in_memory_stall(task) {
        state::ON_MEMORY
    } else if is_in_fault {
        // A page of its own is read back in.
        state::ON_MEMORY
    } else if (awaits_io && task_state & TASK_UNINTERRUPTIBLE != 0) || is_on_file {
        thread.disk_call = number as u16;
        state::ON_DISK
    } else {
        let ran = thread.totals[activity::RUNNING] - thread.totals_when_woken[activity::RUNNING];
        if kind != thread.call_kind || ran > RETRY_NS {
            thread.slept_ns += core::mem::take(&mut thread.timed_out_ns);
        }
        thread.call_kind = kind;
        state::ASLEEP
    };
}

#[inline(always)]
fn become_runnable(thread: &mut Thread, task: Object) {
    thread.state = state::RUNNABLE;
    thread.throttled_before_ns = task::throttling(task).total_ns;
}

#[inline(always)]
fn come(thread: &mut Thread, task: Object, previous: Object, now: u64) {
    let was_woken_early = thread.woken_early_ns + BRIEF_NS > thread.since_ns;
    let length = thread.lap(now);
    let was = core::mem::replace(&mut thread.state, state::RUNNING);
    if was != state::RUNNABLE && !was_woken_early {
        // The kernel skipped a hook.
        return thread.charge(activity::OTHER, length, now);
    }
    let mut throttled = 0;
    if length >= BRIEF_NS && was == state::RUNNABLE {
        let throttling = task::throttling(task);
        throttled = length.min(
            throttling
                .total_ns
                .saturating_sub(thread.throttled_before_ns),
        );
        thread.charge(activity::THROTTLED, throttled, now - (length - throttled));
        if let Some(note) = thread.note(activity::THROTTLED, throttled, now) {
            note.value = throttling.limit;
        }
    }
    thread.charge(activity::RUNNABLE, length - throttled, now);
    if previous.get::<u32>(Field::TaskId) != 0
        && let Some(note) = thread.note(activity::RUNNABLE, length - throttled, now)
    {
        let process = previous.follow(Field::TaskLeader);
        process.copy_16(Field::TaskName, &mut note.name);
    }
}

/// Unlike `sched_wakeup`, this always runs on the waker's CPU.
#[btf_tracepoint(function = "sched_waking")]
pub fn narrows_waking(context: BtfTracePointContext) -> i32 {
    metered(|| wake(Object::new(context.arg::<*const c_void>(0))))
}

#[inline(always)]
fn wake(task: Object) {
    let Some(thread) = Thread::of_woken(task) else {
        return;
    };
    let now = now_ns();
    match thread.state {
        state::ON_DISK => {
            let (length, number) = (thread.lap(now), thread.disk_call);
            thread.charge(activity::DISK, length, now);
            if let Some(note) = thread.note(activity::DISK, length, now) {
                note.value = number.into();
            }
        }
        state::ON_MEMORY => {
            let length = thread.lap(now);
            thread.charge(activity::MEMORY, length, now);
        }
        state::ASLEEP => end_sleep(thread, task, now),
        state::RUNNING => {
            thread.woken_early_ns = now;
            return;
        }
        _ => return,
    }
    become_runnable(thread, task);
}

#[inline(always)]
fn end_sleep(thread: &mut Thread, task: Object, now: u64) {
    let (length, kind) = (thread.lap(now), thread.call_kind);
    let by_timer = IN_TIMER.get(0).is_some_and(|&flag| flag != 0);
    let waker = Object::current_task();
    if kind & call::SLEEP != 0 {
        thread.totals[activity::SLEEP] += length;
    } else if by_timer {
        thread.timed_out_ns += length;
    } else if is_woken_by_service(waker, task) {
        let length = length + core::mem::take(&mut thread.timed_out_ns);
        match kind & call::LOCK {
            0 => thread.nudged_ns += length,
            _ => thread.totals[activity::LOCK] += length,
        }
        if let Some(note) = thread.note(activity::LOCK, length, now) {
            waker.copy_16(Field::TaskName, &mut note.name);
            note.port = 0;
            if let Some(waker) = Thread::of(waker) {
                (note.address, note.port) = (waker.client, waker.client_port);
            }
        }
    } else {
        thread.awaited_ns += length;
    }
    // A pool's idle threads wait for a lock. In any other sleep, a thread that leaves a request unread has other work.
    if kind & call::LOCK != 0 && length >= BRIEF_NS {
        thread.remember(activity::OTHER, now - length);
    }
    (thread.is_fresh, thread.asked_ns) = (!by_timer, 0);
    thread.woken_ns = now;
    words::copy(&thread.totals, &mut thread.totals_when_woken);
}

/// An interrupt wakes threads too, in the name of whichever task it met. That task is seldom in a call that wakes.
#[inline(always)]
fn is_woken_by_service(waker: Object, task: Object) -> bool {
    task::are_of_one_service(waker, task)
        && task::call_kind(task::call_number(waker)) & call::WAKES != 0
}

#[inline(always)]
fn set_in_timer(flag: u32) -> i32 {
    metered(|| {
        if let Some(own) = IN_TIMER.get_ptr_mut(0) {
            // SAFETY: the flag is this CPU's own.
            unsafe { *own = flag };
        }
    })
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
pub fn narrows_timer(_: BtfTracePointContext) -> i32 {
    set_in_timer(1)
}

#[btf_tracepoint(function = "hrtimer_expire_exit")]
pub fn narrows_timer_end(_: BtfTracePointContext) -> i32 {
    set_in_timer(0)
}

#[inline(always)]
fn set_reclaiming(is_reclaiming: bool) -> i32 {
    if let Some(thread) = Thread::of(Object::current_task()) {
        thread.charge_running(now_ns());
        thread.is_reclaiming = is_reclaiming;
    }
    0
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_begin")]
pub fn narrows_reclaim(_: BtfTracePointContext) -> i32 {
    set_reclaiming(true)
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_end")]
pub fn narrows_reclaim_end(_: BtfTracePointContext) -> i32 {
    set_reclaiming(false)
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_begin")]
pub fn narrows_cgroup_reclaim(_: BtfTracePointContext) -> i32 {
    set_reclaiming(true)
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_end")]
pub fn narrows_cgroup_reclaim_end(_: BtfTracePointContext) -> i32 {
    set_reclaiming(false)
}
