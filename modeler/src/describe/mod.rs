//! Says what each blob is: its size, its constraint, the evidence, and who is in it.

mod advice;
mod categories;
mod dataset;
mod excuses;
mod metrics;
mod names;
mod odd;
mod tally;

use std::collections::BTreeMap;

use narrows_mixture::distance::{Empirical, cosine};
use narrows_telemetry::budget::Constraint;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::{
    advice::{meaning, meaning_of, setup_evidence, what_would_help, witnesses},
    categories::{Categories, Category, Composition},
    dataset::Dataset,
    metrics::{Contrast, Metric, Metrics, Moments, family, gaussian, one_per_family},
    odd::{OddOne, odd_ones},
    tally::Tally,
};
use crate::{
    model::{Group, Label},
    rows::{self, Budgets, Cells, Sorts},
};

/// What some rows come to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub rows: usize,
    /// With weights: every row, the plain RPCs among them, and the failures among those.
    pub weight: f64,
    pub rpcs: f64,
    pub failed: f64,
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
}

impl Totals {
    /// Whether its rows are set-up and farewells, which hold no time of their own.
    pub fn is_only_setup(&self) -> bool {
        self.rpcs == 0.0 && self.seconds == Some(0.0)
    }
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
    #[serde(default)]
    pub most_saved: Option<Saving>,
    /// Metrics by how far they set it apart from the other rows, and then by family.
    pub distinguishing: Vec<Contrast>,
    pub distinguishing_families: Vec<(String, f64)>,
    pub composition: Vec<Composition>,
    /// For comparing blobs across models.
    pub moments: Moments,
}

impl Blob {
    /// Otherwise its constraint is `unknown` for want of one, and is not worth showing.
    pub fn has_budget(&self) -> bool {
        self.advice.is_some()
    }
}

/// What would be saved if a blob never waited for its constraint, and nothing else took that place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saving {
    /// Of the time of all rows.
    pub time_share: f64,
    pub p50_us: Option<f64>,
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
        let latency = self.columns.main_latency();
        Tally::of(self.table, &self.weights, latency, rows).totals(latency)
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
        Tally::of(self.table, &self.weights, None, rows).mean_shares()
    }

    /// How far some rows' median latency would fall, were one constraint's part of each gone.
    fn median_saved(&self, constraint: Constraint, rows: &[usize]) -> Option<f64> {
        let (column, budgets) = (rows::latency_column(self.table), Budgets::of(self.table));
        let latency = Cells::of(self.table, column);
        let rest = |&row: &usize| {
            Some((
                latency.number(row)? - budgets.with_setup(row)[constraint as usize],
                self.weights[row],
            ))
        };
        let without = Empirical::new(rows.iter().filter_map(rest))?.quantile(0.5);
        Some(self.values(column, rows)?.quantile(0.5) - without.max(0.0))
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
    let sorts = Sorts::of(data.table);
    let size = |rows: &Vec<usize>| -> f64 {
        let cost = |row: usize| {
            if sorts.have_time() {
                sorts.time_us(row) + 1e-9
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

/// Describes all the rows, each blob that has any, and the background. If the rows
/// are a sample, `tallies` has the sums of all that it stands for, by blob id.
pub fn describe(
    data: &Dataset<'_>,
    groups: &[Group],
    labels: &[Label],
    tallies: Option<Vec<Tally>>,
) -> (Totals, Vec<Blob>, Background) {
    let everything: Vec<usize> = (0..data.table.rows()).collect();
    let members = members(groups, labels);
    let latency = data.columns.main_latency();
    let all = match &tallies {
        None => data.totals(&everything),
        Some(tallies) => {
            let mut all = Tally::default();
            tallies.iter().for_each(|tally| all.add(tally));
            all.totals(latency)
        }
    };
    let tally = |rows: &Vec<usize>| Tally::of(data.table, &data.weights, latency, rows);
    let tallies = tallies.unwrap_or_else(|| members.iter().map(tally).collect());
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
        let totals = tallies[id as usize].totals(latency);
        let (share, time_share) = shares(&totals);
        let leading = tallies[id as usize].mean_shares();
        let constraint = leading
            .first()
            .map_or(Constraint::Unknown, |&(constraint, _)| constraint);
        let is_client = rows
            .first()
            .is_some_and(|&row| Sorts::of(data.table).is_client(row));
        let distinguishing = metrics.contrast(rows, &others);
        let composition = data.categories.compose(rows, &others, &data.weights);
        let mut evidence = advice::evidence(data, constraint, rows, &distinguishing);
        evidence.extend(setup_evidence(&totals));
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
            meaning: meaning_of(constraint, is_client, data.columns.are_records, &totals),
            evidence,
            who: categories::findings(&composition, others.is_empty()),
            advice: data
                .columns
                .are_records
                .then(|| what_would_help(constraint, is_client, &totals)),
            most_saved: time_share
                .zip(totals.time_by_constraint.get(constraint.name()))
                .map(|(share, own)| Saving {
                    time_share: share * own,
                    p50_us: data.median_saved(constraint, rows),
                }),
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

    let totals = tallies[0].totals(latency);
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
