//! Says what each blob is: its size, its constraint, the evidence, and who is in it.

mod advice;
mod categories;
mod dataset;
mod excuses;
mod metrics;
mod names;

use std::collections::BTreeMap;

use narrows_mixture::distance::{Empirical, cosine};
use narrows_telemetry::budget::Constraint;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::{
    categories::{Categories, Composition},
    dataset::Dataset,
    metrics::{Contrast, Metric, Metrics, Moments, gaussian, one_per_family},
};
use crate::{
    model::{Group, Label},
    rows::{Budgets, Cells, Sorts},
};

/// What some rows come to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub rows: usize,
    /// With weights: every row, the plain RPCs among them, and the failures among those.
    pub weight: f64,
    pub rpcs: f64,
    pub failed: f64,
    /// The weighted sum of `duration_us`, in seconds.
    pub seconds: Option<f64>,
    /// Of the plain RPCs that did not fail, so that an outage cannot improve it.
    pub latency: Option<Latency>,
    /// Each constraint's share of `seconds`.
    pub time_by_constraint: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub column: String,
    pub p50: f64,
    pub p99: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blob {
    pub id: u32,
    /// Of the weight of all rows, background included.
    pub share: f64,
    pub time_share: Option<f64>,
    /// The largest mean share of its rows' budgets, that share, and the next.
    pub constraint: String,
    pub constraint_share: Option<f64>,
    pub runner_up: Option<(String, f64)>,
    /// `server` or `client`: which host "local" is.
    pub side: String,
    pub group: String,
    #[serde(flatten)]
    pub totals: Totals,
    /// In words.
    pub meaning: String,
    pub evidence: Vec<String>,
    pub who: Vec<String>,
    pub advice: Option<String>,
    /// Metrics by how far they set it apart from the other rows, and then by family.
    pub distinguishing: Vec<Contrast>,
    pub distinguishing_families: Vec<(String, f64)>,
    pub composition: Vec<Composition>,
    /// For comparing blobs across models.
    pub moments: Moments,
}

/// The rows that are in no blob. They keep their own constraints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Background {
    pub share: f64,
    pub time_share: Option<f64>,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Dataset<'_> {
    pub fn totals(&self, rows: &[usize]) -> Totals {
        let (sorts, budgets, duration) = (
            Sorts::of(self.table),
            Budgets::of(self.table),
            Cells::of(self.table, "duration_us"),
        );
        let mut totals = Totals {
            rows: rows.len(),
            ..Totals::default()
        };
        let (mut micros, mut by_constraint) = (0.0, [0.0; Constraint::COUNT]);
        let mut timed = Vec::new();
        for &row in rows {
            let weight = self.weights[row];
            totals.weight += weight;
            micros += weight * duration.number(row).unwrap_or_default().max(0.0);
            by_constraint
                .iter_mut()
                .zip(budgets.parts(row))
                .for_each(|(sum, part)| *sum += weight * part);
            match (sorts.is_plain(row), sorts.has_failed(row)) {
                (false, _) => continue,
                (true, true) => totals.failed += weight,
                (true, false) => timed.push(row),
            }
            totals.rpcs += weight;
        }
        totals.seconds = duration.is_present().then_some(micros / 1e6);
        let charged: f64 = by_constraint.iter().sum();
        let shares = Constraint::ALL
            .into_iter()
            .zip(by_constraint)
            .filter(|&(_, part)| part > 0.0);
        totals.time_by_constraint = shares
            .map(|(constraint, part)| (constraint.name().to_owned(), part / charged))
            .collect();
        totals.latency = self.columns.main_latency().and_then(|column| {
            let values = self.values(column, &timed)?;
            Some(Latency {
                column: column.to_owned(),
                p50: values.quantile(0.5),
                p99: values.quantile(0.99),
            })
        });
        totals
    }

    pub fn values(&self, column: &str, rows: &[usize]) -> Option<Empirical> {
        let cells = Cells::of(self.table, column);
        Empirical::new(
            rows.iter()
                .filter_map(|&row| Some((cells.number(row)?, self.weights[row]))),
        )
    }

    /// For each category that says who, the cosine similarity of two sets of rows.
    pub fn similarities(&self, one: &[usize], other: &[usize]) -> impl Iterator<Item = f64> {
        self.categories.who().map(move |category| {
            let shares = |rows: &[usize]| category.shares(rows, &self.weights);
            cosine(shares(one).into_iter().zip(shares(other)))
        })
    }

    /// Each constraint's mean share of some rows' budgets, largest first.
    pub fn mean_shares(&self, rows: &[usize]) -> Vec<(Constraint, f64)> {
        let budgets = Budgets::of(self.table);
        let mut sums = [0.0; Constraint::COUNT];
        for &row in rows {
            let parts = budgets.parts(row);
            let scale = self.weights[row] / parts.iter().sum::<f64>().max(f64::MIN_POSITIVE.sqrt());
            sums.iter_mut()
                .zip(parts)
                .for_each(|(sum, part)| *sum += scale * part);
        }
        let total: f64 = sums.iter().sum();
        let shares = Constraint::ALL
            .into_iter()
            .zip(sums)
            .filter(|&(_, sum)| sum > 0.0);
        let mut shares: Vec<(Constraint, f64)> = shares
            .map(|(constraint, sum)| (constraint, sum / total))
            .collect();
        shares.sort_by(|one, other| other.1.total_cmp(&one.1));
        shares
    }
}

/// The rows of each blob id, with the background's at index 0.
pub fn members(groups: &[Group], labels: &[Label]) -> Vec<Vec<usize>> {
    let last = groups
        .iter()
        .flat_map(|group| &group.ids)
        .max()
        .copied()
        .unwrap_or_default();
    let mut members = vec![Vec::new(); last as usize + 1];
    for (row, label) in labels.iter().enumerate() {
        members[label.blob.unwrap_or_default() as usize].push(row);
    }
    members
}

/// Renumbers blobs so that the first holds the most time, or else the most rows.
pub fn rank(data: &Dataset<'_>, groups: &mut [Group], labels: &mut [Label]) {
    let duration = Cells::of(data.table, "duration_us");
    let size = |rows: &Vec<usize>| -> f64 {
        let cost = |row: usize| {
            if duration.is_present() {
                duration.number(row).unwrap_or_default().max(0.0) + 1e-9
            } else {
                1.0
            }
        };
        rows.iter().map(|&row| data.weights[row] * cost(row)).sum()
    };
    let sizes: Vec<f64> = members(groups, labels).iter().map(size).collect();
    let mut order: Vec<usize> = (1..sizes.len()).collect();
    order.sort_by(|&one, &other| sizes[other].total_cmp(&sizes[one]));
    let mut renumbered = vec![0; sizes.len()];
    (1..).zip(order).for_each(|(id, old)| renumbered[old] = id);
    let ids = groups
        .iter_mut()
        .flat_map(|group| &mut group.ids)
        .chain(labels.iter_mut().filter_map(|label| label.blob.as_mut()));
    ids.for_each(|id| *id = renumbered[*id as usize]);
}

/// Describes all the rows, each blob that has any, and the background.
pub fn describe(
    data: &Dataset<'_>,
    groups: &[Group],
    labels: &[Label],
) -> (Totals, Vec<Blob>, Background) {
    let everything: Vec<usize> = (0..data.table.rows()).collect();
    let all = data.totals(&everything);
    let members = members(groups, labels);
    let metrics = Metrics::new(data, &everything);
    let shares = |totals: &Totals| {
        let time_share = totals
            .seconds
            .zip(all.seconds.filter(|&seconds| seconds > 0.0))
            .map(|(own, all)| own / all);
        (totals.weight / all.weight, time_share)
    };

    let describe_blob = |&(group, id): &(&Group, u32)| {
        let rows = &members[id as usize];
        let others: Vec<usize> = everything
            .iter()
            .copied()
            .filter(|&row| labels[row].blob != Some(id))
            .collect();
        let totals = data.totals(rows);
        let (share, time_share) = shares(&totals);
        let leading = data.mean_shares(rows);
        let constraint = leading
            .first()
            .map_or(Constraint::Unknown, |&(constraint, _)| constraint);
        let is_client = rows
            .first()
            .is_some_and(|&row| Sorts::of(data.table).is_client(row));
        let distinguishing = metrics.contrast(rows, &others);
        let composition = data.categories.compose(rows, &others, &data.weights);
        let mut evidence = advice::evidence(data, constraint, rows, &distinguishing);
        if constraint == Constraint::Application && !is_client {
            evidence.extend(excuses::for_application(data, rows));
        }
        Blob {
            id,
            share,
            time_share,
            constraint: constraint.name().to_owned(),
            constraint_share: leading.first().map(|&(_, share)| share),
            runner_up: leading
                .get(1)
                .map(|&(constraint, share)| (constraint.name().to_owned(), share)),
            side: if is_client { "client" } else { "server" }.to_owned(),
            group: group.selector.to_string(),
            meaning: advice::meaning(constraint, is_client, data.columns.are_records),
            evidence,
            who: categories::findings(&composition, others.is_empty()),
            advice: data
                .columns
                .are_records
                .then(|| advice::what_would_help(constraint, is_client, &totals)),
            distinguishing_families: metrics::by_family(&distinguishing),
            distinguishing,
            composition,
            moments: metrics.moments(rows),
            totals,
        }
    };
    let ids = groups
        .iter()
        .flat_map(|group| group.ids.iter().map(move |&id| (group, id)));
    let mut ids: Vec<(&Group, u32)> = ids
        .filter(|&(_, id)| {
            members[id as usize]
                .iter()
                .any(|&row| data.weights[row] > 0.0)
        })
        .collect();
    ids.sort_by_key(|&(_, id)| id);
    let blobs = ids.par_iter().map(describe_blob).collect();

    let totals = data.totals(&members[0]);
    let (share, time_share) = shares(&totals);
    (
        all,
        blobs,
        Background {
            share,
            time_share,
            totals,
        },
    )
}
