//! What `narrows explain` prints, in 80 columns.

use narrows_analysis::explain::{self, Branch, Point, Step, Story, Transfer};
use narrows_data::{
    format::{count, percent, quantity},
    rows,
    services::is_address,
};
use narrows_telemetry::{budget::Constraint, cause::Cause, schema};

use super::{
    layout,
    terminal::{Canvas, Line, plain},
};

const BAR_WIDTH: usize = 32;
const TREE_BAR_WIDTH: usize = 24;
const PLOT_WIDTH: usize = 66;

/// A cause with less than this share of the latency is in `--json` alone.
const NOTABLE_CAUSE: f64 = 0.02;

/// Of a larger tree, the longest RPCs are drawn.
const BRANCHES_SHOWN: usize = 30;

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
        let [service, host] = names.map(|name| story.field(name));
        let service = service.filter(|name| !is_address(name));
        let words = [address, service, host.map(|host| format!("on {host}"))];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let is_client = story.field("role").as_deref() == Some("client");
    let [remote, local] = if is_client {
        [schema::SERVICE, schema::CALLER]
    } else {
        [schema::CALLER, schema::SERVICE]
    };
    let mut ends = [
        end("remote_addr", "remote_port", [remote, "peer_host"]),
        end("local_addr", "local_port", [local, "host"]),
    ];
    if is_client {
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
    lines.extend(details.map(layout::labelled).map(plain));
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
    lines.extend(tree(story));
    match &story.transfer {
        Some(transfer) => lines.extend(plots(transfer)),
        None => lines.extend([plain(""), plain(NO_PACKETS)]),
    }
    lines
}

/// As "postgres:5432 holds 92% of the whole request, on lock".
pub fn tree_headline(story: &Story) -> Option<String> {
    let (root, at) = (story.tree.first()?, explain::bottleneck(&story.tree)?);
    let id = at
        .id
        .as_ref()
        .filter(|_| at.id != story.id)
        .map(|id| format!(" (RPC {id})"));
    Some(format!(
        "Of the whole request, {} holds {}: {}{}",
        at.name,
        percent(at.own_us / root.latency_us.max(1.0)),
        at.cause,
        id.unwrap_or_default()
    ))
}

/// The longest of a tree, in its order. The RPC that is told of is always among them.
pub fn branches(story: &Story) -> Vec<&Branch> {
    let mut order: Vec<usize> = (0..story.tree.len()).collect();
    let rank = |branch: &Branch| {
        if branch.id == story.id {
            f64::MAX
        } else {
            branch.latency_us
        }
    };
    order.sort_by(|&one, &other| rank(&story.tree[other]).total_cmp(&rank(&story.tree[one])));
    order.truncate(BRANCHES_SHOWN);
    order.sort_unstable();
    order.into_iter().map(|index| &story.tree[index]).collect()
}

pub fn colour_of(branch: &Branch) -> Constraint {
    Cause::from_name(branch.cause)
        .unwrap_or(Cause::Unknown)
        .usual_constraint()
}

fn tree(story: &Story) -> Vec<Line> {
    let (Some(root), Some(headline)) = (story.tree.first(), tree_headline(story)) else {
        return Vec::new();
    };
    let shown = branches(story);
    let cells = |branch: &&Branch| {
        let mark = if branch.id == story.id { '>' } else { ' ' };
        let own = branch.outcome.clone().unwrap_or(format!(
            "{} {}",
            branch.cause,
            quantity("_us", branch.own_us)
        ));
        (
            format!("{mark} {}{}", "  ".repeat(branch.depth), branch.name),
            own,
        )
    };
    let (names, owns): (Vec<String>, Vec<String>) = shown.iter().map(cells).unzip();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or_default()
        .min(40);
    let mut lines = vec![
        plain(""),
        plain(headline + "."),
        plain(format!(
            "{:1$}{2:>8}  Its own time",
            "",
            width + TREE_BAR_WIDTH + 3,
            "Took"
        )),
    ];
    for ((branch, name), own) in shown.iter().zip(names).zip(owns) {
        let (first, bar, rest) = span(
            [branch.start_us, branch.latency_us],
            root.latency_us,
            TREE_BAR_WIDTH,
        );
        lines.push(vec![
            (None, format!("{name:width$}  {:first$}", "")),
            (Some(colour_of(branch)), bar),
            (
                None,
                format!(
                    "{:rest$} {:>8}  {own}",
                    "",
                    quantity("_us", branch.latency_us)
                ),
            ),
        ]);
    }
    let hidden = story.tree.len() - shown.len();
    lines.extend((hidden > 0).then(|| plain(format!("  --json has {hidden} shorter calls."))));
    lines
}

/// A bar of a start and a length within a whole, with the blanks before and after it.
fn span([start_us, length_us]: [f64; 2], whole_us: f64, width: usize) -> (usize, String, usize) {
    let column = |micros: f64| ((micros / whole_us * width as f64).round() as usize).min(width);
    let first = column(start_us).min(width - 1);
    let bar = match column(start_us + length_us).saturating_sub(column(start_us)) {
        0 => "▏".to_owned(),
        width => "█".repeat(width),
    };
    let rest = width - first - bar.chars().count();
    (first, bar, rest)
}

fn bar(step: &Step, phase: &str, latency_us: f64) -> Line {
    let (first, bar, rest) = span([step.start_us, step.length_us], latency_us, BAR_WIDTH);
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
