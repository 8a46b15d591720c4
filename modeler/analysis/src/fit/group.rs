//! One group's mixture, and the labels that it gives rows.

use foldhash::HashMap;
use narrows_data::{
    DataFrame,
    class::{Side, Sort, Sorter},
    table::Cells,
};
use narrows_mixture::{Assignment, Blobs, Sample};
use serde::{Deserialize, Serialize};

use super::{
    features::{Decision, Feature},
    selector::Selector,
};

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

/// The scores of the best mixture of one size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub components: usize,
    pub log_likelihood: f64,
    pub bic: f64,
    pub entropy: f64,
    pub information_gain: Option<f64>,
}

impl From<&narrows_mixture::Candidate> for Candidate {
    fn from(scores: &narrows_mixture::Candidate) -> Self {
        let &narrows_mixture::Candidate {
            components,
            log_likelihood,
            bic,
            entropy,
            information_gain,
        } = scores;
        Self {
            components,
            log_likelihood,
            bic,
            entropy,
            information_gain,
        }
    }
}

/// Labels every row of `table`, which need not be the table that was fitted.
pub fn label(groups: &[Group], table: &DataFrame) -> Vec<Label> {
    let mut labels = vec![Label::default(); table.height()];
    let sorter = Sorter::of(table);
    let sorted: Vec<(Side, Sort)> = (0..table.height()).map(|row| sorter.sort(row)).collect();
    for group in groups {
        let rows = (0..table.height()).filter(|&row| group.selector.admits(sorted[row]));
        group.label(table, rows, &mut labels);
    }
    labels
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

impl Group {
    pub(super) fn cells<'a>(&self, table: &'a DataFrame) -> Vec<Cells<'a>> {
        self.features
            .iter()
            .map(|feature| Cells::of(table, &feature.name))
            .collect()
    }

    /// Some rows in the space of some of the features, which they must have.
    pub(super) fn sample(
        &self,
        table: &DataFrame,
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

    pub(super) fn by_features_present(
        &self,
        table: &DataFrame,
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
    pub(super) fn assign(
        &self,
        blobs: &Blobs,
        table: &DataFrame,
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

    fn label(&self, table: &DataFrame, rows: impl Iterator<Item = usize>, labels: &mut [Label]) {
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
