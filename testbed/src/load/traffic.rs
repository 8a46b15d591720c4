//! When one client asks one server, and for how much.

use std::{
    net::SocketAddr,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, ScopedJoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use serde::{Deserialize, Serialize};

use super::client::{Answer, Client, Manner, Request, pause};
use crate::sizes::Cdf;

/// An open loop that has this many requests under way is past what its path can carry.
const MOST_UNDER_WAY: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub server: SocketAddr,
    /// No request starts after this long.
    pub seconds: u64,
    /// None starts before this.
    pub late_ms: f64,
    pub seed: u64,
    pub sizes: Cdf,
    pub pace: Pace,
    pub manner: Manner,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pace {
    /// Each connection asks again after an exponential pause.
    Closed { connections: u64, think_ms: f64 },
    /// Poisson arrivals, whatever is still under way.
    Open { per_second: f64 },
    /// Seconds from the start, and bytes.
    Timed(Vec<(f64, u64)>),
    /// These sizes, one after another.
    InOrder { sizes: Vec<u64>, think_ms: f64 },
}

impl Traffic {
    pub fn run(&self) -> Result<Vec<Answer>> {
        if self.manner.knocks {
            Client::new(self.server, &self.manner).knock()?;
        }
        let start = Instant::now();
        pause(self.late_ms);
        let rng = |stream: u64| Xoshiro256Plus::seed_from_u64(self.seed ^ (stream << 32));
        match &self.pace {
            &Pace::Closed {
                connections,
                think_ms,
            } => thread::scope(|scope| {
                let connection = |index: u64| {
                    let mut sizes = rng(2 * index);
                    let sizes = std::iter::repeat_with(move || self.sizes.draw(&mut sizes));
                    let pauses = rng(2 * index + 1);
                    scope.spawn(move || self.closed_loop(start, sizes, think_ms, pauses))
                };
                gather((0..connections).map(connection).collect())
            }),
            Pace::InOrder { sizes, think_ms } => {
                self.closed_loop(start, sizes.iter().copied(), *think_ms, rng(0))
            }
            Pace::Timed(flows) => self.open_loop(start, flows.iter().copied(), rng(0)),
            Pace::Open { per_second } => {
                let (mut arrivals, mut at) = (rng(0), 0.0);
                let flows = std::iter::repeat_with(|| {
                    at += exponential(&mut arrivals) / per_second;
                    (at, self.sizes.draw(&mut arrivals))
                });
                self.open_loop(start, flows, rng(1))
            }
        }
    }

    fn request(&self, bytes: u64, rng: &mut impl Rng) -> Request {
        Request {
            bytes,
            is_touched: rng.gen_bool(self.manner.touched_share),
        }
    }

    fn closed_loop(
        &self,
        start: Instant,
        sizes: impl Iterator<Item = u64>,
        think_ms: f64,
        mut rng: impl Rng,
    ) -> Result<Vec<Answer>> {
        let mut client = Client::new(self.server, &self.manner);
        let mut answers = Vec::new();
        for bytes in sizes.take_while(|_| start.elapsed().as_secs() < self.seconds) {
            answers.push(client.ask(self.request(bytes, &mut rng))?);
            pause(think_ms * exponential(&mut rng));
        }
        Ok(answers)
    }

    fn open_loop(
        &self,
        start: Instant,
        flows: impl Iterator<Item = (f64, u64)>,
        mut rng: impl Rng,
    ) -> Result<Vec<Answer>> {
        let idle = Mutex::new(Vec::new());
        let idle = || idle.lock().map_err(|_| anyhow!("a client panicked"));
        let under_way = AtomicUsize::new(0);
        let ask = |request: Request| {
            let waiting = idle()?.pop();
            let mut client = waiting.unwrap_or_else(|| Client::new(self.server, &self.manner));
            let answer = client.ask(request)?;
            idle()?.push(client);
            under_way.fetch_sub(1, Ordering::Relaxed);
            Ok(vec![answer])
        };
        thread::scope(|scope| {
            let (mut asking, mut answers) = (Vec::new(), Vec::new());
            for (at, bytes) in flows.take_while(|(at, _)| *at < self.seconds as f64) {
                thread::sleep(Duration::from_secs_f64(at).saturating_sub(start.elapsed()));
                ensure!(
                    under_way.fetch_add(1, Ordering::Relaxed) < MOST_UNDER_WAY,
                    "{MOST_UNDER_WAY} requests to {} are under way: the load is more than the path can carry",
                    self.server
                );
                let request = self.request(bytes, &mut rng);
                asking.push(scope.spawn(move || ask(request)));
                // A thread keeps its stack until it is joined.
                answers.extend(gather(
                    asking
                        .extract_if(.., |thread| thread.is_finished())
                        .collect(),
                )?);
            }
            answers.extend(gather(asking)?);
            Ok(answers)
        })
    }
}

fn gather(threads: Vec<ScopedJoinHandle<'_, Result<Vec<Answer>>>>) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for thread in threads {
        answers.extend(thread.join().map_err(|_| anyhow!("a client panicked"))??);
    }
    Ok(answers)
}

/// With mean one.
fn exponential(rng: &mut impl Rng) -> f64 {
    -(1.0 - rng.r#gen::<f64>()).ln()
}
