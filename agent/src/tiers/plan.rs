//! What to record in the next second, given what everything costs. Rates are in cores, and times in seconds.

use narrows_agent_ebpf::control::MAX_THINNED_PORTS;
use narrows_telemetry::assembler::{Need, QUIET_ROWS};

/// The light tier stays on while it takes this share of the budget, and comes back on at the second.
const LIGHT_FITS: [f64; 2] = [0.95, 0.85];

/// After each gap, every connection starts on the slow path. So in turns the light tier can cost this many times
/// what it would if it stayed on. If that might fit, only this share of the budget is spent, to save for a trial.
const DEARER_IN_TURNS: f64 = 2.5;
const SAVING: f64 = 0.8;

/// Only busy services take turns while the rest takes this share of the budget, or after a gap the second.
const REST_FITS: [f64; 2] = [0.8, 0.7];

/// As [`DEARER_IN_TURNS`], after a rest.
const DEARER_AFTER_REST: f64 = 1.3;

/// While a quiet service's need is urgent and the reserve has nothing to give, the light tier gives way if it takes
/// this share of the budget. Busy services rest if that saves the second, and if resting does not fit, all take turns.
const CROWDS_OUT: (f64, f64) = (0.7, 0.2);

/// Counting them gets this share of what is then left, or the second beside an urgent need, and one in this many at the least.
const COUNTING_BESIDE_REST: [f64; 2] = [0.5, 0.2];
const HEAVIEST_BESIDE_REST: u16 = 16;

/// Detail always gets this share of the budget, and this share once the light tier takes turns.
const LEAST_DETAIL: f64 = 0.05;
const DETAIL_IN_TURNS: f64 = 0.2;

/// Of what detail gets, this share goes on rows and the rest on keeping the tracepoints attached.
/// The second is for when a quiet service needs detail, which only more time can give it.
const ROWS: [f64; 2] = [0.75, 0.25];

const LONGEST_PERIOD: u32 = 16;
const LONGEST_DUTY: f64 = 0.9;
const SHORTEST_WINDOW: f64 = 0.002;
const HEAVIEST: u16 = 1_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The agent's, whatever it records.
    pub fixed: f64,
    pub light: HookCosts,
    /// How much less that is while busy services' connections rest.
    pub rest_saves: f64,
    pub tracepoints: HookCosts,
    /// CPU seconds for a unit of [`Demand`] that is recorded in detail.
    pub unit: f64,
    /// The units that one window has the memory for.
    pub most_at_once: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HookCosts {
    /// While they are attached.
    pub rate: f64,
    /// CPU seconds to attach and detach them.
    pub switch: f64,
    /// How long they stay attached after a window, for its RPCs to end.
    pub linger: f64,
}

/// For each server's port, small RPCs a second, or their equal in bytes.
pub type Demand = [(u16, f64)];

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub budget: f64,
    /// What to aim for, and what may be drawn from the reserve to watch for longer.
    pub target: f64,
    pub extra: f64,
    /// What may be drawn to see long RPCs to their end.
    pub for_waiting: f64,
    pub quiet_need: Need,
    /// The light tier may stay on for now, even if it does not fit: a flood's first second is its dearest.
    pub covers_light: bool,
    /// It may come back on, to see whether it fits.
    pub covers_trial: bool,
}

impl Allowance {
    pub fn is_urgent(&self) -> bool {
        self.quiet_need >= Need::New
    }
}

impl Costs {
    /// What it takes to detail a quiet service's worth of each port, while the tracepoints are attached.
    fn quiet_rows(&self, demand: &Demand) -> f64 {
        let units = demand.iter().map(|port| port.1.min(QUIET_ROWS.into()));
        self.tracepoints.rate.min(self.unit * units.sum::<f64>())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Always,
    /// One window in each period. Periods are powers of two, so that hosts' windows nest.
    Windows {
        period: u32,
        length: f64,
    },
}

impl Share {
    fn length(self) -> f64 {
        match self {
            Self::Always => f64::INFINITY,
            Self::Windows { length, .. } => length,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub light: Share,
    pub light_weight: u16,
    /// The packet hooks stay attached between the light tier's windows, which are only for busy services.
    pub spares_quiet: bool,
    pub detail: Share,
    /// The ports of which only one turn in so many is detailed, the busiest first.
    pub thinned: Vec<(u16, u32)>,
}

impl Plan {
    pub const EVERYTHING: Self = Self {
        light: Share::Always,
        light_weight: 1,
        spares_quiet: false,
        detail: Share::Always,
        thinned: Vec::new(),
    };

    /// As `docs/sampling.md` numbers them.
    pub fn tier(&self) -> u8 {
        match self.light {
            _ if *self == Self::EVERYTHING => 1,
            Share::Always => 2,
            Share::Windows { .. } if self.spares_quiet => 3,
            Share::Windows { .. } => 4,
        }
    }

    /// Tier 3, short of its detail.
    pub fn sparing_quiet(light_weight: u16) -> Self {
        Self {
            light: Share::Windows {
                period: 1,
                length: f64::from(light_weight).recip(),
            },
            light_weight,
            spares_quiet: true,
            ..Self::EVERYTHING
        }
    }

    pub fn sees_all_packets(&self) -> bool {
        self.light == Share::Always || self.spares_quiet
    }

    pub fn next(&self, costs: &Costs, demand: &Demand, allowance: Allowance) -> Self {
        let Allowance {
            budget,
            target,
            covers_light,
            ..
        } = allowance;
        let least = LEAST_DETAIL * budget;
        let light_cost = costs.fixed + costs.light.rate;
        let is_on = self.light == Share::Always;
        let dearer = if self.spares_quiet {
            DEARER_AFTER_REST
        } else {
            DEARER_IN_TURNS
        };
        let may_fit = costs.fixed + costs.light.rate / dearer <= budget * LIGHT_FITS[1];
        let is_covered = if is_on {
            covers_light
        } else {
            may_fit && allowance.covers_trial
        };
        let is_urgent = allowance.is_urgent();
        let at_rest = light_cost - costs.rest_saves;
        let rest_fits = at_rest <= budget * REST_FITS[usize::from(!self.sees_all_packets())];
        let crowds_out = is_urgent
            && allowance.extra < budget
            && light_cost > CROWDS_OUT.0 * budget
            && (costs.rest_saves > CROWDS_OUT.1 * budget || !rest_fits);
        let light_fits = light_cost <= budget * LIGHT_FITS[usize::from(!is_on)] || is_covered;
        let reserve_pays =
            is_urgent && light_cost + costs.tracepoints.rate <= target + allowance.extra;
        if reserve_pays || (light_fits && !crowds_out) {
            let spare = (target - light_cost).max(least);
            let extra = (allowance.extra - (light_cost - target).max(0.0)).max(0.0);
            return Self::EVERYTHING.with_detail(
                costs,
                demand,
                spare,
                Allowance { extra, ..allowance },
            );
        }
        let target = if may_fit && !is_urgent {
            target.min(SAVING * budget)
        } else {
            target
        };
        if rest_fits {
            let available = (target - at_rest).max(least);
            let light_weight = ((costs.rest_saves
                / (COUNTING_BESIDE_REST[usize::from(is_urgent)] * available))
                .ceil() as u16)
                .clamp(2, HEAVIEST_BESIDE_REST);
            let spare = available - costs.rest_saves / f64::from(light_weight);
            return Self::sparing_quiet(light_weight).with_detail(
                costs,
                demand,
                spare.max(least),
                allowance,
            );
        }
        let available = (target - costs.fixed).max(least);
        if is_urgent {
            return Self::in_detailed_turns(costs, demand, available + allowance.extra);
        }
        let (plan, counting) = Self::in_turns(costs.light, (1.0 - DETAIL_IN_TURNS) * available);
        plan.with_detail(costs, demand, (available - counting).max(least), allowance)
    }

    /// Tier 4, short of its detail, and what it costs.
    fn in_turns(hooks: HookCosts, spend: f64) -> (Self, f64) {
        let (period, duty) = hooks.windows(spend, 1);
        let light_weight = (duty.recip().ceil() as u16).clamp(2, HEAVIEST);
        let length = f64::from(period) / f64::from(light_weight);
        let plan = Self {
            light: Share::Windows { period, length },
            light_weight,
            ..Self::EVERYTHING
        };
        (
            plan,
            (hooks.overhead() + length * hooks.rate) / f64::from(period),
        )
    }

    /// Tier 4 with all hooks in each window, so that no RPC of a quiet service is only timed.
    fn in_detailed_turns(costs: &Costs, demand: &Demand, spend: f64) -> Self {
        let (light, tracepoints, rows) = (costs.light, costs.tracepoints, costs.quiet_rows(demand));
        let all = HookCosts {
            rate: light.rate + tracepoints.rate + rows,
            switch: light.switch + tracepoints.switch,
            linger: light.linger.max(tracepoints.linger),
        };
        let (plan, _) = Self::in_turns(all, spend);
        let fits_memory = costs.most_at_once / plan.light.length();
        Self {
            detail: plan.light,
            thinned: thin(demand, (rows / costs.unit).min(fits_memory), f64::ceil),
            ..plan
        }
    }

    /// The nearest to `wanted` that counts every second once. A window stands for its whole period, so that must
    /// run its course, and the next must start where it ends. It only doubles, lest one dear second leave many unseen.
    pub fn towards(&self, wanted: Self, unix_second: u64) -> Self {
        let last_period = match self.light {
            Share::Always => 1,
            Share::Windows { period, .. } => period,
        };
        match wanted.light {
            _ if !unix_second.is_multiple_of(last_period.into()) => self.clone(),
            Share::Always => wanted,
            Share::Windows { period, .. } => {
                let aligned = 1 << unix_second.trailing_zeros().min(LONGEST_PERIOD.ilog2());
                let period = period.min(2 * last_period).min(aligned);
                let length = f64::from(period) / f64::from(wanted.light_weight);
                let light = Share::Windows { period, length };
                let detail = if wanted.detail == wanted.light {
                    light
                } else {
                    wanted.detail
                };
                Self {
                    light,
                    detail,
                    ..wanted
                }
            }
        }
    }

    /// `spare` is what the light tier leaves.
    pub fn with_detail(
        self,
        costs: &Costs,
        demand: &Demand,
        spare: f64,
        allowance: Allowance,
    ) -> Self {
        let (hooks, spend) = (costs.tracepoints, spare + allowance.extra);
        let (least_period, longest) = match self.light {
            Share::Windows { period, length } if !self.spares_quiet => {
                (period, length / f64::from(period))
            }
            _ => (1, LONGEST_DUTY),
        };
        // The tracepoints cost the same however few rows they give, so a need is not met by thinning quiet ports.
        let (for_quiet, for_rows) = match allowance.quiet_need {
            Need::None => (0.0, ROWS[0] * spend),
            _ => (costs.quiet_rows(demand), ROWS[1] * spare),
        };
        let for_rows = for_rows.max(for_quiet * (spend / (hooks.rate + for_quiet)).min(longest));
        let for_hooks = spend - for_rows;
        let rows_cost = |thinned: &[(u16, u32)]| {
            let one_in = |port: u16| {
                thinned
                    .iter()
                    .find(|thin| thin.0 == port)
                    .map_or(1, |thin| thin.1)
            };
            costs.unit
                * demand
                    .iter()
                    .map(|&(port, units)| units / f64::from(one_in(port)))
                    .sum::<f64>()
        };
        // With many connections, detail that never pauses takes much memory, so the reserve does not buy it.
        let for_always = if costs.most_at_once.is_finite() {
            spare
        } else {
            spend
        };
        if self.sees_all_packets() && hooks.rate + rows_cost(&[]) <= for_always {
            return self;
        }
        if self.sees_all_packets() && hooks.rate <= for_hooks.min(for_always - for_quiet) {
            let room = (spend - hooks.rate).min(spare.max(for_quiet).max(for_rows)) / costs.unit;
            return Self {
                thinned: thin(demand, room, f64::ceil),
                ..self
            };
        }
        let (period, duty) = hooks.windows(for_hooks, least_period);
        let (secs, duty) = (f64::from(period), duty.min(longest));
        let in_window = (for_rows * secs / costs.unit).min(costs.most_at_once);
        let thinned = thin(
            demand,
            in_window / (duty * secs).max(SHORTEST_WINDOW),
            f64::floor,
        );
        // Thinning goes in whole steps, so the window's length makes up the difference.
        let fits_memory = costs.most_at_once * costs.unit / rows_cost(&thinned);
        let duty = (spend - hooks.overhead() / secs) / (hooks.rate + rows_cost(&thinned));
        let length = (duty * secs)
            .min(fits_memory)
            .max(SHORTEST_WINDOW)
            .min(longest * secs);
        Self {
            detail: Share::Windows { period, length },
            thinned,
            ..self
        }
    }
}

impl HookCosts {
    /// CPU seconds for each window, however short.
    fn overhead(&self) -> f64 {
        self.switch + self.linger * self.rate
    }

    /// The shortest period in which overhead takes at most half of `spend`, and the share of the time that the rest buys.
    fn windows(&self, spend: f64, least_period: u32) -> (u32, f64) {
        let period = (2.0 * self.overhead() / spend)
            .ceil()
            .min(LONGEST_PERIOD.into()) as u32;
        let period = period.next_power_of_two().max(least_period);
        let left = (spend - self.overhead() / f64::from(period)).max(0.0);
        (period, left / self.rate.max(f64::MIN_POSITIVE))
    }
}

/// Shares `room` so that no port is thinned while a busier one gets more.
fn thin(demand: &Demand, mut room: f64, round: fn(f64) -> f64) -> Vec<(u16, u32)> {
    let mut ports = demand.to_vec();
    ports.sort_by(|one, other| other.1.total_cmp(&one.1));
    while let Some(&(_, units)) = ports
        .last()
        .filter(|(_, units)| units * ports.len() as f64 <= room)
    {
        room -= units;
        ports.pop();
    }
    let each = room / ports.len() as f64;
    let one_in = |(port, units): (u16, f64)| (port, round(units / each) as u32);
    ports
        .into_iter()
        .map(one_in)
        .filter(|&(_, one_in)| one_in > 1)
        .take(MAX_THINNED_PORTS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_second_is_counted_once_however_the_wanted_period_jumps() {
        let (mut plan, mut counted_secs) = (Plan::EVERYTHING, 0.0);
        for (second, period) in
            (1_003..2_048).zip([8, 1, 16, 16, 0, 2, 16, 16, 16, 16, 4].into_iter().cycle())
        {
            let light = Share::Windows {
                period,
                length: f64::from(period) / 10.0,
            };
            let in_turns = Plan {
                light,
                light_weight: 10,
                ..Plan::EVERYTHING
            };
            plan = plan.towards(
                if period == 0 {
                    Plan::EVERYTHING
                } else {
                    in_turns
                },
                second,
            );
            counted_secs += match plan.light {
                Share::Always => 1.0,
                Share::Windows { period, length } => {
                    10.0 * length * f64::from(second.is_multiple_of(period.into()))
                }
            };
        }
        assert!((counted_secs - 1_045.0).abs() < 1e-6, "{counted_secs}");
    }

    const COSTS: Costs = Costs {
        fixed: 0.001,
        light: HookCosts {
            rate: 0.022,
            switch: 0.0004,
            linger: 0.002,
        },
        rest_saves: 0.014,
        tracepoints: HookCosts {
            rate: 0.045,
            switch: 0.001,
            linger: 0.002,
        },
        unit: 7e-6,
        most_at_once: f64::INFINITY,
    };

    /// A flood, a middling service and a quiet one.
    const DEMAND: [(u16, f64); 3] = [(80, 40_000.0), (6_379, 2_000.0), (22, 5.0)];

    fn allowance(budget: f64, is_needed: bool) -> Allowance {
        Allowance {
            budget,
            target: budget,
            extra: 0.0,
            for_waiting: 0.0,
            quiet_need: if is_needed {
                Need::TurnedSlow
            } else {
                Need::None
            },
            covers_light: false,
            covers_trial: false,
        }
    }

    fn plan(budget: f64, is_needed: bool) -> Plan {
        Plan::EVERYTHING.next(&COSTS, &DEMAND, allowance(budget, is_needed))
    }

    /// The share of the time in windows, and what the hooks cost.
    fn usage(share: Share, hooks: HookCosts) -> (f64, f64) {
        let Share::Windows { period, length } = share else {
            return (1.0, hooks.rate);
        };
        let secs = f64::from(period);
        (
            length / secs,
            (hooks.switch + (length + hooks.linger) * hooks.rate) / secs,
        )
    }

    fn one_in(plan: &Plan, port: u16) -> f64 {
        plan.thinned
            .iter()
            .find(|thin| thin.0 == port)
            .map_or(1.0, |thin| thin.1.into())
    }

    #[test]
    fn a_plan_spends_most_of_any_budget_that_binds_and_no_more() {
        for (step, is_needed) in (0..100).flat_map(|step| [(step, false), (step, true)]) {
            let budget = 0.004 * 1.045_f64.powi(step);
            let plan = plan(budget, is_needed);
            let (duty, tracepoints) = usage(plan.detail, COSTS.tracepoints);
            let units: f64 = DEMAND
                .iter()
                .map(|&(port, units)| units / one_in(&plan, port))
                .sum();
            let (counted, in_turns) = usage(plan.light, COSTS.light);
            let light = match plan.spares_quiet {
                true => COSTS.light.rate - (1.0 - counted) * COSTS.rest_saves,
                false => in_turns,
            };
            let cost = COSTS.fixed + light + tracepoints + duty * units * COSTS.unit;
            assert!(
                (0.5..1.01).contains(&(cost / budget)),
                "{cost} of {budget}: {plan:?}"
            );
        }
    }

    #[test]
    fn tiers_follow_the_budget() {
        assert_eq!(
            [1.0, 0.03, 0.015, 0.008].map(|budget| plan(budget, false).tier()),
            [1, 2, 3, 4]
        );
    }

    #[test]
    fn a_flood_is_thinned_and_a_quiet_service_is_not() {
        let plan = plan(0.25, false);
        assert_eq!(plan.detail, Share::Always);
        assert!(one_in(&plan, 80) > 1.0);
        assert_eq!([one_in(&plan, 6_379), one_in(&plan, 22)], [1.0, 1.0]);
    }

    #[test]
    fn what_is_drawn_for_a_service_in_need_buys_all_its_rows_however_little_the_light_tier_leaves()
    {
        let demand = [(80, 40_000.0), (5_432, 220.0), (8_000, 220.0)];
        for extra in [0.03, 0.045, 0.06] {
            let plan = Plan::EVERYTHING.next(
                &COSTS,
                &demand,
                Allowance {
                    extra,
                    ..allowance(0.024, true)
                },
            );
            assert_eq!(
                [one_in(&plan, 5_432), one_in(&plan, 8_000)],
                [1.0; 2],
                "{plan:?}"
            );
        }
    }

    #[test]
    fn a_flood_rests_if_counting_it_would_leave_a_service_in_need_no_detail() {
        assert_eq!(
            [false, true].map(|is_needed| plan(0.025, is_needed).tier()),
            [2, 3]
        );
    }

    #[test]
    fn when_all_take_turns_a_service_in_need_is_detailed_whenever_it_is_counted() {
        let plan = plan(0.009, true);
        assert_eq!((plan.tier(), plan.detail), (4, plan.light));
    }

    #[test]
    fn a_light_tier_that_only_just_fits_and_cannot_rest_gives_way_to_a_need() {
        let costs = Costs {
            rest_saves: 0.001,
            ..COSTS
        };
        let tier = |is_needed| {
            Plan::EVERYTHING
                .next(&costs, &DEMAND, allowance(0.025, is_needed))
                .tier()
        };
        assert_eq!([false, true].map(tier), [2, 4]);
    }

    #[test]
    fn a_need_buys_no_more_detail_at_once_than_there_is_memory_for() {
        let costs = Costs {
            most_at_once: 100.0,
            ..COSTS
        };
        for (budget, extra, tier) in [(0.03, 1.0, 2), (0.009, 0.009, 4)] {
            let drawing = Allowance {
                extra,
                ..allowance(budget, true)
            };
            let plan = Plan::EVERYTHING.next(&costs, &DEMAND, drawing);
            let units =
                DEMAND.map(|(port, units)| plan.detail.length() * units / one_in(&plan, port));
            assert_eq!(plan.tier(), tier);
            assert!(units.iter().sum::<f64>() <= 100.1, "{plan:?}");
        }
    }

    #[test]
    fn a_service_in_need_of_detail_gets_longer_windows() {
        let duty = |is_needed| usage(plan(0.03, is_needed).detail, COSTS.tracepoints).0;
        assert!(duty(true) > 2.0 * duty(false));
    }
}
