//! `narrows label`: a saved model, applied to new rows.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use narrows_telemetry::table::{Column, Table, Value};
use serde_json::json;

use crate::{
    cli::LabelOptions,
    filter,
    model::{self, Label, Model},
    output,
    present::{self, count, percent},
    rows, stream,
};

const SHARES_FILE: &str = "shares.csv";

/// Steps that a person would pick, in seconds.
const ROUND_STEPS: [i64; 12] = [1, 2, 5, 10, 30, 60, 300, 900, 3_600, 10_800, 21_600, 86_400];
const USUAL_STEPS: i64 = 12;
const PRINTED_STEPS: usize = 48;

/// The weight in each blob, with the rows that fit none under `None`.
type Weights = BTreeMap<Option<u32>, f64>;

/// By each step's start.
type Timeline = BTreeMap<i64, Weights>;

#[derive(Default)]
struct Sums {
    whole: Weights,
    timeline: Timeline,
    unfit_rows: usize,
}

pub fn run(options: &LabelOptions) -> Result<ExitCode> {
    let model = Model::load(&options.model)?;
    let rows = stream::open(
        &options.inputs,
        &options.read,
        true,
        &output::nearest_folder(&options.out),
    )?;
    let labels_file = options.out.join(super::LABELS_FILE);
    super::ensure_not_an_input(&labels_file, &rows.input)?;
    let check = || {
        ensure!(rows.count > 0, "it has no rows");
        model::label_new(&model, &rows.input.table.take(&[]))?;
        rows::weights(&rows.input.table)
    };
    super::naming(check(), "label", &options.inputs)?;
    let step = step(rows.span, options)?;

    output::prepare_folder(&options.out)?;
    let mut sums = Sums::default();
    output::write_batches(&labels_file, |write| {
        rows.for_each(
            |_, table| Ok((model::label_new(&model, &table)?, table)),
            |(labels, table)| {
                sums.add(&table, &labels, step)?;
                write(&super::with_labels(table.into_owned(), &labels))
            },
        )
    })?;
    output::write_table(
        &options.out.join(SHARES_FILE),
        &shares_table(&sums.timeline),
    )?;

    let mut lines = vec![format!("{} rows.", count(rows.count as f64)), String::new()];
    let mut blobs = Vec::new();
    for blob in &model.blobs {
        let now = share(&sums.whole, Some(blob.id));
        blobs.push(json!({"id": blob.id, "constraint": blob.constraint, "share": now, "share_when_fitted": blob.share}));
        let (now, then) = (percent(now), percent(blob.share));
        lines.push(format!(
            "Blob {}: {:<19}{now:>6} now, {then} when fitted",
            blob.id, blob.constraint
        ));
    }
    let unfit = share(&sums.whole, None);
    lines.push(format!(
        "Fit no blob: {} rows ({})",
        count(sums.unfit_rows as f64),
        percent(unfit)
    ));
    lines.extend(timeline_lines(&model, &sums.timeline));
    lines.extend(super::wrote(&labels_file, SHARES_FILE));
    let result = json!({"rows": rows.count, "blobs": blobs, "unfit": {"rows": sums.unfit_rows, "share": unfit}});
    present::answer(options.print, &result, &lines)?;
    Ok(ExitCode::SUCCESS)
}

impl Sums {
    fn add(&mut self, table: &Table, labels: &[Label], step: i64) -> Result<()> {
        let times = filter::time_column(table);
        for (row, (label, weight)) in labels.iter().zip(rows::weights(table)?).enumerate() {
            *self.whole.entry(label.blob).or_default() += weight;
            self.unfit_rows += usize::from(label.blob.is_none());
            if let Some(time) = times.and_then(|times| times.int(row)) {
                let weights = self
                    .timeline
                    .entry(time - time.rem_euclid(step))
                    .or_default();
                *weights.entry(label.blob).or_default() += weight;
            }
        }
        Ok(())
    }
}

fn share(weights: &Weights, blob: Option<u32>) -> f64 {
    weights.get(&blob).map_or(0.0, |weight| {
        weight / weights.values().sum::<f64>().max(f64::MIN_POSITIVE)
    })
}

/// In microseconds.
fn step(span: Option<(i64, i64)>, options: &LabelOptions) -> Result<i64> {
    let (first, last) = span.unwrap_or_default();
    let round_step = ROUND_STEPS
        .map(|secs| secs * 1_000_000)
        .into_iter()
        .find(|step| last.saturating_sub(first) / step < USUAL_STEPS);
    let step = options
        .every
        .map_or(round_step.unwrap_or(86_400_000_000), |every| {
            every.as_micros() as i64
        });
    ensure!(step > 0, "--every must be longer than zero");
    Ok(step)
}

fn timeline_lines(model: &Model, timeline: &Timeline) -> Vec<String> {
    if !(2..=PRINTED_STEPS).contains(&timeline.len()) {
        return Vec::new();
    }
    let blobs = || model.blobs.iter().map(|blob| Some(blob.id)).chain([None]);
    let heads: String = blobs()
        .map(|blob| {
            format!(
                "{:>8}",
                blob.map_or("none".to_owned(), |id| format!("blob {id}"))
            )
        })
        .collect();
    let line = |(&start, weights)| {
        let shares: String = blobs()
            .map(|blob| format!("{:>8}", percent(share(weights, blob))))
            .collect();
        format!("{:<19.19}{shares}", Value::Time(start).to_string())
    };
    [String::new(), format!("{:<19}{heads}", "From (UTC)")]
        .into_iter()
        .chain(timeline.iter().map(line))
        .collect()
}

fn shares_table(timeline: &Timeline) -> Table {
    let cells = || {
        timeline.iter().flat_map(|(&start, weights)| {
            weights
                .keys()
                .map(move |&blob| (start, blob, share(weights, blob)))
        })
    };
    let mut table = Table::with_rows(cells().count());
    table.set(
        "start",
        Column::Time(cells().map(|(start, ..)| Some(start)).collect()),
    );
    table.set(
        "blob",
        Column::Int(cells().map(|(_, blob, _)| blob.map(i64::from)).collect()),
    );
    table.set(
        "share",
        Column::Float(cells().map(|(.., share)| share).collect()),
    );
    table
}
