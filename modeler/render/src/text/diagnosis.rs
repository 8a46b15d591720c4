//! What `narrows model` prints of records: the answer, on one screen.

use narrows_analysis::{
    Model,
    diagnosis::{Caller, Diagnosis, Finding},
    services::Service,
};
use narrows_data::format::{percent, sentence};
use narrows_telemetry::cause::Cause;

use super::{endpoints, layout, services};

/// More than these are in the report and in `model.json`.
const FINDINGS_SHOWN: usize = 3;
const SERVICES_SHOWN: usize = 5;

const MOSTLY_UNKNOWN: f64 = 0.5;

/// The answer in a line.
pub fn headline(model: &Model) -> String {
    let diagnosis = &model.diagnosis;
    let [grave, slight] = failures(diagnosis);
    let finding = diagnosis.findings.first().map(title);
    let gravest = grave.into_iter().chain(finding).chain(slight).next();
    gravest.unwrap_or_else(|| all_clear(model).to_owned())
}

fn all_clear(model: &Model) -> &'static str {
    match model.odd_ones.is_empty() {
        true => "Nothing stands out",
        false => "No cause stands out",
    }
}

pub fn title(finding: &Finding) -> String {
    let place = finding
        .endpoint
        .as_ref()
        .map(|endpoint| format!(", in {endpoint}"));
    let wait = match finding.callers.is_empty() {
        true => format!(
            "{} spends {} of its time on {}",
            finding.name,
            percent(finding.share),
            finding.cause
        ),
        false => {
            let callers = finding.callers.iter().map(|caller| &caller.name);
            format!(
                "{}: {}",
                services::chain(callers, &finding.name, "waits on"),
                finding.cause
            )
        }
    };
    wait + &place.unwrap_or_default()
}

/// Those that matter more than any wait, and the others. The worst come first.
pub fn failures(diagnosis: &Diagnosis) -> [Vec<String>; 2] {
    let (grave, slight): (Vec<&Service>, _) = diagnosis
        .failing()
        .into_iter()
        .partition(|service| diagnosis.is_down(service));
    let say = |service: &Service| {
        let calls =
            diagnosis.map.calls.iter().filter(|call| {
                call.is_to(&service.name) && 2.0 * call.failed > service.totals.failed
            });
        let from: String = calls.map(|call| format!(" from {}", call.from)).collect();
        services::failures(&service.name, &service.totals)
            + &from
            + &endpoints::most_failed(&diagnosis.map, service)
    };
    let [grave, mut slight] = [grave, slight].map(|list| Vec::from_iter(list.into_iter().map(say)));
    slight.extend(endpoints::errors(&diagnosis.map));
    [grave, slight]
}

/// Labelled lines.
pub fn details(finding: &Finding) -> Vec<(&'static str, String)> {
    let cost = |caller: &Caller| {
        format!(
            "{} of the time of {}, and {} of that of {}.",
            percent(finding.share),
            finding.name,
            percent(caller.share),
            caller.name
        )
    };
    let mut lines = Vec::from_iter(finding.callers.first().map(|caller| ("Cost", cost(caller))));
    lines.push(("Evidence", finding.remedy.evidence(Some("its RPCs"))));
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
    let services = || diagnosis.map.services.iter();
    let unknown: f64 = services()
        .map(|service| service.seconds() * service.totals.share_of(Cause::Unknown))
        .sum();
    let own: f64 = services()
        .map(|service| service.seconds() * (1.0 - service.totals.share_of(Cause::Upstream)))
        .sum();
    let share = unknown / own;
    (diagnosis.findings.is_empty() && share > MOSTLY_UNKNOWN).then(|| {
        format!("But {} of the time has no known cause. This release's agent, on the servers, shows the most.", percent(share))
    })
}

/// The findings and the failures, or that there are none.
pub fn answer(model: &Model) -> Vec<String> {
    let diagnosis = &model.diagnosis;
    let [mut lines, slight] = failures(diagnosis)
        .map(|list| Vec::from_iter(list.into_iter().take(FINDINGS_SHOWN).map(|text| text + ".")));
    for finding in diagnosis.findings.iter().take(FINDINGS_SHOWN) {
        lines.push(format!("{} ({}).", title(finding), blobs(finding)));
        lines.extend(details(finding).into_iter().map(layout::labelled));
    }
    let more = diagnosis
        .findings
        .iter()
        .skip(FINDINGS_SHOWN)
        .take(FINDINGS_SHOWN);
    let more: Vec<String> = more
        .map(|finding| format!("{} on {}", finding.name, finding.cause))
        .collect();
    if !more.is_empty() {
        let rest = if diagnosis.findings.len() > 2 * FINDINGS_SHOWN {
            ", and more in the report"
        } else {
            ""
        };
        lines.push(format!("Also: {}{rest}.", more.join(", ")));
    }
    lines.extend(slight);
    if lines.is_empty() {
        lines.push(format!("{}.", all_clear(model)));
    }
    lines.extend(blind_spot(diagnosis));
    lines.extend(services::long_polls(&diagnosis.map));
    lines
}

/// The services that hold the most time, in columns.
pub fn services(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = services::table(&diagnosis.map, SERVICES_SHOWN);
    let has_more = diagnosis.map.services.len() > SERVICES_SHOWN;
    lines.extend(has_more.then(|| "The report has the other services.".to_owned()));
    lines.extend(services::endpoint_table(&diagnosis.map, SERVICES_SHOWN));
    let services = diagnosis.map.services.iter();
    lines.extend(services::multiplexed(
        services.map(|service| (&service.name, &service.totals)),
    ));
    lines
}
