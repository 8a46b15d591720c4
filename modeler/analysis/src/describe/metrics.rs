//! The metrics that set a blob apart, by 1-Wasserstein distance (thesis, 4.2.1 and 6.3.1.1).

use narrows_data::{columns::Kind, digests, table::Cells};
use narrows_mixture::{Gaussian, distance::Empirical, thin};
use narrows_telemetry::schema;
use ndarray::{Array1, Array2, Axis};
use serde::{Deserialize, Serialize};

use crate::{
    dataset::Dataset,
    fit::{self, Transform},
};

/// Distributions are compared on at most this many rows a side.
const COMPARED_ROWS: usize = 4_000;

/// A metric is compared only where this share of the blob has it.
const COVERAGE: f64 = 0.5;

/// How many metrics a blob's moments cover, in a table that is not records.
const MAX_MOMENTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contrast {
    pub metric: String,
    pub kind: Kind,
    /// In standard deviations of the whole table, after the metric's transform.
    pub distance: f64,
    pub median: f64,
    pub median_elsewhere: Option<f64>,
}

/// The mean and covariance of a blob over the inverse hyperbolic sine of its
/// metrics: a logarithm that needs no parameter, so it is the same in every model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    pub metrics: Vec<String>,
    pub mean: Vec<f64>,
    pub covariance: Vec<Vec<f64>>,
}

pub struct Metric<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub cells: Cells<'a>,
    pub transform: Transform,
    /// The standard deviation of its transformed values.
    pub spread: f64,
}

/// The metrics that vary, each with one transform for the whole table.
pub struct Metrics<'a> {
    data: &'a Dataset<'a>,
    pub list: Vec<Metric<'a>>,
}

impl<'a> Metrics<'a> {
    pub fn new(data: &'a Dataset<'a>, rows: &[usize]) -> Self {
        let rows = thin(rows, COMPARED_ROWS);
        let knee = data
            .columns
            .are_records
            .then(|| fit::knee(data.table, &rows));
        let measure = |(name, kind): &'a (String, Kind)| {
            let is_share = name.ends_with("_share");
            let transform = Transform::choose(
                *kind,
                &data.values(name, &rows)?,
                knee.filter(|_| !is_share),
            );
            let cells = Cells::of(data.table, name);
            let values: Array1<f64> = rows
                .iter()
                .filter_map(|&row| Some(transform.apply(cells.number(row)?)))
                .collect();
            let spread = values.std(0.0);
            (spread > 0.0 && spread.is_finite()).then_some(Metric {
                name,
                kind: *kind,
                cells,
                transform,
                spread,
            })
        };
        Self {
            data,
            list: data.columns.metrics.iter().filter_map(measure).collect(),
        }
    }

    /// Largest distance first.
    pub fn contrast(&self, rows: &[usize], others: &[usize]) -> Vec<Contrast> {
        let (rows, others) = (thin(rows, COMPARED_ROWS), thin(others, COMPARED_ROWS));
        let contrast = |metric: &Metric<'_>| {
            let transformed = |rows: &[usize]| {
                let weighted = |&row: &usize| {
                    Some((
                        metric.transform.apply(metric.cells.number(row)?),
                        self.data.weights[row],
                    ))
                };
                Empirical::new(rows.iter().filter_map(weighted))
            };
            let median = |rows: &[usize]| Some(self.data.values(metric.name, rows)?.quantile(0.5));
            is_covered(metric.cells, &rows).then_some(())?;
            let apart = transformed(&rows)
                .zip(transformed(&others))
                .map_or(0.0, |(own, other)| own.wasserstein(&other));
            Some(Contrast {
                metric: metric.name.to_owned(),
                kind: metric.kind,
                distance: apart / metric.spread,
                median: median(&rows)?,
                median_elsewhere: median(&others),
            })
        };
        let mut contrasts: Vec<Contrast> = self.list.iter().filter_map(contrast).collect();
        contrasts.sort_by(|one, other| other.distance.total_cmp(&one.distance));
        contrasts
    }

    pub fn moments(&self, rows: &[usize]) -> Moments {
        let rows = thin(rows, COMPARED_ROWS);
        let names: Vec<&str> = match self.data.columns.are_records {
            true => {
                let compared = schema::columns()
                    .iter()
                    .filter(|spec| spec.about.is_compared && spec.is_main());
                compared.map(|spec| spec.name.as_str()).collect()
            }
            false => self
                .list
                .iter()
                .filter(|metric| metric.kind.may_be_feature())
                .map(|metric| metric.name)
                .take(MAX_MOMENTS)
                .collect(),
        };
        let cells = names
            .into_iter()
            .map(|name| (name, Cells::of(self.data.table, name)));
        let (names, cells): (Vec<&str>, Vec<Cells<'_>>) =
            cells.filter(|&(_, cells)| is_covered(cells, &rows)).unzip();
        let gaussian = gaussian(&rows, &self.data.weights, cells.len(), |row, metric| {
            Some(cells[metric].number(row)?.asinh())
        });
        Moments {
            metrics: names.into_iter().map(str::to_owned).collect(),
            mean: gaussian.mean.to_vec(),
            covariance: gaussian
                .covariance
                .outer_iter()
                .map(|row| row.to_vec())
                .collect(),
        }
    }
}

fn is_covered(cells: Cells<'_>, rows: &[usize]) -> bool {
    rows.iter()
        .filter(|&&row| cells.number(row).is_some())
        .count() as f64
        >= COVERAGE * rows.len() as f64
}

/// The moments of some rows, with each missing value taken as its metric's mean.
pub fn gaussian(
    rows: &[usize],
    weights: &[f64],
    metrics: usize,
    value: impl Fn(usize, usize) -> Option<f64>,
) -> Gaussian {
    let mean = |metric: usize| {
        rows.iter()
            .filter_map(|&row| value(row, metric))
            .collect::<Array1<f64>>()
            .mean()
            .unwrap_or_default()
    };
    let means: Vec<f64> = (0..metrics).map(mean).collect();
    let values = Array2::from_shape_fn((rows.len(), metrics), |(index, metric)| {
        value(rows[index], metric).unwrap_or(means[metric])
    });
    let weights: Array1<f64> = rows
        .iter()
        .map(|&row| weights[row].max(f64::MIN_POSITIVE.sqrt()))
        .collect();
    Gaussian::of_rows(values.view(), weights.view(), &[])
}

/// The name that a metric shares with its other percentiles.
pub fn family(metric: &str) -> String {
    if let Some(spec) = schema::column(metric).or_else(|| Some(digests::percentile_of(metric)?.0)) {
        return spec.family.clone();
    }
    let is_percentile = |word: &str| {
        word.strip_prefix('p')
            .is_some_and(|digits| digits.parse::<u32>().is_ok())
    };
    let words: Vec<&str> = metric
        .split('_')
        .map(|word| if is_percentile(word) { "*" } else { word })
        .collect();
    words.join("_")
}

/// The mean distance of each family of metrics, largest first.
pub fn by_family(contrasts: &[Contrast]) -> Vec<(String, f64)> {
    let mut families = std::collections::BTreeMap::<String, Vec<f64>>::new();
    for contrast in contrasts {
        families
            .entry(family(&contrast.metric))
            .or_default()
            .push(contrast.distance);
    }
    let mean = |(family, distances): (String, Vec<f64>)| {
        (
            family,
            distances.iter().sum::<f64>() / distances.len() as f64,
        )
    };
    let mut means: Vec<(String, f64)> = families.into_iter().map(mean).collect();
    means.sort_by(|one, other| other.1.total_cmp(&one.1));
    means
}

/// Passes over the metrics whose family has come before.
pub fn one_per_family<'a>(
    contrasts: impl Iterator<Item = &'a Contrast>,
) -> impl Iterator<Item = &'a Contrast> {
    let mut seen = foldhash::HashSet::default();
    contrasts.filter(move |contrast| seen.insert(family(&contrast.metric)))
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
