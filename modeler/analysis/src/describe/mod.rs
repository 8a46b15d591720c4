//! Says what each blob is: its size, its constraint and cause, the evidence, and who is in it.

mod advice;
mod application;
mod blob;
mod metrics;
mod odd;
mod remedy;

use narrows_data::{
    rows::{self, Budgets, Sorts},
    table::Cells,
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{budget::Constraint, cause::Cause};
use rayon::prelude::*;

pub(crate) use self::{
    advice::{meaning_of, setup_evidence, what_would_help},
    application::explanations,
    metrics::{Metric, Metrics, gaussian, standardised},
    odd::odd_ones,
};
pub use self::{
    blob::{Background, Blob, Saving},
    metrics::{Contrast, Moments, family, one_per_family},
    odd::OddOne,
    remedy::Remedy,
};
use crate::{
    dataset::{self, Dataset},
    fit::{self, Group, Label},
    totals::{Sums, Totals},
};

/// Describes all the rows, each blob that has any, and the background. If the rows
/// are a sample, `sums` has the sums of all that it stands for, by blob id.
pub(crate) fn describe(
    data: &Dataset<'_>,
    groups: &[Group],
    labels: &[Label],
    sums: Option<Vec<Sums>>,
) -> (Totals, Vec<Blob>, Background) {
    let everything: Vec<usize> = (0..data.table.height()).collect();
    let members = fit::members(groups, labels);
    let latency = data.columns.main_latency();
    let all = match &sums {
        None => data.totals(&everything),
        Some(sums) => {
            let mut all = Sums::default();
            sums.iter().for_each(|own| all.add(own));
            all.totals(latency)
        }
    };
    let sum_up = |rows: &Vec<usize>| Sums::of(data.table, &data.weights, latency, rows);
    let sums = sums.unwrap_or_else(|| members.iter().map(sum_up).collect());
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
        let totals = sums[id as usize].totals(latency);
        let (share, time_share) = shares(&totals);
        let leading = sums[id as usize].mean_shares();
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
        let cause = totals.cause();
        if constraint == Constraint::Application && cause == Cause::Unknown && !is_client {
            evidence.extend(explanations(data, rows));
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
            cause: cause.name().to_owned(),
            side: if is_client { "client" } else { "server" }.to_owned(),
            group: group.selector.to_string(),
            meaning: meaning_of(constraint, is_client, data.columns.are_records, &totals),
            evidence,
            who: dataset::findings(&composition, "this blob comes", others.is_empty()),
            advice: data.columns.are_records.then(|| {
                let remedy = Remedy::of(data.table, &data.weights, rows, cause);
                what_would_help(remedy.advice(Some("these RPCs")), &totals)
            }),
            most_saved: time_share
                .zip(totals.time_by_constraint.get(constraint.name()))
                .map(|(share, own)| Saving {
                    time_share: share * own,
                    p50_us: median_saved(data, constraint, rows),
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

    let totals = sums[0].totals(latency);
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

/// How far some rows' median latency would fall, were one constraint's part of each gone.
fn median_saved(data: &Dataset<'_>, constraint: Constraint, rows: &[usize]) -> Option<f64> {
    let (column, budgets) = (rows::latency_column(data.table), Budgets::of(data.table));
    let latency = Cells::of(data.table, column);
    let rest = |&row: &usize| {
        Some((
            latency.number(row)? - budgets.with_setup(row)[constraint as usize],
            data.weights[row],
        ))
    };
    let without = Empirical::new(rows.iter().filter_map(rest))?.quantile(0.5);
    Some(data.values(column, rows)?.quantile(0.5) - without.max(0.0))
}
