//! What `narrows explain` prints, in 80 columns.

use narrows_analysis::explain::{Point, Step, Story, Transfer};
use narrows_data::{
    format::{count, percent, quantity},
    rows,
};
use narrows_telemetry::budget::Constraint;

use super::terminal::{Canvas, Line, plain};

const BAR_WIDTH: usize = 32;
const PLOT_WIDTH: usize = 66;

/// A cause with less than this share of the latency is in `--json` alone.
const NOTABLE_CAUSE: f64 = 0.02;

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

pub fn headline(story: &Story) -> String {
    let steps = story
        .waterfall
        .iter()
        .filter(|step| step.constraint == story.constraint);
    let share = steps.map(|step| step.length_us).sum::<f64>() / story.latency_us.max(1.0);
    format!(
        "It took {}, and spent {} of that {}",
        quantity(rows::LATENCY, story.latency_us),
        percent(share),
        story.meaning
    )
}

/// Labelled lines that say who, when and what.
pub fn details(story: &Story) -> Vec<(&'static str, String)> {
    let end = |address: &str, port: &str, names: [&str; 2]| {
        let address =
            story
                .field(address)
                .map(|address| match (story.field(port), address.contains(':')) {
                    (Some(port), true) => format!("[{address}]:{port}"),
                    (Some(port), false) => format!("{address}:{port}"),
                    (None, _) => address,
                });
        let [process, host] = names.map(|name| story.field(name));
        let words = [address, process, host.map(|host| format!("on {host}"))];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let mut ends = [
        end("remote_addr", "remote_port", ["peer_process", "peer_host"]),
        end("local_addr", "local_port", ["process", "host"]),
    ];
    if story.field("role").as_deref() == Some("client") {
        ends.reverse();
    }
    let [client, server] = ends;
    let size = |(column, label): (&str, &str)| {
        Some(format!(
            "{label} {}",
            quantity(column, story.record.get(column)?.as_f64()?)
        ))
    };
    let sizes = [("request_bytes", "request"), ("response_bytes", "response")].map(size);
    let sorts = [
        story.field("kind").filter(|kind| kind != "rpc"),
        story.field("outcome"),
        story.field("flags"),
    ];
    let what: Vec<String> = sizes.into_iter().chain(sorts).flatten().collect();
    let notable = story
        .causes
        .iter()
        .filter(|(_, micros)| *micros >= NOTABLE_CAUSE * story.latency_us);
    let causes: Vec<String> = notable
        .map(|(cause, micros)| format!("{cause} {}", quantity("_us", *micros)))
        .collect();
    let lines = [
        ("Began", story.field("start").unwrap_or_default()),
        ("Client", client),
        ("Server", server),
        ("What", what.join(", ")),
        (
            "Blob",
            story.blob.map(|id| id.to_string()).unwrap_or_default(),
        ),
        ("Causes", causes.join(", ")),
        ("Evidence", story.evidence.join(", ")),
        ("To help", story.advice.clone()),
    ];
    lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

pub fn lines(story: &Story) -> Vec<Line> {
    let mut lines = vec![plain(title(story)), plain(headline(story) + "."), plain("")];
    let details = details(story).into_iter();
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
