//! Digests as rows of a table: means under the metrics' own names, and percentiles beside them.

use narrows_telemetry::{
    digest::{self, Digest, Layout, TDigest},
    schema::{self, ColumnSpec},
};
use polars_core::prelude::DataFrame;

use crate::{
    rows::LATENCY,
    table::{self, Cells},
};

/// Every metric has these, and they are the candidate features (thesis, DataFrame 6.4).
pub const FEATURE_PERCENTILES: [u8; 3] = [25, 75, 95];

/// The latency and the duration have all of these, so that the percentiles of many digests together can be told.
const DURATION_PERCENTILES: [u8; 30] = [
    0, 1, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 65, 70, 75, 80, 85, 90, 91, 92, 93, 94,
    95, 96, 97, 98, 99, 100,
];

const DURATION: &str = "duration_us";

/// Each percent of a digest's RPCs is stood for by this many values.
const STEPS_PER_PERCENT: u32 = 2;

pub fn tabulate(layout: &Layout, digests: &[Digest]) -> DataFrame {
    let mut table = table::from_block(digest::tabulate(layout, digests, &FEATURE_PERCENTILES));
    for name in [DURATION, LATENCY] {
        let Some(metric) = layout.metric_or_stand_in(name) else {
            continue;
        };
        let values = || digests.iter().map(|digest| &digest.metrics[metric]);
        table::set(&mut table, table::floats(name, values().map(TDigest::mean)));
        for percentile in DURATION_PERCENTILES {
            let quantiles = values().map(|values| values.quantile(f64::from(percentile) / 100.0));
            let column = table::floats(&digest::percentile_column(name, percentile), quantiles);
            table::set(&mut table, column);
        }
    }
    table
}

pub fn are_in(table: &DataFrame) -> bool {
    table::has(table, "rows") && table::has(table, &digest::percentile_column(DURATION, 25))
}

/// The metric and the percentile that a column such as `duration_us_p95` holds.
pub fn percentile_of(column: &str) -> Option<(&'static ColumnSpec, u8)> {
    let (metric, percentile) = column.rsplit_once("_p")?;
    let percentile = percentile.parse().ok()?;
    Some((schema::column(metric)?, percentile))
}

/// The latencies of the RPCs behind each digest.
pub struct Durations<'a>([Cells<'a>; DURATION_PERCENTILES.len()]);

impl<'a> Durations<'a> {
    pub fn of(table: &'a DataFrame) -> Option<Self> {
        // A table that an earlier release wrote has only the durations.
        [LATENCY, DURATION].into_iter().find_map(|metric| {
            let cells = DURATION_PERCENTILES
                .map(|percentile| Cells::of(table, &digest::percentile_column(metric, percentile)));
            cells
                .iter()
                .all(|cells| cells.is_present())
                .then_some(Self(cells))
        })
    }

    /// Values and the share of the RPCs that each stands for, spread evenly in the logarithm between percentiles.
    pub fn values(&self, row: usize) -> impl Iterator<Item = (f64, f64)> {
        let stretch = move |index: usize| {
            let [low, high] =
                [index - 1, index].map(|index| self.0[index].number(row).map(f64::ln_1p));
            let (low, high) = low.zip(high)?;
            let steps = STEPS_PER_PERCENT
                * u32::from(DURATION_PERCENTILES[index] - DURATION_PERCENTILES[index - 1]);
            // Each value is the top of its step, so a percentile that is stored comes back as it is.
            let value =
                move |step: u32| (low + (high - low) * f64::from(step) / f64::from(steps)).exp_m1();
            Some((1..=steps).map(move |step| (value(step), 0.01 / f64::from(STEPS_PER_PERCENT))))
        };
        (1..self.0.len()).filter_map(stretch).flatten()
    }
}
