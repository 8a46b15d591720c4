//! Which lines are shown, and in what order.

use std::cmp::Ordering;

use narrows_telemetry::inspect::Level;

use super::window::{Line, Window};
use crate::cli::{Grouping, Order, TopOptions};

pub struct View {
    pub by: Grouping,
    pub order: Order,
    pub is_reversed: bool,
    pub filter: String,
    /// With `--inspect names`.
    pub has_names: bool,
}

impl View {
    pub fn new(options: &TopOptions) -> Self {
        Self {
            by: options.by,
            order: options.sort,
            is_reversed: false,
            filter: options.filter.clone().unwrap_or_default(),
            has_names: options.watch.inspect == Level::Names,
        }
    }

    /// Numbers start from the largest, and names from A.
    pub fn is_descending(&self) -> bool {
        matches!(
            self.order,
            Order::Process | Order::Peer | Order::Constraint | Order::Cause
        ) == self.is_reversed
    }

    pub fn lines(&self, window: &Window) -> Vec<Line> {
        let filter = self.filter.to_lowercase();
        let mut lines = window.lines(self.by);
        lines.retain(|line| {
            let words = words_of(line);
            filter.split_whitespace().all(|word| words.contains(word))
        });
        lines.sort_by(|one, other| {
            let rising = self.compare(one, other);
            let chosen = if self.is_descending() {
                rising.reverse()
            } else {
                rising
            };
            // Equal lines keep their places from one update to the next.
            chosen.then_with(|| name(one).cmp(&name(other)))
        });
        lines
    }

    fn compare(&self, one: &Line, other: &Line) -> Ordering {
        let by = |number: fn(&Line) -> f64| number(one).total_cmp(&number(other));
        match self.order {
            Order::Process => one.process.cmp(&other.process),
            Order::Peer => one.peer.cmp(&other.peer),
            Order::Rpcs => by(|line| line.rpcs_per_sec),
            Order::Failed => by(|line| line.failed_per_sec),
            Order::Errors => by(|line| line.errors_per_sec.unwrap_or(-1.0)),
            Order::P50 => by(|line| line.p50_us.unwrap_or(-1.0)),
            Order::P99 => by(|line| line.p99_us.unwrap_or(-1.0)),
            Order::Throughput => by(|line| line.throughput_bps),
            Order::Constraint => one.constraint().name().cmp(other.constraint().name()),
            Order::Cause => one.cause().name().cmp(other.cause().name()),
        }
    }
}

fn name(line: &Line) -> impl Ord {
    (
        &line.process,
        line.role,
        &line.service,
        line.port,
        &line.peer,
        &line.endpoint,
    )
}

fn words_of(line: &Line) -> String {
    let [process, service, peer, endpoint] =
        [&line.process, &line.service, &line.peer, &line.endpoint]
            .map(|name| name.as_deref().unwrap_or_default());
    let port = line.port.map(|port| port.to_string()).unwrap_or_default();
    format!(
        "{process} {} {service} {port} {peer} {endpoint} {} {}",
        line.role,
        line.constraint(),
        line.cause()
    )
    .to_lowercase()
}
