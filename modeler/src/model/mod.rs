//! Fits a mixture to each group of rows, and applies the result to any rows.

mod alike;
mod features;
mod groups;
mod mixed;
mod saved;
mod shape;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use narrows_mixture::{Assignment, Blobs, Found, Rule, Sample};
use narrows_telemetry::table::Table;

pub use self::{
    features::{Decision, Feature, Transform, knee},
    groups::{Selector, Side, Sort, Sorter},
    saved::{Candidate, Model},
};
use crate::{
    cli::{FitOptions, Selection},
    describe::{self, Dataset},
    digests,
    present::progress,
    rows::{self, Cells},
    stream::sample::BOOST,
};

/// Fewer rows than this show no shape at all.
const FEWEST_ROWS: usize = 20;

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

/// The mixture of one group of rows.
#[derive(Clone, Debug)]
pub struct Group {
    pub selector: Selector,
    pub rows: usize,
    pub features: Vec<Feature>,
    /// The sets of features that its rows had, as positions in `features`, the commonest first.
    pub measured: Vec<Vec<usize>>,
    pub decisions: Vec<Decision>,
    /// With no feature to tell rows apart, it has no components and one blob.
    pub blobs: Blobs,
    /// The id of each of its blobs among all the groups'.
    pub ids: Vec<u32>,
    pub candidates: Vec<Candidate>,
    pub elbow: Option<usize>,
    pub thesis_choice: Option<usize>,
}

/// Where one row belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// `None` for background, and for a row of a sort that the model never saw.
    pub blob: Option<u32>,
    /// It is far outside its blob too.
    pub is_outlying: bool,
}

/// `rows` counts those of a table like `columns`. One digest may stand for enough.
pub fn ensure_enough_of(columns: &Table, rows: usize) -> Result<()> {
    match rows > 0 && digests::are_in(columns) {
        true => Ok(()),
        false => ensure_enough(rows),
    }
}

pub fn ensure_enough(rows: usize) -> Result<()> {
    ensure!(
        rows >= FEWEST_ROWS,
        "too few rows: it has {rows}, and a model takes at least {FEWEST_ROWS}"
    );
    Ok(())
}

/// Fits the rows and labels them. Blob 1 holds the most time, or else the most rows.
pub fn fit(data: &Dataset<'_>, options: &FitOptions) -> Result<(Vec<Group>, Vec<Label>)> {
    let mut groups = fit_groups(data, options)?;
    progress(data.table.rows(), "labelling the rows");
    let mut labels = label(&groups, data.table);
    if heeds_names(data, options) {
        while alike::merge_one(data, &mut groups, &mut labels) {}
    }
    describe::rank(data, &mut groups, &mut labels);
    Ok((groups, labels))
}

/// Whether blobs are cut and merged by their constraints, once the search has found them.
fn heeds_names(data: &Dataset<'_>, options: &FitOptions) -> bool {
    data.columns.are_records
        && options.blobs.is_none()
        && options.selection == Selection::Separation
}

fn fit_groups(data: &Dataset<'_>, options: &FitOptions) -> Result<Vec<Group>> {
    let Dataset { table, weights, .. } = data;
    ensure_enough_of(
        table,
        weights.iter().filter(|&&weight| weight > 0.0).count(),
    )?;
    let most = options
        .blobs
        .or(options.max_blobs)
        .map_or(DEFAULT_MOST_BLOBS, usize::from);
    ensure!(
        most <= BLOB_LIMIT,
        "at most {BLOB_LIMIT} blobs can be asked for"
    );

    let mut parts = groups::split(table, weights, true);
    // The number that the user asked for must not be spent on groups.
    if options.blobs.is_some()
        || parts.len() > most
        || (options.max_blobs.is_some() && options.selection != Selection::Separation)
    {
        parts = groups::split(table, weights, false);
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
        progress(
            table.rows(),
            &format!("fitting {} rows of {selector}", rows.len()),
        );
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
        let mut whole = rows::thin(rows, FITTED_ROWS);
        whole.retain(|&row| cells.iter().all(|cells| cells.number(row).is_some()));
        if group.features.is_empty() || whole.is_empty() {
            ensure!(
                columns.features.is_empty() || group.features.len() < 2 || rows.len() < FEWEST_ROWS,
                "no row of {} has all of the --features",
                group.selector
            );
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
        if heeds_names(self.data, self.options) && !columns.are_digests {
            let cutter = mixed::Cutter {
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

/// Labels every row of `table`, which need not be the table that was fitted.
pub fn label(groups: &[Group], table: &Table) -> Vec<Label> {
    let mut labels = vec![Label::default(); table.rows()];
    let sorter = Sorter::of(table);
    let sorted: Vec<(Side, Sort)> = (0..table.rows()).map(|row| sorter.sort(row)).collect();
    for group in groups {
        let rows = (0..table.rows()).filter(|&row| group.selector.admits(sorted[row]));
        group.label(table, rows, &mut labels);
    }
    labels
}

/// Labels rows that the model was not fitted to. One far outside its likeliest blob is something new, and fits none.
pub fn label_new(model: &Model, table: &Table) -> Result<Vec<Label>> {
    let features = model.features.iter().map(String::as_str);
    let absent: Vec<&str> = features
        .filter(|name| table.column(name).is_none())
        .collect();
    ensure!(
        absent.is_empty(),
        "it lacks the model's features {}",
        absent.join(", ")
    );
    let mut labels = label(&model.groups, table);
    labels
        .iter_mut()
        .filter(|label| label.is_outlying)
        .for_each(|label| label.blob = None);
    Ok(labels)
}

impl Group {
    fn cells<'a>(&self, table: &'a Table) -> Vec<Cells<'a>> {
        self.features
            .iter()
            .map(|feature| Cells::of(table, &feature.name))
            .collect()
    }

    /// Some rows in the space of some of the features, which they must have.
    fn sample(
        &self,
        table: &Table,
        rows: &[usize],
        features: &[usize],
        weight: impl Fn(usize) -> f64 + Sync,
    ) -> Sample {
        let cells = self.cells(table);
        let value = |index: usize, feature: usize| {
            let feature = features[feature];
            cells[feature]
                .number(rows[index])
                .map_or(0.0, |value| self.features[feature].place(value))
        };
        Sample::from_fn(rows.len(), features.len(), value, |index| {
            weight(rows[index])
        })
    }

    fn by_features_present(
        &self,
        table: &Table,
        rows: impl Iterator<Item = usize>,
    ) -> HashMap<Vec<usize>, Vec<usize>> {
        let cells = self.cells(table);
        let mut by_features_present = HashMap::<Vec<usize>, Vec<usize>>::default();
        let mut present = Vec::new();
        for row in rows {
            present.clear();
            present
                .extend((0..cells.len()).filter(|&feature| cells[feature].number(row).is_some()));
            match by_features_present.get_mut(&present) {
                Some(rows) => rows.push(row),
                None => drop(by_features_present.insert(present.clone(), vec![row])),
            }
        }
        by_features_present
    }

    /// Each row that has any of the features, its place among `blobs`, and whether it is far from them all.
    fn assign(
        &self,
        blobs: &Blobs,
        table: &Table,
        rows: impl Iterator<Item = usize>,
    ) -> Vec<(usize, Assignment, bool)> {
        let mut assigned = Vec::new();
        let mut alike: Vec<_> = self.by_features_present(table, rows).into_iter().collect();
        alike.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        for (features, rows) in alike
            .into_iter()
            .filter(|(features, _)| !features.is_empty())
        {
            let outlying = Blobs::outlying_distance(features.len()) as f32;
            let assignments =
                blobs
                    .marginal(&features)
                    .assign(&self.sample(table, &rows, &features, |_| 1.0));
            let place = |(row, assignment): (usize, Assignment)| {
                (row, assignment, assignment.distance > outlying)
            };
            assigned.extend(rows.into_iter().zip(assignments).map(place));
        }
        assigned
    }

    fn label(&self, table: &Table, rows: impl Iterator<Item = usize>, labels: &mut [Label]) {
        if self.features.is_empty() {
            return rows.for_each(|row| labels[row].blob = self.ids.first().copied());
        }
        for (row, assignment, is_outlying) in self.assign(&self.blobs, table, rows) {
            let blob = self.ids.get(assignment.blob as usize).copied();
            labels[row] = Label {
                blob: blob.filter(|_| !assignment.is_background),
                is_outlying,
            };
        }
    }
}
