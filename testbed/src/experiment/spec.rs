//! What an experiment file says. `docs/experiments.md` describes each key.

use std::path::PathBuf;

use serde::Deserialize;

use super::{
    findings::Finding,
    plant::Plant,
    values::{Amount, Count, MOST_HOSTS, Percent, Places, Word},
};
use crate::sizes::Distribution;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Experiment {
    pub about: String,
    pub seed: u64,
    pub seconds: Count<3_600>,
    pub capture: bool,
    pub keep_events: bool,
    pub host_metrics: bool,
    pub offload: bool,
    pub congestion_control: Option<Word>,
    /// More options for `narrows model`.
    pub model: Vec<String>,
    pub topology: Topology,
    #[serde(rename = "workload")]
    pub workloads: Vec<Workload>,
    #[serde(rename = "cause")]
    pub causes: Vec<Cause>,
    #[serde(rename = "run")]
    pub runs: Vec<Run>,
    #[serde(rename = "finding")]
    pub findings: Vec<Finding>,
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            about: String::new(),
            seed: 1,
            seconds: Count(20),
            capture: false,
            keep_events: false,
            host_metrics: false,
            offload: true,
            congestion_control: None,
            model: Vec::new(),
            topology: Topology::default(),
            workloads: Vec::new(),
            causes: Vec::new(),
            runs: Vec::new(),
            findings: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    Clos,
    Pairs,
    TwoPaths,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Topology {
    pub shape: Shape,
    /// So many servers, and as many clients.
    pub hosts: Count<MOST_HOSTS>,
    /// The rate of every port of every switch.
    pub mbit: Option<Amount>,
    pub queue_ms: Amount,
    /// The clients whose replies take the second of two paths.
    pub second_path: Places,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            shape: Shape::Clos,
            hosts: Count(14),
            mbit: None,
            queue_ms: Amount(30.0),
            second_path: Places::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workload {
    pub name: Word,
    pub servers: Option<Places>,
    pub clients: Option<Places>,
    pub fan_out: Count<MOST_HOSTS>,
    pub sizes: Option<Distribution>,
    pub cdf: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    /// An earlier run, whose traffic is learnt and replayed.
    pub learn_from: Option<Word>,
    pub smallest: Option<Amount>,
    pub largest: Option<Amount>,
    pub scale: Amount,
    pub per_second: Option<Amount>,
    pub connections: Count<1_000>,
    pub think_ms: Option<Amount>,
    pub keep_alive: bool,
    pub dscp: Option<Count<63>>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            name: Word("main".to_owned()),
            servers: None,
            clients: None,
            fan_out: Count(1),
            sizes: None,
            cdf: None,
            trace: None,
            learn_from: None,
            smallest: None,
            largest: None,
            scale: Amount(1.0),
            per_second: None,
            connections: Count(1),
            think_ms: None,
            keep_alive: true,
            dscp: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    pub on: Places,
    pub plant: Plant,
    /// Of requests, for a pause.
    pub percent: Option<Percent>,
    /// Only this workload's servers or clients.
    pub workload: Option<Word>,
    /// Only in these runs.
    pub runs: Option<Vec<Word>>,
}

/// One variant of the experiment.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub name: Word,
    /// Applied before the file is read into these types.
    #[serde(default, rename = "set")]
    _settings: Option<toml::Table>,
}
