//! What `narrows whatif` prints.

use narrows_analysis::{
    services::Name,
    whatif::{Change, Forecast, Prediction, Service},
};
use narrows_data::format::{count, number, quantity};
use narrows_telemetry::schema;

/// More than this are in `--json` alone.
const SERVICES_SHOWN: usize = 20;

pub fn lines(forecast: &Forecast) -> Vec<String> {
    let mut lines = vec![match &forecast.change {
        Change::LinkSpeed(factor) => format!("With the link {} times as fast:", number(*factor)),
        Change::Lift(lifted) => without(lifted.iter().map(|constraint| constraint.name())),
        Change::LiftCauses(lifted) => without(lifted.iter().map(|cause| cause.name())),
    }];
    for service in forecast.services.iter().take(SERVICES_SHOWN) {
        lines.extend([
            String::new(),
            format!("{}  ({} RPCs)", title(service), count(service.rpcs)),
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

/// The service's name, then any other column that says more.
fn title(
    Service {
        service: columns, ..
    }: &Service,
) -> String {
    let port = columns.get(schema::SERVER_PORT);
    let name = columns.get(schema::SERVICE).filter(|_| port.is_some());
    let say = |(column, value): (&String, &String)| match column.as_str() {
        _ if name.is_none() => Some(format!("{column} {value}")),
        schema::SERVICE | schema::SERVER_PORT | "local_port" => None,
        "remote_port" => Some("as only its clients saw it".to_owned()),
        "process" if Some(value) == name => None,
        _ => Some(format!("{column} {value}")),
    };
    let name =
        name.map(|name| Name::new(name, port.and_then(|port| port.parse().ok())).to_string());
    Vec::from_iter(name.into_iter().chain(columns.iter().filter_map(say))).join(", ")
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
        return "too few RPCs in detail".to_owned();
    };
    let [now, low, high] = [now, low, high].map(|micros| quantity("_us", micros));
    match estimate.map(|micros| quantity("_us", micros)) {
        Some(estimate) if low == high => format!("{now} → {estimate}"),
        Some(estimate) => format!("{now} → {estimate}  (between {low} and {high})"),
        None => format!("{now} → between {low} and {high}"),
    }
}
