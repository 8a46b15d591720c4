//! `narrows-agent run`: probe, then assembler, then store, until told to stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use log::{info, warn};
use narrows_telemetry::{
    assembler::Assembler,
    file::Origin,
    units::{Instant, Span},
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{
    cli::{RunOptions, Sample},
    clock,
    doctor::{self, Preflight},
    host,
    owners::Owners,
    probe::{self, Probe},
    sampler::Sampler,
    store::Store,
};

/// The probe wakes nobody, which would cost the application microseconds each
/// time. The default rings hold several times this much of a saturated host.
const POLL: Duration = Duration::from_millis(20);

/// How often quiet turns are looked for, rows are stored, and sampling is adjusted.
const TICK: Span = Span::millis(500);

const HOST_RECORD_EVERY: Span = Span::secs(10);

/// Rows are stored this many at a time, so that a block is built in cache.
const BLOCK_ROWS: usize = 1_024;

pub fn run(options: &RunOptions) -> Result<()> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&stopping))?;
    }
    let mut recorder = Recorder::start(options)?;
    let deadline = options
        .duration
        .map(|duration| clock::now() + Span::from(duration));
    while !stopping.load(Ordering::Relaxed)
        && deadline.is_none_or(|deadline| clock::now() < deadline)
    {
        thread::sleep(POLL);
        recorder.poll()?;
    }
    recorder.stop()
}

struct Recorder {
    probe: Probe,
    owners: Owners,
    assembler: Assembler,
    store: Store,
    sampler: Option<Sampler>,
    one_in: u16,
    rows: u64,
    events: u64,
    /// The losses that open turns have been flagged for, and those in the log.
    flagged_losses: u64,
    logged_losses: u64,
    last_tick: Mark,
    host_recorded_at: Instant,
}

#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    cpu: Duration,
    events: u64,
}

impl Recorder {
    fn start(options: &RunOptions) -> Result<Self> {
        let probe_options = probe::Options::new(options)?;
        let Preflight {
            types,
            cgroups,
            watched,
        } = doctor::preflight(options.cgroup.as_deref())?;
        let mut probe = Probe::load(&types, &probe_options)?;
        for hook in types.missing_hooks() {
            info!("{hook}");
        }
        types.release();
        let store = Store::create(&options.out, origin(options)?)?;
        let (one_in, sampler) = match options.sample {
            Sample::Auto => (1, Some(Sampler::new(options.cpu_budget))),
            Sample::OneIn(one_in) => (one_in.get(), None),
        };
        probe.set_one_in(one_in)?;
        probe.attach(&watched)?;
        info!(
            "ready: recording {} into {}",
            watched.display(),
            store.path().display()
        );

        let mut assembler = Assembler::new(options.max_connections);
        assembler.set_clock_origin(clock::origin_ns());
        Ok(Self {
            probe,
            owners: Owners::new(cgroups),
            assembler,
            store,
            sampler,
            one_in,
            rows: 0,
            events: 0,
            flagged_losses: 0,
            logged_losses: 0,
            last_tick: Mark {
                at: clock::now(),
                cpu: clock::cpu_used(),
                events: 0,
            },
            host_recorded_at: Instant::default(),
        })
    }

    fn poll(&mut self) -> Result<()> {
        let now = clock::now();
        self.drain(now)?;
        if now - self.last_tick.at >= TICK {
            self.tick(now)?;
        }
        Ok(())
    }

    /// Takes in every event from before `now`.
    fn drain(&mut self, now: Instant) -> Result<()> {
        for ring in 0..self.probe.ring_count() {
            while let Some(stamped) = self.probe.next_event(ring, &mut self.owners, |event| {
                self.assembler.observe(event)
            }) {
                self.events += 1;
                if self.assembler.records().len() >= BLOCK_ROWS {
                    self.store_rows()?;
                }
                if stamped > now {
                    break;
                }
            }
        }
        Ok(())
    }

    fn tick(&mut self, now: Instant) -> Result<()> {
        self.probe.flush_log();
        self.flag_losses()?;
        self.assembler.set_clock_origin(clock::origin_ns());
        self.assembler.tick(now);
        self.store_rows()?;

        let mark = Mark {
            at: now,
            cpu: clock::cpu_used(),
            events: self.events,
        };
        let last = std::mem::replace(&mut self.last_tick, mark);
        if let Some(sampler) = &mut self.sampler {
            let elapsed = Duration::from_nanos((now - last.at).0);
            self.one_in = sampler.adjust(elapsed, mark.cpu - last.cpu, mark.events - last.events);
            self.probe.set_one_in(self.one_in)?;
        }
        if now - self.host_recorded_at >= HOST_RECORD_EVERY {
            self.host_recorded_at = now;
            self.record_host()?;
        }
        Ok(())
    }

    /// The probe flags a socket's next event after a loss, but there may be none.
    fn flag_losses(&mut self) -> Result<()> {
        let lost = self.probe.losses()?.ring_full;
        if lost > self.flagged_losses {
            self.flagged_losses = lost;
            self.assembler.events_were_lost();
        }
        Ok(())
    }

    fn store_rows(&mut self) -> Result<()> {
        let records = self.assembler.records();
        self.rows += records.len() as u64;
        self.store.write_records(records)?;
        records.clear();
        Ok(())
    }

    fn record_host(&mut self) -> Result<()> {
        let (probe, overflow) = (self.probe.losses()?, self.assembler.overflow());
        let losses = [
            (
                "lost_events_ring_full",
                probe.ring_full,
                "events to a full ring (raise --ring-kib or --sample)",
            ),
            (
                "lost_packets_no_memory",
                probe.no_storage,
                "packets of sockets that the kernel had no memory to track",
            ),
            (
                "lost_packets_unparsed",
                probe.unparsed,
                "packets whose TCP header was not found",
            ),
            (
                "lost_connections_table_full",
                overflow.connections,
                "connections to a full table (raise --max-connections)",
            ),
        ];
        let total: u64 = losses.iter().map(|(_, count, _)| count).sum();
        if total > self.logged_losses {
            self.logged_losses = total;
            for (_, count, what) in losses.iter().filter(|(_, count, _)| *count > 0) {
                warn!("so far lost {count} {what}");
            }
        }
        let mut own = vec![
            ("sample_one_in", self.one_in.into()),
            ("rows", self.rows),
            ("events", self.events),
            ("connections", self.assembler.connection_count() as u64),
            ("agent_cpu_us", clock::cpu_used().as_micros() as u64),
        ];
        own.extend(losses.map(|(metric, count, _)| (metric, count)));
        self.store
            .write_host_record(&host::record(&own, self.owners.cgroups()))
    }

    fn stop(mut self) -> Result<()> {
        let now = clock::now();
        self.drain(now)?;
        self.flag_losses()?;
        self.assembler.finish(now);
        self.store_rows()?;
        self.record_host()?;
        info!("stopped: {} rows from {} events", self.rows, self.events);
        Ok(())
    }
}

fn origin(options: &RunOptions) -> Result<Origin> {
    let host = match &options.host {
        Some(host) => host.clone(),
        None => nix::unistd::gethostname()
            .context("cannot read the host name")?
            .to_string_lossy()
            .into_owned(),
    };
    Ok(Origin {
        host,
        labels: options.labels.clone(),
        writer: concat!("narrows-agent ", env!("CARGO_PKG_VERSION")).to_owned(),
        run: clock::unix_micros() as u64,
    })
}
