//! The scorecard's cases, and how they are dealt into runs of many lanes.
//!
//! A lane is one server and its client on a path of their own. Each planted
//! lane has a twin in another run, with all that it is given and not the plant.

use anyhow::Result;
use serde::Deserialize;

use crate::experiment::{
    plant::{Ground, Plant},
    spec::{Cause, Experiment, Shape, Topology, Workload},
    values::{Amount, Count, Places, Word},
};

const CASES: &str = include_str!("../../experiments/scorecard.toml");

const SECONDS: u32 = 6;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub mechanism: String,
    pub weak: Plant,
    pub strong: Plant,
    /// Plants it on the way to the server.
    #[serde(default)]
    pub on_requests: bool,
    /// One of `given` is another cause.
    #[serde(default)]
    pub mixed: bool,
    /// A server alone cannot see it.
    #[serde(default)]
    pub needs_peer: bool,
    pub setting: Setting,
}

/// All that a lane shares with its twin.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub bytes: [Amount; 2],
    pub think_ms: Amount,
    #[serde(default)]
    pub reconnects: bool,
    #[serde(default)]
    pub given: Vec<Plant>,
}

impl Setting {
    /// The lane that every run has, with nothing planted.
    pub fn healthy() -> Self {
        Self {
            bytes: [Amount(200.0), Amount(60_000.0)],
            think_ms: Amount(30.0),
            reconnects: false,
            given: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Lane {
    pub setting: Setting,
    /// With the plant at the strength that this lane has.
    pub case: Option<(Case, Plant)>,
}

/// Lanes that run at once, and are modelled together.
pub struct Heat {
    pub name: String,
    pub algorithm: &'static str,
    pub lanes: Vec<Lane>,
}

/// Each heat holds one case of every constraint, and the healthy lane.
pub fn heats(is_short: bool, only: Option<&str>) -> Result<Vec<Heat>> {
    #[derive(Deserialize)]
    struct File {
        case: Vec<Case>,
    }
    let mut rounds: Vec<Vec<Case>> = Vec::new();
    for case in toml::from_str::<File>(CASES)?.case {
        let constraint = case.weak.constraint();
        if only.is_some_and(|only| only != constraint.name() && !case.mechanism.contains(only)) {
            continue;
        }
        let has_room = |round: &&mut Vec<Case>| {
            only.is_some()
                || round
                    .iter()
                    .all(|other| other.weak.constraint() != constraint)
        };
        match rounds.iter_mut().find(has_room) {
            Some(round) => round.push(case),
            None => rounds.push(vec![case]),
        }
    }
    let mut heats = Vec::new();
    for (turn, algorithm) in ["cubic", "bbr"].into_iter().enumerate() {
        for (round, cases) in rounds.iter().enumerate() {
            for strength in ["weak", "strong"] {
                if is_short && (strength, round) != ("strong", turn.min(rounds.len() - 1)) {
                    continue;
                }
                let lane = |case: &Case| Lane {
                    setting: case.setting.clone(),
                    case: Some((
                        case.clone(),
                        if strength == "weak" {
                            case.weak
                        } else {
                            case.strong
                        },
                    )),
                };
                let healthy = Lane {
                    setting: Setting::healthy(),
                    case: None,
                };
                let lanes = cases.iter().map(lane).chain([healthy]).collect();
                heats.push(Heat {
                    name: format!("{algorithm}-{}-{strength}", round + 1),
                    algorithm,
                    lanes,
                });
            }
        }
    }
    Ok(heats)
}

/// The twins of the lanes in `heats`, once each.
pub fn twins(heats: &[Heat]) -> Vec<Heat> {
    const MOST_LANES: usize = 12;
    let mut twins: Vec<Heat> = Vec::new();
    for heat in heats {
        for lane in heat.lanes.iter().filter(|lane| lane.case.is_some()) {
            let mut alike = twins
                .iter()
                .filter(|twin| twin.algorithm == heat.algorithm)
                .flat_map(|twin| &twin.lanes);
            if alike.any(|twin| twin.setting == lane.setting) {
                continue;
            }
            let lane = Lane {
                case: None,
                ..lane.clone()
            };
            match twins
                .last_mut()
                .filter(|twin| twin.algorithm == heat.algorithm && twin.lanes.len() < MOST_LANES)
            {
                Some(twin) => twin.lanes.push(lane),
                None => twins.push(Heat {
                    name: format!("twins-{}", twins.len() + 1),
                    algorithm: heat.algorithm,
                    lanes: vec![lane],
                }),
            }
        }
    }
    twins
}

impl Heat {
    /// Lane `n`, from 1, is `sn`, `wn` and `cn`.
    pub fn experiment(&self, seed: u64, capture: bool) -> Experiment {
        let mut experiment = Experiment {
            seed,
            capture,
            keep_events: capture,
            seconds: Count(SECONDS),
            congestion_control: Some(Word(self.algorithm.to_owned())),
            topology: Topology {
                shape: Shape::Pairs,
                hosts: Count(self.lanes.len() as u32),
                ..Topology::default()
            },
            ..Experiment::default()
        };
        for (Lane { setting, case }, number) in self.lanes.iter().zip(1..) {
            let place = |name: String| Places(vec![name]);
            experiment.workloads.push(Workload {
                name: Word(format!("lane{number}")),
                servers: Some(place(format!("s{number}"))),
                clients: Some(place(format!("c{number}"))),
                smallest: Some(setting.bytes[0]),
                largest: Some(setting.bytes[1]),
                think_ms: Some(setting.think_ms),
                keep_alive: !setting.reconnects,
                ..Workload::default()
            });
            let given = setting.given.iter().map(|plant| (*plant, false));
            for (plant, on_requests) in
                given.chain(case.iter().map(|(case, plant)| (*plant, case.on_requests)))
            {
                let on = match plant.ground() {
                    _ if on_requests => format!("c{number}>w{number}"),
                    Ground::Server => format!("s{number}"),
                    Ground::Client | Ground::Link => format!("c{number}"),
                };
                experiment.causes.push(Cause {
                    on: place(on),
                    plant,
                    percent: None,
                    workload: None,
                    runs: None,
                });
            }
        }
        experiment
    }
}
