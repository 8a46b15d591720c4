//! What changed between two sets of rows, overall and blob by blob.

mod changes;
mod judge;
mod matching;
mod resample;
mod tail;

use narrows_data::{
    DataFrame, Rows,
    input::{HostRecords, Input},
    table,
};

pub use self::{
    changes::{BlobChange, Change, Comparison, Side},
    resample::Interval,
    tail::Attribution,
};
use crate::{
    dataset::Dataset,
    error::{Error, Result},
    fit::{self, Group, Label},
    model::{Fitted, Model},
    options::FitOptions,
};

/// Two sets of rows as one table, the earlier first.
pub struct Sides {
    table: DataFrame,
    host_records: HostRecords,
    pub earlier_rows: usize,
    pub warnings: Vec<String>,
}

impl Sides {
    /// Refuses a side that has too few rows.
    pub fn check(rows: &Rows) -> Result<()> {
        match rows.count < fit::FEWEST_ROWS {
            true => Err(Error::TooFewRows {
                rows: rows.count,
                fewest: fit::FEWEST_ROWS,
            }),
            false => Ok(()),
        }
    }

    /// Of more rows than may be held, a side is a weighted sample.
    pub fn new(mut before: Rows, mut after: Rows) -> Result<Self> {
        for rows in [&mut before, &mut after] {
            Self::check(rows)?;
            rows.draw_sample(0)?;
        }
        let Input {
            mut host_records,
            mut warnings,
            ..
        } = before.input;
        host_records.append(after.input.host_records);
        warnings.retain(|warning| !after.input.warnings.contains(warning));
        warnings.extend(after.input.warnings);
        let earlier_rows = before.table.height();
        Ok(Self {
            table: table::concat([before.table, after.table]),
            host_records,
            earlier_rows,
            warnings,
        })
    }

    /// Fits one mixture to both, and reports no change smaller than the share `least_change`.
    pub fn compare(&self, least_change: f64, options: &FitOptions) -> Result<Compared<'_>> {
        let data = Dataset::new(&self.table, &self.host_records, &options.columns)?;
        let (groups, labels) = fit::fit(&data, options)?;
        options.progress.start("comparing");
        let comparison = judge::compare(
            &data,
            &groups,
            &labels,
            self.earlier_rows,
            least_change,
            options.seed,
        );
        Ok(Compared {
            comparison,
            data,
            groups,
            labels,
        })
    }
}

pub struct Compared<'a> {
    pub comparison: Comparison,
    data: Dataset<'a>,
    groups: Vec<Group>,
    labels: Vec<Label>,
}

impl<'a> Compared<'a> {
    /// With the one model of both sides, which as yet names no inputs.
    pub fn with_model(self, options: &FitOptions) -> (Comparison, Fitted<'a>) {
        let Self {
            comparison,
            data,
            groups,
            labels,
        } = self;
        let model = Model::describe(&data, groups, &labels, None, options);
        (
            comparison,
            Fitted {
                model,
                data,
                labels,
            },
        )
    }
}
