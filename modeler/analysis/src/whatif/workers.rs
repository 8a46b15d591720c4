//! What a change saves the requests that waited for a service's other threads.

use foldhash::HashMap;
use narrows_data::{DataFrame, rows::CauseTimes, table::Cells};
use narrows_telemetry::{cause::Cause, schema};

use super::{
    fate::{Fate, Scenarios},
    relief::Change,
};

/// What a wait for a throttled thread is recorded as, by an RPC that is not that thread's.
const BEHIND_THROTTLE: [Cause; 5] = [
    Cause::AcceptQueue,
    Cause::BusyWorker,
    Cause::RunQueue,
    Cause::Lock,
    Cause::Unknown,
];

/// A request can have been stuck behind another only if it took this many times its service's median.
const STUCK: f64 = 10.0;

/// That other is sought among this many, the last to be let go.
const CANDIDATES: usize = 64;

/// The requests of each service on each host.
pub fn pools(table: &DataFrame, fates: &[Fate<'_>]) -> Vec<Vec<usize>> {
    let [host, service, port] =
        ["host", schema::SERVICE, schema::SERVER_PORT].map(|name| Cells::of(table, name));
    let mut pools = HashMap::<_, Vec<usize>>::default();
    for row in (0..fates.len()).filter(|&row| fates[row].rpc.is_timed && !fates[row].rpc.is_client)
    {
        pools
            .entry((host.text(row), service.text(row), port.int(row)))
            .or_default()
            .push(row);
    }
    pools.into_values().collect()
}

/// A quota stops all of a service's threads, so waits for them shrink as their work does. No RPC
/// saves more this way than the longest throttle that was seen, nor all of them more than its sum.
pub fn lift_throttle(table: &DataFrame, change: &Change, pool: &[usize], fates: &mut [Fate<'_>]) {
    let lifted = match change {
        Change::LiftCauses(lifted) if lifted.contains(&Cause::CpuQuota) => lifted,
        _ => return,
    };
    let times = CauseTimes::of(table);
    let changed: Vec<usize> = pool
        .iter()
        .copied()
        .filter(|&row| fates[row].is_changed)
        .collect();
    let sum = |of: &dyn Fn(usize) -> f64| {
        changed
            .iter()
            .map(|&row| fates[row].rpc.weight * of(row))
            .sum::<f64>()
    };
    let [throttled, running] =
        [Cause::CpuQuota, Cause::Cpu].map(|cause| sum(&|row| times.part(row, cause)));
    let longest = changed
        .iter()
        .map(|&row| times.part(row, Cause::CpuQuota))
        .fold(0.0, f64::max);
    let behind = |row: usize| {
        let causes = BEHIND_THROTTLE
            .into_iter()
            .filter(|cause| !lifted.contains(cause));
        causes.map(|cause| times.part(row, cause)).sum::<f64>()
    };
    let most = |row: usize| (behind(row) * throttled / (throttled + running).max(1.0)).min(longest);
    let scale = (throttled / sum(&most).max(1.0)).min(1.0);
    for &row in &changed {
        let (fate, saved) = (&mut fates[row], scale * most(row));
        let left = 1.0 - saved / behind(row).max(1.0);
        fate.from_throttle = [saved, saved, saved, 0.0];
        fate.exposure.in_queue *= left;
        fate.exposure.on_others *= left;
        fate.unseen_us *= left;
    }
}

/// A wait for a worker is in proportion to the mean square of the work (Pollaczek and Khinchine).
/// At the high end it follows only the mean, as where a fixed number of clients keep all workers busy.
pub fn shorten_queue(pool: &[usize], fates: &mut [Fate<'_>]) {
    const POWERS: [i32; 4] = [2, 2, 2, 1];
    let (mut now, mut then) = (Scenarios::default(), Scenarios::default());
    for fate in pool.iter().map(|&row| &fates[row]) {
        let work = (fate.rpc.service() - fate.rpc.exposure.in_queue).max(0.0);
        let lifted_queue = fate.rpc.exposure.in_queue - fate.exposure.in_queue;
        let own = (f64::from(fate.is_changed) * fate.rpc.relief.in_service - lifted_queue).max(0.0);
        for (scenario, power) in POWERS.into_iter().enumerate() {
            now[scenario] += fate.rpc.weight * work.powi(power);
            then[scenario] += fate.rpc.weight
                * (work - own - fate.from_calls[scenario])
                    .max(0.0)
                    .powi(power);
        }
    }
    let gone: Scenarios =
        std::array::from_fn(|scenario| (now[scenario] - then[scenario]) / now[scenario].max(1.0));
    for &row in pool {
        fates[row].from_queue = gone.map(|share| share * fates[row].exposure.in_queue);
    }
}

/// Once all of a pool's threads or connections are held, other requests wait inside the process, and
/// end soon after the holders do. Such a request saves its time up to then, except at the high end.
pub fn release(pool: &[usize], fates: &mut [Fate<'_>]) {
    pool.iter()
        .for_each(|&row| fates[row].from_release = Scenarios::default());
    let mut durations: Vec<f64> = pool.iter().map(|&row| fates[row].rpc.duration()).collect();
    let least = STUCK
        * *durations
            .select_nth_unstable_by(pool.len() / 2, f64::total_cmp)
            .1;
    // When each holder's lifted wait ended, and when that holder began.
    let spans = pool.iter().map(|&row| {
        (
            fates[row].rpc.start + fates[row].savings()[2],
            fates[row].rpc.start,
        )
    });
    let mut holders: Vec<(f64, f64)> = spans.filter(|(end, start)| end - start > least).collect();
    holders.sort_by(|one, other| one.0.total_cmp(&other.0));
    for &row in pool {
        let fate = &mut fates[row];
        let (start, duration) = (fate.rpc.start, fate.rpc.duration());
        let waited = fate.exposure.on_others.min(fate.latencies()[2]);
        if waited <= least.max(duration / 2.0) {
            continue;
        }
        let ended = holders.partition_point(|&(end, _)| end <= start + duration);
        let last = holders[..ended]
            .iter()
            .rev()
            .take(CANDIDATES)
            .find(|holder| holder.1 <= start);
        if let Some(held) = last
            .map(|(end, _)| end - start)
            .filter(|&held| held > duration / 2.0)
        {
            let saved = held.min(waited);
            fate.from_release = [saved, saved, saved, 0.0];
        }
    }
}
