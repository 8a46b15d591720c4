//! Passes what each call saves on to the request that waited for it, and to those that queued behind that one.

use foldhash::HashMap;
use narrows_data::{DataFrame, table::Cells};
use narrows_telemetry::schema;

use super::{
    fate::{Fate, Scenarios},
    relief::Change,
    workers,
};

/// A saving is passed up through this many services.
const MOST_HOPS: usize = 8;

/// A call with no link is set against this many of its caller's requests, the last to begin before it.
const CANDIDATES: usize = 512;

/// Two hosts' clocks may be this far apart, in microseconds. A shorter call is not worth a search.
const CLOCK_SKEW: f64 = 1_000.0;

/// A request can have made a call if it has time for this share of it.
const FITS: f64 = 0.9;

/// A call's row, and how long its parent waited on it.
type Call = (usize, f64);

#[derive(Default)]
struct Family {
    children: HashMap<usize, Vec<Call>>,
    /// By caller: its requests, and those of its calls that none is known to have made.
    programs: Vec<(Vec<usize>, Vec<usize>)>,
}

pub fn pass_on(table: &DataFrame, change: &Change, fates: &mut [Fate<'_>]) {
    let family = Family::of(table, fates);
    let pools = workers::pools(table, fates);
    pools
        .iter()
        .for_each(|pool| workers::lift_throttle(table, change, pool, fates));
    for _ in 0..MOST_HOPS {
        let saved = |fates: &[Fate<'_>]| fates.iter().flat_map(Fate::savings).sum::<f64>();
        let before = saved(fates);
        family.pass_on(fates);
        for pool in &pools {
            workers::shorten_queue(pool, fates);
            workers::release(pool, fates);
        }
        if (saved(fates) - before).abs() < 1.0 {
            return;
        }
    }
}

impl Family {
    fn of(table: &DataFrame, fates: &[Fate<'_>]) -> Self {
        let names = [
            schema::ID,
            schema::PARENT,
            schema::CRITICAL,
            schema::SERVICE,
            schema::CALLER,
        ];
        let [id, parent, critical, service, caller] = names.map(|name| Cells::of(table, name));
        let rows = || (0..fates.len()).filter(|&row| fates[row].rpc.is_timed);
        let ids: HashMap<&str, usize> = rows()
            .filter_map(|row| Some((id.text(row)?, row)))
            .collect();
        let mut family = Self::default();
        let mut programs = HashMap::<&str, (Vec<usize>, Vec<usize>)>::default();
        for row in rows() {
            match (parent.text(row), caller.text(row)) {
                (Some(parent), _) => {
                    if let Some(&parent) = ids.get(parent).filter(|&&parent| parent != row) {
                        family
                            .children
                            .entry(parent)
                            .or_default()
                            .push((row, critical.number(row).unwrap_or_default()));
                    }
                }
                (None, Some(caller)) => programs.entry(caller).or_default().1.push(row),
                (None, None) => {}
            }
            if let Some(service) = service.text(row).filter(|_| !fates[row].rpc.is_client) {
                programs.entry(service).or_default().0.push(row);
            }
        }
        for (mut requests, calls) in programs.into_values() {
            requests
                .sort_by(|&one, &other| fates[one].rpc.start.total_cmp(&fates[other].rpc.start));
            let unplaced = family.adopt(&requests, calls, fates);
            family
                .programs
                .extend((!unplaced.is_empty()).then_some((requests, unplaced)));
        }
        family
    }

    /// A percentile does not depend on which request made which call, so here a guess is of use.
    /// Each call goes to the request that holds it most tightly, the longest first. Gives the calls that none holds.
    fn adopt(
        &mut self,
        requests: &[usize],
        mut calls: Vec<usize>,
        fates: &[Fate<'_>],
    ) -> Vec<usize> {
        calls.sort_by(|&one, &other| {
            fates[other]
                .rpc
                .latency()
                .total_cmp(&fates[one].rpc.latency())
        });
        calls.retain(|&row| {
            let call = fates[row].rpc;
            if call.latency() < CLOCK_SKEW || call.weight != 1.0 {
                return true;
            }
            let later = requests
                .partition_point(|&request| fates[request].rpc.start <= call.start + CLOCK_SKEW);
            let fitting = requests[later.saturating_sub(CANDIDATES)..later]
                .iter()
                .filter_map(|&request| {
                    let rpc = fates[request].rpc;
                    (request != row
                        && rpc.start + rpc.duration() + CLOCK_SKEW >= call.start + call.duration())
                    .then_some(())?;
                    let room = self.room(request, fates);
                    (room >= FITS * call.latency()).then_some((request, room))
                });
            let tightest = fitting.min_by(|one, other| one.1.total_cmp(&other.1));
            tightest
                .inspect(|&(request, _)| {
                    self.children
                        .entry(request)
                        .or_default()
                        .push((row, call.latency()))
                })
                .is_none()
        });
        calls
    }

    /// The time in which a request may have waited on calls other than those that it is known to have made.
    fn room(&self, request: usize, fates: &[Fate<'_>]) -> f64 {
        (fates[request].rpc.exposure.on_calls - self.waited(request)).max(0.0)
    }

    fn waited(&self, request: usize) -> f64 {
        let calls = self.children.get(&request).into_iter().flatten();
        calls.map(|(_, critical)| critical).sum()
    }

    fn pass_on(&self, fates: &mut [Fate<'_>]) {
        let mut savings: HashMap<usize, Scenarios> = self
            .children
            .iter()
            .map(|(&parent, calls)| (parent, saved_by(calls, fates)))
            .collect();
        // Calls that have no place may have held up any request with time for them.
        for (requests, calls) in &self.programs {
            let lost: f64 = calls
                .iter()
                .map(|&row| fates[row].rpc.weight * fates[row].savings()[0])
                .sum();
            let room: f64 = requests
                .iter()
                .map(|&row| fates[row].rpc.weight * self.room(row, fates))
                .sum();
            for &row in requests.iter().filter(|_| lost > 0.0 && room > 0.0) {
                savings.entry(row).or_default()[0] +=
                    self.room(row, fates) * (lost / room).min(1.0);
            }
        }
        for (row, saved) in savings {
            let (waited, fate) = (self.waited(row), &mut fates[row]);
            fate.from_calls = saved.map(|micros| micros.min(fate.exposure.on_calls));
            // Unless the wait for its calls is itself what is lifted.
            if fate.exposure.on_calls > 0.0 {
                fate.calls_left =
                    saved.map(|micros| (waited.min(fate.rpc.duration()) - micros).max(0.0));
            }
        }
    }
}

/// Only the critical path saves anything, and no more than leaves time for the longest call.
fn saved_by(calls: &[Call], fates: &[Fate<'_>]) -> Scenarios {
    let waited: f64 = calls.iter().map(|(_, critical)| critical).sum();
    let (mut saved, mut longest) = (Scenarios::default(), Scenarios::default());
    for &(row, critical) in calls {
        let whole = fates[row].rpc.latency().min(waited);
        for (scenario, own) in fates[row].savings().into_iter().enumerate() {
            saved[scenario] += own.min(critical);
            longest[scenario] = longest[scenario].max(whole - own);
        }
    }
    std::array::from_fn(|scenario| saved[scenario].min(waited - longest[scenario]))
}
