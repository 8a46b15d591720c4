//! What `narrows whatif` prints.

use narrows_analysis::whatif::{Change, Forecast, Prediction};
use narrows_data::format::{count, number, quantity};

/// More than this are in `--json` alone.
const SERVICES_SHOWN: usize = 20;

pub fn lines(forecast: &Forecast) -> Vec<String> {
    let mut lines = vec![match &forecast.change {
        Change::LinkSpeed(factor) => format!("With the link {} times as fast:", number(*factor)),
        Change::Lift(lifted) => without(lifted.iter().map(|constraint| constraint.name())),
        Change::LiftCauses(lifted) => without(lifted.iter().map(|cause| cause.name())),
    }];
    for service in forecast.services.iter().take(SERVICES_SHOWN) {
        let name: Vec<String> = service
            .service
            .iter()
            .map(|(column, value)| format!("{column} {value}"))
            .collect();
        lines.extend([
            String::new(),
            format!("{}  ({} RPCs)", name.join(", "), count(service.rpcs)),
        ]);
        if service.p50_us.is_some() {
            lines.push(format!("  p50  {}", describe(service.p50_us)));
            lines.push(format!("  p99  {}", describe(service.p99_us)));
        }
        lines.extend(
            service
                .then_waits_for
                .map(|name| format!("  It would then wait mostly for {name}.")),
        );
        lines.extend(
            service
                .cannot_tell
                .as_ref()
                .map(|why| format!("  Cannot tell: {why}.")),
        );
    }
    if let Some(more @ 1..) = forecast.services.len().checked_sub(SERVICES_SHOWN) {
        lines.extend([String::new(), format!("--json has {more} more services.")]);
    }
    lines
}

fn without<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!(
        "With no waiting for {}:",
        Vec::from_iter(names).join(" or ")
    )
}

fn describe(prediction: Option<Prediction>) -> String {
    let Some(Prediction {
        now,
        low,
        estimate,
        high,
    }) = prediction
    else {
        return "too few RPCs".to_owned();
    };
    let [now, low, high] = [now, low, high].map(|micros| quantity("_us", micros));
    match estimate.map(|micros| quantity("_us", micros)) {
        Some(estimate) if low == high => format!("{now} → {estimate}"),
        Some(estimate) => format!("{now} → {estimate}  (between {low} and {high})"),
        None => format!("{now} → between {low} and {high}"),
    }
}
