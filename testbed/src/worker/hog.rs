//! A neighbour that wants the CPU now and then.

use std::{
    hint, thread,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hog {
    pub threads: u32,
    pub spell_ms: f64,
    /// It stops by itself after this long.
    pub seconds: u32,
    pub seed: u64,
}

impl Hog {
    /// The threads share a seed, and so their spells. These vary in length, or the past would foretell them.
    pub fn start(self) {
        let start = Instant::now();
        let end = start + Duration::from_secs(self.seconds.into());
        for _ in 0..self.threads {
            thread::spawn(move || {
                let mut random = Xoshiro256Plus::seed_from_u64(self.seed);
                let mut spell =
                    || Duration::from_secs_f64(self.spell_ms * random.gen_range(0.25..1.75) / 1e3);
                let mut until = start;
                while until < end {
                    until = end.min(until + spell());
                    thread::sleep(until.saturating_duration_since(Instant::now()));
                    until = end.min(until + spell());
                    while Instant::now() < until {
                        hint::spin_loop();
                    }
                }
            });
        }
    }
}
