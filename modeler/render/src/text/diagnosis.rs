//! What `narrows model` prints of records: the answer, on one screen.

use narrows_analysis::{
    Model,
    diagnosis::{Diagnosis, Finding, Service},
    totals::Totals,
};
use narrows_data::format::{count, percent, quantity, sentence};
use narrows_telemetry::cause::Cause;

/// More than these are in the report and in `model.json`.
const FINDINGS_SHOWN: usize = 3;
const SERVICES_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 3;

/// A longer name runs over.
const WIDEST_COLUMN: usize = 40;

/// A service is failing from this share of its RPCs on.
const FAILING: f64 = 0.01;

/// A cause with less than this share of the time is not worth naming.
const NOTABLE_CAUSE: f64 = 0.05;

const MOSTLY_UNKNOWN: f64 = 0.5;

/// A service that fails this often comes before any wait.
const DOWN: f64 = 0.5;

/// The answer in a line.
pub fn headline(model: &Model) -> String {
    let diagnosis = &model.diagnosis;
    let is_down = |service: &Service| service.totals.failed >= DOWN * service.totals.rpcs;
    let finding = diagnosis.findings.first().map(title);
    let failure = failures(diagnosis).next();
    let healthy = if model.odd_ones.is_empty() {
        "Nothing stands out"
    } else {
        "No cause stands out"
    };
    let gravest = match failing(diagnosis).first().copied().is_some_and(is_down) {
        true => failure,
        false => finding.or(failure),
    };
    gravest.unwrap_or_else(|| healthy.to_owned())
}

pub fn title(finding: &Finding) -> String {
    format!(
        "{} spends {} of its time on {}",
        finding.service,
        percent(finding.share),
        finding.cause
    )
}

/// The worst comes first.
fn failing(diagnosis: &Diagnosis) -> Vec<&Service> {
    let share = |service: &Service| service.totals.failed / service.totals.rpcs;
    let mut failing: Vec<&Service> = diagnosis
        .services
        .iter()
        .filter(|service| share(service) > FAILING)
        .collect();
    failing.sort_by(|one, other| share(other).total_cmp(&share(one)));
    failing
}

pub fn failures(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    failing(diagnosis)
        .into_iter()
        .map(|Service { service, totals }| {
            format!(
                "{} of the RPCs to {service} failed",
                percent(totals.failed / totals.rpcs)
            )
        })
}

/// Labelled lines.
pub fn details(finding: &Finding) -> Vec<(&'static str, String)> {
    let mut lines = vec![("Evidence", finding.remedy.evidence(Some("its RPCs")))];
    lines.extend(finding.hints.iter().map(|hint| ("", sentence(hint) + ".")));
    lines.extend(finding.who.first().map(|who| ("Who", format!("{who}."))));
    lines.push(("To help", finding.remedy.fix.clone()));
    lines
}

pub fn blobs(finding: &Finding) -> String {
    let ids: Vec<String> = finding.blobs.iter().map(u32::to_string).collect();
    match ids.len() {
        0 => "scattered rows".to_owned(),
        1 => format!("blob {}", ids[0]),
        _ => format!("blobs {}", ids.join(", ")),
    }
}

/// Says so if too little is known for an absence of findings to mean much.
pub fn blind_spot(diagnosis: &Diagnosis) -> Option<String> {
    let seconds = |of: &dyn Fn(&Totals) -> f64| {
        let totals = diagnosis.services.iter().map(|service| &service.totals);
        totals
            .map(|totals| totals.seconds.unwrap_or_default() * of(totals))
            .sum::<f64>()
    };
    let unknown = seconds(&|totals| {
        totals
            .time_by_cause
            .get(Cause::Unknown.name())
            .copied()
            .unwrap_or_default()
    });
    let share = unknown / seconds(&|_| 1.0);
    (diagnosis.findings.is_empty() && share > MOSTLY_UNKNOWN).then(|| {
        format!("But {} of the time has no known cause. This release's agent, on the servers, shows the most.", percent(share))
    })
}

pub fn long_polls(diagnosis: &Diagnosis) -> Option<String> {
    let say = |Service { service, totals }: &Service| {
        let each = totals
            .latency
            .as_ref()
            .map(|latency| format!(" of {}", quantity("_us", latency.p50)));
        format!(
            "{}{} to {service}",
            count(totals.rpcs),
            each.unwrap_or_default()
        )
    };
    let polls: Vec<String> = diagnosis
        .long_polls
        .iter()
        .take(SERVICES_SHOWN)
        .map(say)
        .collect();
    (!polls.is_empty()).then(|| format!("Set aside as long polls: {}.", polls.join(", ")))
}

/// The largest causes with their shares.
pub fn causes(totals: &Totals) -> String {
    let notable = totals
        .causes()
        .into_iter()
        .filter(|&(_, share)| share >= NOTABLE_CAUSE);
    let say = |(cause, share): (Cause, f64)| format!("{cause} {}", percent(share));
    Vec::from_iter(notable.take(CAUSES_SHOWN).map(say)).join(", ")
}

pub const SERVICE_HEADS: [&str; 6] = ["Service", "RPCs", "Failed", "p50", "p99", "Time went to"];

pub fn cells(Service { service, totals }: &Service) -> [String; 6] {
    let rough = if totals.few_rows { "~" } else { "" };
    let [p50, p99] = match &totals.latency {
        Some(latency) => {
            [latency.p50, latency.p99].map(|micros| format!("{rough}{}", quantity("_us", micros)))
        }
        None => ["-", "-"].map(str::to_owned),
    };
    [
        service.clone(),
        count(totals.rpcs),
        count(totals.failed),
        p50,
        p99,
        causes(totals),
    ]
}

/// The findings, or that there are none.
pub fn answer(model: &Model) -> Vec<String> {
    let (diagnosis, mut lines) = (&model.diagnosis, Vec::new());
    for finding in diagnosis.findings.iter().take(FINDINGS_SHOWN) {
        lines.push(format!("{} ({}).", title(finding), blobs(finding)));
        lines.extend(
            details(finding)
                .into_iter()
                .map(|(label, text)| format!("  {label:<10}{text}")),
        );
    }
    let more = diagnosis.findings.iter().skip(FINDINGS_SHOWN);
    let more: Vec<String> = more
        .map(|finding| format!("{} on {}", finding.service, finding.cause))
        .collect();
    if !more.is_empty() {
        let rest = if more.len() > FINDINGS_SHOWN {
            ", and more in the report"
        } else {
            ""
        };
        lines.push(format!(
            "Also: {}{rest}.",
            more[..more.len().min(FINDINGS_SHOWN)].join(", ")
        ));
    }
    lines.extend(
        failures(diagnosis)
            .take(FINDINGS_SHOWN)
            .map(|text| text + "."),
    );
    let headline = headline(model);
    match lines.iter().position(|line| line.starts_with(&headline)) {
        Some(position) => lines[..=position].rotate_right(1),
        None => lines.push(headline + "."),
    }
    lines.extend(blind_spot(diagnosis));
    lines.extend(long_polls(diagnosis));
    lines
}

/// The services that hold the most time, in columns.
pub fn services(diagnosis: &Diagnosis) -> Vec<String> {
    let services = &diagnosis.services;
    let mut rows = vec![SERVICE_HEADS.map(str::to_owned)];
    rows.extend(services.iter().take(SERVICES_SHOWN).map(cells));
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or_default()
            .min(WIDEST_COLUMN)
    };
    let line = |[name, figures @ .., causes]: &[String; 6]| {
        let figures = figures
            .iter()
            .zip(1..)
            .map(|(text, column)| format!("  {text:>0$}", width(column)));
        format!(
            "{name:0$}{1}  {causes}",
            width(0),
            String::from_iter(figures)
        )
    };
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    lines.extend(
        (services.len() > SERVICES_SHOWN).then(|| "The report has the other services.".to_owned()),
    );
    lines
}
