//! Lays lines out in columns, for the screen and for a pipe.

use narrows_telemetry::{budget::Constraint, text::printable};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::window::Line;
use crate::cli::{Grouping, Order};

/// Marks a figure that too few sampled rows stand behind.
pub const ROUGH: char = '~';

const GAP: usize = 2;

/// A longer name is cut short, and the second is as far as it gives way to other columns.
const NAME_WIDTHS: (usize, usize) = (40, 15);
const BAR_WIDTHS: (usize, usize) = (30, 10);

/// Room for any constraint with its share, and without.
const CONSTRAINT_WIDTHS: (usize, usize) =
    ("100% congestion-control".len(), "congestion-control".len());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Process,
    Role,
    Service,
    Port,
    Peer,
    Endpoint,
    Rpcs,
    Failed,
    Errors,
    P50,
    P99,
    Throughput,
    Budget,
    Constraint,
    Cause,
}

impl Field {
    #[rustfmt::skip]
    const ALL: [Self; 15] = [
        Self::Process, Self::Role, Self::Service, Self::Port, Self::Peer, Self::Endpoint, Self::Rpcs, Self::Failed, Self::Errors,
        Self::P50, Self::P99, Self::Throughput, Self::Budget, Self::Constraint, Self::Cause,
    ];

    /// A narrow screen loses these, in this order.
    #[rustfmt::skip]
    const SPARE: [Self; 11] = [
        Self::Service, Self::Failed, Self::Throughput, Self::Port, Self::P50, Self::Role, Self::Budget, Self::Constraint, Self::Peer, Self::Errors, Self::Rpcs,
    ];

    pub fn of(order: Order) -> Self {
        match order {
            Order::Process => Self::Process,
            Order::Peer => Self::Peer,
            Order::Rpcs => Self::Rpcs,
            Order::Failed => Self::Failed,
            Order::Errors => Self::Errors,
            Order::P50 => Self::P50,
            Order::P99 => Self::P99,
            Order::Throughput => Self::Throughput,
            Order::Constraint => Self::Constraint,
            Order::Cause => Self::Cause,
        }
    }

    pub fn is_in(self, by: Grouping) -> bool {
        !matches!(
            (self, by),
            (Self::Peer, Grouping::Process | Grouping::Endpoint)
                | (
                    Self::Endpoint,
                    Grouping::Both | Grouping::Process | Grouping::Peer
                )
                | (Self::Process | Self::Service | Self::Port, Grouping::Peer)
        )
    }

    /// Its title, and its least width.
    fn heading(self) -> (&'static str, usize) {
        match self {
            Self::Process => ("PROCESS", 8),
            Self::Role => ("ROLE", 6),
            Self::Service => ("SERVICE", 7),
            Self::Port => ("PORT", 5),
            Self::Peer => ("PEER", 7),
            Self::Endpoint => ("ENDPOINT", 8),
            Self::Errors => ("ERR/S", 6),
            Self::Rpcs => ("RPC/S", 6),
            Self::Failed => ("FAIL/S", 7),
            Self::P50 => ("P50", 7),
            Self::P99 => ("P99", 7),
            Self::Throughput => ("THROUGHPUT", 11),
            Self::Budget => ("BUDGET", BAR_WIDTHS.1),
            Self::Constraint => ("CONSTRAINT", 12),
            Self::Cause => ("CAUSE", "receive-window".len()),
        }
    }

    fn is_number(self) -> bool {
        use Field::*;
        matches!(self, Port | Rpcs | Failed | Errors | P50 | P99 | Throughput)
    }

    fn text(self, line: &Line, width: usize) -> String {
        let time = |micros: f64| scaled(micros, &[" µs", " ms", " s"]);
        let text = match self {
            Self::Process => line.process.as_deref().map(printable),
            Self::Role => Some(line.role.to_string()),
            Self::Service => line.service.as_deref().map(printable),
            Self::Port => line.port.map(|port| port.to_string()),
            Self::Peer => line.peer.clone(),
            Self::Endpoint => line.endpoint.as_deref().map(printable),
            Self::Errors => line.errors_per_sec.map(rate),
            Self::Rpcs => Some(rate(line.rpcs_per_sec)),
            Self::Failed => Some(rate(line.failed_per_sec)),
            Self::P50 => line.p50_us.map(time),
            Self::P99 => line.p99_us.map(time),
            Self::Throughput => Some(scaled(
                line.throughput_bps,
                &[" bit/s", " kbit/s", " Mbit/s", " Gbit/s"],
            )),
            Self::Cause => Some(line.cause().to_string()),
            Self::Budget => Some(bar(&line.budget, width)),
            Self::Constraint => {
                let (constraint, share) =
                    (line.constraint(), line.budget[line.constraint() as usize]);
                let with_share = format!("{:>3.0}% {constraint}", 100.0 * share);
                Some(if width >= CONSTRAINT_WIDTHS.0 {
                    with_share
                } else {
                    constraint.to_string()
                })
            }
        };
        let is_estimate = self.is_number() && self != Self::Port;
        match text {
            Some(text) if is_estimate && line.support.is_thin() => format!("{ROUGH}{text}"),
            Some(text) => text,
            None => "-".to_owned(),
        }
    }
}

/// The fields that are shown, each with its width.
pub struct Columns(Vec<(Field, usize)>);

impl Columns {
    /// As much as fits in `room`, and always the field that is sorted by.
    pub fn fit(lines: &[Line], by: Grouping, sorted: Field, room: usize) -> Self {
        let widest = |field: Field| {
            let widths = lines.iter().map(|line| field.text(line, 0).width());
            widths.fold(field.heading().1, usize::max)
        };
        let least = |field: Field| match field {
            Field::Endpoint => (
                field,
                widest(field)
                    .min(NAME_WIDTHS.0)
                    .min(room / 3)
                    .max(field.heading().1),
            ),
            Field::Process | Field::Service | Field::Peer => {
                (field, widest(field).min(NAME_WIDTHS.1))
            }
            _ if field.is_number() => (field, widest(field)),
            _ => (field, field.heading().1),
        };
        // A service that is called after its process needs no column.
        let has_own_name = |line: &Line| line.service.is_some() && line.service != line.process;
        let is_shown = |&field: &Field| {
            field.is_in(by)
                && match field {
                    Field::Service => lines.iter().any(has_own_name),
                    Field::Errors => {
                        field == sorted || lines.iter().any(|line| line.errors_per_sec.is_some())
                    }
                    _ => true,
                }
        };
        let fields = Field::ALL.into_iter().filter(is_shown);
        let mut columns = Self(fields.map(least).collect());
        for spare in Field::SPARE {
            let is_needed = spare == sorted || (spare, by) == (Field::Peer, Grouping::Peer);
            if columns.width() > room && !is_needed {
                columns.0.retain(|&(field, _)| field != spare);
            }
        }
        let wishes = [
            (Field::Peer, widest(Field::Peer)),
            (Field::Endpoint, widest(Field::Endpoint)),
            (Field::Process, widest(Field::Process).min(NAME_WIDTHS.0)),
            (Field::Service, widest(Field::Service).min(NAME_WIDTHS.0)),
            (Field::Constraint, CONSTRAINT_WIDTHS.1),
            (Field::Constraint, CONSTRAINT_WIDTHS.0),
            (Field::Budget, BAR_WIDTHS.0),
        ];
        for (wisher, wish) in wishes {
            let left = room.saturating_sub(columns.width());
            if let Some((_, width)) = columns.0.iter_mut().find(|(field, _)| *field == wisher)
                && (wisher != Field::Constraint || *width + left >= wish)
            {
                *width = wish.min(width.saturating_add(left));
            }
        }
        columns
    }

    /// Padded titles. `mark` follows that of the sorted field.
    pub fn titles(&self, sorted: Field, mark: &str) -> String {
        let title = |&(field, width): &(Field, usize)| {
            let mark = if field == sorted { mark } else { "" };
            cell(field, &format!("{}{mark}", field.heading().0), width)
        };
        self.0.iter().map(title).collect()
    }

    /// Padded cells.
    pub fn cells<'a>(&'a self, line: &'a Line) -> impl Iterator<Item = (Field, String)> {
        let padded = |&(field, width): &(Field, usize)| {
            (field, cell(field, &field.text(line, width), width))
        };
        self.0.iter().map(padded)
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP
    }
}

fn cell(field: Field, text: &str, width: usize) -> String {
    let text = match text.width() > width {
        true => format!("{}…", clip(text, width - 1)),
        false => text.to_owned(),
    };
    let (padding, gap) = (
        " ".repeat(width.saturating_sub(text.width())),
        " ".repeat(GAP),
    );
    match field.is_number() {
        true => padding + &text + &gap,
        false => text + &padding + &gap,
    }
}

/// The start of `text` that takes at most `width` cells.
fn clip(text: &str, width: usize) -> &str {
    let mut used = 0;
    let is_past = |letter: char| {
        used += letter.width().unwrap_or_default();
        used > width
    };
    text.find(is_past).map_or(text, |end| &text[..end])
}

/// Rounds the running sum, so that the parts fill the width exactly.
fn bar(shares: &[f64; Constraint::COUNT], width: usize) -> String {
    let (mut bar, mut sum) = (String::new(), 0.0);
    for (share, letter) in shares
        .iter()
        .zip(Constraint::ALL.map(|constraint| constraint.spec().letter))
    {
        sum += share;
        let end = ((sum * width as f64).round() as usize).min(width);
        bar.extend(std::iter::repeat_n(letter, end - bar.len()));
    }
    bar
}

pub fn rate(per_sec: f64) -> String {
    match per_sec {
        0.0 => "0".to_owned(),
        _ => scaled(per_sec, &["", "k", "M"]),
    }
}

/// Three figures, in the largest of `units` that leaves one before the point. Each is 1,000 of the last.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1e3, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use narrows_telemetry::record::Role;

    use super::*;

    #[test]
    fn every_width_is_filled_and_never_overrun_whatever_a_process_is_called() {
        let line = Line {
            process: Some("数据库\x1b[2J (checkout-7d9f8b6c5d-x2x9q)".to_owned()),
            service: Some("checkout\x1b[2J".to_owned()),
            role: Role::Server,
            port: Some(65_535),
            peer: Some("2001:db8:1234:5678:9abc:def0:1234:5678".to_owned()),
            rpcs_per_sec: 999_600.0,
            failed_per_sec: 0.2,
            errors_per_sec: None,
            endpoint: None,
            waiting: 0.0,
            support: Default::default(),
            p50_us: Some(999.6),
            p99_us: Some(1.2e8),
            throughput_bps: 99.96e9,
            budget: [0.25, 0.0, 0.0, 0.75, 0.0, 0.0, 0.0, 0.0, 0.0],
            causes: Default::default(),
        };
        for room in 52..200 {
            let lines = [line.clone()];
            let columns = Columns::fit(&lines, Grouping::Both, Field::Rpcs, room);
            let text: String = columns.cells(&line).map(|(_, cell)| cell).collect();
            assert!(text.trim_end().width() <= room, "{room}: {text}");
            assert_eq!(text.width(), columns.titles(Field::Rpcs, "▼").width());
            assert!(text.contains("1.00M") && text.contains("120 s") && !text.contains('\x1b'));
        }
        assert_eq!(bar(&line.budget, 8), "aacccccc");
    }
}
