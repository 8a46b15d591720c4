//! A model with its rows, as every figure sees it.

use narrows_analysis::{
    Fitted, Model,
    dataset::Dataset,
    describe::{self, Blob},
    fit::{self, Transform},
};
use narrows_data::{columns::Kind, format::Unit, rows::Sorts, table::Cells};
use narrows_mixture::{distance::Empirical, thin};

use super::{answer, chart::Axis, paint::Paint};
use crate::text::summary;

/// A curve is drawn from at most this many of a blob's rows, but for that of the latency.
const CURVE_ROWS: usize = 20_000;

/// Values that span this factor get a logarithmic axis.
const WIDE_SPAN: f64 = 20.0;

/// The share of a blob's values, at each end, that a density need not show.
const TAIL: f64 = 0.005;

#[derive(Clone)]
pub struct Scene<'a> {
    pub model: &'a Model,
    pub data: &'a Dataset<'a>,
    /// The blobs in order, then the background if it has rows.
    pub parts: Vec<Part<'a>>,
    /// In a comparison, how many of the first rows are from before.
    pub earlier_rows: Option<usize>,
}

#[derive(Clone)]
pub struct Part<'a> {
    /// `None` for the background.
    pub blob: Option<&'a Blob>,
    pub name: String,
    pub paint: Paint,
    pub rows: Vec<usize>,
}

/// How one metric is placed on an axis, the same for every blob.
pub struct Scale<'a> {
    pub name: &'a str,
    pub cells: Cells<'a>,
    pub is_log: bool,
    /// All but the outermost values lie between these places, and on a logarithmic axis all but zero.
    pub low: f64,
    pub high: f64,
}

impl<'a> Scene<'a> {
    pub fn new(fitted: &'a Fitted<'a>) -> Self {
        let Fitted {
            model,
            data,
            labels,
        } = fitted;
        let mut members = fit::members(&model.groups, labels);
        let part = |(blob, paint): (&'a Blob, Paint)| Part {
            blob: Some(blob),
            name: answer::name(blob),
            paint,
            rows: std::mem::take(&mut members[blob.id as usize]),
        };
        let painted = model.blobs.iter().zip(Paint::of_blobs(&model.blobs));
        let mut parts: Vec<Part<'a>> = painted.map(part).collect();
        if !members[0].is_empty() {
            parts.push(Part {
                blob: None,
                name: "In no blob".to_owned(),
                paint: Paint::grey(),
                rows: members.swap_remove(0),
            });
        }
        Self {
            model,
            data,
            parts,
            earlier_rows: None,
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = (&'a Blob, &Part<'a>)> + Clone {
        self.parts
            .iter()
            .filter_map(|part| Some((part.blob?, part)))
    }

    /// What the rows are called.
    pub fn noun(&self) -> &'static str {
        summary::noun(self.model)
    }

    /// The latency is of the rows that the page's percentiles are of, if there are any.
    pub fn values(&self, metric: &str, rows: &[usize]) -> Option<Empirical> {
        if self.data.columns.main_latency() != Some(metric) {
            return self.data.values(metric, &thin(rows, CURVE_ROWS));
        }
        self.data.values(metric, &self.timed(rows))
    }

    /// Without set-up, streams and quick failures, unless there is nothing else.
    pub fn timed(&self, rows: &[usize]) -> Vec<usize> {
        let sorts = Sorts::of(self.data.table);
        let timed = Vec::from_iter(rows.iter().copied().filter(|&row| sorts.is_timed(row)));
        if timed.is_empty() {
            rows.to_vec()
        } else {
            timed
        }
    }

    /// The main latency, then each blob's most distinguishing feature in turn.
    /// No two are percentiles of one thing.
    pub fn leading_metrics(&self) -> Vec<(&'a str, Kind)> {
        let telling = |blob: &'a Blob| -> Vec<(&'a str, Kind)> {
            let contrasts = blob.distinguishing.iter();
            contrasts
                .filter(|contrast| self.model.features.contains(&contrast.metric))
                .map(|contrast| (contrast.metric.as_str(), contrast.kind))
                .collect()
        };
        let by_blob: Vec<_> = self.model.blobs.iter().map(telling).collect();
        let in_turn = (0..self.model.features.len())
            .flat_map(|rank| by_blob.iter().filter_map(move |own| own.get(rank).copied()));
        let columns = &self.data.columns;
        let latency = columns.main_latency().map(|name| (name, Kind::Latency));
        let mut families = foldhash::HashSet::default();
        let metrics = latency.into_iter().chain(in_turn);
        metrics
            .filter(|(name, _)| families.insert(describe::family(name)))
            .collect()
    }

    /// `None` for a metric that no blob has.
    pub fn scale(&self, name: &'a str) -> Option<Scale<'a>> {
        let spreads: Vec<Empirical> = self
            .blobs()
            .filter_map(|(_, part)| self.values(name, &part.rows))
            .collect();
        let lows = spreads.iter().map(|values| values.quantile(TAIL));
        let low = lows.reduce(f64::min)?;
        let high = spreads
            .iter()
            .map(|values| values.quantile(1.0 - TAIL))
            .fold(low, f64::max);
        let positive = spreads.iter().map(|values| {
            let zeros = values.share_up_to(0.0);
            values.quantile(zeros + TAIL * (1.0 - zeros))
        });
        let positive = positive.filter(|&value| value > 0.0).reduce(f64::min);
        let is_logged = self
            .model
            .groups
            .iter()
            .flat_map(|group| &group.features)
            .any(|feature| feature.name == name && feature.transform != Transform::Linear);
        let may_be_log = low >= 0.0 && Unit::of(name) != Some(Unit::Share);
        let log_from = positive
            .filter(|&least| may_be_log && high > least && (is_logged || high > WIDE_SPAN * least));
        Some(Scale {
            name,
            cells: Cells::of(self.data.table, name),
            is_log: log_from.is_some(),
            low: log_from.map_or(low, f64::ln),
            high: log_from.map_or(high, |_| high.ln()),
        })
    }
}

impl Scale<'_> {
    pub fn axis(&self) -> Axis {
        let axis = Axis::of(self.name);
        if self.is_log { axis.log() } else { axis }
    }

    /// Equal steps in place are equal steps along the axis.
    pub fn value_at(&self, place: f64) -> f64 {
        if self.is_log { place.exp() } else { place }
    }
}
