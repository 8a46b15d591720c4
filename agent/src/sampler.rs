//! `--sample auto`: the lowest sampling interval that keeps within a CPU budget.

use std::time::Duration;

/// What the probe spends on an event, which the agent cannot measure without
/// slowing every BPF program on the host. From `cargo xtask bench agent`.
const PROBE_COST: Duration = Duration::from_nanos(200);

/// Unspent budget is saved for up to this long, so that a quiet host's bursts
/// are recorded whole.
const SAVINGS_SECS: f64 = 5.0;

/// The interval falls by at most this factor in a step, in case the load was only pausing.
const FASTEST_FALL: f64 = 2.0;

pub struct Sampler {
    /// In cores.
    budget: f64,
    /// In CPU seconds.
    savings: f64,
    one_in: u16,
}

impl Sampler {
    pub fn new(percent_of_core: f64) -> Self {
        let budget = percent_of_core / 100.0;
        Self {
            budget,
            savings: budget * SAVINGS_SECS,
            one_in: 1,
        }
    }

    /// Over the last `elapsed`, the agent spent `cpu` on `events`. Gives the next interval.
    pub fn adjust(&mut self, elapsed: Duration, cpu: Duration, events: u64) -> u16 {
        let spent = cpu.as_secs_f64() + PROBE_COST.as_secs_f64() * events as f64;
        let allowed = self.budget * elapsed.as_secs_f64();
        self.savings = (self.savings + allowed - spent).clamp(0.0, self.budget * SAVINGS_SECS);

        let current = f64::from(self.one_in);
        let wanted = if events == 0 {
            1.0
        } else {
            current * spent / allowed
        };
        if wanted < current || self.savings == 0.0 {
            self.one_in = wanted
                .max(current / FASTEST_FALL)
                .ceil()
                .clamp(1.0, u16::MAX.into()) as u16;
        }
        self.one_in
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a host whose RPCs cost 2 µs and three events each. Gives the last
    /// interval and the last second's cost in cores.
    fn run(sampler: &mut Sampler, rpcs_per_sec: u64, secs: u32) -> (u16, f64) {
        let mut result = (sampler.one_in, 0.0);
        for _ in 0..secs {
            let recorded = rpcs_per_sec / u64::from(result.0);
            let cpu = Duration::from_micros(2 * recorded);
            let one_in = sampler.adjust(Duration::from_secs(1), cpu, 3 * recorded);
            result = (one_in, recorded as f64 * 2.6e-6);
        }
        result
    }

    #[test]
    fn a_quiet_host_and_its_bursts_are_recorded_whole() {
        let mut sampler = Sampler::new(1.0);
        assert_eq!(run(&mut sampler, 1_000, 10).0, 1);
        assert_eq!(run(&mut sampler, 12_000, 2).0, 1);
    }

    #[test]
    fn a_busy_host_is_held_to_the_budget_until_it_calms() {
        let mut sampler = Sampler::new(1.0);
        let (_, cost) = run(&mut sampler, 200_000, 5);
        assert!((0.009..=0.0101).contains(&cost), "{cost}");
        assert_eq!(run(&mut sampler, 100, 8).0, 1);
    }
}
