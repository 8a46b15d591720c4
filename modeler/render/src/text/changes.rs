//! A comparison in words.

use narrows_analysis::{
    compare::{
        BlobChange, Change, Comparison, Culprit, EndpointChange, Onset, ServiceChange, Side,
        Verdict,
    },
    totals::Totals,
};
use narrows_data::{
    format::{count, percent, quantity},
    table::Value,
};

use super::{layout, services, summary};

const CHANGES_SHOWN: usize = 4;

/// More than these are in `--json` and in the report.
const SERVICES_SHOWN: usize = 10;
const BLOBS_SHOWN: usize = 6;

pub fn verdict(comparison: &Comparison) -> String {
    match (comparison.verdict, &comparison.cannot_tell) {
        (Verdict::Regression, _) => "Regression.".to_owned(),
        (Verdict::Changed, _) => "Changed, and no worse.".to_owned(),
        (Verdict::NoChange, _) => "No change.".to_owned(),
        (Verdict::CannotTell, why) => {
            format!("Cannot tell: {}.", why.as_deref().unwrap_or_default())
        }
    }
}

pub fn lines(comparison: &Comparison) -> Vec<String> {
    let total = |label: &str, totals: &Totals| {
        let parts = [Some(size(totals)), totals.latency_in_words()];
        layout::labelled((
            label,
            Vec::from_iter(parts.into_iter().flatten()).join("; "),
        ))
    };
    let mut lines = vec![verdict(comparison)];
    if let Some(culprit) = &comparison.culprit {
        lines[0] += &format!(" {}.", blame(culprit));
        lines.extend(
            evidence(comparison, culprit)
                .into_iter()
                .map(layout::labelled),
        );
        lines.push(String::new());
    }
    lines.extend(worse_endpoints(comparison));
    lines.extend(comparison.onset.map(onset));
    lines.extend([
        total("Before", &comparison.before),
        total("After", &comparison.after),
    ]);
    lines.extend(comparison.overall.iter().map(change_line));
    lines.extend(causes(comparison).iter().map(|cause| format!("  {cause}")));
    if !comparison.services.is_empty() {
        lines.push(String::new());
        let mut services: Vec<&ServiceChange> = comparison.services.iter().collect();
        services.sort_by_key(|service| service.verdict != Verdict::Regression);
        lines.extend(layout::columns(
            SERVICE_HEADS,
            services.into_iter().take(SERVICES_SHOWN).map(service_cells),
            0..0,
        ));
        let more = comparison.services.len().saturating_sub(SERVICES_SHOWN);
        lines.extend((more > 0).then(|| format!("--json has {more} more services.")));
        lines.extend(multiplexed(comparison));
    }
    if !comparison.endpoints.is_empty() {
        lines.push(String::new());
        let endpoints = worst_first(comparison).into_iter().take(SERVICES_SHOWN);
        lines.extend(layout::columns(
            ENDPOINT_HEADS,
            endpoints.map(endpoint_cells),
            0..0,
        ));
        let more = comparison.endpoints.len().saturating_sub(SERVICES_SHOWN);
        lines.extend((more > 0).then(|| format!("--json has {more} more endpoints.")));
    }
    lines.push(String::new());
    let mut changed = blobs(comparison);
    changed.retain(|blob| !blob.changes.is_empty());
    for blob in changed.iter().take(BLOBS_SHOWN) {
        lines.push(blob_line(blob));
        // With a culprit, the blobs are only its evidence.
        let shown = if comparison.culprit.is_some() {
            0
        } else {
            CHANGES_SHOWN
        };
        lines.extend(blob.changes.iter().take(shown).map(change_line));
    }
    let unmoved = |is_judged: bool| {
        comparison
            .blobs
            .iter()
            .filter(move |blob| blob.changes.is_empty() && blob.is_judged == is_judged)
    };
    lines.extend(list("Also changed", changed.into_iter().skip(BLOBS_SHOWN)));
    lines.extend(list("Unchanged", unmoved(true)));
    lines.extend(list("Too few rows to judge", unmoved(false)));
    lines
}

/// Those that changed come first, by how far they moved the mean.
pub fn blobs(comparison: &Comparison) -> Vec<&BlobChange> {
    let mut blobs = Vec::from_iter(&comparison.blobs);
    blobs.sort_by(|one, other| time_moved(other).total_cmp(&time_moved(one)));
    blobs.sort_by_key(|blob| blob.changes.is_empty());
    blobs
}

/// How far a blob moved the mean of all RPCs, in seconds.
fn time_moved(blob: &BlobChange) -> f64 {
    let part = |side: &Side| Some(side.share * side.totals.seconds? / side.totals.weight.max(1.0));
    let [before, after] =
        [&blob.before, &blob.after].map(|side| side.as_ref().and_then(part).unwrap_or_default());
    (after - before).abs()
}

fn list<'a>(label: &str, blobs: impl Iterator<Item = &'a BlobChange>) -> Option<String> {
    let mut ids: Vec<u32> = blobs
        .filter_map(|blob| Some(blob.before.as_ref().or(blob.after.as_ref())?.blob))
        .collect();
    ids.sort_unstable();
    let noun = if ids.len() == 1 { "blob" } else { "blobs" };
    (!ids.is_empty()).then(|| {
        format!(
            "{label}: {noun} {}.",
            Vec::from_iter(ids.iter().map(u32::to_string)).join(", ")
        )
    })
}

pub fn blame(culprit: &Culprit) -> String {
    format!("The culprit is {}: {}", culprit.name, culprit.cause)
}

/// Labelled lines.
pub fn evidence(comparison: &Comparison, culprit: &Culprit) -> Vec<(&'static str, String)> {
    let verb = if culprit.remedy.is_some() {
        "waits on"
    } else {
        "calls"
    };
    let path = (!culprit.callers.is_empty())
        .then(|| services::chain(&culprit.callers, &culprit.name, verb) + ".");
    let cost = culprit
        .added_us
        .map(|micros| format!("{} more for each RPC, on average.", quantity("_us", micros)));
    let own = comparison
        .services
        .iter()
        .find(|service| service.name == culprit.name);
    let failures = || Some(services::failures(&culprit.name, own?.after.as_ref()?) + ".");
    let remedy = culprit.remedy.as_ref();
    let lines = [
        ("Path", path),
        ("Cost", cost),
        (
            "Evidence",
            remedy
                .map(|remedy| remedy.evidence(Some("its RPCs")))
                .or_else(failures),
        ),
        ("To help", remedy.map(|remedy| remedy.fix.clone())),
    ];
    lines
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
}

pub fn onset(
    Onset {
        is_found,
        began,
        ended,
    }: Onset,
) -> String {
    // Tenths of a second are as near as it is known.
    let time = |micros: i64| Value::Time(micros - micros.rem_euclid(100_000));
    match (is_found, ended) {
        (false, _) => format!(
            "No moment stands out, so the halves before and after {} are compared.",
            time(began)
        ),
        (true, None) => format!("The change began at about {}.", time(began)),
        (true, Some(ended)) => format!(
            "The change began at about {}, and ended at {}.",
            time(began),
            time(ended)
        ),
    }
}

pub fn multiplexed(comparison: &Comparison) -> Option<String> {
    let services = comparison.services.iter();
    services::multiplexed(services.filter_map(|service| {
        Some((
            &service.name,
            service.after.as_ref().or(service.before.as_ref())?,
        ))
    }))
}

pub const SERVICE_HEADS: [&str; 6] = ["Service", "Verdict", "RPCs", "Failed", "p50", "p99"];

pub fn service_cells(
    ServiceChange {
        name,
        verdict,
        before,
        after,
        ..
    }: &ServiceChange,
) -> [String; 6] {
    let both = |figure: &dyn Fn(&Totals) -> Option<String>| on_both_sides([before, after], figure);
    let verdict = match verdict {
        Verdict::Regression => "worse",
        Verdict::Changed if before.is_none() => "new",
        Verdict::Changed if after.is_none() => "gone",
        Verdict::Changed => "better",
        Verdict::NoChange => "the same",
        Verdict::CannotTell => "cannot tell",
    };
    [
        name.to_string(),
        verdict.to_owned(),
        both(&|totals| Some(count(totals.rpcs))),
        both(&|totals| Some(percent(totals.failed_share()))),
        both(&|totals| Some(quantity("_us", totals.latency.as_ref()?.p50))),
        both(&|totals| Some(quantity("_us", totals.latency.as_ref()?.p99))),
    ]
}

fn on_both_sides(
    sides: [&Option<Totals>; 2],
    figure: &dyn Fn(&Totals) -> Option<String>,
) -> String {
    let rough = |totals: &Totals| {
        Some(format!(
            "{}{}",
            if totals.few_rows { "~" } else { "" },
            figure(totals)?
        ))
    };
    sides
        .map(|side| side.as_ref().and_then(rough).unwrap_or("-".to_owned()))
        .join(" → ")
}

pub const ENDPOINT_HEADS: [&str; 8] = [
    "Endpoint", "Service", "Verdict", "RPCs", "Failed", "Errors", "p50", "p99",
];

pub fn endpoint_cells(EndpointChange { endpoint, own }: &EndpointChange) -> [String; 8] {
    let [service, verdict, rpcs, failed, p50, p99] = service_cells(own);
    let errors = on_both_sides([&own.before, &own.after], &|totals| {
        Some(percent(totals.error_share()))
    });
    [
        endpoint.clone(),
        service,
        verdict,
        rpcs,
        failed,
        errors,
        p50,
        p99,
    ]
}

pub fn worst_first(comparison: &Comparison) -> Vec<&EndpointChange> {
    let mut endpoints = Vec::from_iter(&comparison.endpoints);
    endpoints.sort_by_key(|endpoint| endpoint.own.verdict != Verdict::Regression);
    endpoints
}

/// As "GET /cart at shop:8000 is slower."
pub fn worse_endpoints(comparison: &Comparison) -> impl Iterator<Item = String> {
    let worse = comparison
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.own.verdict == Verdict::Regression);
    worse
        .take(CHANGES_SHOWN)
        .map(|EndpointChange { endpoint, own }| {
            let rose = |of_share: bool| {
                own.changes
                    .iter()
                    .any(|change| change.rose() && change.is_of_share() == of_share)
            };
            let how = match (rose(false), rose(true)) {
                (true, true) => "is slower, and fails more often",
                (true, false) => "is slower",
                (false, _) => "fails more often",
            };
            format!("{endpoint} at {} {how}.", own.name)
        })
}

fn size(totals: &Totals) -> String {
    match totals.seconds {
        Some(_) if totals.recorded < totals.rpcs => format!(
            "{} RPCs, estimated from {} sampled rows",
            count(totals.rpcs),
            count(totals.recorded)
        ),
        Some(_) => format!("{} RPCs", count(totals.rpcs)),
        None if totals.weight == totals.rows as f64 => format!("{} rows", count(totals.weight)),
        None => format!(
            "{} rows, of weight {}",
            count(totals.rows as f64),
            count(totals.weight)
        ),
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
        _ if *before == 0.0 => [
            format!("{statistic} {metric}"),
            quantity(metric, *before),
            quantity(metric, *after),
            "from nothing".to_owned(),
            format!(
                "{} to {}",
                quantity(metric, change.low),
                quantity(metric, change.high)
            ),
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
        (Some(before), Some(after)) => format!("{} became {}", say(before), say(after)),
        (None, _) => format!("new, {}", either.map(say).unwrap_or_default()),
        (_, None) => format!("vanished, {}", either.map(say).unwrap_or_default()),
    };
    format!("Blob {}: {text}", either.map_or(0, |side| side.blob))
}
