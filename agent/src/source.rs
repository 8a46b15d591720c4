//! From the probe to records: what `run` and `top` share.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use log::info;
use narrows_agent_ebpf::control::{Control, KEPT_FOR_PARENT, is_sampled};
use narrows_telemetry::{
    assembler::{Assembler, Waiting},
    event::{Event, EventKind},
    inspect::Level,
    record::Record,
    units::{Instant, Span},
};
use tokio::time;

use crate::{
    cgroups,
    cli::{Sample, WatchOptions},
    clock,
    containers::Containers,
    doctor::{self, Preflight},
    filter::Filter,
    owners::Owners,
    probe::{self, Probe, Report, Sweep},
    status::{Loss, Status},
    tiers::{Step, Tiers},
};

/// The probe wakes nobody, which would cost the application microseconds each
/// time. The default rings hold several times this much of a saturated host.
const POLL: Span = Span::millis(20);

/// The light tier fills them a fifth as fast, and hardly at all while a poll finds fewer events than this.
const LIGHT_POLL: Span = Span::millis(50);
const CALM_POLL: Span = Span::millis(250);
const CALM_EVENTS: u64 = 500;

/// How often quiet turns are looked for, and rows are handed on. Ticks fall on the date's half seconds.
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
    sample: Sample,
    inspect: Level,
    cpu_budget: f64,
    hold_tier_3: Option<u16>,
    /// Under `--sample auto`, once attached.
    tiers: Option<Tiers>,
    rows: u64,
    events: u64,
    /// The losses that open turns have been flagged for.
    flagged_losses: u64,
    last_cut: Instant,
    last_tick: Instant,
    /// How many ticks after 1970 that was.
    tick_number: u64,
    wake_at: Instant,
    is_calm: bool,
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
        for (_, gap) in types.gaps() {
            info!("{gap}");
        }
        types.release();
        let containers = Containers::new(
            &options.kubelet_logs,
            &options.docker_root,
            &options.podman_root,
        );
        Ok(Self {
            probe,
            watched,
            filter: Filter::new(options, &cgroups),
            owners: Owners::new(cgroups, containers),
            assembler: Assembler::new(options.max_connections),
            sample: options.sample,
            inspect: options.inspect,
            cpu_budget: options.cpu_budget,
            hold_tier_3: options.hold_tier_3,
            tiers: None,
            rows: 0,
            events: 0,
            flagged_losses: 0,
            last_cut: Instant::default(),
            last_tick: Instant::default(),
            tick_number: 0,
            wake_at: Instant::default(),
            is_calm: true,
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        self.assembler.set_clock_origin(clock::origin_ns());
        self.last_tick = clock::now();
        self.tick_number = tick_at(self.last_tick).0;
        let one_in = match self.sample {
            Sample::OneIn(one_in) => one_in.get().min(KEPT_FOR_PARENT - 1).into(),
            Sample::Auto => 1,
        };
        self.assembler
            .use_inspection(self.inspect, move |request_seq| {
                u32::from(is_sampled(request_seq.0, one_in)) * one_in
            });
        match self.sample {
            Sample::OneIn(_) => self.probe.set_control(Control {
                one_in,
                ..Control::default()
            })?,
            Sample::Auto => {
                self.assembler.use_tiers();
                self.tiers = Some(Tiers::start(
                    self.cpu_budget,
                    self.hold_tier_3,
                    self.inspect,
                    &mut self.probe,
                )?);
            }
        }
        self.probe.hooks.attach_all(&self.watched)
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
        time::sleep(Duration::from_nanos((self.wake_at - clock::now()).0)).await;
        let now = clock::now();
        let (number, start) = tick_at(now);
        let last_number = std::mem::replace(&mut self.tick_number, number);
        let (is_tick, ends_second) = (number != last_number, number / 2 != last_number / 2);
        if let Some(tiers) = self.tiers.as_mut().filter(|_| ends_second) {
            tiers.switch_halves(&mut self.probe)?;
        }
        let events = self.events;
        self.drain(clock::now(), sink)?;
        self.is_calm = self.events - events < CALM_EVENTS;
        if ends_second {
            self.collect_counts()?;
            if self.tiers.as_ref().is_some_and(Tiers::wants_sweeps) {
                self.sweep(now, false);
            }
        }
        if is_tick {
            self.tick(now)?;
        }
        let second = ends_second.then(|| self.assembler.end_second());
        if is_tick {
            self.metered(|source| source.hand_on(sink))?;
        }
        if let Some((tiers, second)) = self.tiers.as_mut().zip(second) {
            let began = Instant(start.0.saturating_sub(number % 2 * TICK.0));
            tiers.end_second(&mut self.probe, second, (number / 2, began))?;
        }
        self.wake_at = self.step(now, sink)?.min(start + TICK);
        Ok(is_tick)
    }

    /// Changes tier if that is due, and gives the time of the next poll.
    fn step(&mut self, now: Instant, sink: &mut impl Sink) -> Result<Instant> {
        while let Some(tiers) = &mut self.tiers {
            match tiers.step(&mut self.probe, &mut self.assembler)? {
                Step::CutDetail(at) => {
                    self.drain(clock::now(), sink)?;
                    self.metered(|source| {
                        source.assembler.cut_detail(at);
                        source.hand_on(sink)
                    })?;
                    self.last_cut = at;
                }
                Step::LastLook => {
                    let now = clock::now();
                    self.drain(now, sink)?;
                    self.sweep(now, true);
                }
                Step::Wait(until) => {
                    let poll = match tiers.attached() {
                        (_, true) => POLL,
                        (true, false) if self.is_calm => CALM_POLL,
                        (true, false) => LIGHT_POLL,
                        (false, false) => TICK,
                    };
                    // Polls fall in step with ticks, which saves a wake-up.
                    let next = now + Span(poll.0 - (now - tick_at(now).1).0 % poll.0);
                    return Ok(until.map_or(next, |until| until.min(next)));
                }
            }
        }
        Ok(now + POLL)
    }

    /// Hands on every turn as it stands.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        if let Some(tiers) = &mut self.tiers {
            tiers.detach_light(&mut self.probe)?;
            tiers.switch_halves(&mut self.probe)?;
        }
        let now = clock::now();
        self.drain(now, sink)?;
        self.collect_counts()?;
        self.sweep(now, true);
        self.flag_losses()?;
        self.assembler.finish(now);
        self.hand_on(sink)
    }

    pub fn status(&self) -> Result<Status> {
        let probe = self.probe.losses()?;
        let tiers = self.tiers.as_ref().map(Tiers::standing);
        Ok(Status {
            one_in: match self.sample {
                Sample::OneIn(one_in) => one_in.get(),
                Sample::Auto => tiers.map_or(1, |tiers| tiers.detailed_one_in.round() as u16),
            },
            tiers,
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

    /// Counts some work, and the events that it takes in, as what recording costs.
    fn metered(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.tiers.is_none() {
            return work(self);
        }
        let (cpu, events) = (clock::thread_cpu_used(), self.events);
        work(self)?;
        if let Some(tiers) = &mut self.tiers {
            tiers
                .activity
                .note_work(clock::thread_cpu_used() - cpu, self.events - events);
        }
        Ok(())
    }

    /// Takes in every event from before `now`.
    fn drain(&mut self, now: Instant, sink: &mut impl Sink) -> Result<()> {
        self.metered(|source| source.take_events(now, sink))
    }

    fn take_events(&mut self, now: Instant, sink: &mut impl Sink) -> Result<()> {
        if sink.wants_whole_rows() {
            self.assembler.keep_whole_records();
        }
        let is_plain = self.filter.admits_all() && !sink.wants_events();
        let mut counter = None;
        for ring in 0..self.probe.ring_count() {
            while let Some(stamped) =
                self.probe
                    .next_event(ring, &mut self.owners, |report| match report {
                        Report::Event(event) if is_plain => self.assembler.observe(event),
                        Report::Event(event) => {
                            screen(event, &self.filter, &mut self.assembler, sink)
                        }
                        Report::Clue(connection, clue) => self.assembler.consider(connection, clue),
                        Report::Excerpt(excerpt) => {
                            self.tiers
                                .iter_mut()
                                .for_each(|tiers| tiers.activity.count_excerpt());
                            self.assembler.inspect(excerpt);
                        }
                        Report::Timing(timing) => {
                            self.tiers
                                .iter_mut()
                                .for_each(|tiers| tiers.activity.count(timing));
                            counter = self
                                .assembler
                                .time(timing)
                                .map(|counter| (counter, timing.connection));
                        }
                    })
            {
                self.events += 1;
                if let Some(((counter, connection), light)) =
                    counter.take().zip(self.probe.light.as_ref())
                {
                    light.turns.count_in(counter, connection);
                }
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

    /// Takes in the turns that no packet has ended. The events from before `now` must be in.
    fn sweep(&mut self, now: Instant, is_last_look: bool) {
        let Some((tiers, light)) = self.tiers.as_mut().zip(self.probe.light.as_ref()) else {
            return;
        };
        let sweep = Sweep {
            now,
            last_cut: self.last_cut,
            is_last_look,
        };
        light.turns.sweep(sweep, |timing| {
            tiers.activity.count(timing);
            self.assembler.time(timing);
        });
    }

    /// Takes in the half of the kernel's counts that is no longer in use, and makes it ready again.
    fn collect_counts(&mut self) -> Result<()> {
        let Some((tiers, light)) = self.tiers.as_mut().zip(self.probe.light.as_mut()) else {
            return Ok(());
        };
        for counter in self.assembler.counters() {
            let counts = light.counters.read(counter.number, tiers.idle_half())?;
            light
                .counters
                .start(counter.number, tiers.idle_half(), counter.slow_from_us)?;
            tiers.activity.count_classes(counter.server_port, &counts);
            self.assembler.add_counts(counter.number, &counts);
            if counter.is_given_up {
                light.counters.clear(counter.number)?;
            } else if counter.is_leaving {
                light.turns.vacate(counter.number);
            }
        }
        Ok(())
    }

    fn tick(&mut self, now: Instant) -> Result<()> {
        self.probe.tick(now);
        self.flag_losses()?;
        self.assembler.set_clock_origin(clock::origin_ns());
        self.assembler.tick(now);
        self.owners.tick(now);
        self.last_tick = now;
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

/// The number of the last tick by the date, and when it was due.
fn tick_at(now: Instant) -> (u64, Instant) {
    let unix_ns = now.0.saturating_add_signed(clock::origin_ns());
    (
        unix_ns / TICK.0,
        Instant(now.0.saturating_sub(unix_ns % TICK.0)),
    )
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
