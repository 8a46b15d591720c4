//! The probe's account of its own time.
//!
//! The kernel can count that too, but only for every BPF program on the host, and for a holder of `CAP_SYS_ADMIN`.

use core::ptr;

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use narrows_agent_ebpf::control::{Meter, TIME_ONE_RUN_IN, Work};

use crate::{control, kernel::now_ns};

/// A run that takes longer was interrupted, or its virtual CPU was.
const LONGEST_RUN_NS: u64 = 30_000;

#[btf_map]
static METER: PerCpuArray<Meter, 1> = PerCpuArray::new();

#[inline(always)]
fn own<'a>() -> Option<&'a mut Meter> {
    // SAFETY: the meter is this CPU's own. A hook that interrupts another can cost it one sample.
    METER.get_ptr_mut(0).map(|meter| unsafe { &mut *meter })
}

/// Runs a hook.
#[inline(always)]
pub fn run(hook: impl FnOnce() -> Option<()>) {
    let started = start();
    finish(work(hook()), started);
}

/// Runs one whose work goes on in every tier.
#[inline(always)]
pub fn run_light(hook: impl FnOnce() -> Option<()>) {
    let started = start();
    hook();
    finish(Work::Light, started);
}

/// A hook gives `Some` if it worked for a detailed turn.
#[inline(always)]
fn work(detail: Option<()>) -> Work {
    match detail {
        Some(()) => Work::Detail,
        None if control::has_tracepoints() => Work::Tracepoint,
        None => Work::Light,
    }
}

/// Zero if this run is not timed.
#[inline(always)]
fn start() -> u64 {
    if !control::has_tiers() {
        return 0;
    }
    let Some(meter) = own() else { return 0 };
    (meter.runs_left, meter.started_ns) = match meter.runs_left {
        0 => (TIME_ONE_RUN_IN - 1, now_ns()),
        left => (left - 1, 0),
    };
    // Read back, so that the verifier cannot tell the two cases apart and follows the hook once.
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(&meter.started_ns) }
}

#[inline(always)]
pub fn finish(work: Work, started: u64) {
    if started != 0 {
        // The meter is seldom in any cache, so the clock is read first.
        add(work, now_ns().saturating_sub(started));
    }
}

#[inline(always)]
fn add(work: Work, took: u64) {
    let took = took.min(LONGEST_RUN_NS);
    if let Some([runs, nanos]) = own().and_then(|meter| meter.timed.get_mut(work as usize)) {
        (*runs, *nanos) = (*runs + 1, *nanos + took);
    }
}
