//! Runs the stack healthy twice and then with a fault, and asks `compare` and `whatif` about it.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

use super::fault::{Fault, Tier};
use crate::{
    experiment::{
        findings::Judged,
        rows::{narrows, percentile},
    },
    flood, programs,
    scorecard::Options,
    stack::{
        customers::{Answer, Customers},
        judge::claim,
        services::Stack,
        shop::Shop,
    },
};

const SECONDS: u32 = 10;
const PREDICTION_TOLERANCE: f64 = 0.2;
const ONSET_TOLERANCE_SECS: f64 = 2.0;

pub struct Score {
    pub is_named: bool,
    pub claims: Vec<Judged>,
}

/// One run of the customers.
struct Stretch {
    from: Timestamp,
    until: Timestamp,
    answers: Vec<Answer>,
}

#[derive(Deserialize)]
struct Comparison {
    culprit: Option<Culprit>,
    onset: Option<Onset>,
}

#[derive(Deserialize)]
struct Culprit {
    service: String,
    port: Option<u16>,
    cause: String,
}

#[derive(Deserialize)]
struct Onset {
    began: String,
}

#[derive(Deserialize)]
struct Forecast {
    services: Vec<Predicted>,
}

#[derive(Deserialize)]
struct Predicted {
    service: BTreeMap<String, String>,
    p50_us: Option<Prediction>,
    p99_us: Option<Prediction>,
}

#[derive(Deserialize)]
struct Prediction {
    now: f64,
    estimate: Option<f64>,
}

pub fn score(fault: &Fault, options: &Options, folder: &Path) -> Result<Score> {
    let [first, twin, faulty] = record(fault, options, folder)?;
    let filter = flood::filter(options.flood);
    let compare = |name: &str, sides: &[&Stretch]| {
        let sides = ["before", "after"].into_iter().zip(sides);
        let options =
            sides.map(|(side, stretch)| format!("--{side}={}..{}", stretch.from, stretch.until));
        ask::<Comparison>(
            folder,
            name,
            "compare",
            &Vec::from_iter(options.chain(filter.clone())),
        )
    };
    let healthy = compare("compare-healthy", &[&first, &twin])?;
    let (timed, untimed) = (
        compare("compare", &[&twin, &faulty])?,
        compare("compare-untimed", &[])?,
    );
    let began: Timestamp = untimed.onset.as_ref().context("no onset")?.began.parse()?;
    let late_secs = began.duration_since(faulty.from).as_secs_f64();

    let is_right = |comparison: &Comparison| {
        comparison.culprit.as_ref().is_some_and(|culprit| {
            let (service, port) = fault.tier.service();
            (culprit.service.as_str(), culprit.port) == (service, Some(port))
                && fault.causes().contains(&culprit.cause.as_str())
        })
    };
    let named = |what: &str, comparison: &Comparison, agrees: bool| {
        let found = comparison
            .culprit
            .as_ref()
            .map(|culprit| format!("{}: {}", culprit.service, culprit.cause));
        claim(
            what.to_owned(),
            found.unwrap_or("none".to_owned()),
            f64::from(agrees),
            agrees,
        )
    };
    // Nine in ten must be right, and not each.
    let counted = |claim: Judged| Judged {
        required: false,
        ..claim
    };
    let mut claims = vec![
        named(
            "the culprit between two healthy runs",
            &healthy,
            healthy.culprit.is_none(),
        ),
        counted(named("the culprit", &timed, is_right(&timed))),
        counted(named(
            "the culprit, given no times",
            &untimed,
            is_right(&untimed),
        )),
        counted(claim(
            "when it began".to_owned(),
            format!("{late_secs:+.1} s"),
            late_secs,
            late_secs.abs() <= ONSET_TOLERANCE_SECS,
        )),
    ];
    if let Some(mut lifting) = fault.lifting() {
        lifting.extend([
            format!("--since={}", faulty.from),
            "--by=service".to_owned(),
        ]);
        lifting.extend(filter);
        // Beside a flood it may decline for too few rows, but not be wrong.
        claims.extend(
            predictions(&ask(folder, "whatif", "whatif", &lifting)?, &twin)?.map(|claim| Judged {
                required: !(options.flood && claim.value.is_nan()),
                ..claim
            }),
        );
    }
    Ok(Score {
        is_named: is_right(&timed),
        claims,
    })
}

/// The last two runs have the same customers, so the first of them is the other's mended twin.
fn record(fault: &Fault, options: &Options, folder: &Path) -> Result<[Stretch; 3]> {
    let seed = options.seed;
    fs::create_dir_all(folder)?;
    let stack = Stack::start(Shop::USUAL, 511)?;
    let customers = Customers::usual(SECONDS, 2 * seed + 1);
    customers.warm_up(&stack)?;
    let agents = stack.watch(&folder.join("records"), &[])?;
    if options.flood {
        flood::start(&stack.lab, &stack.worker.near.node)?;
    }
    let run = |name: &str, customers: Customers| -> Result<Stretch> {
        let from = Timestamp::now();
        let answers = customers.run(&stack, &folder.join(name).with_extension("csv"))?;
        Ok(Stretch {
            from,
            until: Timestamp::now(),
            answers,
        })
    };
    let first = run("healthy", Customers::usual(SECONDS, 2 * seed + 2))?;
    let tier = fault.tier.link(&stack).near.node.cgroup();
    let used_us = tier.cpu_us()?;
    let twin = run("twin", customers)?;
    fault.plant(
        &stack,
        (tier.cpu_us()? - used_us) as f64 / 1e6 / f64::from(SECONDS),
    )?;
    let faulty = run("faulty", customers)?;
    agents
        .into_iter()
        .try_for_each(|agent| agent.stop().map(drop))?;
    Ok([first, twin, faulty])
}

/// Keeps the command, and its answer in words, in `NAME.txt`.
fn ask<T: DeserializeOwned>(
    folder: &Path,
    name: &str,
    command: &str,
    options: &[String],
) -> Result<T> {
    let answer = |form: &[&str]| {
        programs::complaining(
            narrows()?
                .args([command, "records"])
                .args(options)
                .args(form)
                .current_dir(folder),
        )
    };
    let text = format!(
        "$ narrows {command} records {}\n{}",
        options.join(" "),
        answer(&[])?
    );
    fs::write(folder.join(name).with_extension("txt"), text)?;
    Ok(serde_json::from_str(&answer(&["--json"])?)?)
}

fn predictions(forecast: &Forecast, twin: &Stretch) -> Result<[Judged; 2]> {
    let is_front = |predicted: &&Predicted| {
        predicted
            .service
            .values()
            .any(|name| name == Tier::Web.service().0)
    };
    let front = forecast
        .services
        .iter()
        .find(is_front)
        .context("whatif says nothing of nginx")?;
    Ok(
        [(50.0, &front.p50_us), (99.0, &front.p99_us)].map(|(percent, prediction)| {
            let truth = percentile(
                twin.answers
                    .iter()
                    .map(|answer| answer.latency_us)
                    .collect(),
                percent,
            );
            let figures = prediction
                .as_ref()
                .and_then(|prediction| Some((prediction.now, prediction.estimate?)));
            let (now, estimate) = figures.unwrap_or((f64::NAN, f64::NAN));
            let found = format!(
                "{:.0} to {:.1} ms, for {:.1}",
                now / 1e3,
                estimate / 1e3,
                truth / 1e3
            );
            let is_near = (estimate - truth).abs() <= PREDICTION_TOLERANCE * truth;
            claim(
                format!("nginx's predicted p{percent}, against the twin's client"),
                found,
                estimate / truth,
                is_near,
            )
        }),
    )
}
