//! From the probe to records: what `run` and `top` share.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use log::info;
use narrows_telemetry::{
    assembler::{Assembler, Waiting},
    event::{Event, EventKind},
    record::Record,
    units::{Instant, Span},
};
use tokio::time::{self, Interval, MissedTickBehavior};

use crate::{
    cgroups,
    cli::{Sample, WatchOptions},
    clock,
    containers::Containers,
    doctor::{self, Preflight},
    filter::Filter,
    owners::Owners,
    probe::{self, Probe, Report},
    sampler::Sampler,
    status::{Loss, Status},
};

/// The probe wakes nobody, which would cost the application microseconds each
/// time. The default rings hold several times this much of a saturated host.
const POLL: Duration = Duration::from_millis(20);

/// How often quiet turns are looked for, rows are handed on, and sampling is adjusted.
const TICK: Span = Span::millis(500);

/// Rows are handed on this many at a time, so that a block is built in cache.
const BLOCK_ROWS: usize = 1_024;

/// Takes what a [`Source`] makes.
pub trait Sink {
    /// Rows as they are made. A slow RPC comes in pieces.
    fn rows(&mut self, records: &[Record]) -> Result<()>;

    fn wants_whole_rows(&self) -> bool;

    /// The same rows a second time, with each RPC's pieces put together.
    fn whole_rows(&mut self, records: &[Record]);

    fn wants_events(&self) -> bool {
        false
    }

    fn event(&mut self, _event: &Event<'_>) {}
}

pub struct Source {
    probe: Probe,
    watched: Vec<PathBuf>,
    filter: Filter,
    owners: Owners,
    assembler: Assembler,
    sampler: Option<Sampler>,
    one_in: u16,
    rows: u64,
    events: u64,
    /// The losses that open turns have been flagged for.
    flagged_losses: u64,
    last_tick: Instant,
    polls: Interval,
}

impl Source {
    /// Has the kernel verify the probe. Nothing is watched until [`Self::attach`].
    pub fn load(options: &WatchOptions) -> Result<Self> {
        let probe_options = probe::Options::new(options)?;
        let Preflight {
            types,
            cgroups,
            watched,
        } = doctor::preflight(&options.cgroups)?;
        let probe = Probe::load(&types, &probe_options)?;
        for hook in types.missing_hooks() {
            info!("{hook}");
        }
        types.release();
        let (one_in, sampler) = match options.sample {
            Sample::Auto => (1, Some(Sampler::new(options.cpu_budget))),
            Sample::OneIn(one_in) => (one_in.get(), None),
        };
        let containers = Containers::new(&options.kubelet_logs, &options.docker_root);
        let mut polls = time::interval(POLL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            probe,
            watched,
            filter: Filter::new(options, &cgroups),
            owners: Owners::new(cgroups, containers),
            assembler: Assembler::new(options.max_connections),
            sampler,
            one_in,
            rows: 0,
            events: 0,
            flagged_losses: 0,
            last_tick: Instant::default(),
            polls,
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        self.assembler.set_clock_origin(clock::origin_ns());
        self.last_tick = clock::now();
        self.probe.set_one_in(self.one_in)?;
        self.probe.attach(&self.watched)
    }

    /// The watched cgroups' folders, for people.
    pub fn watched(&self) -> String {
        cgroups::list(&self.watched)
    }

    /// The same for two sources that would see the same connections.
    pub fn scope(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.watched, &self.filter).hash(&mut hasher);
        hasher.finish()
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    pub fn waiting(&self) -> impl Iterator<Item = Waiting<'_>> {
        self.assembler.waiting(self.last_tick)
    }

    /// Waits a moment, and takes in what has happened. Twice a second it hands on
    /// every finished row, and says so. Cancelling it loses nothing.
    pub async fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        self.polls.tick().await;
        let now = clock::now();
        self.drain(now, sink)?;
        let is_tick = now - self.last_tick >= TICK;
        if is_tick {
            self.tick(now, sink)?;
        }
        Ok(is_tick)
    }

    /// Hands on every turn as it stands.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        let now = clock::now();
        self.drain(now, sink)?;
        self.flag_losses()?;
        self.assembler.finish(now);
        self.hand_on(sink)
    }

    pub fn status(&self) -> Result<Status> {
        let probe = self.probe.losses()?;
        Ok(Status {
            one_in: self.one_in,
            rows: self.rows,
            events: self.events,
            connections: self.assembler.connection_count() as u64,
            losses: vec![
                (Loss::RING_FULL, probe.ring_full),
                (Loss::NO_MEMORY, probe.no_storage),
                (Loss::UNPARSED, probe.unparsed),
                (Loss::TABLE_FULL, self.assembler.overflow().connections),
            ],
            ..Status::default()
        })
    }

    /// Takes in every event from before `now`.
    fn drain(&mut self, now: Instant, sink: &mut impl Sink) -> Result<()> {
        if sink.wants_whole_rows() {
            self.assembler.keep_whole_records();
        }
        let is_plain = self.filter.admits_all() && !sink.wants_events();
        for ring in 0..self.probe.ring_count() {
            while let Some(stamped) =
                self.probe
                    .next_event(ring, &mut self.owners, |report| match report {
                        Report::Event(event) if is_plain => self.assembler.observe(event),
                        Report::Event(event) => {
                            screen(event, &self.filter, &mut self.assembler, sink)
                        }
                        Report::Clue(connection, clue) => self.assembler.consider(connection, clue),
                    })
            {
                self.events += 1;
                if self.assembler.records().len() >= BLOCK_ROWS {
                    self.hand_on(sink)?;
                }
                if stamped > now {
                    break;
                }
            }
        }
        Ok(())
    }

    fn tick(&mut self, now: Instant, sink: &mut impl Sink) -> Result<()> {
        self.probe.flush_log();
        self.flag_losses()?;
        self.assembler.set_clock_origin(clock::origin_ns());
        self.assembler.tick(now);
        self.owners.tick(now);
        self.hand_on(sink)?;

        let last = std::mem::replace(&mut self.last_tick, now);
        if let Some(sampler) = &mut self.sampler {
            self.one_in = sampler.adjust(Duration::from_nanos((now - last).0));
            self.probe.set_one_in(self.one_in)?;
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

    fn hand_on(&mut self, sink: &mut impl Sink) -> Result<()> {
        let records = self.assembler.records();
        if !records.is_empty() {
            self.rows += records.len() as u64;
            self.sampler
                .iter_mut()
                .for_each(|sampler| sampler.count(records));
            sink.rows(records)?;
            records.clear();
        }
        if let Some(whole) = self
            .assembler
            .whole_records()
            .filter(|whole| !whole.is_empty())
        {
            sink.whole_rows(whole);
            whole.clear();
        }
        Ok(())
    }
}

/// The assembler passes over the events of a connection that it does not know.
#[inline(never)]
fn screen(event: &Event<'_>, filter: &Filter, assembler: &mut Assembler, sink: &mut impl Sink) {
    match event.kind {
        EventKind::Open(endpoints) if !filter.admits(endpoints) => {}
        // A socket's process is known only once it reads or writes.
        EventKind::Owner(owner) if !filter.admits_owner(owner) => {
            assembler.forget(event.connection)
        }
        kind => {
            if sink.wants_events()
                && (matches!(kind, EventKind::Open(_)) || assembler.knows(event.connection))
            {
                sink.event(event);
            }
            assembler.observe(event);
        }
    }
}
