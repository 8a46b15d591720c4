//! Replays recorded RPCs through one link that its users share equally.
//!
//! Halving each wait is right only while as many RPCs share the link as before.
//! On a faster link fewer overlap, so each gains more than that.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::HashMap;
use narrows_telemetry::budget::Constraint;

use super::rpc::Rpc;

/// Whether a faster reply brings the next request sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// No: requests come when they came.
    Open,
    /// Yes: each follows the last reply on its connection, after the same pause.
    Closed,
}

/// The link's rate in bytes a microsecond: what it carried for the RPCs that
/// it held up, over the time in which it held up any.
pub fn capacity(rpcs: &[&Rpc]) -> Option<f64> {
    let held = rpcs
        .iter()
        .filter(|rpc| 2.0 * rpc.part(Constraint::Bandwidth) > rpc.transfer());
    let mut spans: Vec<(f64, f64, f64)> = held
        .map(|rpc| {
            (
                rpc.start + rpc.service(),
                rpc.start + rpc.duration(),
                rpc.bytes,
            )
        })
        .collect();
    spans.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (mut busy, mut until, mut bytes) = (0.0, f64::MIN, 0.0);
    for (from, to, carried) in spans {
        busy += (to - from.max(until)).max(0.0);
        until = until.max(to);
        bytes += carried;
    }
    (busy > 0.0 && bytes > 0.0).then(|| bytes / busy)
}

/// How long each RPC's bytes take once a link of `capacity` is `factor` times as fast. `rpcs` are in
/// order of their starts. Each loads the link with no more than it waited for.
pub fn transfer_times(rpcs: &[&Rpc], capacity: f64, factor: f64, arrivals: Arrivals) -> Vec<f64> {
    // Whole nanoseconds and whole bytes order the heaps.
    let origin = rpcs.first().map_or(0.0, |rpc| rpc.start);
    let other_waits = |rpc: &Rpc| rpc.duration() - rpc.part(Constraint::Bandwidth);
    let demand = |rpc: &Rpc| rpc.bytes.min(capacity * rpc.part(Constraint::Bandwidth));
    let arrival = |index: usize, start: f64| {
        Reverse(((1e3 * (start + other_waits(rpcs[index]))) as u64, index))
    };
    let mut next = vec![None; rpcs.len()];
    let mut coming = BinaryHeap::new();
    let mut last_on = HashMap::default();
    for (index, rpc) in rpcs.iter().enumerate() {
        match last_on
            .insert(rpc.connection, index)
            .filter(|_| arrivals == Arrivals::Closed)
        {
            Some(last) => next[last] = Some(index),
            None => coming.push(arrival(index, rpc.start - origin)),
        }
    }

    // `served` is what one user that was always there would have had by `now`.
    let (mut now, mut served) = (0.0, 0.0);
    let mut sharing = BinaryHeap::<Reverse<(u64, usize)>>::new();
    let mut times = vec![0.0; rpcs.len()];
    loop {
        let share = factor * capacity / sharing.len().max(1) as f64;
        let ends_at = sharing
            .peek()
            .map(|Reverse((needs, _))| now + (*needs as f64 - served).max(0.0) / share);
        let comes_at = coming
            .peek()
            .map(|Reverse((nanos, _))| (*nanos as f64 / 1e3).max(now));
        let Some(at) = ends_at.into_iter().chain(comes_at).reduce(f64::min) else {
            return times;
        };
        served += if sharing.is_empty() {
            0.0
        } else {
            (at - now) * share
        };
        now = at;
        if let Some(Reverse((_, index))) = (ends_at == Some(at)).then(|| sharing.pop()).flatten() {
            times[index] += now;
            let pause = |next: usize| {
                (rpcs[next].start - rpcs[index].start - rpcs[index].duration()).max(0.0)
            };
            coming.extend(next[index].map(|next| arrival(next, now + pause(next))));
        } else if let Some(Reverse((_, index))) = coming.pop() {
            times[index] = -now;
            sharing.push(Reverse((
                (served + demand(rpcs[index])).ceil() as u64,
                index,
            )));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn poisson_arrivals_take_as_long_as_queueing_theory_says() {
        let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
        let mut start = 0.0;
        let rpc = |connection| {
            start -= 2_000.0 * rng.gen_range(1e-12..1.0_f64).ln();
            Rpc {
                relief: Default::default(),
                exposure: Default::default(),
                weight: 1.0,
                is_timed: true,
                is_client: false,
                is_light: false,
                start,
                bytes: 10_000.0,
                parts: Constraint::ALL.map(|part| {
                    if part == Constraint::Bandwidth {
                        1_000.0
                    } else {
                        0.0
                    }
                }),
                setup: Default::default(),
                in_service: Default::default(),
                floor: (0.0, Constraint::Delay),
                connection,
                route: 0,
            }
        };
        let rpcs: Vec<Rpc> = (0..50_000).map(rpc).collect();
        // Under processor sharing the mean is the time alone over one less the load (Kleinrock, 1967).
        for (factor, expected) in [(1.0, 1_000.0 / 0.5), (2.0, 500.0 / 0.75)] {
            let times = transfer_times(
                &rpcs.iter().collect::<Vec<_>>(),
                10.0,
                factor,
                Arrivals::Open,
            );
            let mean = times.iter().sum::<f64>() / times.len() as f64;
            assert!(
                (mean / expected - 1.0).abs() < 0.04,
                "{mean} for {expected}"
            );
        }
    }
}
