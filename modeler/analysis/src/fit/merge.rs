//! Merges blobs of records that a reader could not tell apart.
//!
//! TCP has modes of its own, such as the phases of BBR, which a mixture rightly
//! finds. This merges blobs with the same constraint, categories and median latency.

use narrows_data::rows::latency_column;

use super::group::{self, Group, Label};
use crate::dataset::Dataset;

/// Median durations within this factor are alike, and compositions this similar.
const DURATION_FACTOR: f64 = 1.5;
const SAME_CATEGORIES: f64 = 0.95;

/// Merges one such pair, and says whether there was one.
pub(super) fn one_pair(data: &Dataset<'_>, groups: &mut [Group], labels: &mut [Label]) -> bool {
    let members = group::members(groups, labels);
    let traits = |rows: &Vec<usize>| {
        Some((
            data.mean_shares(rows).first()?.0,
            data.values(latency_column(data.table), rows)?.quantile(0.5),
        ))
    };
    let traits: Vec<_> = members.iter().map(traits).collect();
    let are_alike = |one: usize, other: usize| {
        traits[one].zip(traits[other]).is_some_and(
            |((constraint, median), (other_constraint, other_median))| {
                constraint == other_constraint
                    && median.max(other_median) <= DURATION_FACTOR * median.min(other_median)
                    && data
                        .similarities(&members[one], &members[other])
                        .all(|cosine| cosine >= SAME_CATEGORIES)
            },
        )
    };
    for group in groups {
        let mut pairs =
            (0..group.ids.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        if let Some((first, second)) = pairs.find(|&(first, second)| {
            are_alike(group.ids[first] as usize, group.ids[second] as usize)
        }) {
            group.blobs.merge(first, second);
            for &row in &members[group.ids.remove(second) as usize] {
                labels[row].blob = Some(group.ids[first]);
            }
            return true;
        }
    }
    false
}
