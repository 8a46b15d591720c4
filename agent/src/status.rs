//! The agent's account of itself, which goes to the log, the host records and `/metrics`.

use narrows_telemetry::file::Reading;

use crate::{clock, tiers::Standing};

/// A way in which data can go missing.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub what: &'static str,
    pub cause: &'static str,
    /// Follows "lost 12" and `what`.
    pub explanation: &'static str,
}

#[rustfmt::skip]
impl Loss {
    pub const RING_FULL: Self = Self::new("events", "ring_full", "to a full ring (raise --ring-kib or --sample)");
    pub const NO_MEMORY: Self = Self::new("packets", "no_memory", "of sockets that the kernel had no memory to track");
    pub const UNPARSED: Self = Self::new("packets", "unparsed", "whose TCP header was not found");
    pub const TABLE_FULL: Self = Self::new("connections", "table_full", "to a full table (raise --max-connections)");

    pub const SPANS_QUEUE_FULL: Self = Self::new("spans", "queue_full", "to a full queue (raise --otlp-slow or OTEL_BSP_MAX_QUEUE_SIZE)");

    pub const fn at_collector(what: &'static str) -> Self {
        Self::new(what, "collector", "that the collector did not take")
    }

    pub const fn on_disk(what: &'static str) -> Self {
        Self::new(what, "disk_unavailable", "that the disk could not take")
    }

    const fn new(what: &'static str, cause: &'static str, explanation: &'static str) -> Self {
        Self { what, cause, explanation }
    }
}

/// Counts run from the agent's start.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub one_in: u16,
    /// Under `--sample auto`.
    pub tiers: Option<Standing>,
    pub rows: u64,
    pub events: u64,
    pub connections: u64,
    pub clock_steps: u64,
    /// Rows that a digest holds under `(other)`.
    pub crowded_rows: u64,
    pub disk_bytes: u64,
    pub backlog_bytes: u64,
    /// Why files are not being written.
    pub disk_trouble: Option<String>,
    pub losses: Vec<(Loss, u64)>,
    /// With `--otlp`. The files lack nothing for these.
    pub unsent: Vec<(Loss, u64)>,
}

impl Status {
    pub fn lost(&self) -> u64 {
        self.losses
            .iter()
            .chain(&self.unsent)
            .map(|(_, count)| count)
            .sum()
    }

    /// One phrase for each loss that has happened.
    pub fn loss_phrases(&self) -> impl Iterator<Item = String> {
        let happened = self
            .losses
            .iter()
            .chain(&self.unsent)
            .filter(|(_, count)| *count > 0);
        happened.map(|(loss, count)| format!("lost {count} {} {}", loss.what, loss.explanation))
    }

    /// For a host record.
    pub fn readings(&self) -> Vec<(String, u64)> {
        let own = [
            ("sample_one_in", self.one_in.into()),
            ("rows", self.rows),
            ("events", self.events),
            ("connections", self.connections),
            ("clock_steps", self.clock_steps),
            ("agent_cpu_us", clock::cpu_used().as_micros() as u64),
        ];
        let losses = self.losses.iter().map(|(Loss { what, cause, .. }, count)| {
            (format!("{}{what}_{cause}", Reading::LOST), *count)
        });
        let micros = |secs: f64| (secs * 1e6) as u64;
        let of_tiers = self.tiers.into_iter().flat_map(|tiers| {
            [
                ("tier", tiers.tier.into()),
                ("counted_one_in", tiers.counted_one_in.into()),
                (Reading::ESTIMATED, tiers.estimated.as_micros()),
                ("cost_us", micros(tiers.totals.cost)),
                ("budget_us", micros(tiers.totals.budget)),
                ("load_us", micros(tiers.totals.load)),
            ]
        });
        let own = own
            .into_iter()
            .chain(of_tiers)
            .map(|(metric, value)| (metric.to_owned(), value));
        own.chain(losses).collect()
    }
}
