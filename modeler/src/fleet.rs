//! The blobs of many models in one tree, by 2-Wasserstein distance and average linkage (thesis, 7.4.2).

use anyhow::{Context, Result, ensure};
use narrows_mixture::{Gaussian, distance::wasserstein_2};
use ndarray::{Array1, Array2, Axis};
use serde::Serialize;

use crate::{describe::Blob, model::Model};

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
    ensure!(
        blobs.len() <= MAX_BLOBS,
        "the models have {} blobs, and the limit is {MAX_BLOBS}",
        blobs.len()
    );
    let mut metrics = blobs
        .first()
        .context("the models have no blobs")?
        .1
        .moments
        .metrics
        .clone();
    metrics.retain(|metric| {
        blobs
            .iter()
            .all(|(_, blob)| blob.moments.metrics.contains(metric))
    });
    ensure!(!metrics.is_empty(), "the models have no metric in common");

    let gaussians = blobs.iter().map(|(name, blob)| {
        gaussian(blob, &metrics).with_context(|| format!("the model {name} is damaged"))
    });
    let gaussians = standardised(gaussians.collect::<Result<_>>()?);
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
        latency: crate::present::summary::latency(&blob.totals),
    };
    Ok(Fleet {
        metrics,
        tree: link(blobs.iter().map(leaf).collect(), distances)
            .context("the models have no blobs")?,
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

/// Scales each metric to unit spread over all the Gaussians, so that none counts more for its unit.
pub fn standardised(mut gaussians: Vec<Gaussian>) -> Vec<Gaussian> {
    let Some(all) = Gaussian::pooled(gaussians.iter()) else {
        return gaussians;
    };
    let scales = all.covariance.diag().mapv(|variance| {
        if variance > 0.0 {
            variance.sqrt().recip()
        } else {
            0.0
        }
    });
    for gaussian in &mut gaussians {
        gaussian.mean = (&gaussian.mean - &all.mean) * &scales;
        gaussian.covariance = &gaussian.covariance * &scales * scales.view().insert_axis(Axis(1));
    }
    gaussians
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
