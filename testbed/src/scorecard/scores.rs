//! Scores the RPCs that a plant at least doubled, from each vantage point.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use narrows_telemetry::budget::Constraint;
use serde::Serialize;

use super::{
    cases::{Heat, Setting},
    confirm,
    matrix::{Matrix, NOTHING},
};
use crate::{
    experiment::{
        outcome::{self, Outcome, RequestKey, request_key},
        rows::percentile,
        spec::Experiment,
    },
    load::Answer,
};

/// An RPC is set against the median of this many of its twin's, the nearest in size.
const NEIGHBOURS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Vantage {
    BothEnds,
    Server,
    Captures,
}

impl Vantage {
    pub const ALL: [Self; 3] = [Self::BothEnds, Self::Server, Self::Captures];

    pub fn name(self) -> &'static str {
        ["both-ends", "server-alone", "captures-alone"][self as usize]
    }

    fn inputs(self, folder: &Path) -> Result<Vec<PathBuf>> {
        match self {
            Self::BothEnds => Ok(vec![folder.join("records")]),
            Self::Server => outcome::files(&folder.join("records"), |name| {
                name.starts_with('s') && name.ends_with(".rpcs")
            }),
            Self::Captures => Ok(vec![folder.join("captures")]),
        }
    }
}

/// One vantage point's totals.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Score {
    pub rows: Matrix,
    pub blobs: Matrix,
    pub time_us: f64,
    pub unknown_us: f64,
}

/// One planted lane.
#[derive(Debug, Serialize)]
pub struct LaneScore {
    pub heat: String,
    pub constraint: &'static str,
    pub mechanism: String,
    pub plant: String,
    pub mixed: bool,
    pub counters: String,
    pub confirmed: bool,
    pub rpcs: usize,
    pub doubled: usize,
    pub right_from_both_ends: usize,
    pub right_from_server: usize,
    pub right_from_captures: usize,
    pub in_right_blob_from_both_ends: usize,
    pub in_right_blob_from_server: usize,
}

#[derive(Default)]
pub struct Scores {
    twins: Vec<(&'static str, Setting, Vec<Answer>)>,
    pub scores: [Score; 3],
    pub lanes: Vec<LaneScore>,
}

impl Scores {
    pub fn add_twins(&mut self, heat: &Heat, folder: &Path) -> Result<()> {
        for (lane, number) in heat.lanes.iter().zip(1..) {
            self.twins.push((
                heat.algorithm,
                lane.setting.clone(),
                lane_answers(folder, number)?,
            ));
        }
        Ok(())
    }

    pub fn add(&mut self, heat: &Heat, experiment: &Experiment, folder: &Path) -> Result<()> {
        let mut views = Vec::new();
        for vantage in Vantage::ALL {
            views.push(View::new(Outcome::model(
                experiment,
                folder,
                &vantage.inputs(folder)?,
                vantage.name(),
            )?));
        }
        for (lane, number) in heat.lanes.iter().zip(1..) {
            let answers = lane_answers(folder, number)?;
            let Some((case, plant)) = &lane.case else {
                views
                    .iter()
                    .zip(&mut self.scores)
                    .for_each(|(view, score)| _ = view.score(NOTHING, &answers, score));
                continue;
            };
            let twin = self.twins.iter().find(|(algorithm, setting, _)| {
                (*algorithm, setting) == (heat.algorithm, &lane.setting)
            });
            let twin = &twin.context("a lane has no twin")?.2;
            let is_doubled = |answer: &&Answer| {
                answer.latency_us as f64 >= 2.0 * usual_latency(twin, answer.bytes)
            };
            let doubled: Vec<Answer> = answers.iter().filter(is_doubled).copied().collect();
            let (counters, confirmed) = confirm::confirm(*plant, folder, number, &answers)?;
            let constraint = plant.constraint().name();
            let right = Vantage::ALL.map(|vantage| {
                let counts = confirmed && (vantage != Vantage::Server || !case.needs_peer);
                let score = if counts {
                    &mut self.scores[vantage as usize]
                } else {
                    &mut Score::default()
                };
                views[vantage as usize].score(constraint, &doubled, score)
            });
            self.lanes.push(LaneScore {
                heat: heat.name.clone(),
                constraint,
                mechanism: case.mechanism.clone(),
                plant: plant.describe(),
                mixed: case.mixed,
                counters,
                confirmed,
                rpcs: answers.len(),
                doubled: doubled.len(),
                right_from_both_ends: right[0].0,
                right_from_server: right[1].0,
                right_from_captures: right[2].0,
                in_right_blob_from_both_ends: right[0].1,
                in_right_blob_from_server: right[1].1,
            });
        }
        Ok(())
    }
}

/// A model, and the row of each request.
struct View {
    outcome: Outcome,
    rows: HashMap<RequestKey, usize>,
}

impl View {
    fn new(outcome: Outcome) -> Self {
        let keyed = (0..outcome.rows.len())
            .rev()
            .filter_map(|row| Some((request_key(&outcome.rows, row)?, row)));
        Self {
            rows: keyed.collect(),
            outcome,
        }
    }

    /// Gives how many were named right, and how many were in a blob of the right name.
    fn score(&self, planted: &str, answers: &[Answer], score: &mut Score) -> (usize, usize) {
        let (rows, mut right) = (&self.outcome.rows, (0, 0));
        for answer in answers {
            let row = self.rows.get(&(answer.client, answer.turn));
            let [named, blob] = ["constraint", "blob_constraint"]
                .map(|column| row.map_or("missing", |&row| rows.text(row, column)));
            let micros = |column: &str| {
                row.and_then(|&row| rows.number(row, column))
                    .unwrap_or_default()
            };
            score.rows.add(planted, named);
            score.blobs.add(planted, blob);
            score.time_us += micros("duration_us");
            score.unknown_us += micros(&Constraint::Unknown.column());
            right = (
                right.0 + usize::from(named == planted),
                right.1 + usize::from(blob == planted),
            );
        }
        right
    }
}

fn lane_answers(folder: &Path, number: usize) -> Result<Vec<Answer>> {
    crate::counters::read(&folder.join(format!("truth/c{number}-requests.csv")))
}

fn usual_latency(twin: &[Answer], bytes: u64) -> f64 {
    let mut nearest: Vec<&Answer> = twin.iter().collect();
    nearest.sort_by_key(|answer| answer.bytes.abs_diff(bytes));
    percentile(
        nearest
            .iter()
            .take(NEIGHBOURS)
            .map(|answer| answer.latency_us as f64)
            .collect(),
        50.0,
    )
}
