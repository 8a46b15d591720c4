//! What `narrows label` prints.

use std::collections::BTreeMap;

use narrows_analysis::{
    Model,
    shares::{Shares, Weights},
};
use narrows_data::{
    format::{count, percent},
    table::Value,
};
use serde_json::json;

const PRINTED_STEPS: usize = 48;

pub fn lines(model: &Model, shares: &Shares) -> Vec<String> {
    let mut lines = vec![
        format!("{} rows.", count(shares.rows as f64)),
        String::new(),
    ];
    for blob in &model.blobs {
        let (now, then) = (
            percent(shares.whole.share(Some(blob.id))),
            percent(blob.share),
        );
        lines.push(format!(
            "Blob {}: {:<19}{now:>6} now, {then} when fitted",
            blob.id, blob.constraint
        ));
    }
    lines.push(format!(
        "Fit no blob: {} rows ({})",
        count(shares.unfit_rows as f64),
        percent(shares.whole.share(None))
    ));
    lines.extend(timeline_lines(model, &shares.timeline));
    lines
}

pub fn json(model: &Model, shares: &Shares) -> serde_json::Value {
    let blobs = model.blobs.iter().map(|blob| {
        json!({"id": blob.id, "constraint": blob.constraint, "share": shares.whole.share(Some(blob.id)), "share_when_fitted": blob.share})
    });
    let unfit = json!({"rows": shares.unfit_rows, "share": shares.whole.share(None)});
    json!({"rows": shares.rows, "blobs": Vec::from_iter(blobs), "unfit": unfit})
}

fn timeline_lines(model: &Model, timeline: &BTreeMap<i64, Weights>) -> Vec<String> {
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
    let line = |(&start, weights): (&i64, &Weights)| {
        let shares: String = blobs()
            .map(|blob| format!("{:>8}", percent(weights.share(blob))))
            .collect();
        format!("{:<19.19}{shares}", Value::Time(start).to_string())
    };
    [String::new(), format!("{:<19}{heads}", "From (UTC)")]
        .into_iter()
        .chain(timeline.iter().map(line))
        .collect()
}
