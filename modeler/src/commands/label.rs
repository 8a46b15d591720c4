//! `narrows label`: a saved model, applied to new rows.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use narrows_telemetry::table::{Column, Table, Value};

use crate::{
    cli::LabelOptions,
    filter,
    model::{self, Label, Model},
    output,
    present::{self, count, percent},
    rows,
};

const SHARES_FILE: &str = "shares.csv";

/// Steps that a person would pick, in seconds.
const ROUND_STEPS: [i64; 12] = [1, 2, 5, 10, 30, 60, 300, 900, 3_600, 10_800, 21_600, 86_400];
const USUAL_STEPS: i64 = 12;
const PRINTED_STEPS: usize = 48;

/// For each step's start, the weight in each blob, with the rows that fit none under `None`.
type Timeline = BTreeMap<i64, BTreeMap<Option<u32>, f64>>;

pub fn run(options: &LabelOptions) -> Result<ExitCode> {
    let model = Model::load(&options.model)?;
    let (input, _) = super::load(&options.inputs, &options.read, true)?;
    super::ensure_not_an_input(&options.out.join(super::LABELS_FILE), &input)?;
    let labelled = super::naming(label(&model, &input.table), "label", &options.inputs)?;
    let weights = super::naming(rows::weights(&input.table), "label", &options.inputs)?;
    let timeline = timeline(&input.table, &labelled, &weights, options)?;

    let mut whole = BTreeMap::<Option<u32>, f64>::new();
    labelled
        .iter()
        .zip(&weights)
        .for_each(|(label, weight)| *whole.entry(label.blob).or_default() += weight);
    let mut lines = vec![
        format!("{} rows.", count(input.table.rows() as f64)),
        String::new(),
    ];
    for blob in &model.blobs {
        let (now, then) = (percent(share(&whole, Some(blob.id))), percent(blob.share));
        lines.push(format!(
            "Blob {}: {:<19}{now:>6} now, {then} when fitted",
            blob.id, blob.constraint
        ));
    }
    let unfit = labelled.iter().filter(|label| label.blob.is_none()).count();
    lines.push(format!(
        "Fit no blob: {} rows ({})",
        count(unfit as f64),
        percent(share(&whole, None))
    ));
    lines.extend(timeline_lines(&model, &timeline));

    output::prepare_folder(&options.out)?;
    output::write_table(&options.out.join(SHARES_FILE), &shares_table(&timeline))?;
    super::write_labels(&options.out, input.table, &labelled)?;
    let labels = options.out.join(super::LABELS_FILE);
    lines.extend([
        String::new(),
        format!("Wrote {}, with {SHARES_FILE} beside it.", labels.display()),
    ]);
    present::print(&lines)?;
    Ok(ExitCode::SUCCESS)
}

/// A row far outside its likeliest blob is something that the model has not seen.
fn label(model: &Model, table: &Table) -> Result<Vec<Label>> {
    ensure!(table.rows() > 0, "it has no rows");
    let absent: Vec<&str> = model
        .features
        .iter()
        .map(String::as_str)
        .filter(|name| table.column(name).is_none())
        .collect();
    ensure!(
        absent.is_empty(),
        "it lacks the model's features {}",
        absent.join(", ")
    );
    let mut labels = model::label(&model.groups, table);
    labels
        .iter_mut()
        .filter(|label| label.is_outlying)
        .for_each(|label| label.blob = None);
    Ok(labels)
}

fn share(weights: &BTreeMap<Option<u32>, f64>, blob: Option<u32>) -> f64 {
    weights.get(&blob).map_or(0.0, |weight| {
        weight / weights.values().sum::<f64>().max(f64::MIN_POSITIVE)
    })
}

fn timeline(
    table: &Table,
    labels: &[Label],
    weights: &[f64],
    options: &LabelOptions,
) -> Result<Timeline> {
    let mut timeline = Timeline::new();
    let Some(times) = filter::time_column(table) else {
        return Ok(timeline);
    };
    let timed = (0..table.rows()).filter_map(|row| Some((row, times.int(row)?)));
    let (first, last) = timed
        .clone()
        .fold((i64::MAX, i64::MIN), |(first, last), (_, time)| {
            (first.min(time), last.max(time))
        });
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
    for (row, time) in timed {
        *timeline
            .entry(time - time.rem_euclid(step))
            .or_default()
            .entry(labels[row].blob)
            .or_default() += weights[row];
    }
    Ok(timeline)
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
