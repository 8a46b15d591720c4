//! Gives each call its `parent`: the request that its process was serving.
//!
//! A call and its parent are rows of one host, near each other in its files. So this works on rows
//! as they are read, by one clock, and the join then carries each link to the call's other end.
//! `docs/services.md` has the rules.

mod hints;
mod infer;
mod order;
mod spans;

use foldhash::{HashMap, HashSet};
use narrows_telemetry::{cause::Cause, schema};
use polars_core::prelude::DataFrame;

pub(crate) use self::spans::Spans;
use self::{hints::Parents, spans::Span};
use crate::{
    ids,
    rows::{Budgets, CauseTimes},
    table::{self, Cells},
};

/// A batch is linked with this many rows of each of its neighbours: ten seconds of a host's, by default.
const MARGIN_ROWS: usize = 20_000;

/// A process's rows may be missing for this long before and after one that stands for others.
const THINNED_AROUND_SECS: i64 = 2;

/// The first rows of a batch, as context for the one before it.
pub(crate) fn head(table: &DataFrame) -> Spans {
    Spans::of(table, 0..table.height().min(MARGIN_ROWS))
}

pub(crate) fn tail(table: &DataFrame) -> Spans {
    Spans::of(
        table,
        table.height().saturating_sub(MARGIN_ROWS)..table.height(),
    )
}

/// Whether any row is a client's, and so could have a parent.
pub(crate) fn has_calls(table: &DataFrame) -> bool {
    let sorts = crate::rows::Sorts::of(table);
    Budgets::of(table).is_present() && (0..table.height()).any(|row| sorts.is_client(row))
}

/// Sets `parent`, `link`, `calls_us` and `critical_us`. Rows that have been linked before keep theirs.
pub(crate) fn link(table: &mut DataFrame, neighbours: &[&Spans]) {
    if !Budgets::of(table).is_present() {
        return;
    }
    let mut spans = Spans::default();
    if has_calls(table) || neighbours.iter().any(|other| !other.calls.is_empty()) {
        spans = Spans::of(table, 0..table.height());
        neighbours.iter().for_each(|other| spans.add_context(other));
    }
    let mut parents = hints::parents(&spans);
    infer_the_rest(&spans, &mut parents);
    write(table, &spans, &parents);
}

/// Where rows are missing, the one request that holds a call may not be the one that made it.
fn infer_the_rest(Spans { requests, calls }: &Spans, parents: &mut Parents) {
    let second = |span: &Span| span.start.div_euclid(1_000_000);
    let sampled = requests
        .iter()
        .chain(calls)
        .filter(|span| !span.is_unsampled);
    let thinned: HashSet<_> = sampled.map(|span| (span.process, second(span))).collect();
    // A busy second keeps some rows that stand for themselves, beside those that stand for many.
    let is_among_all = |call: &Span| {
        let mut around = second(call) - THINNED_AROUND_SECS..=second(call) + THINNED_AROUND_SECS;
        !around.any(|second| thinned.contains(&(call.process, second)))
    };
    let mut processes = HashMap::<u64, [Vec<usize>; 2]>::default();
    for (side, spans) in [requests, calls].into_iter().enumerate() {
        let takes_part = |span: &Span| span.is_unsampled && (side == 0 || is_among_all(span));
        for (index, span) in spans
            .iter()
            .enumerate()
            .filter(|(_, span)| takes_part(span))
        {
            if let Some(process) = span.process {
                processes.entry(process).or_default()[side].push(index);
            }
        }
    }
    for [served, made] in processes.into_values() {
        if served.is_empty() || made.iter().all(|&call| parents[call].is_some()) {
            continue;
        }
        let own_index = |&call: &usize| {
            let (request, link) = parents[call]?;
            Some((served.binary_search(&request).ok()?, link))
        };
        let mut own: Parents = made.iter().map(own_index).collect();
        let pick = |spans: &[Span], indices: &[usize]| {
            Vec::from_iter(indices.iter().map(|&index| spans[index]))
        };
        infer::parents(&pick(requests, &served), &pick(calls, &made), &mut own);
        for (call, parent) in made.into_iter().zip(own) {
            parents[call] = parents[call].or(parent.map(|(request, link)| (served[request], link)));
        }
    }
}

/// For each call, how long its parent waited on it. Of calls in parallel, that is the one that ended last.
fn critical_times(spans: &Spans, parents: &Parents) -> Vec<i64> {
    let linked = parents.iter().enumerate();
    let mut linked: Vec<(usize, i64, usize)> = linked
        .filter_map(|(call, parent)| Some(((*parent)?.0, spans.calls[call].end, call)))
        .collect();
    linked.sort_unstable();
    let mut times = vec![0; parents.len()];
    for siblings in linked.chunk_by(|one, other| one.0 == other.0) {
        let mut until = spans.requests[siblings[0].0].end;
        for &(_, end, call) in siblings.iter().rev() {
            let start = spans.calls[call].start;
            times[call] = (end.min(until) - start).max(0);
            until = until.min(start);
        }
    }
    times
}

fn write(table: &mut DataFrame, spans: &Spans, parents: &Parents) {
    let rows = table.height();
    let (mut links, mut calls_us) = (vec![None; rows], vec![None; rows]);
    let times = critical_times(spans, parents);
    for ((call, parent), micros) in spans.calls.iter().zip(parents).zip(times) {
        let Some((request, link)) = *parent else {
            continue;
        };
        call.row
            .inspect(|&row| links[row] = Some((request, link, micros)));
        if let Some(row) = spans.requests[request].row {
            *calls_us[row].get_or_insert(0) += micros;
        }
    }
    let host = Cells::of(table, "host");
    let parent = |row: usize| {
        let request = &spans.requests[links[row]?.0];
        Some((host.text(row)?, request.connection, request.turn))
    };
    let words = table::Texts::from_keys(links.iter().map(|link| Some((*link)?.1)));
    let columns = [
        ids::column(schema::PARENT, (0..rows).map(parent)),
        table::categorical(schema::LINK, &words),
        table::ints(schema::CALLS, calls_us),
        table::ints(schema::CRITICAL, links.iter().map(|link| Some((*link)?.2))),
    ];
    let named = table.column(schema::SERVER_PORT).ok().cloned();
    table::remove(table, schema::PARENT_CONNECTION);
    for column in columns {
        let column = match named.as_ref().map(Cells::new) {
            Some(named) => table::choose(table, &column, |row| named.int(row).is_none()),
            None => column,
        };
        table::set(table, column);
    }
}

/// Time that has no cause, and in which the server was waiting on its calls, is `upstream`. So is a
/// `lock` that must have lain within them: Go's threads wake each other when an answer comes.
pub(crate) fn charge_calls(table: &mut DataFrame) {
    let (calls, times) = (Cells::of(table, schema::CALLS), CauseTimes::of(table));
    let moved = |row: usize| {
        let (calls_us, parts) = (calls.number(row)?, times.parts(row));
        let [upstream, unknown, lock] =
            [Cause::Upstream, Cause::Unknown, Cause::Lock].map(|cause| parts[cause as usize]);
        let all_but_lock = parts.iter().sum::<f64>() - lock;
        let moved = [
            (calls_us - upstream).min(unknown),
            (calls_us - all_but_lock).min(lock),
        ];
        Some(moved.map(|micros| micros.max(0.0) as i64)).filter(|&moved| moved != [0, 0])
    };
    let rows = || 0..table.height();
    if calls.is_all_null() || rows().all(|row| moved(row).is_none()) {
        return;
    }
    let moves: Vec<[i64; 2]> = rows().map(|row| moved(row).unwrap_or_default()).collect();
    let shifted = |cause: Cause, shift: fn([i64; 2]) -> i64| {
        let own = Cells::of(table, &cause.column());
        let micros = |row: usize| Some(own.int(row).unwrap_or_default() + shift(moves[row]));
        table::ints(&cause.column(), rows().map(micros))
    };
    for column in [
        shifted(Cause::Upstream, |[unknown, lock]| unknown + lock),
        shifted(Cause::Unknown, |[unknown, _]| -unknown),
        shifted(Cause::Lock, |[_, lock]| -lock),
    ] {
        table::set(table, column);
    }

    let (times, named) = (CauseTimes::of(table), Cells::of(table, schema::CAUSE));
    let calls = Cells::of(table, schema::CALLS);
    let new_leader = |row: usize| {
        let leading = calls.int(row).map(|_| times.leading(row))?;
        (named.text(row) != Some(leading.name())).then_some(leading)
    };
    let leaders: Vec<Option<Cause>> = (0..table.height()).map(new_leader).collect();
    let [end, subject, value] = schema::EVIDENCE;
    let nothing = || leaders.iter().map(|_| None::<&str>);
    for column in [
        table::categorical(
            schema::CAUSE,
            &table::Texts::from_keys(leaders.iter().copied()),
        ),
        table::texts(end, nothing()),
        table::texts(subject, nothing()),
        table::ints(value, leaders.iter().map(|_| None)),
    ] {
        table::set(
            table,
            table::choose(table, &column, |row| leaders[row].is_some()),
        );
    }
}
