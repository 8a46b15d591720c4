//! What one change would do to each RPC's duration.

use foldhash::HashMap;
use narrows_mixture::distance::Empirical;
use narrows_telemetry::budget::Constraint;

use super::{
    replay::{self, Arrivals},
    rpc::Rpc,
};

/// Smaller transfers are over before they show a rate.
const SHOWS_RATE_BYTES: f64 = 65_536.0;

/// A route's rate is believed from this many RPCs on.
const FEWEST_FOR_RATE: usize = 5;

/// The low end of a range, the estimate, and the high end, in microseconds.
pub type Guess = [f64; 3];

/// `rpcs` all cross one link, which becomes `factor` times as fast.
pub fn faster_link(rpcs: &[&Rpc], factor: f64) -> Vec<Guess> {
    let mut order: Vec<usize> = (0..rpcs.len()).collect();
    order.sort_by(|&one, &other| rpcs[one].start.total_cmp(&rpcs[other].start));
    let by_start: Vec<&Rpc> = order.iter().map(|&index| rpcs[index]).collect();
    let capacity = replay::capacity(&by_start);
    let is_whole = rpcs.iter().all(|rpc| rpc.weight == 1.0);
    // Each replay is set against one at today's rate, so that its own errors cancel.
    let replayed = |arrivals: Arrivals| {
        let rate = capacity.filter(|_| is_whole)?;
        let [now, then] =
            [1.0, factor].map(|factor| replay::transfer_times(&by_start, rate, factor, arrivals));
        // Who overlaps whom differs by chance between replays, so RPCs of like size share one ratio.
        let size = |rpc: &Rpc| (rpc.bytes as u64).max(1).ilog2() as usize;
        let mut sums = [(0.0, 1e-3); u64::BITS as usize];
        for ((rpc, then), now) in by_start.iter().zip(then).zip(now) {
            let sum = &mut sums[size(rpc)];
            *sum = (sum.0 + then, sum.1 + now);
        }
        Some(
            by_start
                .iter()
                .map(|rpc| sums[size(rpc)].0 / sums[size(rpc)].1)
                .collect::<Vec<f64>>(),
        )
    };
    let (open, closed) = (replayed(Arrivals::Open), replayed(Arrivals::Closed));
    let mut guesses = vec![Guess::default(); rpcs.len()];
    for (position, rpc) in by_start.into_iter().enumerate() {
        let wait = rpc.part(Constraint::Bandwidth);
        let waits = match open.as_ref().zip(closed.as_ref()) {
            Some((open, closed)) => {
                [open[position], closed[position], 1.0 / factor].map(|ratio| ratio * wait)
            }
            // A sample shows too little of who shared the link. At best each RPC has it alone.
            None => [
                wait.min(rpc.bytes / capacity.map_or(f64::INFINITY, |rate| rate * rpc.weight)),
                wait,
                wait,
            ]
            .map(|wait| wait / factor),
        };
        // At best the losses were this link's overflows, and end.
        let saved = [wait + rpc.part(Constraint::Loss), wait, wait];
        guesses[order[position]] = [0, 1, 2].map(|scenario| {
            rpc.at_least_floor(
                rpc.duration() - saved[scenario] + waits[scenario],
                rpc.service(),
            )
        });
    }
    guesses
}

/// Each RPC's relief is taken away. What hid behind those waits is known only from the RPCs on the same route that did not have them.
pub fn lift(rpcs: &[&Rpc]) -> Vec<(Guess, bool)> {
    let lifted = |rpc: &Rpc| rpc.relief.parts.iter().sum::<f64>();
    let in_transfer = |rpc: &Rpc| lifted(rpc) - rpc.relief.in_service;
    let mut rates = HashMap::<u64, Vec<f64>>::default();
    for rpc in rpcs
        .iter()
        .filter(|rpc| rpc.bytes >= SHOWS_RATE_BYTES && 10.0 * in_transfer(rpc) < rpc.transfer())
    {
        rates
            .entry(rpc.route)
            .or_default()
            .push(rpc.bytes / rpc.transfer());
    }
    let believed = rates
        .into_iter()
        .filter(|(_, rates)| rates.len() >= FEWEST_FOR_RATE);
    let rates: HashMap<u64, Empirical> = believed
        .filter_map(|(route, rates)| {
            Some((
                route,
                Empirical::new(rates.into_iter().map(|rate| (rate, 1.0)))?,
            ))
        })
        .collect();
    let guess = |rpc: &&Rpc| {
        let service = rpc.service() - rpc.relief.in_service;
        let least = rpc.at_least_floor(rpc.duration() - lifted(rpc), service);
        let most = service + rpc.transfer();
        if rpc.bytes < SHOWS_RATE_BYTES || 10.0 * in_transfer(rpc) < rpc.transfer() {
            return ([least; 3], false);
        }
        match rates.get(&rpc.route) {
            Some(rates) => (
                [0.9, 0.5, 0.1].map(|share| {
                    (service + rpc.bytes / rates.quantile(share))
                        .min(most)
                        .max(least)
                }),
                false,
            ),
            None => ([least, f64::NAN, most], true),
        }
    };
    rpcs.iter().map(guess).collect()
}
