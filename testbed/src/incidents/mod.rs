//! Incidents: each cause planted in real programs, beside a twin in which the advice was followed.
//!
//! `docs/incidents.md` has the method, and the figures.

mod file;
mod stage;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::file::{Incident, Settings};
use crate::{counters, experiment::rows::narrows, flood, programs, scorecard::Options};

const TUNED_ON: &str = include_str!("../../experiments/incidents/incidents.toml");
const HELD_OUT: &str = include_str!("../../experiments/incidents/more-incidents.toml");

const LEAST_RIGHT: f64 = 0.9;

/// A fix has worked if it leaves at most this share of the client's mean.
const MOST_LEFT: f64 = 0.6;

#[derive(Default, Deserialize)]
struct Model {
    blobs: Vec<Named>,
    findings: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    cause: String,
}

/// What one run showed.
struct Seen {
    mean_ms: f64,
    model: Model,
}

#[derive(Serialize)]
struct Score {
    name: String,
    planted: String,
    leading_blob: String,
    /// The first that the summary gives.
    finding: String,
    /// The leading blob, had only the server been recorded.
    server_alone: String,
    twin_is_blamed: bool,
    client_ms: f64,
    twin_client_ms: f64,
}

impl Score {
    fn is_right(&self) -> bool {
        self.leading_blob == self.planted
    }

    fn fix_worked(&self) -> bool {
        self.twin_client_ms <= MOST_LEFT * self.client_ms
    }

    fn line(&self) -> String {
        let faults = [
            (!self.is_right(), format!("  WRONG: {}", self.leading_blob)),
            (self.twin_is_blamed, "  TWIN STILL BLAMED".to_owned()),
            (!self.fix_worked(), "  FIX FAILED".to_owned()),
        ];
        let faults: String = faults
            .into_iter()
            .filter_map(|(is_so, text)| is_so.then_some(text))
            .collect();
        format!(
            "{:<16}{:<28}{:>8.1} ms, mended {:>6.1} ms{faults}\n",
            self.planted, self.name, self.client_ms, self.twin_client_ms
        )
    }
}

pub fn run(options: &Options, out: &Path) -> Result<()> {
    run_file(TUNED_ON, options, out)
}

pub fn run_held_out(options: &Options, out: &Path) -> Result<()> {
    run_file(HELD_OUT, options, out)
}

fn run_file(text: &str, options: &Options, out: &Path) -> Result<()> {
    let mut incidents = file::parse(text)?;
    incidents.retain(|incident| {
        let is_named = |words: &str| {
            words
                .split(',')
                .any(|word| incident.cause == word || incident.name.contains(word))
        };
        options.only.as_deref().is_none_or(is_named) && (incident.short || !options.short)
    });
    ensure!(
        !incidents.is_empty(),
        "no incident matches --only and --short"
    );
    let mut scores = Vec::new();
    for incident in &incidents {
        let score = score(incident, options, &out.join(&incident.name));
        let score = score.with_context(|| format!("cannot run {}", incident.name))?;
        programs::print(&score.line())?;
        scores.push(score);
    }
    counters::write(&out.join("incidents.csv"), &scores)?;

    let count = |is_so: fn(&Score) -> bool| scores.iter().filter(|score| is_so(score)).count();
    let (all, right) = (scores.len(), count(Score::is_right));
    let (blamed, worked) = (
        count(|score| score.twin_is_blamed),
        count(Score::fix_worked),
    );
    let verdict = format!(
        "\nOf {all} incidents, the leading blob names the cause in {right}, and the summary leads with it in {}.\n\
         From the server's rows alone, the leading blob names it in {}.\n\
         The advice worked in {worked}, and {blamed} mended twins are still blamed.\n",
        count(|score| score.finding == score.planted),
        count(|score| score.server_alone == score.planted),
    );
    programs::print(&verdict)?;
    fs::write(
        out.join("verdict.txt"),
        scores.iter().map(Score::line).collect::<String>() + &verdict,
    )?;
    ensure!(
        right as f64 >= (LEAST_RIGHT * all as f64).floor().max(1.0),
        "too few causes were named"
    );
    ensure!(
        blamed == 0 && worked == all,
        "some advice did not mend its incident"
    );
    Ok(())
}

fn score(incident: &Incident, options: &Options, folder: &Path) -> Result<Score> {
    let see = |settings: &Settings, name: &str| -> Result<Seen> {
        let folder = folder.join(name);
        fs::create_dir_all(&folder)?;
        let seconds = stage::play(incident, &settings.over(&incident.both), options, &folder)?;
        ensure!(!seconds.is_empty(), "the client timed no request");
        Ok(Seen {
            mean_ms: 1e3 * seconds.iter().sum::<f64>() / seconds.len() as f64,
            model: model(&folder, "records", "model", options)?,
        })
    };
    let (planted, mended) = (
        see(&incident.planted, "planted")?,
        see(&incident.mended, "mended")?,
    );
    let alone = model(
        &folder.join("planted"),
        "records/server",
        "model-of-server",
        options,
    );
    // Beside a flood, the server's windows may all have missed the few requests.
    let alone = alone.or_else(|error| options.flood.then(Model::default).ok_or(error))?;
    let first = |named: &[Named]| {
        named
            .first()
            .map(|first| first.cause.clone())
            .unwrap_or_default()
    };
    Ok(Score {
        name: incident.name.clone(),
        planted: incident.cause.clone(),
        leading_blob: first(&planted.model.blobs),
        finding: first(&planted.model.findings),
        server_alone: first(&alone.blobs),
        twin_is_blamed: mended
            .model
            .findings
            .iter()
            .any(|finding| finding.cause == incident.cause),
        client_ms: planted.mean_ms,
        twin_client_ms: mended.mean_ms,
    })
}

fn model(folder: &Path, records: &str, name: &str, options: &Options) -> Result<Model> {
    let mut narrows = narrows()?;
    narrows
        .args(["model", records, "-o", name])
        .args(flood::filter(options.flood))
        .current_dir(folder);
    fs::write(
        folder.join(name).with_extension("txt"),
        programs::complaining(&mut narrows)?,
    )?;
    Ok(serde_json::from_slice(&fs::read(
        folder.join(name).join("model.json"),
    )?)?)
}

#[cfg(test)]
mod tests {
    use narrows_telemetry::cause::Cause;

    use super::*;

    #[test]
    fn every_cause_is_planted_in_two_ways_and_once_more_among_those_held_out() -> Result<()> {
        // The live tests of `--inspect` plant the first two, and the experiment `noisy-neighbour` under BBR the third.
        let can_be_planted = |cause: &Cause| {
            !matches!(
                cause,
                Cause::FlowControl | Cause::HeadOfLine | Cause::BbrStall | Cause::Unknown
            )
        };
        for (text, fewest) in [(TUNED_ON, 2), (HELD_OUT, 1)] {
            let incidents = file::parse(text)?;
            for cause in Cause::ALL.into_iter().filter(can_be_planted) {
                let ways = incidents
                    .iter()
                    .filter(|incident| incident.cause == cause.name());
                assert!(ways.count() >= fewest, "{cause}");
            }
        }
        Ok(())
    }
}
