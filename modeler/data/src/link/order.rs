//! Pairs one process's calls with its requests by the order of its reads and writes.
//!
//! Each read of a request or of an answer makes one request ready, and each call takes up one that
//! is ready. A loop that reads a batch takes up the oldest, and threads mostly the newest. Time is
//! swept forwards from the requests and backwards from the replies. Those two use different
//! evidence, and a mistake in one runs on, so only what both agree on is kept.

use std::collections::VecDeque;

use super::spans::Span;

/// Past this many ready requests, the one that has waited longest is taken to need no more calls.
const MOST_READY: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Discipline {
    OldestFirst,
    NewestFirst,
}

/// At one time, they come in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Opens(usize),
    Calls(usize),
    Returns(usize),
    Closes(usize),
}

/// For each call, the index of its request. Those that are `known` stay as they are.
pub fn agreed(requests: &[Span], calls: &[Span], known: &[Option<usize>]) -> Vec<Option<usize>> {
    let directions = [1, -1].map(|direction| steps(requests, calls, direction));
    let agreed = |discipline: Discipline| -> Vec<Option<usize>> {
        let [forwards, backwards] = directions
            .each_ref()
            .map(|steps| sweep(steps, requests, calls, known, discipline));
        let both = forwards.into_iter().zip(backwards);
        both.map(|(one, other)| one.filter(|_| one == other))
            .collect()
    };
    [Discipline::OldestFirst, Discipline::NewestFirst]
        .map(agreed)
        .into_iter()
        .max_by_key(|parents| parents.iter().flatten().count())
        .unwrap_or_default()
}

fn steps(requests: &[Span], calls: &[Span], direction: i64) -> Vec<Step> {
    let in_order = |one: i64, other: i64| {
        let (one, other) = (direction * one, direction * other);
        (one.min(other), one.max(other))
    };
    let mut steps = Vec::with_capacity(2 * (requests.len() + calls.len()));
    for (index, request) in requests.iter().enumerate() {
        let (first, last) = in_order(request.read, request.answered);
        steps.extend([(first, Step::Opens(index)), (last, Step::Closes(index))]);
    }
    for (index, call) in calls.iter().enumerate() {
        let (first, last) = in_order(call.start, call.read);
        steps.extend([(first, Step::Calls(index)), (last, Step::Returns(index))]);
    }
    steps.sort_unstable();
    steps.into_iter().map(|(_, step)| step).collect()
}

fn sweep(
    steps: &[Step],
    requests: &[Span],
    calls: &[Span],
    known: &[Option<usize>],
    discipline: Discipline,
) -> Vec<Option<usize>> {
    let mut parents = known.to_vec();
    let mut ready = VecDeque::<usize>::new();
    // For each request: its calls that have yet to return, and whether it has closed.
    let mut states = vec![(0_u32, false); requests.len()];
    let mut last_caller = None;
    for &step in steps {
        match step {
            Step::Opens(request) => ready.push_back(request),
            Step::Calls(call) => {
                let fits = |request: &usize| requests[*request].holds(&calls[call]);
                let next = || match discipline {
                    Discipline::OldestFirst => ready.iter().copied().find(fits),
                    Discipline::NewestFirst => ready.iter().copied().rfind(fits),
                };
                // With none ready, it is made in parallel with the last.
                let sibling = || last_caller.filter(fits);
                last_caller = parents[call].or_else(next).or_else(sibling);
                parents[call] = last_caller;
                if let Some(request) = last_caller {
                    ready.retain(|&other| other != request);
                    states[request].0 += 1;
                }
            }
            Step::Returns(call) => {
                last_caller = None;
                if let Some(request) = parents[call] {
                    states[request].0 -= 1;
                    ready.extend((states[request] == (0, false)).then_some(request));
                }
            }
            Step::Closes(request) => {
                states[request].1 = true;
                ready.retain(|&other| other != request);
            }
        }
        if ready.len() > MOST_READY {
            ready.pop_front();
        }
    }
    parents
}
