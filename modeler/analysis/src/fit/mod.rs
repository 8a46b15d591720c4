//! Fits a mixture to each group of rows, and applies the result to any rows.

mod cut;
mod features;
mod group;
mod merge;
mod selector;
mod shape;

use narrows_data::{
    format::count,
    rows::{self, BOOST, Sorts},
    table::Cells,
};
use narrows_mixture::{Blobs, Found, Rule, thin};

pub(crate) use self::features::knee;
pub use self::{
    features::{Decision, Feature, Transform},
    group::{Candidate, Group, Label, label, members},
    selector::Selector,
};
use crate::{
    dataset::Dataset,
    error::{Error, Result},
    options::{FitOptions, Selection},
};

/// Fewer rows than this show no shape at all, so each group of them is one blob.
pub const FEWEST_ROWS: usize = 20;

const DEFAULT_MOST_BLOBS: usize = 10;

/// Past this, the search is slow and the answer unreadable.
const BLOB_LIMIT: usize = 50;

/// A mixture is fitted to at most this many rows of a group, and then labels them all.
const FITTED_ROWS: usize = 500_000;

/// A digest sums up many RPCs, so even one that stands apart is no accident. A few
/// digests are repeated until they are this many, and then only the floors of the
/// features decide what is apart.
const DIGEST_ROWS: usize = 300;

/// A model lists at most this many of the sets of features that its rows had.
const MEASURED_SETS: usize = 64;

/// Fits the rows and labels them. Blob 1 holds the most time, or else the most rows.
pub fn fit(data: &Dataset<'_>, options: &FitOptions) -> Result<(Vec<Group>, Vec<Label>)> {
    let mut groups = fit_groups(data, options)?;
    options.progress.start("labelling the rows");
    let mut labels = label(&groups, data.table);
    if refines_by_constraint(data, options) {
        while merge::one_pair(data, &mut groups, &mut labels) {}
    }
    rank(data, &mut groups, &mut labels);
    Ok((groups, labels))
}

fn weighted_rows(data: &Dataset<'_>) -> usize {
    data.weights.iter().filter(|&&weight| weight > 0.0).count()
}

/// One digest may stand for enough.
pub(crate) fn is_too_small(data: &Dataset<'_>) -> bool {
    !data.columns.are_digests && weighted_rows(data) < FEWEST_ROWS
}

/// Whether blobs are cut and merged by their constraints, once the search has found them.
fn refines_by_constraint(data: &Dataset<'_>, options: &FitOptions) -> bool {
    data.columns.are_records
        && options.blobs.is_none()
        && options.selection == Selection::Separation
}

fn fit_groups(data: &Dataset<'_>, options: &FitOptions) -> Result<Vec<Group>> {
    let Dataset { table, weights, .. } = data;
    if weighted_rows(data) == 0 {
        return Err(Error::NoRows);
    }
    let most = options
        .blobs
        .or(options.max_blobs)
        .map_or(DEFAULT_MOST_BLOBS, usize::from);
    if most > BLOB_LIMIT {
        return Err(Error::TooManyBlobs { limit: BLOB_LIMIT });
    }

    let mut parts = selector::split(table, weights, true);
    // The number that the user asked for must not be spent on groups.
    if options.blobs.is_some()
        || parts.len() > most
        || (options.max_blobs.is_some() && options.selection != Selection::Separation)
    {
        parts = selector::split(table, weights, false);
    }
    let boosts = Cells::of(table, BOOST);
    let boosted = |(row, weight): (usize, &f64)| {
        weight
            * boosts
                .number(row)
                .filter(|&boost| boost > 0.0)
                .unwrap_or(1.0)
    };
    let weights: Vec<f64> = weights.iter().enumerate().map(boosted).collect();
    let mut groups = Vec::new();
    for (selector, rows) in parts {
        options.progress.start(&format!(
            "fitting {} rows of {selector}",
            count(rows.len() as f64)
        ));
        let fitter = Fitter {
            data,
            weights: &weights,
            options,
            most,
        };
        groups.push(fitter.fit(selector, &rows)?);
    }
    if options.max_blobs.is_some() {
        merge_down_to(&mut groups, most);
    }
    let mut ids = 1..;
    for group in &mut groups {
        group.ids = ids.by_ref().take(group.blobs.count().max(1)).collect();
    }
    Ok(groups)
}

/// Merges the least separated blobs of any group until there are few enough.
fn merge_down_to(groups: &mut [Group], most: usize) {
    while groups
        .iter()
        .map(|group| group.blobs.count().max(1))
        .sum::<usize>()
        > most
    {
        let pairs = groups
            .iter_mut()
            .filter_map(|group| Some((group.blobs.closest_pair()?, group)));
        let Some(((first, second, _), group)) =
            pairs.min_by(|one, other| one.0.2.depth().total_cmp(&other.0.2.depth()))
        else {
            return;
        };
        group.blobs.merge(first, second);
    }
}

struct Fitter<'a> {
    data: &'a Dataset<'a>,
    /// With a sample's rare groups at their size in the sample.
    weights: &'a [f64],
    options: &'a FitOptions,
    most: usize,
}

impl Fitter<'_> {
    fn fit(&self, selector: Selector, rows: &[usize]) -> Result<Group> {
        let Dataset {
            table,
            columns,
            categories,
            ..
        } = self.data;
        let weights = self.weights;
        let distinct = rows.len();
        let copies = if columns.are_digests {
            DIGEST_ROWS.div_ceil(distinct)
        } else {
            1
        };
        let rows = &rows.repeat(copies);
        let (features, decisions) = features::choose(table, rows, weights, columns);
        let mut group = Group {
            selector,
            rows: distinct,
            features,
            measured: Vec::new(),
            decisions,
            blobs: Blobs {
                components: Vec::new(),
                blob_of: Vec::new(),
            },
            ids: Vec::new(),
            candidates: Vec::new(),
            elbow: None,
            thesis_choice: None,
        };
        // Rows that lack a feature are labelled afterwards, by the features that they have.
        let cells = group.cells(table);
        let mut whole = thin(rows, FITTED_ROWS);
        whole.retain(|&row| cells.iter().all(|cells| cells.number(row).is_some()));
        if group.features.is_empty() || whole.is_empty() || is_too_small(self.data) {
            if !columns.features.is_empty() && group.features.len() > 1 && rows.len() >= FEWEST_ROWS
            {
                return Err(Error::NoWholeRow {
                    group: group.selector.to_string(),
                });
            }
            group.features.clear();
            return Ok(group);
        }

        let mut measured: Vec<_> = group
            .by_features_present(table, rows.iter().copied())
            .into_iter()
            .collect();
        measured.sort_by(|one, other| other.1.len().cmp(&one.1.len()).then(one.0.cmp(&other.0)));
        group.measured = measured
            .into_iter()
            .take(MEASURED_SETS)
            .map(|(features, _)| features)
            .collect();

        let mean_weight = whole.iter().map(|&row| weights[row]).sum::<f64>() / whole.len() as f64;
        let all: Vec<usize> = (0..group.features.len()).collect();
        let sample = group.sample(table, &whole, &all, |row| weights[row] / mean_weight);
        let options = narrows_mixture::Options {
            floors: group
                .features
                .iter()
                .map(|feature| feature.floor.powi(2))
                .collect(),
            fewest_blobs: self.options.blobs.map_or(1, usize::from),
            most_blobs: self.most,
            rule: match self.options.selection {
                Selection::Separation => Rule::Separation,
                Selection::Thesis => Rule::Thesis,
                Selection::Bic => Rule::Bic,
            },
            remove_background: !self.options.keep_background,
            seed: self.options.seed,
        };
        let Found {
            blobs,
            candidates,
            elbow,
            thesis_choice,
        } = narrows_mixture::find_blobs(&sample, &categories.codes_of(&whole), &options)?;
        group.candidates = candidates.iter().map(Candidate::from).collect();
        (group.blobs, group.elbow, group.thesis_choice) = (blobs, Some(elbow), Some(thesis_choice));
        if refines_by_constraint(self.data, self.options) && !columns.are_digests {
            let cutter = cut::Cutter {
                durations: Cells::of(table, rows::latency_column(table)),
                data: self.data,
                weights,
                floors: &options.floors,
                seed: options.seed,
            };
            cutter.cut(&mut group, rows, self.most)?;
        }
        Ok(group)
    }
}

/// Renumbers blobs so that the first holds the most time, or else the most rows.
fn rank(data: &Dataset<'_>, groups: &mut [Group], labels: &mut [Label]) {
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
