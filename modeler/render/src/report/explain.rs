//! The report of `narrows explain`: one RPC's waterfall, and its packets (thesis, Figure 5.10).

use narrows_analysis::explain::{Branch, Point, Slowest, Step, Story, Transfer};
use narrows_data::format::{Unit, quantity};
use narrows_telemetry::cause::Cause;

use super::{
    chart::{Axis, Chart, Mark, Series},
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
};
use crate::text::{slowest, story};

/// A longer series keeps only the lowest and the highest point of each stretch.
const MOST_POINTS: usize = 3_000;

pub fn page(story: &Story) -> Page {
    let mut page = Page::new("explain", &story::headline(story));
    page.source = story::title(story);
    let span = |step: &Step| {
        let label = step
            .phase
            .map(|phase| format!("{phase}: "))
            .unwrap_or_default()
            + step.constraint;
        (
            label,
            Paint::named(step.constraint),
            [step.start_us as f32, step.length_us as f32],
        )
    };
    let waterfall = Chart::Spans {
        axis: elapsed(),
        spans: story.waterfall.iter().map(span).collect(),
    };
    let caption = "Phases are in order of time. Within a phase, the largest part is first.";
    let details = story::details(story).into_iter().map(|(label, text)| {
        vec![
            label.to_owned(),
            if label == "To help" {
                text.replace('`', "")
            } else {
                text
            },
        ]
    });
    let answer = Section::new("Answer")
        .with(Figure::new("Where its time went", caption, waterfall).wide())
        .with_all(tree(story))
        .with(Grid {
            title: "The RPC".to_owned(),
            heads: Vec::new(),
            rows: details.collect(),
        });
    let packets = match &story.transfer {
        Some(transfer) => Section::new("Packets").with_all(figures(transfer)),
        None => Section::new("Packets").with(Block::Text(story::NO_PACKETS.replace('`', ""))),
    };
    let cell = |(name, value): (&String, &serde_json::Value)| {
        let number = value.as_f64().filter(|_| Unit::of(name).is_some());
        let text = number
            .map(|number| quantity(name, number))
            .or_else(|| story.field(name))?;
        let is_empty_part =
            number == Some(0.0) && (name.starts_with("budget_") || name.starts_with("phase_"));
        (!is_empty_part).then(|| vec![name.clone(), text])
    };
    let record = Grid {
        title: "Every column that has a value".to_owned(),
        heads: Vec::new(),
        rows: story.record.iter().filter_map(cell).collect(),
    };
    page.with(answer)
        .with(packets)
        .with(Section::new("Record").with(record))
}

pub fn list(list: &Slowest) -> Page {
    let grid = Grid {
        title: "narrows explain --id tells each one's story".to_owned(),
        heads: slowest::HEADS.into(),
        rows: list
            .slowest
            .iter()
            .map(|listed| slowest::cells(listed).into())
            .collect(),
    };
    Page::new("explain", &slowest::title(list)).with(Section::new("Answer").with(grid))
}

fn tree(story: &Story) -> Option<Figure> {
    let span = |branch: &Branch| {
        let (cause, paint) = match 2.0 * branch.own_us < branch.latency_us {
            true => (Cause::Upstream.name(), Paint::grey()),
            false => (branch.cause, Paint::constraint(story::colour_of(branch))),
        };
        let label = format!(
            "{}{}: {}",
            "› ".repeat(branch.depth),
            branch.name,
            branch.outcome.as_deref().unwrap_or(cause)
        );
        (
            label,
            paint,
            [branch.start_us as f32, branch.latency_us as f32],
        )
    };
    let chart = Chart::Spans {
        axis: Axis::new("Since the request began", Some(Unit::Micros)),
        spans: story::branches(story).into_iter().map(span).collect(),
    };
    let caption = story::tree_headline(story)?
        + ". Each RPC is followed by its calls, and is grey if it mostly waited on them.";
    Some(Figure::new("The whole request", &caption, chart).wide())
}

fn elapsed() -> Axis {
    Axis::new("Since the RPC began", Some(Unit::Micros))
}

fn figures(transfer: &Transfer) -> Vec<Figure> {
    let Transfer {
        data,
        repeated,
        acked,
        window,
        in_flight,
        rtt,
        message,
        ..
    } = transfer;
    let series = |name: &str, paint: Paint, mark: Mark, points: &[Point]| {
        Series::new(name, &paint, mark, extremes_of(points))
    };
    let figure = |title: &str, caption: &str, y: Axis, mut series: Vec<Series>| {
        series.retain(|series| !series.is_empty());
        let chart = (!series.is_empty()).then(|| {
            (
                String::new(),
                Chart::Xy {
                    x: elapsed(),
                    y,
                    series,
                },
            )
        });
        Figure::with_views(title, caption, chart)
    };
    // A window far above the data says nothing, and would flatten the rest.
    let ceiling = 1.3 * data.last().map_or(0.0, |point| point.1);
    let edge = |&(at, edge): &Point| (at, if edge <= ceiling { edge } else { f64::NAN });
    let window: Vec<Point> = window.iter().map(edge).collect();
    let again = if transfer.is_seen_by_sender {
        "Sent again"
    } else {
        "Out of order or repeated"
    };
    let sequence = figure(
        "Time-sequence",
        "Data that rides the window's edge is held by the receiver. A flat stretch is a wait. Drag to zoom.",
        Axis::new(&format!("Offset in the {message}"), Some(Unit::Bytes)),
        vec![
            series(
                "Receive window's edge",
                Paint::named("remote-host"),
                Mark::Steps,
                &window,
            ),
            series("Acknowledged", Paint::grey(), Mark::Steps, acked),
            series("Data", Paint::nth(0), Mark::Dots, data),
            series(again, Paint::named("loss"), Mark::Crosses, repeated),
        ],
    );
    vec![
        sequence.wide(),
        figure(
            "Bytes in flight",
            "Handed on by TCP, and neither acknowledged nor SACKed.",
            Axis::new("In flight", Some(Unit::Bytes)),
            vec![series("In flight", Paint::nth(0), Mark::Steps, in_flight)],
        ),
        figure(
            "RTT",
            "From a segment to its ACK, leaving out what was sent again. In a trace, this includes the wait in the sender's qdisc.",
            Axis::new("RTT", Some(Unit::Micros)),
            vec![series("RTT", Paint::nth(0), Mark::Dots, rtt)],
        ),
    ]
}

fn extremes_of(points: &[Point]) -> Vec<Point> {
    if points.len() <= MOST_POINTS {
        return points.to_vec();
    }
    let extremes = |stretch: &[Point]| {
        let by_value = |one: &Point, other: &Point| one.1.total_cmp(&other.1);
        let ends = [
            stretch.iter().copied().min_by(by_value),
            stretch.iter().copied().max_by(by_value),
        ];
        let mut ends: Vec<Point> = ends.into_iter().flatten().collect();
        ends.sort_by(|one, other| one.0.total_cmp(&other.0));
        ends
    };
    points
        .chunks(points.len().div_ceil(MOST_POINTS / 2))
        .flat_map(extremes)
        .collect()
}
