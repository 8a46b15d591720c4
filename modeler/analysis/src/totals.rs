//! Sums over rows, which add up from batch to batch.

use std::collections::BTreeMap;

use foldhash::HashMap;
use narrows_data::{
    DataFrame,
    digests::{self, Durations},
    format::{count, quantity},
    rows::{Budgets, CauseTimes, Sorts, is_own_latency},
    table::Cells,
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{
    budget::Constraint,
    cause::Cause,
    record::{self, Flags, Kind, Outcome, SLOW_FAILURE_US},
    support::Support,
};
use serde::{Deserialize, Serialize};

/// Once merged, latencies keep this many bits, so percentiles are within 0.03%.
const KEPT_BITS: u32 = 12;

/// What some rows come to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub rows: usize,
    /// With weights: every row, the plain RPCs among them, and the failures among those.
    pub weight: f64,
    pub rpcs: f64,
    pub failed: f64,
    /// Each outcome's share of those, and how many of them kept their callers waiting.
    #[serde(default)]
    pub failed_by_outcome: BTreeMap<String, f64>,
    #[serde(default)]
    pub failed_slowly: f64,
    /// With `--inspect names`: the RPCs that were answered with an error, by its status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<String, f64>,
    /// The weight of the turns that held several RPCs at once.
    #[serde(default)]
    pub multiplexed: f64,
    /// The part of that in which `--inspect` found TLS.
    #[serde(default)]
    pub multiplexed_in_tls: f64,
    /// The sampled RPCs that those are estimated from, and whether they are too few to trust.
    #[serde(default)]
    pub recorded: f64,
    #[serde(default)]
    pub few_rows: bool,
    /// The weighted sum of `latency_us`, in seconds. A row of set-up counts in its first RPC's.
    pub seconds: Option<f64>,
    /// The share of that which went to connecting and to set-up.
    #[serde(default)]
    pub setup_share: f64,
    /// Of the plain RPCs, less those that failed at once, so that an outage cannot improve it.
    pub latency: Option<Latency>,
    /// Each constraint's share of `seconds`.
    pub time_by_constraint: BTreeMap<String, f64>,
    /// Each cause's.
    #[serde(default)]
    pub time_by_cause: BTreeMap<String, f64>,
}

impl Totals {
    /// The causes with their shares of the time, largest first.
    pub fn causes(&self) -> Vec<(Cause, f64)> {
        let named = self.time_by_cause.iter();
        let mut causes: Vec<_> = named
            .filter_map(|(name, &share)| Some((Cause::from_name(name)?, share)))
            .collect();
        causes.sort_by(|one, other| other.1.total_cmp(&one.1));
        causes
    }

    pub fn cause(&self) -> Cause {
        self.causes()
            .first()
            .map_or(Cause::Unknown, |&(cause, _)| cause)
    }

    pub fn share_of(&self, cause: Cause) -> f64 {
        self.time_by_cause
            .get(cause.name())
            .copied()
            .unwrap_or_default()
    }

    pub fn failed_share(&self) -> f64 {
        self.failed / self.rpcs.max(f64::MIN_POSITIVE)
    }

    pub fn error_count(&self) -> f64 {
        self.errors.values().fold(0.0, |sum, count| sum + count)
    }

    pub fn error_share(&self) -> f64 {
        self.error_count() / self.rpcs.max(f64::MIN_POSITIVE)
    }

    pub fn commonest_error(&self) -> Option<&str> {
        let commonest = self
            .errors
            .iter()
            .max_by(|one, other| one.1.total_cmp(other.1));
        commonest.map(|(status, _)| status.as_str())
    }

    /// The commonest outcome of its failures.
    pub fn failure(&self) -> Option<&str> {
        let outcomes = self.failed_by_outcome.iter();
        outcomes
            .max_by(|one, other| one.1.total_cmp(other.1))
            .map(|(name, _)| name.as_str())
    }

    /// Whether its rows are set-up and farewells, which hold no time of their own.
    pub fn is_only_setup(&self) -> bool {
        self.rpcs == 0.0 && self.seconds == Some(0.0)
    }

    /// As "p50 2 ms, p99 40 ms". `fleet.json` keeps it so.
    pub fn latency_in_words(&self) -> Option<String> {
        let latency = self.latency.as_ref()?;
        let named = if is_own_latency(&latency.column) {
            String::new()
        } else {
            format!("{} ", latency.column)
        };
        let rough = if self.few_rows { "~" } else { "" };
        let [p50, p99] = [latency.p50, latency.p99].map(|value| quantity(&latency.column, value));
        Some(format!("{named}p50 {rough}{p50}, p99 {rough}{p99}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub column: String,
    pub p50: f64,
    pub p99: f64,
}

/// Why figures are rough.
pub fn stand_for(rows: f64, all: f64) -> String {
    format!("only {} sampled rows stand for {}", count(rows), count(all))
}

#[derive(Clone, Default)]
pub struct Sums {
    /// Only its counts are set.
    counts: Totals,
    /// Of the plain RPCs, and of the other turns.
    support: [Support; 2],
    by_outcome: [f64; Outcome::FAILURES.len()],
    micros: Option<f64>,
    setup_micros: f64,
    by_constraint: [f64; Constraint::COUNT],
    by_cause: [f64; Cause::COUNT],
    /// By constraint, with every row's budget scaled to one.
    shares: [f64; Constraint::COUNT],
    /// Values with their weights: as they were seen, and by their rounded bits.
    latencies: Vec<(f64, f64)>,
    rounded: HashMap<u64, f64>,
}

impl Sums {
    /// `latency` names the column whose percentiles are wanted.
    pub fn of(table: &DataFrame, weights: &[f64], latency: Option<&str>, rows: &[usize]) -> Self {
        let (sorts, budgets) = (Sorts::of(table), Budgets::of(table));
        let spreads = Durations::of(table).filter(|_| latency.is_some_and(is_own_latency));
        let latency = latency.map(|name| Cells::of(table, name));
        let digested = digests::are_in(table).then(|| Cells::of(table, "rows"));
        let mut sums = Self::default();
        let [kind, outcome] = ["kind", "outcome"].map(|name| Cells::of(table, name));
        let (mut micros, mut timed) = (0.0, Vec::with_capacity(rows.len()));
        for &row in rows {
            let (weight, time_us) = (weights[row], sorts.time_us(row));
            sums.counts.weight += weight;
            let has_time = time_us > 0.0 || !sorts.have_time();
            sums.add_budget(&budgets, row, weight, has_time);
            timed.extend(has_time.then_some((row, weight)));
            micros += weight * time_us;
            let is_plain = sorts.is_plain(row);
            let support = &mut sums.support[usize::from(!is_plain)];
            match digested.and_then(|rows| rows.number(row)) {
                Some(recorded) => support.add(if weight > 0.0 { recorded } else { 0.0 }, weight),
                None => support.add_row(weight, sorts.flags(row)),
            }
            if !is_plain {
                let is_multiplexed =
                    kind.text(row) == Some(Kind::Multiplexed.name()) && time_us > 0.0;
                if is_multiplexed {
                    sums.counts.multiplexed += weight;
                    sums.counts.multiplexed_in_tls +=
                        weight * f64::from(sorts.flags(row).contains(Flags::TLS));
                }
                continue;
            }
            let has_failed = sorts.has_failed(row);
            sums.counts.rpcs += weight;
            if let Some(status) = sorts.error(row).filter(|_| budgets.is_present()) {
                *sums.counts.errors.entry(status.to_owned()).or_default() += weight;
            }
            if has_failed {
                sums.add_failure(outcome.text(row), weight, sorts.is_timed(row));
            }
            if let Some(spreads) = &spreads {
                // A digest of failures may hold both quick and slow ones.
                let all_count = !has_failed || record::is_slow_failure(sorts.flags(row), 0.0);
                let values = spreads
                    .values(row)
                    .filter(|&(value, _)| all_count || value >= SLOW_FAILURE_US);
                values.for_each(|(value, share)| sums.add_rounded(value, share * weight));
            } else if !has_failed || sorts.is_timed(row) {
                let value = latency.and_then(|cells| cells.number(row));
                sums.latencies.extend(value.map(|value| (value, weight)));
            }
        }
        sums.by_cause = CauseTimes::of(table).sums(&timed);
        sums.counts.rows = rows.len();
        sums.micros = sorts.have_time().then_some(micros);
        sums
    }

    fn add_failure(&mut self, outcome: Option<&str>, weight: f64, is_slow: bool) {
        self.counts.failed += weight;
        self.counts.failed_slowly += if is_slow { weight } else { 0.0 };
        for (sum, failure) in self.by_outcome.iter_mut().zip(Outcome::FAILURES) {
            *sum += if outcome == Some(failure.name()) {
                weight
            } else {
                0.0
            };
        }
    }

    fn add_budget(&mut self, budgets: &Budgets<'_>, row: usize, weight: f64, has_time: bool) {
        let (parts, setup) = (budgets.parts(row), budgets.setup(row));
        let for_naming = Budgets::naming(parts, setup);
        let scale = weight / for_naming.iter().sum::<f64>().max(f64::MIN_POSITIVE.sqrt());
        let weight = if has_time { weight } else { 0.0 };
        for index in 0..Constraint::COUNT {
            self.by_constraint[index] += weight * (parts[index] + setup[index]);
            self.setup_micros += weight * setup[index];
            self.shares[index] += scale * for_naming[index];
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.rows += other.counts.rows;
        self.counts.weight += other.counts.weight;
        self.counts.rpcs += other.counts.rpcs;
        self.counts.failed += other.counts.failed;
        self.counts.failed_slowly += other.counts.failed_slowly;
        self.counts.multiplexed += other.counts.multiplexed;
        self.counts.multiplexed_in_tls += other.counts.multiplexed_in_tls;
        for (status, weight) in &other.counts.errors {
            *self.counts.errors.entry(status.clone()).or_default() += weight;
        }
        self.setup_micros += other.setup_micros;
        self.support
            .iter_mut()
            .zip(other.support)
            .for_each(|(sum, part)| *sum += part);
        self.micros = self
            .micros
            .into_iter()
            .chain(other.micros)
            .reduce(|one, other| one + other);
        let sums = self
            .by_constraint
            .iter_mut()
            .chain(&mut self.shares)
            .chain(&mut self.by_cause)
            .chain(&mut self.by_outcome);
        sums.zip(
            other
                .by_constraint
                .iter()
                .chain(&other.shares)
                .chain(&other.by_cause)
                .chain(&other.by_outcome),
        )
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
        let by_constraint = fractions(Constraint::ALL, self.by_constraint);
        let support = self.support[usize::from(self.counts.rpcs == 0.0)];
        Totals {
            failed_by_outcome: fractions(Outcome::FAILURES, self.by_outcome)
                .map(|(outcome, share)| (outcome.name().to_owned(), share))
                .collect(),
            recorded: support.rows,
            few_rows: support.is_thin(),
            setup_share: self.setup_micros / self.micros.unwrap_or_default().max(1.0),
            seconds: self.micros.map(|micros| micros / 1e6),
            time_by_constraint: by_constraint
                .map(|(constraint, share)| (constraint.name().to_owned(), share))
                .collect(),
            time_by_cause: fractions(Cause::ALL, self.by_cause)
                .map(|(cause, share)| (cause.name().to_owned(), share))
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
        let mut shares: Vec<(Constraint, f64)> = fractions(Constraint::ALL, self.shares).collect();
        shares.sort_by(|one, other| other.1.total_cmp(&one.1));
        shares
    }
}

fn fractions<T, const N: usize>(names: [T; N], parts: [f64; N]) -> impl Iterator<Item = (T, f64)> {
    let total: f64 = parts.iter().sum();
    let parts = names.into_iter().zip(parts).filter(|&(_, part)| part > 0.0);
    parts.map(move |(name, part)| (name, part / total))
}
