//! Finds the parents that the probe could not give, from one process's times and sizes.

use foldhash::HashMap;
use narrows_telemetry::record::Link;

use super::{hints::Parents, order, spans::Span};

/// With more requests than this under way in one process, nesting says nothing.
const MOST_OPEN: usize = 1_024;

/// If this share of the calls to a port lie within no request, the rest may lie within one by chance.
const BACKGROUND: f64 = 0.2;

/// A process passes messages on if this many of its calls, and this share, differ from their
/// parents by sizes that are each common.
const FEWEST_PASSED: usize = 20;
const PASSED: f64 = 0.8;
const COMMON: f64 = 0.05;

/// Fills in `parents`, which has an entry for each of `calls`.
pub fn parents(requests: &[Span], calls: &[Span], parents: &mut Parents) {
    let mut ports = HashMap::<i64, (f64, f64)>::default();
    let mut nested = Vec::new();
    with_candidates(requests, calls, |call, candidates| {
        let (first, second) = (candidates.next(), candidates.next());
        let (outside, all) = ports.entry(calls[call].server_port).or_default();
        *outside += f64::from(first.is_none() && parents[call].is_none());
        *all += 1.0;
        nested.extend(first.filter(|_| second.is_none()).map(|only| (call, only)));
    });
    ports.retain(|_, (outside, all)| *outside <= BACKGROUND * *all);
    let offer = |parents: &mut Parents, call: usize, request: usize, link: Link| {
        if ports.contains_key(&calls[call].server_port) {
            parents[call].get_or_insert((request, link));
        }
    };
    for (call, request) in nested {
        offer(parents, call, request, Link::Nesting);
    }
    if !parents.contains(&None) {
        return;
    }

    let known: Vec<_> = parents.iter().map(|parent| Some((*parent)?.0)).collect();
    for (call, request) in order::agreed(requests, calls, &known)
        .into_iter()
        .enumerate()
    {
        // One read can bring several of a connection's calls, in an order that says nothing.
        let request =
            request.filter(|&request| !requests[request].is_shared && !calls[call].is_shared);
        request.inspect(|&request| offer(parents, call, request, Link::Order));
    }

    let usual = usual_differences(requests, calls, parents);
    if !usual.is_empty() {
        with_candidates(requests, calls, |call, candidates| {
            let is_alike =
                |&request: &usize| usual.contains(&difference(&requests[request], &calls[call]));
            let mut alike = candidates.filter(is_alike);
            if let (Some(only), None) = (alike.next(), alike.next()) {
                offer(parents, call, only, Link::Size);
            }
        });
    }
}

/// Shows `visit` each call, with the requests that could have waited for it.
fn with_candidates(
    requests: &[Span],
    calls: &[Span],
    mut visit: impl FnMut(usize, &mut dyn Iterator<Item = usize>),
) {
    let by_start = |spans: &[Span]| {
        let mut order: Vec<usize> = (0..spans.len()).collect();
        order.sort_by_key(|&index| spans[index].start);
        order.into_iter()
    };
    let mut coming = by_start(requests).peekable();
    // By their ends.
    let mut open = std::collections::BTreeSet::new();
    for index in by_start(calls) {
        let call = &calls[index];
        while let Some(next) = coming.next_if(|&next| requests[next].start <= call.start) {
            open.insert((requests[next].end, next));
        }
        while open.first().is_some_and(|&(end, _)| end < call.start) {
            open.pop_first();
        }
        if open.len() <= MOST_OPEN {
            let open = open.iter().rev().map(|&(_, request)| request);
            visit(
                index,
                &mut open.filter(|&request| requests[request].holds(call)),
            );
        }
    }
}

fn difference(request: &Span, call: &Span) -> [i64; 2] {
    [0, 1].map(|message| request.sizes[message] - call.sizes[message])
}

/// What a proxy adds to each message. There is none for a process that is no proxy.
fn usual_differences(requests: &[Span], calls: &[Span], parents: &Parents) -> Vec<[i64; 2]> {
    let mut counts = HashMap::<[i64; 2], usize>::default();
    for (call, parent) in calls.iter().zip(parents) {
        if let Some((request, _)) = parent {
            *counts
                .entry(difference(&requests[*request], call))
                .or_default() += 1;
        }
    }
    let linked = counts.values().sum::<usize>() as f64;
    counts.retain(|_, count| *count as f64 >= COMMON * linked);
    let passed: usize = counts.values().sum();
    match passed >= FEWEST_PASSED && passed as f64 >= PASSED * linked {
        true => counts.into_keys().collect(),
        false => Vec::new(),
    }
}
