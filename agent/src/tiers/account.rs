//! Measures what recording costs, and keeps a reserve of what the budget has left over.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use foldhash::HashMap;
use narrows_agent_ebpf::control::Work;
use narrows_telemetry::assembler::{Counted, Detail, Need, Timing};

use super::plan::{Allowance, Costs, HookCosts};

/// The budget is never of less than this many cores.
const FLOOR_CORES: f64 = 1.0;

/// Nor of less than this many while half of the host's CPU is idle, so that a quiet host records everything.
const QUIET_FLOOR_CORES: f64 = 4.0;

/// The probe's account of itself is a sample, and leaves out some of the kernel's work in calling it.
/// So this share of the budget is all that is ever spent.
const MARGIN: f64 = 0.975;

/// The share of that to aim for: with a good reserve, with a low one, and in debt. The rest fills the reserve.
const AIM: [f64; 3] = [0.99, 0.95, 0.7];

/// In seconds of budget: the most that the reserve holds, and what is low. Then how much of it is left by
/// a burst that is recorded whole, by a new service, and by one that has turned slow.
const RESERVE: f64 = 10.0;
const LOW: f64 = 5.0;
const AFTER_BURST: f64 = 8.0;
const AFTER_NEW: f64 = 2.0;
const AFTER_SLOW: f64 = -2.0;

/// A light tier that is past the budget by itself stays on until it has taken this much more, or the debt is this deep.
const MOST_OVERRUN: f64 = 2.0;
const DEEP_DEBT: f64 = -5.0;

/// Waiting for long RPCs to end may take this much more.
const FOR_WAITING: f64 = 1.0;

/// At most this much is drawn in a second.
const MOST_DRAWN: f64 = 2.5;

/// A turn costs as much again in detail for each offloaded segment that it moves.
const SEGMENT_BYTES: f64 = 65_536.0;

/// The same for a turn of which only the size class is known.
const CLASS_UNITS: [f64; 3] = [1.0, 2.0, 16.0];

/// The agent's work on a detailed event, over its work on a timed turn.
const EVENT_WORK: f64 = 4.0;

/// For each core in use, a window details about this many connections at most. Each takes memory until it ends.
const DETAILED_CONNECTIONS: f64 = 1_000.0;

/// Each measurement leaves this share of those before it.
const MEMORY: f64 = 0.5;

/// The ratio of two sums in which old terms fade.
#[derive(Clone, Copy, Debug, Default)]
struct Ratio(f64, f64);

impl Ratio {
    fn add(&mut self, amount: f64, per: f64) {
        if per > 0.0 {
            *self = Self(MEMORY * self.0 + amount, MEMORY * self.1 + per);
        }
    }

    fn value(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

/// One tier's hooks, since the last second ended. In seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct HookUse {
    pub attached: f64,
    /// CPU time in attaching and detaching, and how many times one or the other was done.
    pub switching: f64,
    pub switches: f64,
}

/// What has happened since the last second ended.
#[derive(Debug, Default)]
pub struct Activity {
    pub light: HookUse,
    pub tracepoints: HookUse,
    /// Whether the events now coming in are from a time with the tracepoints attached.
    pub has_tracepoints: bool,
    /// Without them and with them: the agent's CPU seconds on events, and their number.
    work: [(f64, u64); 2],
    /// Of the events with them, those that would have come without: a timed turn, or an excerpt.
    timed: u64,
    /// The seconds that the light tier's windows stood for.
    pub counting: f64,
    /// Of the time that its hooks were attached, that outside windows.
    pub resting: f64,
    /// With their weights.
    pub rpcs: f64,
    pub detailed: u64,
    detailed_units: f64,
    units: HashMap<u16, f64>,
}

impl Activity {
    pub fn note_work(&mut self, cpu: Duration, events: u64) {
        let work = &mut self.work[usize::from(self.has_tracepoints)];
        *work = (work.0 + cpu.as_secs_f64(), work.1 + events);
    }

    pub fn events(&self) -> u64 {
        self.work[0].1 + self.work[1].1
    }

    pub fn count_excerpt(&mut self) {
        self.timed += u64::from(self.has_tracepoints);
    }

    pub fn count(&mut self, timing: &Timing) {
        self.timed += u64::from(self.has_tracepoints);
        if timing.is_in_progress() {
            return;
        }
        let units = 1.0 + (timing.request_bytes + timing.response_bytes) as f64 / SEGMENT_BYTES;
        self.add(timing.server_port, timing.weight.into(), units);
        if timing.detail != Detail::None {
            self.detailed += 1;
            self.detailed_units += units;
        }
    }

    pub fn count_classes(&mut self, server_port: u16, classes: &[Counted]) {
        for class in classes {
            self.add(
                server_port,
                class.rpcs.into(),
                CLASS_UNITS[class.size as usize],
            );
        }
    }

    fn add(&mut self, server_port: u16, rpcs: f64, units: f64) {
        self.rpcs += rpcs;
        *self.units.entry(server_port).or_default() += rpcs * units;
    }
}

/// Counters that only rise, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub wall: f64,
    pub host: f64,
    /// What the host wanted, and its hypervisor gave to others.
    pub stolen: f64,
    /// How many the host has, which is no counter.
    pub cpus: f64,
    pub agent: f64,
    /// By [`Work`].
    pub probe: [f64; Work::KINDS],
}

/// The CPU time of the whole host: what it used, and what was stolen.
pub fn host_cpu() -> Result<[Duration; 2]> {
    /// The kernel's `USER_HZ`.
    const TICK: Duration = Duration::from_millis(10);
    /// user, nice, system, irq and softirq.
    const BUSY: [usize; 5] = [1, 2, 3, 6, 7];
    const STEAL: usize = 8;
    let read = || -> Result<[Duration; 2]> {
        let stat = fs::read_to_string("/proc/stat")?;
        let fields: Vec<&str> = stat.split_whitespace().take(STEAL + 1).collect();
        let ticks =
            |index: usize| Ok(fields.get(index).context("it is cut off")?.parse::<u64>()?);
        let busy = BUSY.into_iter().map(ticks).sum::<Result<u64>>()?;
        Ok([busy, ticks(STEAL)?].map(|ticks| TICK.mul_f64(ticks as f64)))
    };
    read().context("cannot read /proc/stat")
}

pub fn host_cpus() -> f64 {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as f64 }
}

/// Since the agent started, in CPU seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub cost: f64,
    pub budget: f64,
    pub load: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct HookEstimate {
    /// For each core that the host uses, so that it follows the load while they are detached.
    rate: Ratio,
    switch: Ratio,
}

impl HookEstimate {
    fn add(&mut self, cost: f64, used: HookUse, cores: f64) {
        self.rate.add(cost, used.attached * cores);
        self.switch.add(2.0 * used.switching, used.switches);
    }

    fn at(&self, cores: f64) -> HookCosts {
        /// Until they have been detached once.
        const LIKELY_SWITCH: f64 = 1e-3;
        HookCosts {
            rate: cores * self.rate.value().unwrap_or_default(),
            switch: self.switch.value().unwrap_or(LIKELY_SWITCH),
            linger: 0.0,
        }
    }
}

pub struct Account {
    share: f64,
    last: Clocks,
    pub totals: Totals,
    /// In seconds of budget.
    pub reserve: f64,
    /// What the light tier has taken past the budget, since it last fitted.
    overrun: f64,
    /// What all but Narrows used in the last second.
    cores: f64,
    stolen_cores: f64,
    fixed: Ratio,
    unit: Ratio,
    /// The light tier but for busy services' fast path, and that path for each core in use: while it counts, and what share of that a rest costs.
    light: HookEstimate,
    counting: Ratio,
    resting: Ratio,
    tracepoints: HookEstimate,
    pub demand: Vec<(u16, f64)>,
}

impl Account {
    pub fn new(percent: f64, start: Clocks) -> Self {
        Self {
            share: percent / 100.0,
            last: start,
            totals: Totals::default(),
            reserve: RESERVE,
            overrun: 0.0,
            cores: 0.0,
            stolen_cores: 0.0,
            fixed: Ratio::default(),
            unit: Ratio::default(),
            light: HookEstimate::default(),
            counting: Ratio::default(),
            resting: Ratio::default(),
            tracepoints: HookEstimate::default(),
            demand: Vec::new(),
        }
    }

    fn budget(&self) -> f64 {
        let floor = if 2.0 * (self.cores + self.stolen_cores) < self.last.cpus {
            QUIET_FLOOR_CORES
        } else {
            FLOOR_CORES
        };
        MARGIN * self.share * self.cores.max(floor)
    }

    pub fn settle(&mut self, now: Clocks, activity: Activity) {
        /// A host uses this much when it does nothing that the clocks can show.
        const LEAST_CORES: f64 = 0.05;
        /// A shorter one has too few timed runs.
        const SHORTEST_REST: f64 = 0.1;
        let last = std::mem::replace(&mut self.last, now);
        let probe = |work: Work| now.probe[work as usize] - last.probe[work as usize];
        let (elapsed, agent) = ((now.wall - last.wall).max(1e-3), now.agent - last.agent);
        let fast = probe(Work::Counting) + probe(Work::Resting);
        let cost =
            agent + fast + probe(Work::Light) + probe(Work::Tracepoint) + probe(Work::Detail);
        self.cores = ((now.host - last.host - cost) / elapsed).max(LEAST_CORES);
        self.stolen_cores = (now.stolen - last.stolen) / elapsed;
        self.reserve = (self.reserve + elapsed - cost / self.budget()).clamp(-RESERVE, RESERVE);
        self.totals.cost += cost;
        self.totals.budget += self.budget() * elapsed / MARGIN;
        self.totals.load += self.cores * elapsed;

        let [(for_light, _), (attached, events)] = activity.work;
        let detail_work = EVENT_WORK * events.saturating_sub(activity.timed) as f64;
        let for_detail = attached * detail_work / (detail_work + activity.timed as f64).max(1.0);
        let switching = activity.light.switching + activity.tracepoints.switching;
        self.light
            .add(probe(Work::Light) + for_light, activity.light, self.cores);
        self.counting.add(
            probe(Work::Counting),
            (activity.light.attached - activity.resting) * self.cores,
        );
        if activity.resting > SHORTEST_REST {
            self.resting.add(
                probe(Work::Resting),
                activity.resting * self.counting_rate(),
            );
        }
        self.tracepoints.add(
            probe(Work::Tracepoint) + attached - for_detail,
            activity.tracepoints,
            self.cores,
        );
        self.unit
            .add(probe(Work::Detail) + for_detail, activity.detailed_units);
        let fixed = (agent - attached - for_light - switching).max(0.0);
        self.fixed.add(fixed, elapsed);
        let excess = (fast + probe(Work::Light) + for_light + fixed) / self.budget() - elapsed;
        self.overrun = if excess > 0.0 {
            self.overrun + excess
        } else {
            0.0
        };
        // While the light tier takes turns, a second may hold only part of one.
        let covered = activity.counting;
        if covered > 0.0 {
            let rate = |(port, units): (u16, f64)| (port, units / covered);
            self.demand = activity.units.into_iter().map(rate).collect();
        }
    }

    fn counting_rate(&self) -> f64 {
        self.cores * self.counting.value().unwrap_or_default()
    }

    fn most_at_once(&self, connections: usize) -> f64 {
        match DETAILED_CONNECTIONS * self.cores.max(FLOOR_CORES) {
            most if most < connections as f64 => most,
            _ => f64::INFINITY,
        }
    }

    /// With no lingering, which depends on the RPCs.
    pub fn costs(&self, connections: usize) -> Costs {
        /// Until one has been recorded.
        const LIKELY_UNIT: f64 = 7e-6;
        const LIKELY_REST: f64 = 0.5;
        let (mut light, counting) = (self.light.at(self.cores), self.counting_rate());
        light.rate += counting;
        Costs {
            fixed: self.fixed.value().unwrap_or_default(),
            light,
            rest_saves: counting * (1.0 - self.resting.value().unwrap_or(LIKELY_REST)).max(0.0),
            tracepoints: self.tracepoints.at(self.cores),
            most_at_once: self.most_at_once(connections),
            unit: self.unit.value().unwrap_or(LIKELY_UNIT),
        }
    }

    pub fn allowance(&self, need: Need, quiet_need: Need) -> Allowance {
        let kept = match need {
            Need::None | Need::Unexplained => RESERVE,
            Need::New => AFTER_NEW,
            Need::TurnedSlow => AFTER_SLOW,
        };
        Allowance {
            budget: self.budget(),
            target: self.budget()
                * AIM[usize::from(self.reserve < LOW) + usize::from(self.reserve < kept.min(0.0))],
            extra: self.budget() * (self.reserve - kept).clamp(0.0, MOST_DRAWN),
            for_waiting: self.budget() * (self.reserve - kept + FOR_WAITING).clamp(0.0, MOST_DRAWN),
            quiet_need,
            covers_light: self.reserve > DEEP_DEBT && self.overrun < MOST_OVERRUN,
            covers_trial: self.reserve > LOW,
        }
    }

    /// How many detailed events cost a second's budget, once the host is no longer half idle.
    pub fn events_in_budget(&self) -> u64 {
        const LIKELY_EVENT: f64 = 1.5e-6;
        (self.share * self.cores.max(FLOOR_CORES) / LIKELY_EVENT) as u64
    }

    /// Whether recording everything may go on, though it costs more than the budget. On many connections it would take much memory too.
    pub fn covers_burst(&self, connections: usize) -> bool {
        self.reserve > AFTER_BURST && self.most_at_once(connections).is_infinite()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_is_half_idle_may_spend_as_if_it_used_four_cores() {
        for (cores, of_cores) in [(0.9, 4.0), (1.5, 1.5)] {
            let mut account = Account::new(
                2.0,
                Clocks {
                    cpus: 2.0,
                    ..Clocks::default()
                },
            );
            run(&mut account, 1, cores, 0.0);
            assert!((account.totals.budget - 0.02 * of_cores).abs() < 1e-9);
        }
    }

    #[test]
    fn stolen_time_is_not_idle() {
        let mut account = Account::new(2.0, Clocks::default());
        let now = Clocks {
            wall: 1.0,
            cpus: 2.0,
            host: 0.9,
            stolen: 0.8,
            ..Clocks::default()
        };
        account.settle(now, Activity::default());
        assert!((account.totals.budget - 0.02).abs() < 1e-9);
    }

    /// Each second the host uses `cores` besides Narrows, and the agent and each kind of work cost `each`.
    fn run(account: &mut Account, seconds: u32, cores: f64, each: f64) {
        for _ in 0..seconds {
            let last = account.last;
            let now = Clocks {
                cpus: last.cpus,
                wall: last.wall + 1.0,
                host: last.host + cores + 6.0 * each,
                stolen: last.stolen,
                agent: last.agent + each,
                probe: last.probe.map(|used| used + each),
            };
            account.settle(now, Activity::default());
        }
    }

    #[test]
    fn the_budget_is_a_share_of_the_load_or_of_one_core_and_the_cost_has_every_hook() {
        for (cores, budget) in [(0.2, 0.2), (16.0, 3.2)] {
            let mut account = Account::new(2.0, Clocks::default());
            run(&mut account, 10, cores, 0.001);
            let Totals {
                cost,
                budget: allowed,
                load,
            } = account.totals;
            for (found, expected) in [(cost, 0.06), (allowed, budget), (load, 10.0 * cores)] {
                assert!((found - expected).abs() < 1e-9, "{found} for {expected}");
            }
        }
    }

    #[test]
    fn what_a_burst_overspends_is_paid_back() {
        let mut account = Account::new(2.0, Clocks::default());
        run(&mut account, 1, 1.0, 0.28 / 6.0);
        let in_debt = account.allowance(Need::TurnedSlow, Need::None);
        assert!(!account.covers_burst(1) && in_debt.extra == 0.0 && in_debt.target < 0.015);
        run(&mut account, 15, 1.0, 0.0);
        assert!(
            account.covers_burst(1) && account.allowance(Need::TurnedSlow, Need::None).extra > 0.02
        );
        assert!(!account.covers_burst(10_000));
    }
}
