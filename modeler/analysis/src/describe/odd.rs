//! The hosts, racks and other values whose RPCs are much slower or faster than like RPCs elsewhere (thesis, 5.5 and 6.6).
//!
//! Blobs show such a value only while it differs by more than RPCs do among
//! themselves. So each RPC is set against those of its own size, one service at a time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use narrows_data::{
    format::{count, number, percent},
    rows::{self, Sorts},
    services::is_address,
    table::Cells,
};
use narrows_mixture::{distance::Empirical, thin};
use narrows_telemetry::record::SizeClass;
use serde::{Deserialize, Serialize};

use crate::{
    dataset::{Category, Dataset, NONE},
    fit::Label,
    services::{Groups, Name},
};

const JUDGED_ROWS: usize = 200_000;
const FEWEST_ROWS: f64 = 20.0;
const MOST_FINDINGS: usize = 3;

/// A value stands out when it differs by this factor, by this many standard
/// errors, and by this many times as much as its fellows typically do.
const LEAST_FACTOR: f64 = 1.4;
const LEAST_ERRORS: f64 = 6.0;
const LEAST_SPREADS: f64 = 4.0;

/// Its plain median must differ the same way, by this factor. Otherwise it only asks for other things.
const LEAST_MEDIANS: f64 = 1.1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OddOne {
    /// Among whose RPCs.
    #[serde(flatten)]
    pub name: Option<Name>,
    pub category: String,
    pub value: String,
    /// Its latency over its fellows', as a geometric mean.
    pub factor: f64,
    pub finding: String,
}

/// A row, and the logarithm of its latency less the mean of its likes'.
type Residual = (usize, f64);

struct Suspect<'a> {
    category: &'a Category,
    code: usize,
    effect: f64,
    errors: f64,
}

/// The clearest comes first.
pub fn odd_ones(data: &Dataset<'_>, labels: &[Label], services: &Groups) -> Vec<OddOne> {
    // Servers that are known only by their addresses are each other's peers, if they have one port.
    let mut peers = BTreeMap::<Name, Vec<usize>>::new();
    for (name, rows) in &services.working {
        let shared = if is_address(&name.service) {
            Name::of_port(name.port)
        } else {
            name.clone()
        };
        peers.entry(shared).or_default().extend(rows);
    }
    let (sorts, size_class) = (Sorts::of(data.table), Cells::of(data.table, "size_class"));
    let all_rows: usize = peers.values().map(Vec::len).sum();
    let mut found = Vec::new();
    for (name, mut rows) in peers {
        rows.retain(|&row| sorts.is_timed(row));
        rows.sort_unstable();
        let rows = thin(
            &rows,
            (JUDGED_ROWS * rows.len() / all_rows).max(JUDGED_ROWS / 100),
        );
        // A link's rate shows in large RPCs and its queue in small ones, so each would dilute the other.
        let is_small = |&row: &usize| size_class.text(row) == Some(SizeClass::Small.name());
        let (small, larger): (Vec<usize>, _) = rows.into_iter().partition(is_small);
        for (size, rows) in [("small", small), ("medium and large", larger)] {
            let describe = |(suspect, own): (Suspect<'_>, Vec<usize>)| {
                (
                    suspect.errors,
                    suspect.describe(&name, size, &own, &data.weights, labels),
                )
            };
            found.extend(suspects(data, &rows).into_iter().map(describe));
        }
    }
    found.sort_by(|one, other| other.0.total_cmp(&one.0));
    let mut distinct: Vec<OddOne> = Vec::new();
    for (_, odd) in found {
        let is_new =
            |known: &OddOne| (&known.category, &known.value) != (&odd.category, &odd.value);
        if distinct.len() < MOST_FINDINGS && distinct.iter().all(is_new) {
            distinct.push(odd);
        }
    }
    distinct
}

/// Each with its rows. A later one is odd even once the earlier are allowed for.
fn suspects<'a>(data: &'a Dataset<'_>, rows: &[usize]) -> Vec<(Suspect<'a>, Vec<usize>)> {
    if (rows.len() as f64) < 2.0 * FEWEST_ROWS {
        return Vec::new();
    }
    let latency = rows::latency_column(data.table);
    let median = |rows: &[usize]| Some(data.values(latency, rows)?.quantile(0.5).max(1.0));
    let (mut residuals, mut found) = (residuals(data, rows), Vec::new());
    for _ in 0..MOST_FINDINGS {
        let suspects = data
            .categories
            .who()
            .filter_map(|category| suspect(category, &residuals, &data.weights));
        let clearest = suspects.reduce(|best, next| {
            if next.errors > best.errors {
                next
            } else {
                best
            }
        });
        let Some(suspect) = clearest else {
            break;
        };
        let is_own = |row: &usize| suspect.category.codes[*row] as usize == suspect.code;
        for (_, residual) in residuals.iter_mut().filter(|(row, _)| is_own(row)) {
            *residual -= suspect.effect;
        }
        let (own, others): (Vec<usize>, Vec<usize>) = rows.iter().copied().partition(is_own);
        let plainly = median(&own)
            .zip(median(&others))
            .map(|(own, others)| (own / others).ln());
        if plainly.is_some_and(|plainly| plainly * suspect.effect.signum() >= LEAST_MEDIANS.ln()) {
            found.push((suspect, own));
        }
    }
    found
}

fn residuals(data: &Dataset<'_>, rows: &[usize]) -> Vec<Residual> {
    let names = [
        rows::latency_column(data.table),
        "request_bytes",
        "response_bytes",
    ];
    let [latency, sizes @ ..] = names.map(|name| Cells::of(data.table, name));
    let sorts = Sorts::of(data.table);
    let mut likes = HashMap::<_, Vec<Residual>>::default();
    for &row in rows {
        let bytes: f64 = sizes.iter().filter_map(|cells| cells.number(row)).sum();
        let key = (sorts.is_client(row), (2.0 * bytes.max(1.0).log2()) as u32);
        let logged = latency
            .number(row)
            .map(|latency| (row, latency.max(1.0).ln()));
        likes.entry(key).or_default().extend(logged);
    }
    let centre = |alike: Vec<Residual>| {
        let mean = Mean::of(alike.iter().map(|&(row, value)| (value, data.weights[row]))).value();
        alike
            .into_iter()
            .map(move |(row, value)| (row, value - mean))
    };
    let mut residuals: Vec<Residual> = likes.into_values().flat_map(centre).collect();
    residuals.sort_unstable_by_key(|&(row, _)| row);
    residuals
}

/// The value of this category that is furthest from its fellows, if that is far.
fn suspect<'a>(
    category: &'a Category,
    residuals: &[Residual],
    weights: &[f64],
) -> Option<Suspect<'a>> {
    let mut means = vec![Mean::default(); category.values.len()];
    for &(row, residual) in residuals {
        means[category.codes[row] as usize].add(residual, weights[row]);
    }
    let is_judged =
        |&code: &usize| means[code].rows >= FEWEST_ROWS && category.values[code] != NONE;
    let judged: Vec<usize> = (0..means.len()).filter(is_judged).collect();
    let median = |values: &mut dyn Iterator<Item = f64>| {
        Some(Empirical::new(values.map(|value| (value, 1.0)))?.quantile(0.5))
    };
    // Of two values, the faster is taken as the usual one.
    let usual = median(&mut judged.iter().map(|&code| means[code].value()))?;
    let effect = |code: usize| means[code].value() - usual;
    let spread = median(&mut judged.iter().map(|&code| effect(code).abs()))?;
    let scatter = Mean::of(residuals.iter().map(|&(row, residual)| {
        (
            (residual - means[category.codes[row] as usize].value()).powi(2),
            weights[row],
        )
    }));
    let suspect = |&code: &usize| {
        let (own, all) = (means[code].rows, residuals.len() as f64);
        let error = (scatter.value() / own + scatter.value() / (all - own)).sqrt();
        Suspect {
            category,
            code,
            effect: effect(code),
            errors: effect(code).abs() / error,
        }
    };
    let stands_out = |suspect: &Suspect<'_>| {
        suspect.effect.abs() >= LEAST_FACTOR.ln().max(LEAST_SPREADS * spread)
            && suspect.errors >= LEAST_ERRORS
    };
    judged
        .iter()
        .map(suspect)
        .filter(stands_out)
        .max_by(|one, other| one.errors.total_cmp(&other.errors))
}

impl Suspect<'_> {
    fn describe(
        &self,
        name: &Name,
        size: &str,
        rows: &[usize],
        weights: &[f64],
        labels: &[Label],
    ) -> OddOne {
        let mut in_blobs = HashMap::<u32, f64>::default();
        for &row in rows {
            labels[row]
                .blob
                .into_iter()
                .for_each(|blob| *in_blobs.entry(blob).or_default() += weights[row]);
        }
        let total: f64 = rows.iter().map(|&row| weights[row]).sum();
        let most = in_blobs
            .into_iter()
            .max_by(|one, other| one.1.total_cmp(&other.1).then(other.0.cmp(&one.0)));
        let home = most
            .map(|(blob, weight)| format!(", {} of them in blob {blob}", percent(weight / total)));
        let (category, value) = (
            self.category.name.clone(),
            self.category.values[self.code].clone(),
        );
        let finding = format!(
            "{category} {value} is {} times as {} as the others for {size} RPCs to {name} ({} rows{})",
            number((10.0 * self.effect.abs().exp()).round() / 10.0),
            if self.effect > 0.0 { "slow" } else { "fast" },
            count(rows.len() as f64),
            home.unwrap_or_default()
        );
        OddOne {
            name: Some(name.clone()),
            category,
            value,
            factor: self.effect.exp(),
            finding,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Mean {
    rows: f64,
    weight: f64,
    sum: f64,
}

impl Mean {
    fn of(weighted: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut mean = Self::default();
        weighted.for_each(|(value, weight)| mean.add(value, weight));
        mean
    }

    fn add(&mut self, value: f64, weight: f64) {
        self.rows += 1.0;
        self.weight += weight;
        self.sum += weight * value;
    }

    fn value(self) -> f64 {
        self.sum / self.weight
    }
}
