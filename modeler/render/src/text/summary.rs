//! What `narrows model` prints: the answer, for someone who has ten seconds.

use narrows_analysis::{
    Model,
    describe::Blob,
    totals::{self, Totals},
};
use narrows_data::{
    Joined,
    format::{count, percent},
};
use narrows_telemetry::cause::Cause;

use super::{diagnosis, layout};

/// Blobs past this many get one line each, unless they hold much time or failures.
const DETAILED_BLOBS: usize = 5;
const MUCH_TIME: f64 = 0.05;

/// A runner-up with less than this share is not worth naming.
const NOTABLE_RUNNER_UP: f64 = 0.05;

/// Nor is a saving of less than this share of all time.
pub const NOTABLE_SAVING: f64 = 0.001;

/// Of records, the answer and the services. Of any other table, its blobs.
pub fn lines(model: &Model) -> Vec<String> {
    match model.diagnosis.is_empty() {
        true => [overview(model), blobs(model)].concat(),
        false => [
            diagnosis::answer(model),
            vec![String::new()],
            diagnosis::services(&model.diagnosis),
            vec![String::new()],
            overview(model),
        ]
        .concat(),
    }
}

/// With every blob, whatever the table.
pub fn lines_with_blobs(model: &Model) -> Vec<String> {
    let mut lines = lines(model);
    if !model.diagnosis.is_empty() {
        lines.extend(blobs(model));
    }
    lines
}

fn overview(model: &Model) -> Vec<String> {
    let mut lines = vec![headline(model)];
    let caution = |text: String| {
        format!("These figures are rough: {text}. Record for longer, or with --sample 1.")
    };
    lines.extend(few_rows(&model.totals).map(caution));
    lines.extend(model.join.map(joined));
    lines
        .extend(time_by_constraint(&model.totals).map(|shares| format!("Time went to: {shares}.")));
    lines.extend(odd_ones(model));
    lines
}

fn blobs(model: &Model) -> Vec<String> {
    let mut lines = Vec::new();
    let is_detailed = |index: usize, blob: &Blob| {
        index < DETAILED_BLOBS || blob.time_share >= Some(MUCH_TIME) || blob.totals.failed > 0.0
    };
    let mut brief = Vec::new();
    let (setup, blobs): (Vec<&Blob>, Vec<&Blob>) = model
        .blobs
        .iter()
        .partition(|blob| blob.totals.is_only_setup());
    for (index, blob) in blobs.into_iter().enumerate() {
        if is_detailed(index, blob) {
            lines.extend([String::new(), title(model, blob)]);
            lines.extend(details(blob).into_iter().map(layout::labelled));
        } else {
            brief.push(title(model, blob));
        }
    }
    if !setup.is_empty() {
        let ids: Vec<String> = setup.iter().map(|blob| blob.id.to_string()).collect();
        brief.push(format!(
            "Set-up and farewells ({} of turns) are in blob {}. A first RPC's latency has its set-up.",
            percent(setup.iter().map(|blob| blob.share).sum()),
            ids.join(", ")
        ));
    }
    brief.extend(background(model));
    if !brief.is_empty() {
        lines.push(String::new());
        lines.extend(brief);
    }
    lines
}

pub fn odd_ones(model: &Model) -> impl Iterator<Item = String> {
    model
        .odd_ones
        .iter()
        .map(|odd| format!("Stands out: {}.", odd.finding))
}

/// What the model's rows are called. Shares are of all of them.
pub fn noun(model: &Model) -> &'static str {
    match model.totals.seconds {
        None => "rows",
        Some(_) if model.totals.rpcs < model.totals.weight => "turns",
        Some(_) => "RPCs",
    }
}

pub fn headline(model: &Model) -> String {
    let totals = &model.totals;
    let mut text = format!(
        "{} {}",
        count(totals.rpcs),
        if totals.seconds.is_some() {
            "RPCs"
        } else {
            "rows"
        }
    );
    if totals.rpcs < totals.weight {
        text += &format!(" and {} other turns", count(totals.weight - totals.rpcs));
    }
    if model.from_digests {
        text += &format!(" (from {} digests)", count(totals.rows as f64));
    } else if totals.weight != totals.rows as f64 {
        text += &format!(
            " (estimated from {} sampled rows)",
            count(totals.rows as f64)
        );
    }
    text += &format!(
        " in {} blob{}.",
        model.blobs.len(),
        if model.blobs.len() == 1 { "" } else { "s" }
    );
    if let Some(latency) = totals.latency_in_words() {
        text += &format!(" Latency: {latency}.");
    }
    if totals.failed > 0.0 {
        text += &format!(
            " {} failed ({}).",
            count(totals.failed),
            percent(totals.failed / totals.rpcs)
        );
    }
    text
}

pub fn joined(join: Joined) -> String {
    let share = |rows: usize| percent(join.pairs as f64 / rows.max(1) as f64);
    let mut text = format!(
        "Paired {} RPCs across both ends: {} of the servers' rows and {} of the clients'.",
        count(join.pairs as f64),
        share(join.server_rows),
        share(join.client_rows)
    );
    if join.duplicates > 0 {
        text += &format!(
            " Left out {} rows that were recorded twice.",
            count(join.duplicates as f64)
        );
    }
    text
}

/// Says so if too few sampled rows stand behind the figures.
pub fn few_rows(totals: &Totals) -> Option<String> {
    let all = if totals.rpcs > 0.0 {
        totals.rpcs
    } else {
        totals.weight
    };
    totals
        .few_rows
        .then(|| totals::stand_for(totals.recorded, all))
}

/// The constraints that hold at least 1% of the time, largest first.
fn time_by_constraint(totals: &Totals) -> Option<String> {
    let mut shares: Vec<(&String, &f64)> = totals
        .time_by_constraint
        .iter()
        .filter(|(_, share)| **share >= 0.01)
        .collect();
    shares.sort_by(|one, other| other.1.total_cmp(one.1));
    let shares: Vec<String> = shares
        .into_iter()
        .map(|(name, share)| format!("{name} {}", percent(*share)))
        .collect();
    (!shares.is_empty()).then(|| shares.join(", "))
}

pub fn shares(model: &Model, share: f64, time_share: Option<f64>) -> String {
    let time = time_share.map(|share| format!(", {} of time", percent(share)));
    format!(
        "{} of {}{}",
        percent(share),
        noun(model),
        time.unwrap_or_default()
    )
}

/// As "remote-host, nagle". A cause that is unknown adds nothing.
pub fn constraint_and_cause(constraint: &str, cause: &str) -> String {
    match cause == Cause::Unknown.name() {
        true => constraint.to_owned(),
        false => format!("{constraint}, {cause}"),
    }
}

fn title(model: &Model, blob: &Blob) -> String {
    let latency = blob
        .totals
        .latency_in_words()
        .map(|latency| format!("; {latency}"));
    let rough = few_rows(&blob.totals).map(|text| format!("; {text}"));
    format!(
        "Blob {}: {}  ({}{}{})",
        blob.id,
        constraint_and_cause(&blob.constraint, &blob.cause),
        shares(model, blob.share, blob.time_share),
        latency.unwrap_or_default(),
        rough.unwrap_or_default()
    )
}

/// As "93%, then delay 5%".
pub fn mean_shares(blob: &Blob) -> Option<String> {
    let runner_up = blob
        .runner_up
        .as_ref()
        .filter(|(_, share)| *share >= NOTABLE_RUNNER_UP);
    let then = runner_up.map(|(name, share)| format!(", then {name} {}", percent(*share)));
    Some(percent(blob.constraint_share?) + &then.unwrap_or_default())
}

/// Labelled lines, of which the first says what the constraint means.
pub fn details(blob: &Blob) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    lines.extend(mean_shares(blob).map(|shares| {
        (
            "What",
            format!("{}, {}: {shares}", blob.group, blob.meaning),
        )
    }));
    if !blob.evidence.is_empty() {
        lines.push(("Evidence", blob.evidence.join(", ")));
    }
    let who = if blob.who.is_empty() && !blob.composition.is_empty() {
        &["no one stands out".to_owned()][..]
    } else {
        &blob.who
    };
    lines.extend(
        who.iter()
            .enumerate()
            .map(|(index, finding)| (if index == 0 { "Who" } else { "" }, finding.clone())),
    );
    lines.extend(blob.advice.clone().map(|advice| ("To help", advice)));
    lines
}

/// The most that ending a blob's wait could save, if that is worth saying.
pub fn saving(blob: &Blob) -> Option<String> {
    let saving = blob
        .most_saved
        .as_ref()
        .filter(|saving| saving.time_share >= NOTABLE_SAVING)?;
    let median = blob
        .totals
        .latency
        .as_ref()
        .zip(saving.p50_us)
        .map(|(latency, saved)| {
            format!(
                ", and {} of this blob's p50",
                percent((saved / latency.p50.max(1.0)).min(1.0))
            )
        });
    Some(format!(
        "At most {} of all time{}.",
        percent(saving.time_share),
        median.unwrap_or_default()
    ))
}

pub fn background(model: &Model) -> Option<String> {
    let background = &model.background;
    let causes = time_by_constraint(&background.totals).map(|shares| format!(": {shares}"));
    (background.totals.rows > 0).then(|| {
        let shares = shares(model, background.share, background.time_share);
        format!(
            "In no blob: {} scattered rows ({shares}){}",
            count(background.totals.rows as f64),
            causes.unwrap_or_default()
        )
    })
}
