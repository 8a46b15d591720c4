//! A link that delays, loses or paces packets, for kernels without netem.
//!
//! Each end is a tun device, and a thread for each direction carries packets
//! from one to the other. The devices go when the lab's process does.

use std::{
    collections::VecDeque,
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::OpenOptionsExt,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    libc,
    poll::{PollFd, PollFlags, ppoll},
};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;

use super::{Link, Port};

const MTU: usize = 1_500;

/// Bounds a relay's memory. Packets past it are dropped, and counted.
const MOST_PACKETS: usize = 50_000;

/// How soon an idle relay notices that its lab has ended.
const IDLE: Duration = Duration::from_millis(100);

/// What happens to the packets of one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Impairment {
    pub delay: Duration,
    /// The share that is dropped, each packet independently.
    pub loss: f64,
    /// Bits a second, and the longest wait for them before a packet is dropped.
    pub rate: Option<(f64, Duration)>,
}

/// What one direction has done so far.
#[derive(Debug, Default)]
pub struct RelayCounts {
    pub dropped: AtomicU64,
    /// Packets that waited behind another for the rate.
    pub queued: AtomicU64,
}

pub struct Relay {
    /// Where each direction's packets enter.
    pub counts: [(Port, Arc<RelayCounts>); 2],
    stopping: Arc<AtomicBool>,
}

impl Relay {
    /// `impairments` are from near to far, and back.
    pub(super) fn start(link: &Link, impairments: [Impairment; 2], seed: u64) -> Result<Self> {
        let ports = [&link.near, &link.far];
        let devices = [open(ports[0])?, open(ports[1])?];
        let relay = Self {
            counts: ports.map(|port| (port.clone(), Arc::default())),
            stopping: Arc::default(),
        };
        for (from, impairment) in impairments.into_iter().enumerate() {
            let mut lane = Lane {
                impairment,
                rng: Xoshiro256Plus::seed_from_u64(seed ^ ((from as u64) << 63)),
                wire: VecDeque::new(),
                free_at: Instant::now(),
                relay_counts: Arc::clone(&relay.counts[from].1),
            };
            let (input, output) = (devices[from].try_clone()?, devices[1 - from].try_clone()?);
            let stopping = Arc::clone(&relay.stopping);
            thread::spawn(move || {
                hurry();
                while !stopping.load(Ordering::Relaxed) && lane.step(&input, &output).is_ok() {}
            });
        }
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

/// A relay that waits for a core is a queue that nobody planted. Where real-time
/// priority is not allowed, it does without.
fn hurry() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is valid, and zero means the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
}

fn open(port: &Port) -> Result<File> {
    let device = port.node.enter(|| {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK);
        let device = options.open("/dev/net/tun")?;
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (slot, byte) in request.ifr_name.iter_mut().zip(port.interface.bytes()) {
            *slot = byte as libc::c_char;
        }
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
        // SAFETY: this request takes a pointer to an `ifreq`.
        nix::errno::Errno::result(unsafe {
            libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request)
        })?;
        Ok(device)
    });
    let device = device.context("cannot make a tun device")?;
    // The device's own ring must outlast a relay that is scheduled late.
    port.node
        .run(&format!("ip link set {} txqueuelen 10000", port.interface))?;
    Ok(device)
}

struct Lane {
    impairment: Impairment,
    rng: Xoshiro256Plus,
    /// Packets in order, with when each is due at the far end.
    wire: VecDeque<(Instant, Vec<u8>)>,
    /// When the last packet will have been sent, at the link's rate.
    free_at: Instant,
    relay_counts: Arc<RelayCounts>,
}

impl Lane {
    fn step(&mut self, mut input: &File, mut output: &File) -> io::Result<()> {
        let until_due = |(due, _): &(Instant, _)| due.saturating_duration_since(Instant::now());
        let patience = self.wire.front().map_or(IDLE, until_due);
        let mut readable = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
        ppoll(&mut readable, Some(patience.into()), None).ok();
        let mut packet = [0; MTU];
        loop {
            match input.read(&mut packet) {
                Ok(len) => self.admit(&packet[..len], Instant::now()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        while let Some((_, packet)) = self.wire.pop_front_if(|(due, _)| *due <= Instant::now()) {
            // The far end may not be up yet.
            output.write_all(&packet).ok();
        }
        Ok(())
    }

    fn admit(&mut self, packet: &[u8], now: Instant) {
        let Impairment { delay, loss, rate } = self.impairment;
        let wait = self.free_at.saturating_duration_since(now);
        let overflows =
            rate.is_some_and(|(_, longest)| wait > longest) || self.wire.len() >= MOST_PACKETS;
        if overflows || self.rng.gen_bool(loss) {
            self.relay_counts.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        self.relay_counts
            .queued
            .fetch_add(u64::from(!wait.is_zero()), Ordering::Relaxed);
        let sending = rate.map_or(0.0, |(bits_per_sec, _)| {
            8.0 * packet.len() as f64 / bits_per_sec
        });
        self.free_at = now + wait + Duration::from_secs_f64(sending);
        self.wire.push_back((self.free_at + delay, packet.to_vec()));
    }
}
