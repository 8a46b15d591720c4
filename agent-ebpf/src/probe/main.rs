//! The kernel programs. They timestamp and sample, and interpret nothing.
//! They never change, delay or drop a packet, and only those in `inspect` read payload.
//!
//! The cgroup hooks mark the sockets to watch. Tracepoints fire for the whole
//! host, and leave at once for a socket without a mark. Needs Linux 6.1.

#![no_std]
#![no_main]

mod application;
mod control;
mod emit;
mod encrypted;
mod fast;
mod headers;
mod inspect;
mod kernel;
mod lifecycle;
mod light;
mod links;
mod listener;
mod meter;
mod open_turns;
mod packets;
mod qdisc;
mod quiet;
mod scheduler;
mod serving;
mod socket;
mod storage;
mod task;
mod thread;
mod throttles;
mod words;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
