//! What else was on the network during each RPC (thesis, 5.2.2.4). Unlike the
//! join itself, this compares times across hosts, so it is as good as their clocks.

use polars_core::prelude::DataFrame;

use crate::table::{self, Cells, Type};

#[derive(Clone, Copy)]
struct Span {
    start: i64,
    end: i64,
    weight: f64,
    /// Its own, without the weight.
    bytes: f64,
}

pub fn add(table: &mut DataFrame) {
    let names = [
        "start",
        "duration_us",
        "weight",
        "request_bytes",
        "response_bytes",
    ];
    let [start, duration, weight, request, response] = names.map(|name| Cells::of(table, name));
    let has_times = start.holds() == Some(Type::Time);
    if !(has_times && duration.is_present() && response.is_present()) {
        return;
    }
    let span = |row: usize| {
        let start = start.int(row)?;
        Some(Span {
            start,
            end: start.checked_add(duration.int(row)?.max(1))?,
            weight: weight.number(row).unwrap_or(1.0),
            bytes: request.number(row).unwrap_or_default()
                + response.number(row).unwrap_or_default(),
        })
    };
    let spans: Vec<Option<Span>> = (0..table.height()).map(span).collect();
    let others = overlaps(&spans);
    let column = |name: &str, part: usize| {
        let whole = |(span, sums): (&Option<Span>, &[f64; 2])| {
            span.map(|_| sums[part].max(0.0).round() as i64)
        };
        table::ints(name, spans.iter().zip(&others).map(whole))
    };
    table::set(table, column("cross_traffic_rpcs", 0));
    table::set(table, column("cross_traffic_bytes", 1));
}

/// For each span, the weight of the others that overlap it and the bytes that
/// they move meanwhile, from one sweep over starts and ends.
fn overlaps(spans: &[Option<Span>]) -> Vec<[f64; 2]> {
    let present = spans
        .iter()
        .enumerate()
        .filter_map(|(row, span)| Some((row, (*span)?)));
    let mut edges: Vec<(i64, bool, usize)> = present
        .flat_map(|(row, span)| [(span.start, true, row), (span.end, false, row)])
        .collect();
    edges.sort_unstable();

    let mut sums = vec![[0.0; 2]; spans.len()];
    let (mut started, mut ended, mut moved, mut rate, mut open) = (0.0, 0.0, 0.0, 0.0, 0_usize);
    let mut last = edges.first().map_or(0, |edge| edge.0);
    for (time, is_start, row) in edges {
        let Some(span) = spans[row] else { continue };
        moved += rate * time.abs_diff(last) as f64;
        last = time;
        let own_rate = span.weight * span.bytes / (span.end - span.start) as f64;
        if is_start {
            sums[row] = [-ended - span.weight, -moved - span.weight * span.bytes];
            started += span.weight;
            rate += own_rate;
            open += 1;
        } else {
            sums[row] = [sums[row][0] + started, sums[row][1] + moved];
            ended += span.weight;
            open -= 1;
            // Starting afresh stops rounding errors from running on through idle time.
            rate = if open == 0 { 0.0 } else { rate - own_rate };
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_rpcs_count_by_the_part_that_overlaps() {
        let span = |start, end, weight, bytes| {
            Some(Span {
                start,
                end,
                weight,
                bytes,
            })
        };
        let spans = [
            span(0, 10, 1.0, 100.0),
            span(5, 25, 2.0, 400.0),
            None,
            span(25, 30, 1.0, 7.0),
        ];
        assert_eq!(
            overlaps(&spans),
            [[2.0, 200.0], [1.0, 50.0], [0.0, 0.0], [0.0, 0.0]]
        );
    }
}
