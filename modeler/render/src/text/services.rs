//! What `narrows services` prints, and how any command names a service's figures.

use narrows_analysis::{
    services::{Call, Endpoint, Name, Service, ServiceMap},
    totals::Totals,
};
use narrows_data::format::{count, number, percent, quantity};
use narrows_telemetry::{cause::Cause, record::Outcome};

use super::layout;

/// More than these are in `--json` and in the report.
const LINES_SHOWN: usize = 30;
const POLLS_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 3;

/// A cause with less than this share of the time is not worth naming.
const NOTABLE_CAUSE: f64 = 0.05;

pub const SERVICE_HEADS: [&str; 7] = [
    "Service",
    "RPCs",
    "A second",
    "Failed",
    "p50",
    "p99",
    "Time went to",
];
pub const CALL_HEADS: [&str; 5] = ["Caller", "Calls", "RPCs", "Failed", "Waited"];

pub fn lines(map: &ServiceMap) -> Vec<String> {
    let mut lines = table(map, LINES_SHOWN);
    let more = |all: usize, what: &str| {
        (all > LINES_SHOWN).then(|| {
            format!(
                "--json has {} more {what}.",
                count((all - LINES_SHOWN) as f64)
            )
        })
    };
    lines.extend(more(map.services.len(), "services"));
    lines.extend(endpoint_table(map, LINES_SHOWN));
    if !map.calls.is_empty() {
        lines.push(String::new());
        lines.extend(layout::columns(
            CALL_HEADS,
            map.calls.iter().take(LINES_SHOWN).map(call_cells),
            2..5,
        ));
        lines.extend(more(map.calls.len(), "pairs"));
    }
    let notes: Vec<String> = notes(map).collect();
    lines.extend((!notes.is_empty()).then(String::new));
    lines.extend(notes);
    lines
}

pub fn table(map: &ServiceMap, most: usize) -> Vec<String> {
    layout::columns(
        SERVICE_HEADS,
        map.services.iter().take(most).map(cells),
        1..6,
    )
}

pub const ENDPOINT_HEADS: [&str; 8] = [
    "Endpoint",
    "Service",
    "RPCs",
    "Failed",
    "Errors",
    "p50",
    "p99",
    "Time went to",
];

pub fn endpoint_cells(Endpoint { endpoint, own }: &Endpoint) -> [String; 8] {
    let [service, rpcs, _, failed, p50, p99, causes] = cells(own);
    [
        endpoint.clone(),
        service,
        rpcs,
        failed,
        count(own.totals.error_count()),
        p50,
        p99,
        causes,
    ]
}

/// After an empty line: the `most` with the most time, and as many more that are failing.
pub fn endpoint_table(map: &ServiceMap, most: usize) -> Vec<String> {
    if map.endpoints.is_empty() {
        return Vec::new();
    }
    let (first, rest) = map.endpoints.split_at(most.min(map.endpoints.len()));
    let failing = rest
        .iter()
        .filter(|endpoint| endpoint.is_failing())
        .take(most);
    let shown = Vec::from_iter(first.iter().chain(failing).map(endpoint_cells));
    let more = map.endpoints.len() - shown.len();
    let mut lines = vec![String::new()];
    lines.extend(layout::columns(ENDPOINT_HEADS, shown.into_iter(), 2..7));
    lines.extend((more > 0).then(|| format!("--json has {} more endpoints.", count(more as f64))));
    lines
}

/// What the table's figures leave out.
pub fn notes(map: &ServiceMap) -> impl Iterator<Item = String> {
    let are_rough = map.services.iter().any(|service| service.totals.few_rows);
    let rough = are_rough.then(|| "Figures with ~ rest on too few sampled rows.".to_owned());
    let services = map
        .services
        .iter()
        .map(|service| (&service.name, &service.totals));
    [long_polls(map), multiplexed(services), rough]
        .into_iter()
        .flatten()
}

pub fn cells(service: &Service) -> [String; 7] {
    let totals = &service.totals;
    let rough = if totals.few_rows { "~" } else { "" };
    let [p50, p99] = [service.p50_us, service.p99_us].map(|micros| {
        micros.map_or("-".to_owned(), |micros| {
            format!("{rough}{}", quantity("_us", micros))
        })
    });
    [
        service.name.to_string(),
        format!("{rough}{}", count(totals.rpcs)),
        service.rpcs_per_sec.map_or("-".to_owned(), |rate| {
            if rate < 100.0 {
                number(rate)
            } else {
                count(rate)
            }
        }),
        count(totals.failed),
        p50,
        p99,
        causes(totals),
    ]
}

pub fn call_cells(call: &Call) -> [String; 5] {
    [
        call.from.clone(),
        call.callee().to_string(),
        count(call.rpcs),
        count(call.failed),
        quantity("_us", 1e6 * call.seconds),
    ]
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

pub fn long_polls(map: &ServiceMap) -> Option<String> {
    let say = |service: &Service| match service.p50_us {
        Some(micros) => format!(
            "{} of {} to {}",
            count(service.totals.rpcs),
            quantity("_us", micros),
            service.name
        ),
        None => format!("idle streams to {}", service.name),
    };
    let polls: Vec<String> = map.long_polls.iter().take(POLLS_SHOWN).map(say).collect();
    (!polls.is_empty()).then(|| format!("Set aside as long polls: {}.", polls.join(", ")))
}

/// Names the services of whose turns a notable share are multiplexed.
pub fn multiplexed<'a>(services: impl Iterator<Item = (&'a Name, &'a Totals)>) -> Option<String> {
    let notable = services.filter(|(_, totals)| totals.multiplexed > NOTABLE_CAUSE * totals.rpcs);
    let (sealed, others): (Vec<_>, Vec<_>) =
        notable.partition(|(_, totals)| totals.multiplexed_in_tls > 0.0);
    let list = |services: Vec<(&Name, &Totals)>| {
        let say =
            |(name, totals): (&Name, &Totals)| format!("{} to {name}", count(totals.multiplexed));
        Some(Vec::from_iter(services.into_iter().take(POLLS_SHOWN).map(say)).join(", "))
            .filter(|list| !list.is_empty())
    };
    let sentences = [
        list(others).map(|turns| {
            format!("Multiplexed turns hold calls that cannot be told apart, and go unjudged: {turns}. `--inspect frames` tells HTTP/2's apart, unless it is in TLS.")
        }),
        list(sealed).map(|turns| format!("Calls inside TLS cannot be told apart, so multiplexed turns go unjudged: {turns}.")),
    ];
    sentences
        .into_iter()
        .flatten()
        .reduce(|one, other| format!("{one} {other}"))
}

/// As "nginx:443 waits on shop:8000, which waits on postgres:5432".
pub fn chain<'a>(
    callers: impl IntoIterator<Item = &'a Name>,
    last: &'a Name,
    verb: &str,
) -> String {
    let link = |(index, name): (usize, &Name)| match index {
        0 => name.to_string(),
        1 => format!(" {verb} {name}"),
        _ => format!(", which {verb} {name}"),
    };
    callers
        .into_iter()
        .chain([last])
        .enumerate()
        .map(link)
        .collect()
}

/// As "100% of the RPCs to postgres:5432 failed: it refused 767 connections".
pub fn failures(name: &Name, totals: &Totals) -> String {
    let is_slow = 2.0 * totals.failed_slowly > totals.failed;
    let is = |outcome: Outcome| totals.failure() == Some(outcome.name());
    let (verb, noun) = match is_slow {
        false if is(Outcome::ConnectFailed) => ("refused", "connections"),
        true if is(Outcome::ConnectFailed) => ("never accepted", "connections"),
        false if is(Outcome::Reset) => ("reset", "RPCs"),
        false => ("hung up on", "RPCs"),
        true => ("did not answer", "RPCs in time"),
    };
    let commonest = totals
        .failed_by_outcome
        .values()
        .copied()
        .fold(0.0, f64::max);
    format!(
        "{} of the RPCs to {name} failed: it {verb} {} {noun}",
        percent(totals.failed_share()),
        count(commonest * totals.failed)
    )
}
