//! A merging t-digest (Dunning and Ertl, "Computing extremely accurate quantiles
//! using t-digests") whose values carry weights, as sampled RPCs do.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A centroid at quantile q holds at most this × q^½ × (1 − q)^¾ of the weight.
/// That is the paper's scale function k₁ made finer in the upper tail, where
/// latency curves most. It leaves about 350 centroids.
const WIDTH: f64 = 0.02;

/// The share that the centroid at p99 may hold.
const WIDTH_AT_P99: f64 = 0.000_6;

/// Values are appended until there are this many centroids, then merged.
const MAX_CENTROIDS: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Centroid {
    mean: f32,
    weight: f32,
}

/// Whether a centroid at this quantile may hold this share of the weight.
fn fits(share: f64, quantile: f64) -> bool {
    share.powi(4) <= WIDTH.powi(4) * quantile.powi(2) * (1.0 - quantile).powi(3)
}

/// A distribution in bounded space. Its weight, sum and extremes are exact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TDigest {
    centroids: Vec<Centroid>,
    weight: f64,
    sum: f64,
    min: f64,
    max: f64,
    #[serde(skip)]
    has_unmerged: bool,
}

impl TDigest {
    /// Passes over a value that is not finite, or has no weight.
    #[inline]
    pub fn add(&mut self, value: f64, weight: f64) {
        let centroid = Centroid {
            mean: value as f32,
            weight: weight as f32,
        };
        if centroid.mean.is_finite() && centroid.weight.is_normal() && weight > 0.0 {
            self.count(weight, value * weight, value, value);
            self.push(centroid);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if other.is_empty() {
            return;
        }
        self.count(other.weight, other.sum, other.min, other.max);
        for &centroid in &other.centroids {
            self.push(centroid);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.centroids.is_empty()
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// Of each value times its weight.
    pub fn sum(&self) -> f64 {
        self.sum
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.sum / self.weight)
    }

    /// The value below which `share` of the weight lies. To ask for several,
    /// [`compress`](Self::compress) first.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut digest = Cow::Borrowed(self);
        if self.has_unmerged {
            digest.to_mut().compress();
        }
        (!self.is_empty()).then(|| digest.interpolate(share.clamp(0.0, 1.0) * self.weight))
    }

    /// Merges neighbours as far as the scale function allows.
    pub fn compress(&mut self) {
        if !std::mem::take(&mut self.has_unmerged) {
            return;
        }
        let centroids = &mut self.centroids;
        centroids.sort_unstable_by(|one, other| one.mean.total_cmp(&other.mean));
        let total: f64 = centroids.iter().map(|each| f64::from(each.weight)).sum();
        let scale = 1.0 / total;
        let (mut kept, mut below) = (0, 0.0);
        let (mut sum, mut weight) = (0.0, 0.0);
        let finished = |sum: f64, weight: f64| Centroid {
            mean: (sum / weight) as f32,
            weight: weight as f32,
        };
        for index in 0..centroids.len() {
            let next = centroids[index];
            let joint = weight + f64::from(next.weight);
            if weight > 0.0 && !fits(joint * scale, (below + joint / 2.0) * scale) {
                centroids[kept] = finished(sum, weight);
                kept += 1;
                below += weight;
                (sum, weight) = (0.0, 0.0);
            }
            sum += f64::from(next.mean) * f64::from(next.weight);
            weight += f64::from(next.weight);
        }
        centroids[kept] = finished(sum, weight);
        centroids.truncate(kept + 1);
    }

    /// Whether a digest that was read from a file could have been written.
    pub(super) fn is_sound(&self) -> bool {
        let is_sound = |each: &Centroid| each.mean.is_finite() && each.weight > 0.0;
        self.centroids.len() <= MAX_CENTROIDS
            && self.centroids.iter().all(is_sound)
            && self.min <= self.max
    }

    #[inline]
    fn count(&mut self, weight: f64, sum: f64, min: f64, max: f64) {
        if self.is_empty() {
            (self.min, self.max) = (min, max);
        }
        self.weight += weight;
        self.sum += sum;
        self.min = self.min.min(min);
        self.max = self.max.max(max);
    }

    #[inline]
    fn push(&mut self, centroid: Centroid) {
        // Many metrics are the same from one RPC to the next, and a run needs no sorting.
        // The cap keeps a run as narrow as the centroid at p99.
        if let Some(last) = self.centroids.last_mut()
            && last.mean == centroid.mean
            && f64::from(last.weight + centroid.weight) <= self.weight * WIDTH_AT_P99
            && last.weight < centroid.weight * 1_024.0
        {
            last.weight += centroid.weight;
            return;
        }
        if self.centroids.len() >= MAX_CENTROIDS {
            self.has_unmerged = true;
            self.compress();
        }
        self.centroids.push(centroid);
        self.has_unmerged = true;
    }

    /// Each centroid stands at the middle of its weight, with straight lines between.
    fn interpolate(&self, rank: f64) -> f64 {
        let middles = self.centroids.iter().scan(0.0, |below, centroid| {
            let weight = f64::from(centroid.weight);
            *below += weight;
            Some((*below - weight / 2.0, f64::from(centroid.mean)))
        });
        let (mut last_rank, mut last_value) = (0.0, self.min);
        for (next_rank, next_value) in middles.chain([(self.weight, self.max)]) {
            if rank <= next_rank {
                let along = (rank - last_rank) / (next_rank - last_rank);
                return (last_value + along * (next_value - last_value)).clamp(self.min, self.max);
            }
            (last_rank, last_value) = (next_rank, next_value);
        }
        self.max
    }
}
