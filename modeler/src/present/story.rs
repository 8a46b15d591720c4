//! What `narrows explain` prints, in 80 columns.

use narrows_telemetry::budget::Constraint;

use super::{
    count, percent, quantity,
    terminal::{Canvas, Line, plain},
};
use crate::explain::{
    Step, Story,
    packets::{Point, Transfer},
};

const BAR_WIDTH: usize = 32;
const PLOT_WIDTH: usize = 66;

pub const NO_PACKETS: &str =
    "For its packets, explain it from a capture, or record with `narrows-agent run --trace`.";

pub fn title(story: &Story) -> String {
    let id = story
        .id
        .as_ref()
        .map(|id| format!(" {id}"))
        .unwrap_or_default();
    format!("RPC{id}{}", story.chosen_as)
}

pub fn lines(story: &Story) -> Vec<Line> {
    let mut lines = vec![
        plain(title(story)),
        plain(story.headline() + "."),
        plain(""),
    ];
    let details = story.details().into_iter();
    lines.extend(details.map(|(label, text)| plain(format!("  {label:<10}{text}"))));
    lines.push(plain(""));
    let mut phase = None;
    for step in &story.waterfall {
        let is_new = std::mem::replace(&mut phase, step.phase) != step.phase;
        lines.push(bar(
            step,
            step.phase.filter(|_| is_new).unwrap_or_default(),
            story.latency_us,
        ));
    }
    match &story.transfer {
        Some(transfer) => lines.extend(plots(transfer)),
        None => lines.extend([plain(""), plain(NO_PACKETS)]),
    }
    lines
}

fn bar(step: &Step, phase: &str, latency_us: f64) -> Line {
    let column = |micros: f64| (micros / latency_us * BAR_WIDTH as f64).round() as usize;
    let first = column(step.start_us).min(BAR_WIDTH - 1);
    let bar = match column(step.start_us + step.length_us).min(BAR_WIDTH)
        - column(step.start_us).min(BAR_WIDTH)
    {
        0 => "▏".to_owned(),
        width => "█".repeat(width),
    };
    let rest = BAR_WIDTH - first - bar.chars().count();
    let (length, share) = (
        quantity("_us", step.length_us),
        percent(step.length_us / latency_us),
    );
    vec![
        (
            None,
            format!("  {phase:<10}{:<19}{:first$}", step.constraint, ""),
        ),
        (Constraint::from_name(step.constraint), bar),
        (None, format!("{:rest$} {length:>8} {share:>6}", "")),
    ]
}

fn plots(transfer: &Transfer) -> Vec<Line> {
    let Transfer {
        data,
        repeated,
        acked,
        in_flight,
        rtt,
        message,
        ..
    } = transfer;
    let end_us = data
        .iter()
        .chain(acked)
        .chain(repeated)
        .map(|point| point.0)
        .fold(1.0, f64::max);
    let again = if transfer.is_seen_by_sender {
        "sent again"
    } else {
        "out of order or repeated"
    };
    let title = format!(
        "Time-sequence of the {message} (segments: {}; {again}: {})",
        count(data.len() as f64),
        count(repeated.len() as f64)
    );
    let (main, alarm) = (Some(Constraint::Bandwidth), Some(Constraint::Loss));
    let mut lines = plot(
        &title,
        "_bytes",
        8,
        end_us,
        &[(acked, None), (data, main), (repeated, alarm)],
    );
    lines.extend(plot(
        "Bytes in flight",
        "_bytes",
        4,
        end_us,
        &[(in_flight, main)],
    ));
    lines.extend(plot("RTT", "_us", 4, end_us, &[(rtt, main)]));
    if !transfer.is_seen_by_sender {
        lines.extend([
            plain(""),
            plain(format!(
                "Only the sender of the {message} sees its bytes in flight and its RTT."
            )),
        ]);
    }
    lines
}

/// `unit` is the end of a column's name.
fn plot(
    title: &str,
    unit: &str,
    height: usize,
    end_us: f64,
    series: &[(&Vec<Point>, Option<Constraint>)],
) -> Vec<Line> {
    let values = series
        .iter()
        .flat_map(|(points, _)| points.iter().map(|point| point.1));
    let Some(top) = values.reduce(f64::max) else {
        return Vec::new();
    };
    let mut canvas = Canvas::new(PLOT_WIDTH, height, (end_us, top.max(1.0)));
    series
        .iter()
        .for_each(|&(points, colour)| canvas.draw(points, colour));
    let mut lines = vec![plain(""), plain(format!("  {title}"))];
    for (index, row) in canvas.rows().enumerate() {
        let label = if index == 0 {
            quantity(unit, top)
        } else {
            String::new()
        };
        lines.push([plain(format!("{label:>10} │")), row].concat());
    }
    let end = quantity("_us", end_us);
    lines.push(plain(format!(
        "{:>10} └{} {end}",
        0,
        "─".repeat(PLOT_WIDTH - 1 - end.chars().count().min(20))
    )));
    lines
}
