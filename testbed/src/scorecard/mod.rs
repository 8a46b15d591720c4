//! The scorecard: every constraint planted in several ways, and the names that Narrows gives.
//!
//! `docs/scorecard.md` has the method, and the figures.

mod cases;
mod confirm;
mod matrix;
mod scores;

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use clap::Args;

use self::{
    cases::Heat,
    scores::{Score, Scores, Vantage},
};
use crate::{
    counters,
    experiment::{self, conduct, findings::Judged, verdict},
    programs,
};

const LEAST_RIGHT: f64 = 0.9;
/// A short scorecard has a few dozen RPCs of some constraints, so chance moves it more.
const LEAST_RIGHT_IF_SHORT: f64 = 0.8;
const MOST_UNKNOWN: f64 = 0.05;

/// Experiments whose required findings are part of the score.
const EXPERIMENTS: [&str; 4] = ["upgrade", "rare", "odd-server", "hotspot"];

#[derive(Args, Debug, Default, PartialEq, Eq)]
#[group(id = "scorecard")]
#[command(next_help_heading = "The scorecard, the stack, the services and the incidents")]
pub struct Options {
    /// Two mechanisms of each constraint, once each, against a bar of 80%; for the stack, 12 s a run; of the services, four runs; of the incidents, six
    #[arg(long)]
    pub short: bool,
    /// Only one constraint's or cause's cases, or the cases or runs whose name has this word
    #[arg(long, value_name = "WORD")]
    pub only: Option<String>,
    /// Draw other sizes and pauses
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// For the services and the incidents: saturate the machine with requests to another port of the server
    #[arg(long)]
    pub flood: bool,
}

pub fn run(options: &Options, out: &Path) -> Result<()> {
    let heats = cases::heats(options.short, options.only.as_deref())?;
    ensure!(!heats.is_empty(), "no case matches --only");
    let scores = run_heats(&heats, options.seed, out)?;
    counters::write(&out.join("lanes.csv"), &scores.lanes)?;
    let matrices = matrices(&scores);
    programs::print(&matrices)?;
    let least_right = if options.short {
        LEAST_RIGHT_IF_SHORT
    } else {
        LEAST_RIGHT
    };
    let mut claims = claims(&scores, &heats, least_right);

    for name in EXPERIMENTS
        .into_iter()
        .filter(|_| options.only.is_none() && !options.short)
    {
        let source = experiment::source(name)?.with("seed", &(options.seed + 1).to_string());
        let findings = verdict::reach(&source, None, &out.join(name))?.findings;
        claims.extend(findings.into_iter().filter(|finding| finding.required));
    }
    let text: String = claims
        .iter()
        .map(|claim| format!("\n{}\n", claim.describe()))
        .collect();
    let scores: serde_json::Map<_, _> = Vantage::ALL
        .into_iter()
        .map(|vantage| {
            (
                vantage.name().to_owned(),
                serde_json::json!(scores.scores[vantage as usize]),
            )
        })
        .collect();
    fs::write(
        out.join("verdict.json"),
        format!(
            "{:#}\n",
            serde_json::json!({ "scores": scores, "claims": claims })
        ),
    )?;
    fs::write(out.join("verdict.txt"), matrices + &text)?;
    programs::print(&text)?;
    ensure!(
        !claims.iter().any(Judged::has_failed),
        "the scorecard missed a target"
    );
    Ok(())
}

fn run_heats(heats: &[Heat], seed: u64, out: &Path) -> Result<Scores> {
    let twins = cases::twins(heats);
    let mut scores = Scores::default();
    for (index, heat) in twins.iter().chain(heats).enumerate() {
        eprintln!(
            "Run {} of {}: {}",
            index + 1,
            twins.len() + heats.len(),
            heat.name
        );
        let (folder, is_twin) = (out.join(&heat.name), index < twins.len());
        let experiment = heat.experiment(1_000 * seed + index as u64, !is_twin);
        conduct::record(&experiment, None, &folder)?;
        match is_twin {
            true => scores.add_twins(heat, &folder)?,
            false => scores.add(heat, &experiment, &folder)?,
        }
    }
    Ok(scores)
}

fn matrices(scores: &Scores) -> String {
    let mut text = String::new();
    for (vantage, score) in Vantage::ALL.into_iter().zip(&scores.scores) {
        let from = vantage.name().replace('-', " ");
        text += &format!(
            "\nFrom {from}: percent of RPCs given each name\n{}",
            score.rows
        );
        text += &format!(
            "\nFrom {from}: percent of RPCs in a blob of each name\n{}",
            score.blobs
        );
        text += &format!(
            "Time unknown: {:.1}%\n",
            100.0 * score.unknown_us / score.time_us
        );
    }
    let left_out = scores
        .lanes
        .iter()
        .filter(|lane| !lane.confirmed || lane.doubled == 0);
    for lane in left_out {
        let why = if lane.confirmed {
            "it doubled no RPC"
        } else {
            &lane.counters
        };
        text += &format!("Not scored: {} in {} ({why})\n", lane.plant, lane.heat);
    }
    text
}

fn claims(scores: &Scores, heats: &[Heat], least_right: f64) -> Vec<Judged> {
    let lanes = heats.iter().flat_map(|heat| &heat.lanes);
    let planted: Vec<&str> = lanes
        .filter_map(|lane| Some(lane.case.as_ref()?.1.constraint().name()))
        .collect();
    let mut claims = Vec::new();
    for vantage in [Vantage::BothEnds, Vantage::Server] {
        let Score {
            rows,
            blobs,
            time_us,
            unknown_us,
        } = &scores.scores[vantage as usize];
        let mut claim = |what: &str, found: String, value: f64, agrees: bool| {
            let claim = format!("From {}, {what}.", vantage.name().replace('-', " "));
            claims.push(Judged {
                claim,
                found,
                value,
                agrees,
                required: true,
            });
        };
        for (matrix, what) in [
            (rows, "are named right"),
            (blobs, "are in a blob of the right name"),
        ] {
            let shares = planted.iter().map(|name| (matrix.share(name, name), *name));
            let (least, name) = shares
                .min_by(|one, other| one.0.total_cmp(&other.0))
                .unwrap_or_default();
            let found = format!("the least is {:.1}%, for {name}", 100.0 * least);
            claim(
                &format!(
                    "{:.0}% of every constraint's RPCs {what}",
                    100.0 * least_right
                ),
                found,
                least,
                least >= least_right,
            );
        }
        let unknown = unknown_us / time_us;
        claim(
            "under 5% of time is unknown",
            format!("{:.1}%", 100.0 * unknown),
            unknown,
            unknown < MOST_UNKNOWN,
        );
    }
    claims
}
