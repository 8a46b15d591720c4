//! What changed between two sets of rows, overall, service by service and blob by blob.

mod blobs;
mod by_service;
mod changes;
mod culprit;
mod judge;
mod matching;
mod measure;
mod onset;
mod resample;
mod tail;

use narrows_data::{
    DataFrame, Rows,
    filter::Filter,
    input::{HostRecords, Input},
    rows,
    services::Directory,
    table,
};

pub use self::{
    changes::{
        BlobChange, Change, Comparison, Culprit, EndpointChange, Onset, ServiceChange, Side,
        Verdict,
    },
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
    onset: Option<Onset>,
    pub warnings: Vec<String>,
}

impl Sides {
    /// Refuses a side that has too few rows.
    pub fn check(rows: &Rows) -> Result<()> {
        check_count(rows.count)
    }

    /// Cuts one recording where a change began. If none stands out, it is cut in the middle.
    pub fn at_onset(mut rows: Rows) -> Result<Self> {
        rows.draw_sample(0)?;
        let table = counted(rows.table)?;
        let onset = onset::find(&table)?;
        let sides = onset
            .sides()
            .map(|range| Filter::new(&[], range).rows(&table));
        sides.iter().try_for_each(|rows| check_count(rows.len()))?;
        Ok(Self {
            table: table::take(&table, &sides.concat()),
            host_records: rows.input.host_records,
            earlier_rows: sides[0].len(),
            onset: Some(onset),
            warnings: rows.input.warnings,
        })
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
        let sides = [counted(before.table)?, counted(after.table)?];
        let earlier_rows = sides[0].height();
        let mut table = table::concat(sides);
        // A service that is down on one side is known there only by its address.
        let mut directory = Directory::default();
        directory.note(&table);
        directory.name(&mut table);
        Ok(Self {
            table,
            onset: None,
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
        let mut comparison = judge::compare(
            &data,
            &groups,
            &labels,
            self.earlier_rows,
            least_change,
            options.seed,
        );
        comparison.onset = self.onset;
        Ok(Compared {
            comparison,
            data,
            groups,
            labels,
        })
    }
}

fn check_count(rows: usize) -> Result<()> {
    match rows < fit::FEWEST_ROWS {
        true => Err(Error::TooFewRows {
            rows,
            fewest: fit::FEWEST_ROWS,
        }),
        false => Ok(()),
    }
}

/// Without the rows that stand for nothing.
fn counted(mut table: DataFrame) -> Result<DataFrame> {
    let weights = rows::weights(&table)?;
    let kept: Vec<usize> = (0..weights.len())
        .filter(|&row| weights[row] > 0.0)
        .collect();
    table::keep(&mut table, &kept);
    Ok(table)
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
