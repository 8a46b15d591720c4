//! The steps, in order.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::Array2;
use rand::SeedableRng;
use rayon::prelude::*;

use crate::{
    Cause, Correlation, Edge, Error, Feature, Grid, Link, Metric, Random, Reason, Series,
    Stability, Variant,
    clean::{Cleaned, clean},
    correlate,
    dagma::{self, Method},
    links, rank,
    scorer::Scorer,
    select::select,
    stability,
    terms::Terms,
};

#[derive(Clone, Debug)]
pub struct Options {
    /// How many steps back a cause may lie. With none, the rows need not be in order.
    pub lags: usize,
    pub method: Method,
    /// How many the trees select for each metric.
    pub features: usize,
    pub least_strength: f64,
    pub resamples: usize,
    pub most_metrics: usize,
    pub target: Option<String>,
    /// Metrics that are known to be effects, in stages. Each may be driven only by
    /// those of an earlier stage, and by the metrics that are in none.
    pub outcomes: Vec<Vec<String>>,
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lags: 5,
            method: Method::Linear,
            features: 10,
            least_strength: 0.1,
            resamples: 10,
            most_metrics: 150,
            target: None,
            outcomes: Vec::new(),
            seed: 0,
        }
    }
}

/// What is about to be done.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Correlate {
        metrics: usize,
        rows: usize,
    },
    Select,
    Fit,
    /// Counted from one.
    Resample(usize),
}

/// Metrics are named by their position in `metrics`.
#[derive(Clone, Debug)]
pub struct Map {
    pub metrics: Vec<Metric>,
    pub left_out: Vec<(String, Reason)>,
    /// The time of each of a metric's values.
    pub times: Vec<i64>,
    /// The positions among those that were explained.
    pub rows: Vec<usize>,
    pub correlations: Vec<Correlation>,
    /// For each metric.
    pub features: Vec<Vec<Feature>>,
    /// The strongest first.
    pub edges: Vec<Edge>,
    pub stability: Option<Stability>,
    pub target: Option<usize>,
    /// The target's, the likeliest first.
    pub causes: Vec<Cause>,
}

pub fn discover(
    series: Vec<Series>,
    grid: Grid,
    options: &Options,
    progress: impl Fn(Step) + Sync,
) -> Result<Map, Error> {
    let cleaned = clean(series, grid, options)?;
    let (metrics, rows) = (cleaned.metrics.len(), cleaned.rows.len());
    progress(Step::Correlate { metrics, rows });
    let by_lag = correlate::spearman(&cleaned, options.lags);
    let correlations = correlate::pairs(&cleaned, &by_lag);
    progress(Step::Select);
    let features = select(&cleaned, &by_lag, options.features)?;

    progress(Step::Fit);
    let (links, resamples) = graphs(&cleaned, &features, options, progress);
    let mut edges: Vec<Edge> = links
        .into_iter()
        .map(|link| stability::of_edge(link, &resamples))
        .collect();
    edges.sort_by(|one, other| {
        other
            .link
            .strength
            .abs()
            .total_cmp(&one.link.strength.abs())
    });

    let target = cleaned.position(options.target.as_deref());
    let links: Vec<Link> = edges.iter().map(|edge| edge.link.clone()).collect();
    Ok(Map {
        causes: target
            .map(|target| rank::causes(target, metrics, &links, &resamples))
            .unwrap_or_default(),
        stability: stability::overall(&resamples),
        times: cleaned.slots.iter().map(|&slot| grid.time(slot)).collect(),
        metrics: cleaned.metrics,
        left_out: cleaned.left_out,
        rows: cleaned.rows,
        correlations,
        features,
        edges,
        target,
    })
}

/// That of all the rows, and each resample's.
fn graphs(
    cleaned: &Cleaned,
    features: &[Vec<Feature>],
    options: &Options,
    progress: impl Fn(Step) + Sync,
) -> (Vec<Link>, Vec<Vec<Link>>) {
    let count = cleaned.metrics.len();
    let uses = |effect: usize, cause: usize| {
        features[effect]
            .iter()
            .any(|feature| (feature.metric, feature.variant) == (cause, Variant::PRESENT))
    };
    let neighbours = Array2::from_shape_fn((count, count), |(one, other)| {
        cleaned.metrics[one].may_drive(&cleaned.metrics[other])
            && (uses(one, other) || uses(other, one))
    });
    let dagma = |rows: &[usize]| {
        let surprise = |(row, metric): (usize, usize)| {
            cleaned.metrics[metric].surprises[cleaned.rows[rows[row]]]
        };
        dagma::fit(
            Array2::from_shape_fn((rows.len(), count), surprise).view(),
            &neighbours,
            options.method,
            options.seed,
        )
    };
    let all: Vec<usize> = (0..cleaned.rows.len()).collect();
    let weights = dagma(&all);
    let terms = Terms::new(cleaned, options.lags, features, &neighbours, &weights);
    let graph = |rows: &[usize], weights: &Array2<f32>| {
        links::find(
            &Scorer::new(&cleaned.metrics, &terms, rows, options.least_strength),
            weights,
        )
    };
    let started = AtomicUsize::new(1);
    let resample = |rows: &Vec<usize>| {
        progress(Step::Resample(started.fetch_add(1, Ordering::Relaxed)));
        graph(rows, &dagma(rows))
    };
    let halves = stability::halves(
        all.len(),
        options.resamples,
        &mut Random::seed_from_u64(options.seed),
    );
    rayon::join(
        || graph(&all, &weights),
        || halves.par_iter().map(resample).collect(),
    )
}
