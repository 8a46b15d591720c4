//! `--sample auto`: keeps the whole cost of recording within its budget. `docs/sampling.md` describes the tiers.
//!
//! ```text
//! each second:  account ─ costs ─ plan ─ windows ─┐
//! in between:                    attach, open, linger, detach
//! ```

mod account;
mod duty;
mod plan;

use anyhow::Result;
use log::debug;
use narrows_agent_ebpf::control::{Control, Window};
use narrows_telemetry::{
    assembler::{Assembler, Need, Second},
    inspect::Level,
    units::{Instant, Span},
};

pub use self::account::{Activity, Totals};
use self::{
    account::{Account, Clocks, HookUse},
    duty::Duty,
    plan::Plan,
};
use crate::{clock, probe::Probe};

/// How long the hooks may wait for their window's RPCs to end.
const LIGHT_LINGER: [Span; 2] = [Span::millis(2), Span::secs(1)];
const DETAIL_LINGER: [Span; 2] = [Span::millis(2), Span::secs(3)];

/// However much `--inspect` costs, detail gets this share of the budget, or no call would have a cause.
const DETAIL_BESIDE_INSPECTION: f64 = 0.5;

/// What the source must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The tracepoints were detached at this time: take in their last events, and cut the detailed turns.
    CutDetail(Instant),
    /// The packet hooks were detached: take in their last events, and every open turn.
    LastLook,
    /// Nothing before this time, if there is one.
    Wait(Option<Instant>),
}

/// What the agent publishes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub tier: u8,
    pub counted_one_in: u32,
    pub detailed_one_in: f64,
    /// The time for which the light tier has taken turns.
    pub estimated: Span,
    pub totals: Totals,
}

pub struct Tiers {
    pub activity: Activity,
    account: Account,
    plan: Plan,
    control: Control,
    light: Duty,
    detail: Duty,
    /// Until when the hooks' time has been added to `activity`.
    counted_until: Instant,
    light_linger: Span,
    /// What is planned for, and what the reserve allows.
    detail_linger: [Span; 2],
    /// How long they did stay, of late.
    lingered: Span,
    detailed_one_in: f64,
    estimated: Span,
    /// A gap in the packet hooks would lose frames and HPACK's tables, so they stay on at any cost.
    inspects: bool,
    /// From `--hold-tier-3`.
    held_weight: Option<u16>,
}

impl Tiers {
    /// All hooks are about to be attached.
    pub fn start(
        percent: f64,
        held_weight: Option<u16>,
        inspect: Level,
        probe: &mut Probe,
    ) -> Result<Self> {
        let tiers = Self {
            activity: Activity::default(),
            account: Account::new(percent, clocks(probe)?),
            plan: Plan::EVERYTHING,
            control: Control {
                light: Window::ALWAYS,
                detail: Window::ALWAYS,
                one_in: 1,
                light_weight: 1,
                spares_quiet: 1,
                has_tracepoints: 1,
                ..Control::default()
            },
            light: Duty::always(),
            detail: Duty::always(),
            counted_until: clock::now(),
            light_linger: LIGHT_LINGER[0],
            detail_linger: [DETAIL_LINGER[0], LIGHT_LINGER[1]],
            lingered: Span::ZERO,
            detailed_one_in: 1.0,
            estimated: Span::ZERO,
            inspects: inspect != Level::None,
            held_weight,
        };
        probe.set_control(tiers.control)?;
        Ok(tiers)
    }

    pub fn standing(&self) -> Standing {
        Standing {
            tier: self.plan.tier(),
            counted_one_in: self.plan.light_weight.into(),
            detailed_one_in: self.detailed_one_in,
            estimated: self.estimated,
            totals: self.account.totals,
        }
    }

    /// Whether any events can be coming, and whether detailed ones can.
    pub fn attached(&self) -> (bool, bool) {
        (self.light.is_attached, self.detail.is_attached)
    }

    /// While the packet hooks come and go, the last look at each stands in for sweeps.
    pub fn wants_sweeps(&self) -> bool {
        self.light.window.until_ns == u64::MAX || self.plan.spares_quiet
    }

    /// Has the probe count in the other half of its counters.
    pub fn switch_halves(&mut self, probe: &mut Probe) -> Result<()> {
        self.control.half ^= 1;
        probe.set_control(self.control)
    }

    pub fn idle_half(&self) -> u32 {
        self.control.half ^ 1
    }

    /// Stops counting. Every open turn must then be taken as it stands.
    pub fn detach_light(&mut self, probe: &mut Probe) -> Result<()> {
        let before = cpu_used(probe);
        probe.hooks.detach_light();
        self.light.is_attached = false;
        self.control.light_epoch += 1;
        probe.set_control(self.control)?;
        self.activity.light.note_switch(cpu_used(probe) - before);
        Ok(())
    }

    fn settle(&mut self, probe: &Probe) -> Result<()> {
        self.count_time(clock::now());
        let activity = std::mem::take(&mut self.activity);
        self.activity.has_tracepoints = activity.has_tracepoints;
        if activity.rpcs > 0.0 {
            self.detailed_one_in = activity.rpcs / activity.detailed.max(1) as f64;
        }
        self.account.settle(clocks(probe)?, activity);
        Ok(())
    }

    /// A second of the date has ended. Plans the next, which began at `start`.
    pub fn end_second(
        &mut self,
        probe: &mut Probe,
        second: Second,
        (unix_second, start): (u64, Instant),
    ) -> Result<()> {
        self.settle(probe)?;
        if let Some([most, nearly_all]) = second.latencies {
            self.light_linger = nearly_all.clamp(LIGHT_LINGER[0], LIGHT_LINGER[1]);
            self.detail_linger[0] = most.clamp(DETAIL_LINGER[0], DETAIL_LINGER[1]);
        }
        let (mut costs, mut allowance) = (
            self.account.costs(second.connections),
            self.account.allowance(second.need, second.quiet_need),
        );
        (costs.light.linger, costs.tracepoints.linger) =
            (self.light_linger.as_secs(), self.detail_linger[0].as_secs());
        if allowance.is_urgent() {
            costs.tracepoints.linger = costs.tracepoints.linger.max(self.lingered.as_secs());
        }
        if self.inspects {
            let fixed = costs.fixed + costs.light.rate;
            allowance.target = allowance
                .target
                .max(fixed + DETAIL_BESIDE_INSPECTION * allowance.budget);
            allowance.covers_light = true;
        }
        // The packet hooks stay for as long as the tracepoints do.
        let held_on =
            f64::from(!self.plan.sees_all_packets()) * (costs.light.rate - costs.rest_saves);
        let affordable =
            Span((1e9 * allowance.for_waiting / (costs.tracepoints.rate + held_on)) as u64);
        // Another service's long poll must not use up what was drawn for a slow one.
        let wanted = second
            .slowest
            .map_or(affordable, |slowest| affordable.min(slowest + slowest));
        self.detail_linger[1] = wanted.clamp(self.detail_linger[0], DETAIL_LINGER[1]);
        if let Some(weight) = self.held_weight {
            self.plan = Plan::sparing_quiet(weight).with_detail(
                &costs,
                &self.account.demand,
                allowance.target / 2.0,
                allowance,
            );
        } else if self.plan != Plan::EVERYTHING || !self.account.covers_burst(second.connections) {
            let wanted = self.plan.next(&costs, &self.account.demand, allowance);
            self.plan = self.plan.towards(wanted, unix_second);
        }
        debug!(
            "{costs:.6?} {allowance:.5?} {:.1} s in reserve {:?} {:.4?}",
            self.account.reserve, second.need, self.plan
        );
        let now = clock::now();
        self.light.plan(self.plan.light, unix_second, start, now);
        self.detail.plan(self.plan.detail, unix_second, start, now);
        probe.set_thinned(&self.plan.thinned)?;
        self.control.spares_quiet = self.plan.sees_all_packets().into();
        if self.plan.sees_all_packets() {
            self.attach_light(probe)?;
        }
        self.control.one_in = if self.plan.thinned.is_empty() { 1 } else { 2 };
        self.publish(probe)
    }

    /// Attaches and detaches what is due.
    pub fn step(&mut self, probe: &mut Probe, assembler: &mut Assembler) -> Result<Step> {
        let now = clock::now();
        self.count_time(now);
        self.stem_flood(probe, assembler.connection_count(), now)?;
        let is_due = |duty: &Duty| duty.opens_at().is_some_and(|at| at <= now);
        if is_due(&self.light) {
            self.open_light(probe)?;
        }
        if is_due(&self.detail) {
            self.open_detail(probe)?;
        }
        let light_is_over =
            !self.plan.spares_quiet && self.light.lingered(now) >= Some(self.light_linger);
        if let Some(lingered) = self.detail.lingered(now) {
            let window_end = Instant(self.detail.window.until_ns);
            let is_done =
                lingered >= DETAIL_LINGER[0] && !assembler.has_detail_from(window_end, now);
            if is_done || lingered >= self.detail_linger[1] {
                self.lingered = Span(self.lingered.0.midpoint(lingered.0));
                assembler.expect_cut();
                self.cut_detail(probe)?;
                return Ok(Step::CutDetail(now));
            }
        }
        if light_is_over && !self.detail.is_attached {
            self.detach_light(probe)?;
            return Ok(Step::LastLook);
        }
        self.activity.has_tracepoints = self.detail.is_attached;
        Ok(Step::Wait(self.next_step(now)))
    }

    fn next_step(&self, now: Instant) -> Option<Instant> {
        let end = |duty: &Duty, linger: Span| {
            (duty.is_attached && duty.window.until_ns != u64::MAX)
                .then(|| Instant(duty.window.until_ns) + linger)
        };
        // Each look comes after twice as long.
        let lingered = self.detail.lingered(now).unwrap_or_default();
        let times = [
            self.light.opens_at(),
            self.detail.opens_at(),
            end(&self.light, self.light_linger)
                .filter(|_| !self.plan.spares_quiet && !self.detail.is_attached),
            end(
                &self.detail,
                (lingered + lingered).clamp(DETAIL_LINGER[0], self.detail_linger[1]),
            ),
        ];
        times.into_iter().flatten().min()
    }

    /// A flood would use up the reserve within a second, so the cost is looked at sooner.
    fn stem_flood(&mut self, probe: &mut Probe, connections: usize, now: Instant) -> Result<()> {
        if self.plan != Plan::EVERYTHING || self.activity.events() < self.account.events_in_budget()
        {
            return Ok(());
        }
        self.settle(probe)?;
        let allowance = self.account.allowance(Need::None, Need::None);
        let plan = self.plan.next(
            &self.account.costs(connections),
            &self.account.demand,
            allowance,
        );
        if plan != self.plan && !self.account.covers_burst(connections) {
            self.plan.detail = plan::Share::Windows {
                period: 1,
                length: 0.0,
            };
            self.detail.close(now);
            self.publish(probe)?;
        }
        Ok(())
    }

    fn attach_light(&mut self, probe: &mut Probe) -> Result<()> {
        if !std::mem::replace(&mut self.light.is_attached, true) {
            let before = cpu_used(probe);
            probe.hooks.attach_light()?;
            self.activity.light.note_switch(cpu_used(probe) - before);
        }
        Ok(())
    }

    fn open_light(&mut self, probe: &mut Probe) -> Result<()> {
        self.attach_light(probe)?;
        self.light.open(clock::now());
        self.control.light_weight = self.plan.light_weight;
        self.publish(probe)
    }

    fn open_detail(&mut self, probe: &mut Probe) -> Result<()> {
        if self.light.is_attached && !std::mem::replace(&mut self.detail.is_attached, true) {
            let before = cpu_used(probe);
            probe.hooks.attach_detail()?;
            self.activity
                .tracepoints
                .note_switch(cpu_used(probe) - before);
        }
        self.detail.open(clock::now());
        self.publish(probe)
    }

    fn cut_detail(&mut self, probe: &mut Probe) -> Result<()> {
        let before = cpu_used(probe);
        self.detail.is_attached = false;
        self.control.detail_epoch += 1;
        self.publish(probe)?;
        probe.hooks.detach_detail();
        self.activity
            .tracepoints
            .note_switch(cpu_used(probe) - before);
        Ok(())
    }

    fn publish(&mut self, probe: &mut Probe) -> Result<()> {
        self.control.light = self.light.window;
        self.control.has_tracepoints = self.detail.is_attached.into();
        self.control.detail = match self.detail.is_attached {
            true => self.detail.window,
            false => Window::default(),
        };
        probe.set_control(self.control)
    }

    fn count_time(&mut self, now: Instant) {
        let since = std::mem::replace(&mut self.counted_until, now);
        let (elapsed, window) = ((now - since).as_secs(), self.light.window);
        let in_window = Instant(window.until_ns).min(now) - Instant(window.from_ns).max(since);
        self.activity.counting += in_window.as_secs() * f64::from(self.control.light_weight);
        if self.light.is_attached {
            self.activity.light.attached += elapsed;
            self.activity.resting += elapsed - in_window.as_secs();
        }
        self.activity.tracepoints.attached += elapsed * f64::from(self.detail.is_attached);
        if window.until_ns != u64::MAX {
            self.estimated += now - since;
        }
    }
}

impl HookUse {
    fn note_switch(&mut self, cpu_secs: f64) {
        self.switching += cpu_secs;
        self.switches += 1.0;
    }
}

/// By this thread, and by the process that attaches hooks for it.
fn cpu_used(probe: &Probe) -> f64 {
    (clock::thread_cpu_used() + probe.hooks.cpu_used()).as_secs_f64()
}

fn clocks(probe: &Probe) -> Result<Clocks> {
    let [host, stolen] = account::host_cpu()?.map(|time| time.as_secs_f64());
    Ok(Clocks {
        wall: (clock::now() - Instant::default()).as_secs(),
        host,
        stolen,
        cpus: account::host_cpus(),
        agent: (clock::cpu_used() + probe.hooks.cpu_used()).as_secs_f64(),
        probe: probe.cpu_used()?,
    })
}
