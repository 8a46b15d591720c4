//! The blobs of many models in one tree, by 2-Wasserstein distance and average linkage (thesis, 7.4.2).

use narrows_mixture::{Gaussian, distance::wasserstein_2};
use ndarray::{Array1, Array2};
use serde::Serialize;

use crate::{
    describe::{self, Blob},
    error::{Error, Result},
    model::Model,
};

/// The tree takes time cubic in this.
const MAX_BLOBS: usize = 2_000;

#[derive(Serialize)]
pub struct Fleet {
    /// The metrics that every blob has, in which distances are taken.
    pub metrics: Vec<String>,
    pub tree: Node,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Node {
    Leaf {
        model: String,
        blob: u32,
        constraint: String,
        share: f64,
        latency: Option<String>,
    },
    Branch {
        distance: f64,
        children: Box<[Node; 2]>,
    },
}

pub fn arrange(models: &[(String, Model)]) -> Result<Fleet> {
    let blobs: Vec<(&String, &Blob)> = models
        .iter()
        .flat_map(|(name, model)| model.blobs.iter().map(move |blob| (name, blob)))
        .collect();
    if blobs.len() > MAX_BLOBS {
        return Err(Error::LargeFleet {
            blobs: blobs.len(),
            limit: MAX_BLOBS,
        });
    }
    let mut metrics = blobs
        .first()
        .ok_or(Error::NoBlobs)?
        .1
        .moments
        .metrics
        .clone();
    metrics.retain(|metric| {
        blobs
            .iter()
            .all(|(_, blob)| blob.moments.metrics.contains(metric))
    });
    if metrics.is_empty() {
        return Err(Error::NothingInCommon);
    }

    let gaussians = blobs.iter().map(|(name, blob)| {
        gaussian(blob, &metrics).ok_or_else(|| Error::DamagedModel((*name).clone()))
    });
    let gaussians = describe::standardised(gaussians.collect::<Result<_>>()?);
    let mut distances = Array2::zeros((blobs.len(), blobs.len()));
    for (one, other) in pairs(blobs.len()) {
        distances[(one, other)] = wasserstein_2(&gaussians[one], &gaussians[other]);
        distances[(other, one)] = distances[(one, other)];
    }
    let leaf = |&(name, blob): &(&String, &Blob)| Node::Leaf {
        model: name.clone(),
        blob: blob.id,
        constraint: blob.constraint.clone(),
        share: blob.share,
        latency: blob.totals.latency_in_words(),
    };
    Ok(Fleet {
        metrics,
        tree: link(blobs.iter().map(leaf).collect(), distances).ok_or(Error::NoBlobs)?,
    })
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|other| (0..other).map(move |one| (one, other)))
}

fn gaussian(blob: &Blob, metrics: &[String]) -> Option<Gaussian> {
    let moments = &blob.moments;
    let size = Some(moments.metrics.len()).filter(|&size| size == moments.mean.len())?;
    let covariance = Array2::from_shape_vec((size, size), moments.covariance.concat()).ok()?;
    let wanted: Vec<usize> = metrics
        .iter()
        .filter_map(|metric| moments.metrics.iter().position(|own| own == metric))
        .collect();
    Some(
        Gaussian {
            weight: 1.0,
            mean: Array1::from(moments.mean.clone()),
            covariance,
        }
        .marginal(&wanted),
    )
}

/// Joins the two nearest clusters until one is left.
fn link(leaves: Vec<Node>, mut distances: Array2<f64>) -> Option<Node> {
    let mut clusters: Vec<Option<(Node, f64)>> =
        leaves.into_iter().map(|leaf| Some((leaf, 1.0))).collect();
    loop {
        let live = pairs(clusters.len())
            .filter(|&(one, other)| clusters[one].is_some() && clusters[other].is_some());
        let Some((one, other)) =
            live.min_by(|&first, &second| distances[first].total_cmp(&distances[second]))
        else {
            return clusters.into_iter().flatten().next().map(|(node, _)| node);
        };
        let ((left, left_size), (right, right_size)) =
            clusters[one].take().zip(clusters[other].take())?;
        let node = Node::Branch {
            distance: distances[(one, other)],
            children: Box::new([left, right]),
        };
        let averaged = (&distances.row(one) * left_size + &distances.row(other) * right_size)
            / (left_size + right_size);
        distances.row_mut(one).assign(&averaged);
        distances.column_mut(one).assign(&averaged);
        clusters[one] = Some((node, left_size + right_size));
    }
}
