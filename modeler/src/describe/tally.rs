//! Sums over rows, which add up from batch to batch.

use foldhash::HashMap;
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{budget::Constraint, table::Table};

use super::{Latency, Totals};
use crate::{
    digests::Durations,
    rows::{Budgets, Cells, Sorts},
};

/// Once merged, latencies keep this many bits, so percentiles are within 0.03%.
const KEPT_BITS: u32 = 12;

#[derive(Clone, Default)]
pub struct Tally {
    /// Only its counts are set.
    counts: Totals,
    micros: Option<f64>,
    by_constraint: [f64; Constraint::COUNT],
    /// The same, with every row's budget scaled to one.
    shares: [f64; Constraint::COUNT],
    /// Values with their weights: as they were seen, and by their rounded bits.
    latencies: Vec<(f64, f64)>,
    rounded: HashMap<u64, f64>,
}

impl Tally {
    /// `latency` names the column whose percentiles are wanted.
    pub fn of(table: &Table, weights: &[f64], latency: Option<&str>, rows: &[usize]) -> Self {
        let (sorts, budgets) = (Sorts::of(table), Budgets::of(table));
        let duration = Cells::of(table, "duration_us");
        let spreads = Durations::of(table).filter(|_| latency == Some("duration_us"));
        let latency = latency.map(|name| Cells::of(table, name));
        let mut tally = Self::default();
        let mut micros = 0.0;
        for &row in rows {
            let (weight, parts) = (weights[row], budgets.parts(row));
            tally.counts.weight += weight;
            micros += weight * duration.number(row).unwrap_or_default().max(0.0);
            let scale = weight / parts.iter().sum::<f64>().max(f64::MIN_POSITIVE.sqrt());
            for (index, part) in parts.into_iter().enumerate() {
                tally.by_constraint[index] += weight * part;
                tally.shares[index] += scale * part;
            }
            match (sorts.is_plain(row), sorts.has_failed(row)) {
                (false, _) => continue,
                (true, true) => tally.counts.failed += weight,
                (true, false) if let Some(spreads) = &spreads => {
                    spreads
                        .values(row)
                        .for_each(|(value, share)| tally.add_rounded(value, share * weight));
                }
                (true, false) => {
                    let value = latency.and_then(|cells| cells.number(row));
                    tally.latencies.extend(value.map(|value| (value, weight)));
                }
            }
            tally.counts.rpcs += weight;
        }
        tally.counts.rows = rows.len();
        tally.micros = duration.is_present().then_some(micros);
        tally
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.rows += other.counts.rows;
        self.counts.weight += other.counts.weight;
        self.counts.rpcs += other.counts.rpcs;
        self.counts.failed += other.counts.failed;
        self.micros = self
            .micros
            .into_iter()
            .chain(other.micros)
            .reduce(|one, other| one + other);
        let sums = self.by_constraint.iter_mut().chain(&mut self.shares);
        sums.zip(other.by_constraint.iter().chain(&other.shares))
            .for_each(|(sum, part)| *sum += part);
        other
            .values()
            .for_each(|(value, weight)| self.add_rounded(value, weight));
    }

    fn add_rounded(&mut self, value: f64, weight: f64) {
        const DROPPED: u32 = f64::MANTISSA_DIGITS - KEPT_BITS;
        let bits = (value.to_bits() + (1 << (DROPPED - 1))) >> DROPPED << DROPPED;
        *self.rounded.entry(bits).or_default() += weight;
    }

    fn values(&self) -> impl Iterator<Item = (f64, f64)> {
        let rounded = self
            .rounded
            .iter()
            .map(|(&bits, &weight)| (f64::from_bits(bits), weight));
        self.latencies.iter().copied().chain(rounded)
    }

    pub fn totals(&self, latency: Option<&str>) -> Totals {
        let by_constraint = fractions(self.by_constraint);
        Totals {
            seconds: self.micros.map(|micros| micros / 1e6),
            time_by_constraint: by_constraint
                .map(|(constraint, share)| (constraint.name().to_owned(), share))
                .collect(),
            latency: latency
                .zip(Empirical::new(self.values()))
                .map(|(column, values)| Latency {
                    column: column.to_owned(),
                    p50: values.quantile(0.5),
                    p99: values.quantile(0.99),
                }),
            ..self.counts.clone()
        }
    }

    /// Each constraint's mean share of the rows' budgets, largest first.
    pub fn mean_shares(&self) -> Vec<(Constraint, f64)> {
        let mut shares: Vec<(Constraint, f64)> = fractions(self.shares).collect();
        shares.sort_by(|one, other| other.1.total_cmp(&one.1));
        shares
    }
}

fn fractions(parts: [f64; Constraint::COUNT]) -> impl Iterator<Item = (Constraint, f64)> {
    let total: f64 = parts.iter().sum();
    let parts = Constraint::ALL
        .into_iter()
        .zip(parts)
        .filter(|&(_, part)| part > 0.0);
    parts.map(move |(constraint, part)| (constraint, part / total))
}
