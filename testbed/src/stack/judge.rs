//! Sets what `narrows model` says of a run beside what the client and nginx say.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use narrows_telemetry::cause::Cause;
use serde::Deserialize;

use super::{
    ACCESS_LOG, ANSWERS,
    customers::Answer,
    scenario::Scenario,
    services::{APP_PORT, WEB_PORT},
};
use crate::{
    counters,
    experiment::{
        findings::Judged,
        rows::{Rows, narrows, percentile},
    },
    programs,
};

const COUNT_TOLERANCE: f64 = 0.02;
const LATENCY_TOLERANCE: f64 = 0.1;

/// No link of the stack is shaped, full or lossy.
const FALSE_ALARMS: [&str; 3] = ["loss", "bandwidth", "rate-limiter"];

/// In seconds, to the millisecond.
#[derive(Deserialize)]
struct Logged {
    request_time: f64,
    upstream_response_time: f64,
}

#[derive(Deserialize)]
struct Model {
    rpcs: f64,
    failed: f64,
    latency: Latency,
    blobs: Vec<Blob>,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Finding {
    cause: String,
}

#[derive(Deserialize)]
struct Latency {
    p50: f64,
    p99: f64,
}

#[derive(Deserialize)]
struct Blob {
    constraint: String,
}

pub fn claims(scenario: Scenario, folder: &Path) -> Result<Vec<Judged>> {
    let answers: Vec<Answer> = counters::read(&folder.join(ANSWERS))?;
    let waits: Vec<f64> = answers.iter().map(|answer| answer.latency_us).collect();
    let failed = answers.iter().filter(|answer| answer.failed).count() as f64;
    let (at_web, from_client) = (
        format!("local_port={WEB_PORT}"),
        format!("remote_port={WEB_PORT}"),
    );
    let views = [
        ("both ends", "records", &at_web),
        ("the client alone", "records/client", &from_client),
        ("the servers alone", "records/servers", &at_web),
    ];
    let mut claims = Vec::new();
    for (view, records, condition) in views {
        let out = format!("model-of-{}", view.replace(' ', "-"));
        let model = model(folder, records, &["--where", condition], &out)?;
        let said = |what: &str| format!("{what}, from {view}, against the client");
        let found = [model.rpcs, model.latency.p50, model.latency.p99];
        let mut own = agreement(said, found, &waits);
        own.push(count(said("failures"), model.failed, failed));
        // A server never sees a SYN that was lost on its way, and a client never
        // sees the rest of a reply that was lost whole.
        let is_blind = matches!(
            (scenario, records),
            (Scenario::SynLoss, "records/servers") | (Scenario::BlackHole, "records/client")
        );
        own.iter_mut().for_each(|claim| claim.required = !is_blind);
        claims.extend(own);
    }

    let whole = model(folder, "records", &[], "model")?;
    claims.push(count("failures anywhere".to_owned(), whole.failed, failed));
    claims.push(first_finding(scenario, &whole));
    if scenario == Scenario::Healthy {
        let servers = model(folder, "records/servers", &[], "model-of-all-servers")?;
        claims.extend([("both ends", &whole), ("the servers alone", &servers)].map(false_alarms));
        claims.extend(against_log(folder)?);
    }
    Ok(claims)
}

/// One line of the verdict.
pub fn line(claim: &Judged) -> String {
    let verdict = match (claim.agrees, claim.required) {
        (true, _) => "right",
        (false, true) => "WRONG",
        (false, false) => "differs, as it may",
    };
    format!("  {:<56}{:<32}{verdict}\n", claim.claim, claim.found)
}

fn model(folder: &Path, records: &str, options: &[&str], out: &str) -> Result<Model> {
    let (out, mut narrows) = (folder.join(out), narrows()?);
    narrows.arg("model").arg(folder.join(records)).args(options);
    let summary = programs::complaining(narrows.arg("-o").arg(&out))?;
    fs::write(out.join("summary.txt"), summary)?;
    serde_json::from_slice(&fs::read(out.join("model.json"))?).context("cannot read the model")
}

fn first_finding(scenario: Scenario, model: &Model) -> Judged {
    let planted = match scenario {
        Scenario::Healthy => None,
        Scenario::SynLoss => Some(Cause::SynLoss),
        Scenario::Backlog => Some(Cause::AcceptQueue),
        Scenario::BlackHole => Some(Cause::Mtu),
        Scenario::PausedReply => Some(Cause::Sleep),
    };
    let mut causes = model
        .findings
        .iter()
        .filter_map(|finding| Cause::from_name(&finding.cause));
    // On a busy machine the stack does wait for a CPU.
    let found = causes.find(|&cause| cause != Cause::RunQueue);
    let [found_name, planted_name] =
        [found, planted].map(|cause| cause.map_or("none", Cause::name));
    let what = "the cause that stands out, from both ends".to_owned();
    claim(
        what,
        format!("{found_name} for {planted_name}"),
        model.findings.len() as f64,
        found == planted,
    )
}

fn false_alarms((view, model): (&str, &Model)) -> Judged {
    let names = model.blobs.iter().map(|blob| blob.constraint.as_str());
    let alarms: Vec<&str> = names.filter(|name| FALSE_ALARMS.contains(name)).collect();
    let found = format!(
        "{} of {} {}",
        alarms.len(),
        model.blobs.len(),
        alarms.join(" ")
    );
    let what = format!("blobs that blame the network, from {view}");
    claim(what, found, alarms.len() as f64, alarms.is_empty())
}

/// nginx times a request from its first byte, so its times are durations and not latencies.
fn against_log(folder: &Path) -> Result<Vec<Judged>> {
    let log: Vec<Logged> = counters::read(&folder.join(ACCESS_LOG))?;
    let rows = Rows::read(&folder.join("model-of-all-servers/labels.parquet"))?;
    let judge = |service: &str, port: u16, seconds: fn(&Logged) -> f64| {
        let is_served = |&row: &usize| {
            rows.number(row, "local_port") == Some(port.into())
                && rows.text(row, "kind") == "rpc"
                && !rows.text(row, "flags").contains("setup")
        };
        let mut durations = Vec::new();
        for row in (0..rows.len()).filter(is_served) {
            let [weight, duration] =
                ["weight", "duration_us"].map(|name| rows.number(row, name).unwrap_or_default());
            durations.extend(std::iter::repeat_n(duration, weight as usize));
        }
        let logged: Vec<f64> = log.iter().map(|line| 1e6 * seconds(line)).collect();
        let said = |what: &str| format!("{what} of {service}, against nginx's log");
        agreement(said, figures(&durations), &logged)
    };
    let mut claims = judge("nginx", WEB_PORT, |line| line.request_time);
    claims.extend(judge("gunicorn", APP_PORT, |line| {
        line.upstream_response_time
    }));
    Ok(claims)
}

/// The count, p50 and p99.
fn figures(micros: &[f64]) -> [f64; 3] {
    let [p50, p99] = [50.0, 99.0].map(|percent| percentile(micros.to_vec(), percent));
    [micros.len() as f64, p50, p99]
}

fn agreement(said: impl Fn(&str) -> String, found: [f64; 3], truth: &[f64]) -> Vec<Judged> {
    let truth = figures(truth);
    let latency = |what: &str, index: usize| {
        let (found, truth) = (found[index], truth[index]);
        let text = format!("{:.1} ms for {:.1} ms", found / 1e3, truth / 1e3);
        let is_near = (found - truth).abs() <= LATENCY_TOLERANCE * truth;
        claim(said(what), text, found / truth, is_near)
    };
    vec![
        count(said("RPCs"), found[0], truth[0]),
        latency("p50", 1),
        latency("p99", 2),
    ]
}

fn count(what: String, found: f64, truth: f64) -> Judged {
    let is_near = (found - truth).abs() <= COUNT_TOLERANCE * truth;
    claim(what, format!("{found} for {truth}"), found, is_near)
}

pub fn claim(claim: String, found: String, value: f64, agrees: bool) -> Judged {
    Judged {
        claim,
        found,
        value,
        agrees,
        required: true,
    }
}
