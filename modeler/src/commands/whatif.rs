//! `narrows whatif`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::{
    cli::WhatifOptions,
    columns,
    filter::Filter,
    present::{self, count, number, quantity},
    whatif::{self, Change, Forecast, Prediction},
};

/// What tells services apart, unless the user says.
const SERVICE_COLUMNS: [&str; 3] = ["process", "local_port", "remote_port"];

/// More than this are in `--json` alone.
const SERVICES_SHOWN: usize = 20;

pub fn run(options: &WhatifOptions) -> Result<ExitCode> {
    let (input, _) = super::load(&options.inputs, &options.read, true)?;
    let table = &input.table;
    let change = match options.link_speed {
        Some(factor) => Change::LinkSpeed(factor),
        None => Change::Lift(options.lift.clone()),
    };
    let forecast = || {
        let only = Filter::on(&options.only);
        only.check(table)?;
        let changed = only.rows(table);
        ensure!(
            !changed.is_empty() || options.only.is_empty(),
            "no row matches --only"
        );
        let by: Vec<String> = match options.by.is_empty() {
            true => SERVICE_COLUMNS.map(str::to_owned).to_vec(),
            false => options
                .by
                .iter()
                .map(|name| columns::resolve(table, name))
                .collect::<Result<_>>()?,
        };
        whatif::forecast(table, &changed, &by, change)
    };
    let forecast = super::naming(forecast(), "predict from", &options.inputs)?;
    present::answer(options.print, &forecast, &lines(&forecast))?;
    Ok(ExitCode::SUCCESS)
}

fn lines(forecast: &Forecast) -> Vec<String> {
    let mut lines = vec![match &forecast.change {
        Change::LinkSpeed(factor) => format!("With the link {} times as fast:", number(*factor)),
        Change::Lift(lifted) => {
            let names: Vec<&str> = lifted.iter().map(|constraint| constraint.name()).collect();
            format!("With no waiting for {}:", names.join(" or "))
        }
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
