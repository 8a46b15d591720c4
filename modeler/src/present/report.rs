//! `report.html`: one file that opens offline, with no script in it.

use anyhow::Result;
use minijinja::{Environment, context, value::Serde};
use narrows_telemetry::budget::Constraint;
use serde::Serialize;

use super::{number, percent, quantity, summary};
use crate::{
    describe::{Blob, Contrast, Dataset, Totals, one_per_family},
    model::{Group, Model},
    rows,
};

const TEMPLATE: &str = include_str!("report.html");

const HISTOGRAM_BINS: usize = 48;
const HISTOGRAM_ROWS: usize = 20_000;
const METRICS_SHOWN: usize = 5;

#[derive(Serialize)]
struct Part {
    name: String,
    points: f64,
    percent: String,
}

#[derive(Serialize)]
struct Card<'a> {
    blob: &'a Blob,
    shares: String,
    latency: Option<String>,
    details: Vec<(&'static str, String)>,
    budget: Vec<Part>,
    /// Bar heights, from 0 to 1.
    histogram: Vec<f64>,
    /// A name, the blob's median, the others' median, and the distance.
    metrics: Vec<[String; 4]>,
}

/// `members` holds each blob's rows, at its id.
pub fn render(model: &Model, data: &Dataset<'_>, members: &[Vec<usize>]) -> Result<String> {
    let axis = Axis::of(data, members);
    let card = |blob| Card {
        blob,
        shares: summary::shares(model, blob.share, blob.time_share),
        latency: summary::latency(&blob.totals),
        details: summary::details(blob),
        budget: budget(&blob.totals),
        histogram: axis
            .as_ref()
            .map(|axis| axis.histogram(data, &members[blob.id as usize]))
            .unwrap_or_default(),
        metrics: metrics(blob),
    };
    let groups: Vec<_> = model.groups.iter().map(method).collect();
    let mut environment = Environment::new();
    // The name turns on HTML escaping, which keeps text from the data as text.
    environment.add_template("report.html", TEMPLATE)?;
    Ok(environment.get_template("report.html")?.render(context! {
        headline => summary::headline(model),
        joined => model.join.map(summary::joined),
        background => summary::background(model),
        warnings => Serde(&model.warnings),
        budget => Serde(budget(&model.totals)),
        cards => Serde(model.blobs.iter().map(card).collect::<Vec<_>>()),
        ticks => Serde(axis.map(|axis| axis.ticks())),
        groups => Serde(groups),
    })?)
}

fn budget(totals: &Totals) -> Vec<Part> {
    let part = |constraint: Constraint| {
        let share = *totals
            .time_by_constraint
            .get(constraint.name())
            .filter(|&&share| share >= 0.005)?;
        Some(Part {
            name: constraint.name().to_owned(),
            points: 100.0 * share,
            percent: percent(share),
        })
    };
    let mut parts: Vec<Part> = Constraint::ALL.into_iter().filter_map(part).collect();
    parts.sort_by(|one, other| other.points.total_cmp(&one.points));
    parts
}

fn metrics(blob: &Blob) -> Vec<[String; 4]> {
    let shown = blob
        .distinguishing
        .iter()
        .filter(|contrast| contrast.distance > 0.0);
    let cells = |contrast: &Contrast| {
        let show = |value: f64| quantity(&contrast.metric, value);
        [
            contrast.metric.clone(),
            show(contrast.median),
            contrast.median_elsewhere.map(show).unwrap_or_default(),
            number(contrast.distance),
        ]
    };
    one_per_family(shown)
        .take(METRICS_SHOWN)
        .map(cells)
        .collect()
}

fn method(group: &Group) -> serde_json::Value {
    let scores = group.candidates.iter().map(|candidate| {
        let gain = candidate.information_gain.map(number).unwrap_or_default();
        [
            candidate.components.to_string(),
            format!("{:.0}", candidate.bic),
            format!("{:.3}", candidate.entropy),
            gain,
        ]
    });
    serde_json::json!({
        "name": group.selector.to_string(),
        "rows": group.rows,
        "components": group.blobs.components.len(),
        "blobs": group.ids.len(),
        "elbow": group.elbow,
        "decisions": group.decisions,
        "scores": scores.collect::<Vec<_>>(),
    })
}

/// A logarithmic latency axis that every blob shares.
struct Axis<'a> {
    column: &'a str,
    low: f64,
    high: f64,
}

impl<'a> Axis<'a> {
    fn of(data: &'a Dataset<'_>, members: &[Vec<usize>]) -> Option<Self> {
        let column = data.columns.main_latency()?;
        let spreads = members
            .iter()
            .skip(1)
            .filter_map(|rows| data.values(column, &rows::thin(rows, HISTOGRAM_ROWS)));
        let ends = spreads
            .flat_map(|values| [values.quantile(0.005), values.quantile(0.995)])
            .filter(|&value| value > 0.0);
        let (low, high) = ends.fold((f64::INFINITY, 0.0_f64), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        (low < high).then(|| Self {
            column,
            low: low.ln(),
            high: high.ln(),
        })
    }

    fn histogram(&self, data: &Dataset<'_>, rows: &[usize]) -> Vec<f64> {
        let Some(values) = data.values(self.column, &rows::thin(rows, HISTOGRAM_ROWS)) else {
            return Vec::new();
        };
        let below = |bin: usize| match bin {
            0 => 0.0,
            HISTOGRAM_BINS => 1.0,
            _ => values.share_up_to(self.at(bin as f64 / HISTOGRAM_BINS as f64)),
        };
        let shares: Vec<f64> = (0..HISTOGRAM_BINS)
            .map(|bin| below(bin + 1) - below(bin))
            .collect();
        let tallest = shares.iter().copied().fold(0.0, f64::max);
        shares
            .into_iter()
            .map(|share| (1e3 * share / tallest).round() / 1e3)
            .collect()
    }

    fn at(&self, position: f64) -> f64 {
        (self.low + (self.high - self.low) * position).exp()
    }

    fn ticks(&self) -> [String; 3] {
        [0.0, 0.5, 1.0].map(|position| quantity(self.column, self.at(position)))
    }
}
