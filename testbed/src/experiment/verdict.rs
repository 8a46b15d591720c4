//! Runs one experiment's runs, models them, and judges its findings.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    conduct,
    file::Source,
    findings::{Finding, Judged, Runs},
    inventory::Inventory,
    learn,
    outcome::Outcome,
    plan::plan,
    rows::narrows,
    spec::Experiment,
};
use crate::programs;

pub struct Verdict {
    pub text: String,
    pub findings: Vec<Judged>,
}

/// Reads every run, so that a mistake shows before anything starts.
pub fn check(source: &Source, inventory: Option<&Inventory>) -> Result<Vec<(String, Experiment)>> {
    source.runs(|experiment| {
        let plan = plan(experiment, &|_| Ipv4Addr::UNSPECIFIED)?;
        inventory.map_or(Ok(()), |inventory| inventory.check(experiment, &plan))
    })
}

pub fn reach(source: &Source, inventory: Option<&Inventory>, folder: &Path) -> Result<Verdict> {
    let runs = check(source, inventory)?;
    let first = &runs.first().context("there are no runs")?.1;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("experiment.toml"), source.text(first)?)?;
    let mut lines = vec![first.about.trim().to_owned()];
    let mut outcomes = Vec::new();
    for (name, experiment) in &runs {
        let folder = folder.join(name);
        let experiment = &learn::learnt(experiment, &folder)?;
        eprintln!(
            "Recording {} s into {}",
            experiment.seconds.0,
            folder.display()
        );
        conduct::record(experiment, inventory, &folder)?;
        let outcome = Outcome::model(experiment, &folder, &[folder.join("records")], "model")?;
        lines.push(format!("\nRun {name}"));
        lines.extend(gist(&outcome.summary));
        lines.extend(
            outcome
                .planted_lines()?
                .iter()
                .map(|line| format!("  Planted: {line}")),
        );
        outcomes.push((name.clone(), outcome));
    }

    let names: Vec<&str> = runs.iter().map(|(name, _)| name.as_str()).collect();
    let fleet = relate(&names, folder)?;
    if names.len() == 2 {
        let comparison = fs::read_to_string(folder.join("compare/summary.txt"))?;
        lines.push(format!("\nFrom {} to {}", names[0], names[1]));
        lines.extend(gist(&comparison));
    }
    let judge = |finding: &Finding| finding.judge(&Runs(&outcomes), fleet.as_ref());
    let findings: Vec<Judged> = first.findings.iter().map(judge).collect();
    lines.extend(
        findings
            .iter()
            .map(|finding| format!("\n{}", finding.describe())),
    );
    let text = lines.join("\n") + "\n";
    fs::write(folder.join("verdict.txt"), &text)?;
    fs::write(
        folder.join("verdict.json"),
        serde_json::to_string_pretty(&findings)? + "\n",
    )?;
    Ok(Verdict { text, findings })
}

/// A summary without its details.
fn gist(summary: &str) -> impl Iterator<Item = String> {
    let is_detail =
        |line: &str| line.is_empty() || line.starts_with(' ') || line.starts_with("Wrote");
    summary
        .lines()
        .filter(move |line| !is_detail(line))
        .map(|line| format!("  {line}"))
}

/// Compares two runs, or arranges more as a fleet, whose tree it gives.
fn relate(runs: &[&str], folder: &Path) -> Result<Option<Value>> {
    let (command, input) = match runs.len() {
        ..=1 => return Ok(None),
        2 => ("compare", "records"),
        _ => ("fleet", "model"),
    };
    let mut narrows = narrows()?;
    narrows
        .current_dir(folder)
        .arg(command)
        .args(runs.iter().map(|run| format!("{run}/{input}")));
    let summary = programs::complaining(narrows.args(["-o", command]))?;
    fs::write(folder.join(command).join("summary.txt"), summary)?;
    let tree = (runs.len() > 2).then(|| {
        anyhow::Ok(serde_json::from_slice(&fs::read(
            folder.join("fleet/fleet.json"),
        )?)?)
    });
    tree.transpose()
}

impl Judged {
    pub fn has_failed(&self) -> bool {
        self.required && !self.agrees
    }

    pub fn describe(&self) -> String {
        let mark = match (self.agrees, self.required) {
            (true, _) => "Agrees: ",
            (false, false) => "Differs:",
            (false, true) => "FAILS:  ",
        };
        format!(
            "Claim:   {}\n{mark} {}",
            self.claim.trim().replace('\n', " "),
            self.found
        )
    }
}
