//! What is expected of one RPC. Times are microseconds.

use narrows_telemetry::budget::Constraint;

use super::{change::Guess, relief::Exposure, rpc::Rpc};

/// A figure in each scenario: at the very best, at the low end of the range, as estimated, and at its high end.
/// At the very best, all time that is out of sight was such a wait.
pub type Scenarios = [f64; 4];

pub struct Fate<'a> {
    pub rpc: &'a Rpc,
    /// Its duration after the change to itself.
    pub guess: Guess,
    /// Nothing shows how fast it would go.
    pub is_open_ended: bool,
    pub is_changed: bool,
    pub exposure: Exposure,
    /// What it saves because its calls are quicker, and because the workers that it waited for are.
    pub from_calls: Scenarios,
    pub from_queue: Scenarios,
    /// What it saves because the service's other threads are no longer throttled.
    pub from_throttle: Scenarios,
    /// And because the request that held a thread or a connection of its process lets go sooner.
    pub from_release: Scenarios,
    /// What is left that may have been the lifted wait, for all that was recorded.
    pub unseen_us: f64,
    /// What its calls would still take. Its own waits may have overlapped them.
    pub calls_left: Scenarios,
}

impl<'a> Fate<'a> {
    pub fn unchanged(rpc: &'a Rpc) -> Self {
        Self {
            rpc,
            guess: [rpc.duration(); 3],
            is_open_ended: false,
            is_changed: false,
            exposure: rpc.exposure,
            from_calls: Scenarios::default(),
            from_queue: Scenarios::default(),
            from_throttle: Scenarios::default(),
            from_release: Scenarios::default(),
            unseen_us: 0.0,
            calls_left: Scenarios::default(),
        }
    }

    /// With what is left of the connect and the set-up.
    pub fn latencies(&self) -> Scenarios {
        let [low, middle, high] = self.guess;
        let own = [
            low - self.unseen_us,
            low,
            if self.is_open_ended { high } else { middle },
            high,
        ];
        let setup = self.rpc.setup.iter().sum::<f64>()
            - f64::from(self.is_changed) * self.rpc.relief.in_setup;
        let inherited = [
            self.from_calls,
            self.from_queue,
            self.from_throttle,
            self.from_release,
        ];
        std::array::from_fn(|scenario| {
            let saved: f64 = inherited.iter().map(|saved| saved[scenario]).sum();
            (own[scenario] + setup - saved).max(self.calls_left[scenario])
        })
    }

    pub fn savings(&self) -> Scenarios {
        self.latencies()
            .map(|latency| (self.rpc.latency() - latency).max(0.0))
    }

    /// What it may save besides, for all that was recorded.
    pub fn unseen(&self) -> f64 {
        let [at_best, low, ..] = self.latencies();
        low - at_best
    }

    /// What is left of the relieved waits stays theirs, unless the RPC has met its floor.
    pub fn part_afterwards(&self, constraint: Constraint) -> f64 {
        let rpc = self.rpc;
        let inherited = match constraint {
            Constraint::Application => self.from_calls[2] + self.from_release[2],
            Constraint::LocalHost => self.from_queue[2] + self.from_throttle[2],
            _ => 0.0,
        };
        if !self.is_changed || self.is_open_ended {
            return rpc.part(constraint) - inherited;
        }
        let left = self.guess[1] - rpc.duration() + rpc.relief.parts.iter().sum::<f64>();
        let heir = if self.guess[1] <= rpc.service() + rpc.floor.0 {
            rpc.floor.1
        } else {
            Constraint::Bandwidth
        };
        let kept = rpc.part(constraint) - rpc.relief.parts[constraint as usize] - inherited;
        kept + if constraint == heir { left } else { 0.0 }
    }
}
