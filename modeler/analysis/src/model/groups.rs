//! Each group's mixture, as `model.json` stores it.

use narrows_mixture::{Blobs, Gaussian};
use ndarray::{Array1, Array2};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    error::Result,
    fit::{Candidate, Decision, Feature, Group, Selector},
};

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

impl SavedGroup {
    fn restore(self) -> Result<Group, &'static str> {
        const MISFIT: &str = "a component does not fit its group's features";
        let size = self.features.len();
        if (size == 0) != self.components.is_empty() {
            return Err("a group has features or components, but not both");
        }
        if self
            .measured
            .iter()
            .flatten()
            .any(|&feature| feature >= size)
        {
            return Err("a group lists a feature that it lacks");
        }
        let mut blobs = Blobs {
            components: Vec::new(),
            blob_of: Vec::new(),
        };
        for SavedComponent {
            blob,
            weight,
            mean,
            covariance,
        } in self.components
        {
            if mean.len() != size || weight <= 0.0 {
                return Err(MISFIT);
            }
            let covariance =
                Array2::from_shape_vec((size, size), covariance.concat()).map_err(|_| MISFIT)?;
            blobs.components.push(Gaussian {
                weight,
                mean: Array1::from(mean),
                covariance,
            });
            let index = |id: u32| {
                self.blobs
                    .iter()
                    .position(|&own| own == id)
                    .ok_or("a component's blob is not in its group")
            };
            blobs.blob_of.push(blob.map(index).transpose()?);
        }
        Ok(Group {
            selector: self.selector,
            rows: self.rows,
            features: self.features,
            measured: self.measured,
            decisions: self.metrics,
            blobs,
            ids: self.blobs,
            candidates: self.candidates,
            elbow: self.elbow,
            thesis_choice: self.thesis_choice,
        })
    }
}

pub fn serialize<S: Serializer>(groups: &[Group], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(groups.iter().map(SavedGroup::from))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Group>, D::Error> {
    let saved = Vec::<SavedGroup>::deserialize(deserializer)?;
    saved
        .into_iter()
        .map(|group| group.restore().map_err(de::Error::custom))
        .collect()
}
