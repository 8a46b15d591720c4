//! `model.json`: what was found, how, and all that it takes to label new rows.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use narrows_mixture::{Blobs, Gaussian};
use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use super::{Decision, Feature, Group, Label, Selector};
use crate::{
    cli::{FitOptions, Selection},
    describe::{self, Background, Blob, Dataset, OddOne, Tally, Totals},
    join::Joined,
};

/// Fields may be added within a version, and none is removed or changed.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Model {
    pub format_version: u32,
    pub inputs: Vec<String>,
    pub seed: u64,
    pub selection: Selection,
    #[serde(flatten)]
    pub totals: Totals,
    pub join: Option<Joined>,
    pub warnings: Vec<String>,
    /// Its rows are digests, each of a minute's RPCs.
    #[serde(default)]
    pub from_digests: bool,
    /// The input's columns.
    #[serde(default)]
    pub columns: Vec<String>,
    /// Every group's features.
    pub features: Vec<String>,
    /// Hosts and other values whose RPCs are unlike the rest.
    #[serde(default)]
    pub odd_ones: Vec<OddOne>,
    pub blobs: Vec<Blob>,
    pub background: Background,
    #[serde(with = "groups")]
    pub groups: Vec<Group>,
}

impl Model {
    pub const FILE: &str = "model.json";

    /// A model of fitted groups, as yet without its inputs, its join and its warnings.
    pub fn describe(
        data: &Dataset<'_>,
        groups: Vec<Group>,
        labels: &[Label],
        tallies: Option<Vec<Tally>>,
        options: &FitOptions,
    ) -> Self {
        let (totals, blobs, background) = describe::describe(data, &groups, labels, tallies);
        let is_feature = |name: &&String| {
            let mut features = groups.iter().flat_map(|group| &group.features);
            features.any(|feature| feature.name == **name)
        };
        let metrics = data.columns.metrics.iter().map(|(name, _)| name);
        Self {
            format_version: FORMAT_VERSION,
            inputs: Vec::new(),
            seed: options.seed,
            selection: options.selection,
            totals,
            join: None,
            warnings: Vec::new(),
            from_digests: data.columns.are_digests,
            columns: data
                .table
                .columns()
                .map(|(name, _)| name.to_owned())
                .collect(),
            features: metrics.filter(is_feature).cloned().collect(),
            odd_ones: describe::odd_ones(data, labels),
            blobs,
            background,
            groups,
        }
    }

    /// From the file, or from the folder that holds it.
    pub fn load(path: &Path) -> Result<Self> {
        let file = if path.is_dir() {
            path.join(Self::FILE)
        } else {
            path.to_owned()
        };
        let read = || -> Result<Self> {
            #[derive(Deserialize)]
            struct Versioned {
                format_version: u32,
            }
            let bytes = fs::read(&file)?;
            let version = serde_json::from_slice::<Versioned>(&bytes)
                .context("it is not a Narrows model")?
                .format_version;
            ensure!(
                version <= FORMAT_VERSION,
                "it has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade Narrows"
            );
            Ok(serde_json::from_slice(&bytes)?)
        };
        read().with_context(|| format!("cannot read the model {}", file.display()))
    }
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

#[derive(Serialize, Deserialize)]
struct SavedGroup {
    name: String,
    #[serde(flatten)]
    selector: Selector,
    rows: usize,
    blobs: Vec<u32>,
    features: Vec<Feature>,
    #[serde(default)]
    measured: Vec<Vec<usize>>,
    metrics: Vec<Decision>,
    candidates: Vec<Candidate>,
    elbow: Option<usize>,
    thesis_choice: Option<usize>,
    components: Vec<SavedComponent>,
}

#[derive(Serialize, Deserialize)]
struct SavedComponent {
    /// Null for background.
    blob: Option<u32>,
    weight: f64,
    mean: Vec<f64>,
    covariance: Vec<Vec<f64>>,
}

impl From<&Group> for SavedGroup {
    fn from(group: &Group) -> Self {
        let save = |(gaussian, blob): (&Gaussian, &Option<usize>)| SavedComponent {
            blob: blob.map(|blob| group.ids[blob]),
            weight: gaussian.weight,
            mean: gaussian.mean.to_vec(),
            covariance: gaussian
                .covariance
                .outer_iter()
                .map(|row| row.to_vec())
                .collect(),
        };
        Self {
            name: group.selector.to_string(),
            selector: group.selector.clone(),
            rows: group.rows,
            blobs: group.ids.clone(),
            features: group.features.clone(),
            measured: group.measured.clone(),
            metrics: group.decisions.clone(),
            candidates: group.candidates.clone(),
            elbow: group.elbow,
            thesis_choice: group.thesis_choice,
            components: group
                .blobs
                .components
                .iter()
                .zip(&group.blobs.blob_of)
                .map(save)
                .collect(),
        }
    }
}

impl TryFrom<SavedGroup> for Group {
    type Error = anyhow::Error;

    fn try_from(saved: SavedGroup) -> Result<Self> {
        let size = saved.features.len();
        ensure!(
            (size == 0) == saved.components.is_empty(),
            "a group has features or components, but not both"
        );
        ensure!(
            saved
                .measured
                .iter()
                .flatten()
                .all(|&feature| feature < size),
            "a group lists a feature that it lacks"
        );
        let mut blobs = Blobs {
            components: Vec::new(),
            blob_of: Vec::new(),
        };
        for SavedComponent {
            blob,
            weight,
            mean,
            covariance,
        } in saved.components
        {
            ensure!(
                mean.len() == size && weight > 0.0,
                "a component does not fit its group's features"
            );
            let covariance = Array2::from_shape_vec((size, size), covariance.concat())?;
            blobs.components.push(Gaussian {
                weight,
                mean: Array1::from(mean),
                covariance,
            });
            let index = |id: u32| {
                saved
                    .blobs
                    .iter()
                    .position(|&own| own == id)
                    .context("a component's blob is not in its group")
            };
            blobs.blob_of.push(blob.map(index).transpose()?);
        }
        Ok(Self {
            selector: saved.selector,
            rows: saved.rows,
            features: saved.features,
            measured: saved.measured,
            decisions: saved.metrics,
            blobs,
            ids: saved.blobs,
            candidates: saved.candidates,
            elbow: saved.elbow,
            thesis_choice: saved.thesis_choice,
        })
    }
}

mod groups {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::{Group, SavedGroup};

    pub fn serialize<S: Serializer>(groups: &[Group], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(groups.iter().map(SavedGroup::from))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Group>, D::Error> {
        let saved = Vec::<SavedGroup>::deserialize(deserializer)?;
        saved
            .into_iter()
            .map(|group| group.try_into().map_err(D::Error::custom))
            .collect()
    }
}
