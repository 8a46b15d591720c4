//! Turns the probe's word on a call's thread into a parent, where the times bear it out.

use foldhash::HashMap;
use narrows_telemetry::record::Link;

use super::spans::{Span, Spans};

/// A hint names a connection, and so a request only if no other is open on it. This many before it are looked at.
const MOST_SHARING: usize = 256;

/// For each call, the index of its parent among the requests, and how that is known.
pub type Parents = Vec<Option<(usize, Link)>>;

pub fn parents(Spans { requests, calls }: &Spans) -> Parents {
    if calls.iter().all(|call| call.hint.is_none()) {
        return vec![None; calls.len()];
    }
    let key = |request: &Span| (request.host, request.connection, request.start);
    let mut in_order: Vec<_> = requests.iter().map(key).zip(0..).collect();
    in_order.sort_unstable();
    let doubted = doubted_processes(calls);
    let parent = |call: &Span| {
        let (connection, link) = call
            .hint
            .filter(|_| doubted.get(&call.process) != Some(&true))?;
        let later =
            in_order.partition_point(|(own, _)| *own <= (call.host, connection, call.start));
        let (_, mut index): (_, usize) = in_order[later.checked_sub(1)?];
        if requests[index].is_shared {
            let earlier = in_order[..later]
                .iter()
                .rev()
                .take(MOST_SHARING)
                .map(|&(_, index)| index);
            let mut open = earlier.filter(|&index| {
                requests[index].connection == connection && call.start <= requests[index].end
            });
            index = open.next().filter(|_| open.next().is_none())?;
        }
        let request = &requests[index];
        // A call may outlast a request that was given up. Only a thread of its own shows that it was sent and not waited for.
        let may_outlast = request.has_failed || link == Link::Thread;
        let fits = (request.host, request.connection) == (call.host, connection)
            && call.start <= request.end
            && (may_outlast || call.answered <= request.end);
        fits.then_some((index, link))
    };
    calls.iter().map(parent).collect()
}

/// The probe stops giving parents for a thread whose replies come out of turn. If it has for most
/// of an event loop's calls, the few that it did give are not believed either.
fn doubted_processes(calls: &[Span]) -> HashMap<Option<u64>, bool> {
    let mut counts = HashMap::<_, (i64, bool)>::default();
    for call in calls.iter().filter(|call| call.is_unsampled) {
        let (margin, is_event_loop) = counts.entry(call.process).or_default();
        *margin += if call.hint.is_some() { 1 } else { -1 };
        *is_event_loop |= matches!(call.hint, Some((_, Link::Order)));
    }
    let verdicts = counts.into_iter();
    verdicts
        .map(|(process, (margin, is_event_loop))| (process, is_event_loop && margin < 0))
        .collect()
}
