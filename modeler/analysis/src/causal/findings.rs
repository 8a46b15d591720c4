//! A map in names and words: what `--json` prints, and what the files and the report are made of.

use narrows_causal::{Evidence, Map, Metric, Variant};
use serde::Serialize;

use super::{metric_group::MetricGroup, source::Clock};

pub const ASSUMPTIONS: &str = "A map assumes no cycles within one step, and no hidden causes: \
    two metrics that something unmeasured drives may be joined by an edge.";

#[derive(Serialize)]
pub struct Findings<'a> {
    pub metrics: Vec<&'a str>,
    pub rows: usize,
    /// `None` if the rows have no times.
    pub step_seconds: Option<f64>,
    /// The share of one resample's edges that another has, in the same direction.
    pub stability: Option<f64>,
    /// In either direction.
    pub skeleton_stability: Option<f64>,
    pub target: Option<&'a str>,
    pub causes: Vec<Cause<'a>>,
    pub edges: Vec<Edge<'a>>,
    pub left_out: Vec<LeftOut<'a>>,
    assumptions: &'static str,
}

#[derive(Serialize)]
pub struct Edge<'a> {
    pub cause: &'a str,
    pub effect: &'a str,
    pub direction: &'static str,
    pub evidence: Option<&'static str>,
    pub lag: usize,
    pub transform: String,
    pub effect_transform: String,
    pub strength: f64,
    pub shape: &'static str,
    pub stability: Option<f64>,
    pub agreement: Option<f64>,
}

#[derive(Serialize)]
pub struct Cause<'a> {
    pub rank: usize,
    pub metric: &'a str,
    pub group: &'static str,
    pub score: f64,
    /// -1 if the target falls as it rises, and otherwise 1.
    pub sign: i8,
    pub through: Vec<&'a str>,
    pub direction: &'static str,
    /// Otherwise only resamples have its path.
    pub on_map: bool,
}

#[derive(Serialize)]
pub struct LeftOut<'a> {
    pub metric: &'a str,
    pub reason: String,
}

impl<'a> Findings<'a> {
    pub fn of(map: &'a Map, step_us: i64, clock: Clock) -> Self {
        let name = |metric: usize| map.metrics[metric].name.as_str();
        let edge = |edge: &narrows_causal::Edge| {
            let link = &edge.link;
            Edge {
                cause: name(link.cause),
                effect: name(link.effect),
                direction: direction(link.evidence.is_some()),
                evidence: link.evidence.map(evidence),
                lag: link.variant.lag(),
                transform: transform(&map.metrics[link.cause], link.variant),
                effect_transform: transform(&map.metrics[link.effect], Variant::PRESENT),
                strength: rounded(link.strength),
                shape: if link.is_curved { "curved" } else { "straight" },
                stability: edge.stability.map(rounded),
                agreement: edge.agreement.map(rounded),
            }
        };
        // An RPC's latency is made of its budget, which is no news. Paths still pass through it.
        let causes = map
            .causes
            .iter()
            .filter(|cause| map.metrics[cause.metric].stage.is_none());
        let cause = |(cause, rank): (&narrows_causal::Cause, usize)| Cause {
            rank,
            metric: name(cause.metric),
            group: MetricGroup::of(name(cause.metric)).name(),
            score: rounded(cause.score),
            sign: if cause.lowers { -1 } else { 1 },
            through: cause.through.iter().map(|&metric| name(metric)).collect(),
            direction: direction(cause.is_decided),
            on_map: cause.is_on_map,
        };
        let mut metrics: Vec<&str> = (0..map.metrics.len()).map(name).collect();
        metrics.sort_unstable();
        Self {
            metrics,
            rows: map.rows.len(),
            step_seconds: (clock != Clock::Rows).then_some(step_us as f64 / 1e6),
            stability: map.stability.map(|stability| rounded(stability.directed)),
            skeleton_stability: map.stability.map(|stability| rounded(stability.undirected)),
            target: map.target.map(name),
            causes: causes.zip(1..).map(cause).collect(),
            edges: map.edges.iter().map(edge).collect(),
            left_out: map
                .left_out
                .iter()
                .map(|(metric, reason)| LeftOut {
                    metric,
                    reason: reason.to_string(),
                })
                .collect(),
            assumptions: ASSUMPTIONS,
        }
    }

    /// The metrics that have an edge, by name.
    pub fn linked(&self) -> Vec<&'a str> {
        let has_edge = |&metric: &&str| {
            self.edges
                .iter()
                .any(|edge| metric == edge.cause || metric == edge.effect)
        };
        self.metrics.iter().copied().filter(has_edge).collect()
    }
}

impl Cause<'_> {
    pub fn is_decided(&self) -> bool {
        self.direction == direction(true)
    }
}

impl Edge<'_> {
    pub fn is_decided(&self) -> bool {
        self.evidence.is_some()
    }
}

fn direction(is_decided: bool) -> &'static str {
    if is_decided { "decided" } else { "undecided" }
}

fn evidence(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Outcome => "outcome",
        Evidence::Lag => "lag",
        Evidence::Graph => "graph",
        Evidence::Memory => "memory",
        Evidence::Shape => "shape",
    }
}

/// What was done to a metric, in order.
pub fn transform(metric: &Metric, variant: Variant) -> String {
    let steps = [
        (metric.is_counter, "rate"),
        (metric.is_compressed, "asinh"),
        (matches!(variant, Variant::Difference(_)), "difference"),
        (variant == Variant::Smoothed, "smoothed"),
    ];
    let done: Vec<&str> = steps
        .into_iter()
        .filter_map(|(is_done, step)| is_done.then_some(step))
        .collect();
    if done.is_empty() {
        "none".to_owned()
    } else {
        done.join(" ")
    }
}

/// Further digits would depend on the order of sums.
pub fn rounded(share: f64) -> f64 {
    (share * 1e3).round() / 1e3
}
