//! A constraint in words: what it means, what shows it, and what would help.

use narrows_data::format::{percent, quantity};
use narrows_mixture::thin;
use narrows_telemetry::budget::Constraint;

use super::metrics::{Contrast, one_per_family};
use crate::{
    dataset::Dataset,
    totals::{Latency, Totals},
};

/// RPCs whose median and 99th percentile are under these are not worth anyone's night.
const FAST_P50_US: f64 = 1_000.0;
const FAST_P99_US: f64 = 10_000.0;

/// Set-up is worth a word from this share of the time, and is the story from the second.
const NOTABLE_SETUP: f64 = 0.1;
const MOSTLY_SETUP: f64 = 0.5;

const EVIDENCE_ROWS: usize = 10_000;
const MAX_CONTRASTS: usize = 3;

pub fn meaning_of(
    constraint: Constraint,
    is_client: bool,
    has_budget: bool,
    totals: &Totals,
) -> String {
    match constraint {
        _ if !has_budget => "this table has no time budget to name a constraint from".to_owned(),
        _ if totals.setup_share <= MOSTLY_SETUP => constraint.meaning(is_client),
        Constraint::Loss => "connecting, with SYNs or handshake packets sent again".to_owned(),
        Constraint::RemoteHost => format!(
            "connecting, and waiting for the {}",
            if is_client { "server" } else { "client" }
        ),
        _ => format!("connecting, and {}", constraint.meaning(is_client)),
    }
}

pub fn setup_evidence(totals: &Totals) -> Option<String> {
    (totals.setup_share >= NOTABLE_SETUP).then(|| {
        format!(
            "connect and set-up {} of the time",
            percent(totals.setup_share)
        )
    })
}

/// `remedy` is the advice for the leading cause.
pub fn what_would_help(remedy: String, totals: &Totals) -> String {
    let is_fast = |latency: &Latency| latency.p50 < FAST_P50_US && latency.p99 < FAST_P99_US;
    let mostly_failed = totals.failed > 0.5 * totals.weight;
    match &totals.latency {
        Some(latency) if mostly_failed && !is_fast(latency) => {
            format!("These RPCs failed after a wait. {remedy}")
        }
        _ if mostly_failed => {
            "These RPCs failed. Look at why the server refused, reset or never answered them."
                .to_owned()
        }
        Some(latency) if is_fast(latency) => "Nothing needed: these RPCs are fast.".to_owned(),
        None if totals.is_only_setup() => {
            "Nothing here: set-up counts in the latency of each connection's first RPC.".to_owned()
        }
        _ => remedy,
    }
}

/// Medians: for records, of the constraint's own metrics, and otherwise of
/// the metrics that set the blob apart.
pub fn evidence(
    data: &Dataset<'_>,
    constraint: Constraint,
    rows: &[usize],
    contrasts: &[Contrast],
) -> Vec<String> {
    if data.columns.are_records {
        let rows = thin(rows, EVIDENCE_ROWS);
        let say = |&(column, label): &(&str, &str)| {
            let median = data.values(column, &rows)?.quantile(0.5);
            (median > 0.0 && (median >= 1.0 || column.ends_with("_share")))
                .then(|| format!("{label} {}", quantity(column, median)))
        };
        let sizes = [("response_bytes", "response")];
        return constraint
            .spec()
            .evidence
            .iter()
            .chain(&sizes)
            .filter_map(say)
            .collect();
    }
    let say = |contrast: &Contrast| {
        let show = |value: f64| quantity(&contrast.metric, value);
        let elsewhere = contrast
            .median_elsewhere
            .map(|other| format!(" ({} elsewhere)", show(other)));
        format!(
            "{} {}{}",
            contrast.metric,
            show(contrast.median),
            elsewhere.unwrap_or_default()
        )
    };
    let metrics = contrasts.iter().filter(|contrast| {
        contrast.kind.may_be_feature() && contrast.median_elsewhere != Some(contrast.median)
    });
    one_per_family(metrics)
        .take(MAX_CONTRASTS)
        .map(say)
        .collect()
}
