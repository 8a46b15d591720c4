//! From rows to a model of them.

mod groups;
mod saved;

use narrows_data::{DataFrame, Rows, rows, table};

pub use self::saved::{FORMAT_VERSION, Model};
use crate::{
    dataset::Dataset,
    error::{Error, Result},
    fit::{self, Group, Label},
    options::FitOptions,
    totals::Sums,
};

/// A model, with the rows that it was fitted to. Of more than may be held, those are a sample.
pub struct Fitted<'a> {
    pub model: Model,
    pub data: Dataset<'a>,
    pub labels: Vec<Label>,
}

impl<'a> Fitted<'a> {
    pub fn new(rows: &'a mut Rows, options: &FitOptions) -> Result<Self> {
        Self::with_labelled_rows(rows, options, |_| Ok(()))
    }

    /// Also hands every row to `take` with its `blob`, a batch at a time.
    pub fn with_labelled_rows(
        rows: &'a mut Rows,
        options: &FitOptions,
        mut take: impl FnMut(&DataFrame) -> narrows_data::Result<()>,
    ) -> Result<Self> {
        if rows.count == 0 {
            return Err(Error::NoRows);
        }
        rows.draw_sample(options.seed)?;
        let rows: &'a Rows = rows;
        let data = Dataset::new(&rows.table, &rows.input.host_records, &options.columns)?;
        let (groups, labels) = fit::fit(&data, options)?;
        let sums = if rows.are_held() {
            options.progress.start("writing the labels");
            take(&with_labels(rows.table.clone(), &labels))?;
            None
        } else {
            Some(label_all(rows, &data, &groups, take)?)
        };
        options.progress.start("describing the blobs");
        let mut model = Model::describe(&data, groups, &labels, sums, options);
        model.inputs = rows
            .input
            .paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        model.columns = table::columns(&rows.columns())
            .map(|(name, _)| name.to_owned())
            .collect();
        model.join = rows.joined;
        model.warnings.clone_from(&rows.input.warnings);
        let found = model.blobs.len();
        if fit::is_too_small(&data) {
            model.warnings.push(format!(
                "it takes {} rows to tell blobs apart, so these are only summed up",
                fit::FEWEST_ROWS
            ));
        } else if let Some(wanted) = options.blobs.filter(|wanted| found < wanted.get()) {
            model.warnings.push(format!(
                "these rows support only {found} of the {wanted} blobs asked for"
            ));
        }
        Ok(Self {
            model,
            data,
            labels,
        })
    }
}

/// With `blob` as its last column.
pub fn with_labels(mut table: DataFrame, labels: &[Label]) -> DataFrame {
    table::remove(&mut table, "blob");
    table::set(
        &mut table,
        table::ints("blob", labels.iter().map(|label| label.blob.map(i64::from))),
    );
    table
}

/// Gives each blob's sums over every row, with the background's first.
fn label_all(
    rows: &Rows,
    sample: &Dataset<'_>,
    groups: &[Group],
    mut take: impl FnMut(&DataFrame) -> narrows_data::Result<()>,
) -> narrows_data::Result<Vec<Sums>> {
    let latency = sample.columns.main_latency();
    let label = |table: DataFrame| {
        let (labels, weights) = (fit::label(groups, &table), rows::weights(&table)?);
        let members = fit::members(groups, &labels);
        let own = members
            .iter()
            .map(|rows| Sums::of(&table, &weights, latency, rows));
        Ok((own.collect::<Vec<_>>(), with_labels(table, &labels)))
    };
    let mut sums: Vec<Sums> = Vec::new();
    rows.for_each("labelling every row", label, |(own, table)| {
        sums.resize(own.len(), Sums::default());
        sums.iter_mut()
            .zip(&own)
            .for_each(|(sum, own)| sum.add(own));
        take(&table)
    })?;
    Ok(sums)
}
