//! A blob at a glance: the cards on a report's first screen.

use narrows_analysis::{Model, describe::Blob, diagnosis::Finding, totals::Totals};
use narrows_data::{
    format::{count, percent, quantity, sentence},
    rows::is_own_latency,
};
use narrows_telemetry::cause::Cause;
use serde::Serialize;

use super::paint::Paint;
use crate::text::{diagnosis, services, summary};

/// Thinner parts of a bar could not be seen.
const VISIBLE_SHARE: f64 = 0.005;

#[derive(Serialize)]
pub struct Card {
    pub paint: Paint,
    pub title: String,
    pub subtitle: String,
    pub facts: Vec<(String, String)>,
    pub budgets: Vec<Budget>,
    pub notes: Vec<(&'static str, String)>,
}

/// A time budget as a stacked bar, largest part first.
#[derive(Serialize)]
pub struct Budget {
    label: String,
    parts: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    paint: Paint,
    points: f64,
    text: String,
}

impl Budget {
    pub fn of(prefix: &str, totals: &Totals) -> Self {
        let shares = totals.time_by_constraint.iter();
        let mut parts: Vec<Part> = shares
            .filter(|&(_, &share)| share >= VISIBLE_SHARE)
            .map(|(name, &share)| Part {
                paint: Paint::named(name),
                points: 100.0 * share,
                text: format!("{name} {}", percent(share)),
            })
            .collect();
        parts.sort_by(|one, other| other.points.total_cmp(&one.points));
        Self {
            label: format!("{prefix}{}", totals.latency_in_words().unwrap_or_default()),
            parts,
        }
    }
}

pub fn name(blob: &Blob) -> String {
    match blob.has_budget() {
        true => format!(
            "Blob {}: {}",
            blob.id,
            summary::constraint_and_cause(&blob.constraint, &blob.cause)
        ),
        false => format!("Blob {}", blob.id),
    }
}

/// The terminal's percentages, and why the bar's differ if they do.
fn naming(blob: &Blob) -> Option<String> {
    let share = percent(blob.constraint_share?);
    let of_total = blob
        .totals
        .time_by_constraint
        .get(&blob.constraint)
        .map(|&share| percent(share));
    let why = match of_total.filter(|of_total| *of_total != share) {
        Some(of_total) => format!(
            " The bar has {of_total}: it is of all their time, in which slow RPCs and set-up weigh more."
        ),
        None => String::new(),
    };
    Some(format!(
        "Its mean share of each RPC's time: {}.{why}",
        summary::mean_shares(blob)?
    ))
}

impl Card {
    pub fn of_finding(finding: &Finding) -> Self {
        let cause = Cause::from_name(&finding.cause).unwrap_or(Cause::Unknown);
        let notes = diagnosis::details(finding).into_iter();
        Self {
            paint: Paint::constraint(cause.usual_constraint()),
            title: format!("{}: {cause}", finding.name),
            subtitle: format!(
                "Waiting for {}, in {}",
                cause.spec().meaning.replace('`', ""),
                diagnosis::blobs(finding)
            ),
            facts: [
                ("of its RPCs", finding.remedy.rpc_share),
                ("of its time", Some(finding.share)),
            ]
            .into_iter()
            .filter_map(|(label, share)| Some((label.to_owned(), percent(share?))))
            .collect(),
            budgets: Vec::new(),
            notes: notes
                .map(|(label, text)| (label, text.replace('`', "")))
                .collect(),
        }
    }

    pub fn of(model: &Model, blob: &Blob, paint: &Paint) -> Self {
        let has_budget = blob.has_budget();
        let mut facts = vec![(format!("of {}", summary::noun(model)), percent(blob.share))];
        facts.extend(
            blob.time_share
                .map(|share| ("of time".to_owned(), percent(share))),
        );
        let who = match blob.who.as_slice() {
            [] => (!blob.composition.is_empty()).then(|| "No one stands out.".to_owned()),
            findings => Some(findings.join("; ").replace("of this blob comes ", "") + "."),
        };
        let notes = [
            ("Named by", naming(blob)),
            (
                "Causes",
                Some(services::causes(&blob.totals)).filter(|text| !text.is_empty()),
            ),
            (
                "Evidence",
                Some(blob.evidence.join(", ")).filter(|text| !text.is_empty()),
            ),
            ("Who", who),
            (
                "To help",
                blob.advice.as_ref().map(|advice| advice.replace('`', "")),
            ),
            ("Could save", summary::saving(blob)),
            (
                "Rough",
                summary::few_rows(&blob.totals).map(|text| sentence(&text) + "."),
            ),
        ];
        Self {
            paint: paint.clone(),
            title: name(blob),
            subtitle: match has_budget {
                true => sentence(&format!("{}, {}", blob.group, blob.meaning)),
                false => format!("{} {}", count(blob.totals.weight), summary::noun(model)),
            },
            facts,
            budgets: vec![Budget::of("", &blob.totals)],
            notes: notes
                .into_iter()
                .filter_map(|(label, text)| Some((label, text?)))
                .collect(),
        }
    }
}

/// The RPCs of some sets of rows, and their other turns if any has some. `say` is given each set's number.
pub fn counts(sets: &[&Totals], say: impl Fn(&[f64]) -> String) -> Vec<(String, String)> {
    let figure = |of: fn(&Totals) -> f64| say(&Vec::from_iter(sets.iter().copied().map(of)));
    let noun = if sets.iter().all(|set| set.seconds.is_some()) {
        "RPCs"
    } else {
        "rows"
    };
    let mut facts = vec![(noun.to_owned(), figure(|set| set.rpcs))];
    if sets.iter().any(|set| set.rpcs < set.weight) {
        facts.push((
            "other turns".to_owned(),
            figure(|set| set.weight - set.rpcs),
        ));
    }
    facts
}

/// The figures at the head of a page.
pub fn facts(model: &Model) -> Vec<(String, String)> {
    let totals = &model.totals;
    let mut facts = counts(&[totals], |counts| count(counts[0]));
    if let Some(latency) = &totals.latency {
        let what = if is_own_latency(&latency.column) {
            "latency"
        } else {
            &latency.column
        };
        for (name, value) in [("p50", latency.p50), ("p99", latency.p99)] {
            facts.push((format!("{name} {what}"), quantity(&latency.column, value)));
        }
    }
    if totals.few_rows {
        facts.push((
            "sampled, too few to trust".to_owned(),
            count(totals.recorded),
        ));
    }
    if totals.failed > 0.0 {
        facts.push(("failed".to_owned(), percent(totals.failed / totals.rpcs)));
    }
    facts
}

/// Names the first few inputs.
pub fn inputs(names: &[String]) -> String {
    const NAMED: usize = 3;
    let more = names.len().saturating_sub(NAMED);
    let listed = names[..names.len() - more].join(", ");
    if more > 0 {
        format!("{listed} and {more} more")
    } else {
        listed
    }
}
