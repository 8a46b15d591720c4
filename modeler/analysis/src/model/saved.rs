//! `model.json`: what was found, how, and all that it takes to label new rows.

use std::{fs, path::Path};

use narrows_data::{DataFrame, Joined, table};
use serde::{Deserialize, Serialize};

use crate::{
    dataset::Dataset,
    describe::{self, Background, Blob, OddOne},
    diagnosis::Diagnosis,
    error::{Error, ModelError, Result},
    fit::{self, Group, Label},
    options::{FitOptions, Selection},
    services::Groups,
    totals::{Sums, Totals},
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
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    pub blobs: Vec<Blob>,
    pub background: Background,
    #[serde(with = "super::groups")]
    pub groups: Vec<Group>,
}

impl Model {
    pub const FILE: &str = "model.json";

    /// A model of fitted groups, as yet without its inputs, its join and its warnings.
    pub(crate) fn describe(
        data: &Dataset<'_>,
        groups: Vec<Group>,
        labels: &[Label],
        sums: Option<Vec<Sums>>,
        options: &FitOptions,
    ) -> Self {
        let (totals, blobs, background) = describe::describe(data, &groups, labels, sums);
        let is_feature = |name: &&String| {
            let mut features = groups.iter().flat_map(|group| &group.features);
            features.any(|feature| feature.name == **name)
        };
        let services = match data.columns.are_records {
            true => Groups::of(data.table, &data.weights, 0..data.table.height()),
            false => Groups::default(),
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
            columns: table::columns(data.table)
                .map(|(name, _)| name.to_owned())
                .collect(),
            features: metrics.filter(is_feature).cloned().collect(),
            odd_ones: describe::odd_ones(data, labels, &services),
            diagnosis: Diagnosis::of(data, labels, &services),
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
        let read = || -> Result<Self, ModelError> {
            #[derive(Deserialize)]
            struct Versioned {
                format_version: u32,
            }
            let bytes = fs::read(&file)?;
            let outline = serde_json::from_slice(&bytes).map_err(|source| ModelError::Foreign {
                kind: "Narrows",
                source,
            });
            let Versioned {
                format_version: version,
            } = outline?;
            if version > FORMAT_VERSION {
                return Err(ModelError::Newer {
                    version,
                    newest: FORMAT_VERSION,
                });
            }
            Ok(serde_json::from_slice(&bytes)?)
        };
        read().map_err(|source| Error::Model { path: file, source })
    }

    /// Labels rows that it was not fitted to. One far outside its likeliest blob is something new, and fits none.
    pub fn label(&self, table: &DataFrame) -> Result<Vec<Label>> {
        let absent = self.features.iter().filter(|name| !table::has(table, name));
        let absent: Vec<String> = absent.cloned().collect();
        if !absent.is_empty() {
            return Err(Error::LacksFeatures(absent));
        }
        let mut labels = fit::label(&self.groups, table);
        labels
            .iter_mut()
            .filter(|label| label.is_outlying)
            .for_each(|label| label.blob = None);
        Ok(labels)
    }
}
