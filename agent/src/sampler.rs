//! `--sample auto`: the lowest sampling interval that keeps within a CPU budget.
//!
//! It pays only for what sampling can lower, which is the turns that open. The agent's
//! polling goes on at any interval, and so does a long transfer that has been chosen.
//! So it prices each turn, and does not go by the CPU that the agent has used.

use std::time::Duration;

use narrows_telemetry::record::Record;

/// What a small RPC's row costs the probe and the agent together, in CPU seconds. From `cargo xtask bench agent`.
const TURN_COST: f64 = 2.5e-6;

/// A turn costs that again for each offloaded segment that it moves.
const SEGMENT_BYTES: u64 = 64 << 10;

/// Up to this many times in all. All turns share one interval, and a few
/// huge transfers must not thin out the small RPCs beside them.
const DEAREST_TURN: u64 = 32;

/// Unspent budget is saved for up to this long, so that a quiet host's bursts
/// are recorded whole.
const SAVINGS_SECS: f64 = 2.0;

/// The interval falls by at most this factor in a step, in case the load was only pausing.
const FASTEST_FALL: f64 = 8.0;

pub struct Sampler {
    /// In cores.
    budget: f64,
    /// In CPU seconds: what is saved, what this step's rows cost, and what all the turns behind them would have.
    savings: f64,
    spent: f64,
    offered: f64,
    one_in: u16,
}

impl Sampler {
    pub fn new(percent_of_core: f64) -> Self {
        let budget = percent_of_core / 100.0;
        Self {
            budget,
            savings: budget * SAVINGS_SECS,
            spent: 0.0,
            offered: 0.0,
            one_in: 1,
        }
    }

    pub fn count(&mut self, records: &[Record]) {
        for record in records.iter().filter(|record| record.piece == 0) {
            self.count_turn(record.request_bytes + record.response_bytes, record.weight);
        }
    }

    fn count_turn(&mut self, bytes: u64, weight: u32) {
        let cost = TURN_COST * (1 + bytes / SEGMENT_BYTES).min(DEAREST_TURN) as f64;
        self.spent += cost;
        // A turn that was chosen under a heavier load says nothing of the load now.
        let weight = weight.min(self.one_in.into());
        // One that was kept for its parent is as much dearer at a lower interval as its parent is.
        self.offered += cost
            * f64::from(if weight == 0 {
                self.one_in.into()
            } else {
                weight
            });
    }

    /// Ends a step of this length, and gives the next interval.
    pub fn adjust(&mut self, elapsed: Duration) -> u16 {
        let allowed = self.budget * elapsed.as_secs_f64();
        let (spent, offered) = (
            std::mem::take(&mut self.spent),
            std::mem::take(&mut self.offered),
        );
        self.savings = (self.savings + allowed - spent).clamp(0.0, self.budget * SAVINGS_SECS);

        let (current, wanted) = (f64::from(self.one_in), offered / allowed);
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

    /// Runs a host with small RPCs, and with `downloads` of a gigabyte each second. Gives the
    /// last interval, and the last second's cost of the small RPCs in cores.
    fn run(sampler: &mut Sampler, rpcs_per_sec: u32, downloads: u32, secs: u32) -> (u16, f64) {
        let mut cost = 0.0;
        for _ in 0..secs {
            let one_in = u32::from(sampler.one_in);
            (0..rpcs_per_sec / one_in).for_each(|_| sampler.count_turn(1_000, one_in));
            cost = sampler.spent;
            (0..downloads / one_in).for_each(|_| sampler.count_turn(1 << 30, one_in));
            sampler.adjust(Duration::from_secs(1));
        }
        (sampler.one_in, cost)
    }

    #[test]
    fn a_quiet_host_and_its_bursts_are_recorded_whole() {
        let mut sampler = Sampler::new(1.0);
        assert_eq!(run(&mut sampler, 1_000, 0, 10).0, 1);
        assert_eq!(run(&mut sampler, 11_000, 0, 1).0, 1);
    }

    #[test]
    fn a_busy_host_is_held_to_the_budget_until_it_calms() {
        let mut sampler = Sampler::new(1.0);
        let (_, cost) = run(&mut sampler, 200_000, 0, 5);
        assert!((0.009..=0.0101).contains(&cost), "{cost}");
        assert_eq!(run(&mut sampler, 100, 0, 2).0, 1);
    }

    #[test]
    fn downloads_do_not_thin_out_a_quiet_service() {
        assert_eq!(run(&mut Sampler::new(0.5), 1_000, 5, 60).0, 1);
    }
}
