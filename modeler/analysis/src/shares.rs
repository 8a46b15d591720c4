//! Each blob's share of rows that a saved model labels, overall and in each step of time.

use std::{collections::BTreeMap, num::NonZeroU64};

use narrows_data::{DataFrame, Rows, rows, table};

use crate::{
    error::{Error, Result},
    fit::Label,
    model::{self, Model},
};

/// Steps that a person would pick, in seconds.
const ROUND_STEPS: [i64; 12] = [1, 2, 5, 10, 30, 60, 300, 900, 3_600, 10_800, 21_600, 86_400];
const USUAL_STEPS: i64 = 12;

/// The weight in each blob, with the rows that fit none under `None`.
#[derive(Debug, Default)]
pub struct Weights(BTreeMap<Option<u32>, f64>);

impl Weights {
    pub fn share(&self, blob: Option<u32>) -> f64 {
        self.0.get(&blob).map_or(0.0, |weight| {
            weight / self.0.values().sum::<f64>().max(f64::MIN_POSITIVE)
        })
    }
}

#[derive(Debug, Default)]
pub struct Shares {
    pub rows: usize,
    pub unfit_rows: usize,
    pub whole: Weights,
    /// By each step's start.
    pub timeline: BTreeMap<i64, Weights>,
}

impl Shares {
    /// Refuses rows that the model cannot label, without labelling any.
    pub fn check(rows: &Rows, model: &Model) -> Result<()> {
        if rows.count == 0 {
            return Err(Error::NoRows);
        }
        model.label(&rows.columns())?;
        Ok(rows::weights(&rows.table).map(drop)?)
    }

    /// Hands every row to `take` with its `blob`, a batch at a time. By default there are about twelve steps.
    pub fn of(
        rows: &Rows,
        model: &Model,
        step_us: Option<NonZeroU64>,
        mut take: impl FnMut(&DataFrame) -> narrows_data::Result<()>,
    ) -> Result<Self> {
        let step_us = step_us.map_or_else(
            || round_step(rows.span),
            |step| step.get().try_into().unwrap_or(i64::MAX),
        );
        let mut shares = Self::default();
        let label = |table: DataFrame| Ok((model.label(&table)?, table));
        rows.for_each(
            "labelling every row",
            label,
            |(labels, table)| -> Result<()> {
                shares.add(&table, &labels, step_us)?;
                Ok(take(&model::with_labels(table, &labels))?)
            },
        )?;
        Ok(shares)
    }

    fn add(&mut self, table: &DataFrame, labels: &[Label], step_us: i64) -> Result<()> {
        let times = table::time_column(table);
        self.rows += labels.len();
        for (row, (label, weight)) in labels.iter().zip(rows::weights(table)?).enumerate() {
            *self.whole.0.entry(label.blob).or_default() += weight;
            self.unfit_rows += usize::from(label.blob.is_none());
            if let Some(time) = times.and_then(|times| times.int(row)) {
                let weights = self
                    .timeline
                    .entry(time - time.rem_euclid(step_us))
                    .or_default();
                *weights.0.entry(label.blob).or_default() += weight;
            }
        }
        Ok(())
    }

    /// A row for each step and blob.
    pub fn to_table(&self) -> DataFrame {
        let cells = || {
            self.timeline.iter().flat_map(|(&start, weights)| {
                weights
                    .0
                    .keys()
                    .map(move |&blob| (start, blob, weights.share(blob)))
            })
        };
        let columns = [
            table::times("start", cells().map(|(start, ..)| Some(start))),
            table::ints("blob", cells().map(|(_, blob, _)| blob.map(i64::from))),
            table::floats("share", cells().map(|(.., share)| Some(share))),
        ];
        table::from_columns(cells().count(), columns)
    }
}

fn round_step(span: Option<(i64, i64)>) -> i64 {
    let (first, last) = span.unwrap_or_default();
    let steps = ROUND_STEPS.map(|seconds| seconds * 1_000_000);
    let fitting = steps
        .into_iter()
        .find(|step| last.saturating_sub(first) / step < USUAL_STEPS);
    fitting.unwrap_or(steps[steps.len() - 1])
}
