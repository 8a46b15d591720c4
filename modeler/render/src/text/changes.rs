//! A comparison in words.

use narrows_analysis::{
    compare::{BlobChange, Change, Comparison, Side},
    totals::Totals,
};
use narrows_data::format::{count, percent, quantity};

use super::summary;

const CHANGES_SHOWN: usize = 4;

pub fn verdict(comparison: &Comparison) -> &'static str {
    match (comparison.regression, comparison.changed) {
        (true, _) => "Regression.",
        (false, true) => "Changed, and no worse.",
        (false, false) if comparison.before.few_rows || comparison.after.few_rows => {
            "Too few rows to tell."
        }
        (false, false) => "No change.",
    }
}

pub fn lines(comparison: &Comparison) -> Vec<String> {
    let total = |label: &str, totals: &Totals| {
        let parts = [
            Some(size(totals)),
            totals.latency_in_words(),
            summary::few_rows(totals),
        ];
        format!(
            "  {label:<8}{}",
            Vec::from_iter(parts.into_iter().flatten()).join("; ")
        )
    };
    let mut lines = vec![
        verdict(comparison).to_owned(),
        total("Before", &comparison.before),
        total("After", &comparison.after),
    ];
    lines.extend(comparison.overall.iter().map(change_line));
    lines.extend(causes(comparison).iter().map(|cause| format!("  {cause}")));
    lines.push(String::new());
    for blob in &comparison.blobs {
        lines.push(blob_line(blob));
        lines.extend(blob.changes.iter().take(CHANGES_SHOWN).map(change_line));
    }
    lines
}

fn size(totals: &Totals) -> String {
    match totals.seconds {
        Some(_) => format!("{} RPCs", count(totals.rpcs)),
        None => format!("{} rows", count(totals.weight)),
    }
}

/// What accounts for the overall change.
pub fn causes(comparison: &Comparison) -> Vec<String> {
    let mut lines = Vec::new();
    let shift = |(cause, micros): &(String, f64)| {
        format!(
            "{cause} {}{}",
            if *micros < 0.0 { '-' } else { '+' },
            quantity("_us", micros.abs())
        )
    };
    let shifts: Vec<String> = comparison.causes.iter().map(shift).collect();
    lines.extend(
        (!shifts.is_empty())
            .then(|| format!("The change in the mean, by cause: {}.", shifts.join(", "))),
    );
    if let Some(attribution) = &comparison.p99_attribution {
        for (what, parts) in [
            ("constraint", &attribution.constraints),
            ("cause", &attribution.causes),
            ("host", &attribution.hosts),
        ] {
            let parts: Vec<String> = parts
                .iter()
                .map(|(name, share)| format!("{name} {}", percent(*share)))
                .collect();
            lines.extend(
                (!parts.is_empty())
                    .then(|| format!("The change in p99, by {what}: {}.", parts.join(", "))),
            );
        }
    }
    if comparison.simpsons_paradox {
        lines.push("Simpson's paradox: no blob moved the way that the total did. The mix of blobs changed.".to_owned());
    }
    lines
}

/// What changed, its values before and after, the change, and the interval of that.
pub fn cells(change: &Change) -> [String; 5] {
    let Change {
        metric,
        statistic,
        before,
        after,
        change,
    } = change;
    let [estimate, low, high] =
        [change.estimate, change.low, change.high].map(|share| 100.0 * share);
    match *statistic {
        "share" => [
            metric.clone(),
            percent(*before),
            percent(*after),
            format!("{estimate:+.1} points"),
            format!("{low:+.1} to {high:+.1} points"),
        ],
        _ => [
            format!("{statistic} {metric}"),
            quantity(metric, *before),
            quantity(metric, *after),
            format!("{estimate:+.0}%"),
            format!("{low:+.0}% to {high:+.0}%"),
        ],
    }
}

pub fn brief(change: &Change) -> String {
    let [what, before, after, ..] = cells(change);
    format!(
        "{} went from {before} to {after}",
        what.replace(" latency_us", " latency")
            .replace(" duration_us", " duration")
    )
}

fn change_line(change: &Change) -> String {
    let [what, before, after, estimate, interval] = cells(change);
    match change.statistic {
        "share" => format!("  {what}: {before} to {after} (99% interval {interval})"),
        _ => format!("  {what}: {before} to {after}, {estimate} (99% interval {interval})"),
    }
}

fn blob_line(blob: &BlobChange) -> String {
    let say = |side: &Side| {
        let latency = side
            .totals
            .latency_in_words()
            .map(|latency| format!("; {latency}"))
            .unwrap_or_default();
        let name = summary::constraint_and_cause(&side.constraint, &side.cause);
        format!("{name} ({}{latency})", percent(side.share))
    };
    let either = blob.before.as_ref().or(blob.after.as_ref());
    let text = match (&blob.before, &blob.after) {
        _ if blob.changes.is_empty() => {
            format!("unchanged, {}", either.map(say).unwrap_or_default())
        }
        (Some(before), Some(after)) => format!("{} became {}", say(before), say(after)),
        (None, _) => format!("new, {}", either.map(say).unwrap_or_default()),
        (_, None) => format!("vanished, {}", either.map(say).unwrap_or_default()),
    };
    format!("Blob {}: {text}", either.map_or(0, |side| side.blob))
}
