//! Reads an experiment file, with a run's settings and the command line's laid over it.
//!
//! Settings are laid over the parsed tree, whose values keep their places in
//! the text. So a mistake is reported at the line that made it.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{
    spec::{Experiment, Workload},
    values::Mistake,
};

/// The name of the only run of a file that lists none.
const ONLY_RUN: &str = "main";

/// The command line's settings are appended to the text under this table.
const COMMAND_LINE: &str = "command-line";

type Tree<'a> = Spanned<DeValue<'a>>;

#[derive(Clone)]
pub struct Source {
    /// For messages, and for the files that it names.
    pub path: PathBuf,
    text: String,
    own_len: usize,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        Self {
            path: path.to_owned(),
            text: text.to_owned(),
            own_len: text.len(),
        }
    }

    /// With `key` set to `value`, which is TOML or else a string.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let value = if DeValue::parse(value).is_ok() {
            value.to_owned()
        } else {
            quoted(value)
        };
        self.text += &format!("\n[[{COMMAND_LINE}]]\n{} = {value}\n", quoted(key));
        self
    }

    /// A file that repeats `experiment` from any folder, the command line's settings included.
    pub fn text(&self, experiment: &Experiment) -> Result<String> {
        let mut copy = self.clone();
        for (index, workload) in experiment.workloads.iter().enumerate() {
            for (key, file) in [("cdf", &workload.cdf), ("trace", &workload.trace)] {
                if let Some(file) = file {
                    copy = copy.with(
                        &format!("workload.{index}.{key}"),
                        &std::path::absolute(file)?.to_string_lossy(),
                    );
                }
            }
        }
        Ok(copy.text)
    }

    /// Each run's name, and the experiment as that run has it. `check` looks at each whole.
    pub fn runs(
        &self,
        check: impl Fn(&Experiment) -> Result<(), Mistake>,
    ) -> Result<Vec<(String, Experiment)>> {
        let base = self.read(&self.tree(None)?)?;
        let mut names: Vec<_> = base.runs.iter().map(|run| run.name.0.clone()).collect();
        if names.is_empty() {
            names.push(ONLY_RUN.to_owned());
        }
        let mut runs = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let tree = self.tree(Some(index))?;
            let mut experiment = self.read(&tree)?;
            // Another run's cause keeps its place in the list, and is planted nowhere.
            for cause in &mut experiment.causes {
                if cause
                    .runs
                    .as_ref()
                    .is_some_and(|runs| runs.iter().all(|run| run.0 != *name))
                {
                    cause.on.0.clear();
                }
            }
            check_names(&experiment, &names, index)
                .and_then(|()| check(&experiment))
                .map_err(|mistake| {
                    self.fault(nearest(&tree, &mistake.key).span(), &mistake.message)
                })?;
            runs.push((name.clone(), experiment));
        }
        Ok(runs)
    }

    fn tree(&self, run: Option<usize>) -> Result<Tree<'_>> {
        let parsed = DeTable::parse(&self.text).map_err(|error| self.toml_fault(&error))?;
        let (span, mut table) = (parsed.span(), parsed.into_inner());
        let command_line = table.remove(COMMAND_LINE);
        let mut tree = Spanned::new(span, DeValue::Table(table));
        let of_run = run.and_then(|run| {
            tree.get_ref()
                .get("run")?
                .get_ref()
                .get(run)?
                .get_ref()
                .get("set")
                .cloned()
        });
        let command_line = command_line
            .iter()
            .filter_map(|tables| tables.get_ref().as_array());
        for settings in command_line.flat_map(|tables| tables.iter()).chain(&of_run) {
            self.overlay(&mut tree, settings)?;
        }
        Ok(tree)
    }

    /// Tables merge, a number picks an item of a list, and dots part the steps of a key.
    fn overlay<'a>(&self, onto: &mut Tree<'a>, setting: &Tree<'a>) -> Result<()> {
        let DeValue::Table(settings) = setting.get_ref() else {
            *onto = setting.clone();
            return Ok(());
        };
        for (key, setting) in settings {
            let mut place = &mut *onto;
            for step in key.get_ref().split('.') {
                let fresh = Spanned::new(key.span(), DeValue::Table(DeTable::new()));
                let next = match place.get_mut() {
                    DeValue::Table(table) => Some(
                        table
                            .entry(Spanned::new(key.span(), step.to_owned().into()))
                            .or_insert(fresh),
                    ),
                    DeValue::Array(items) => step
                        .parse::<usize>()
                        .ok()
                        .and_then(|index| items.get_mut(index)),
                    _ => None,
                };
                let complaint = format!(
                    "nothing here is called `{step}`; lists count from 0, as in workload.0.connections"
                );
                place = next.ok_or_else(|| self.fault(key.span(), &complaint))?;
            }
            self.overlay(place, setting)?;
        }
        Ok(())
    }

    fn read(&self, tree: &Tree<'_>) -> Result<Experiment> {
        let mut experiment = Experiment::deserialize(ValueDeserializer::from(tree.clone()))
            .map_err(|error| self.toml_fault(&error))?;
        ensure!(
            !experiment.workloads.is_empty(),
            "{} has no [[workload]]",
            self.path.display()
        );
        let folder = self.path.parent().unwrap_or(Path::new(""));
        for workload in &mut experiment.workloads {
            for file in [&mut workload.cdf, &mut workload.trace]
                .into_iter()
                .flatten()
            {
                *file = folder.join(&*file);
            }
        }
        Ok(experiment)
    }

    fn toml_fault(&self, error: &toml::de::Error) -> anyhow::Error {
        self.fault(error.span().unwrap_or_default(), error.message())
    }

    fn fault(&self, span: Range<usize>, message: &str) -> anyhow::Error {
        let number = self.text[..span.start.min(self.text.len())]
            .matches('\n')
            .count();
        let line = self.text.lines().nth(number).unwrap_or_default().trim();
        if span.start > self.own_len {
            return anyhow!("the setting {line}: {message}");
        }
        anyhow!(
            "{}, line {}: {message}\n    {line}",
            self.path.display(),
            number + 1
        )
    }
}

/// The value at a dotted key, or the last on the way there that exists.
fn nearest<'a, 'b>(tree: &'a Tree<'b>, key: &str) -> &'a Tree<'b> {
    key.split('.').fold(tree, |place, step| {
        let next = match step.parse::<usize>() {
            Ok(index) => place.get_ref().get(index),
            Err(_) => place.get_ref().get(step),
        };
        next.unwrap_or(place)
    })
}

/// Runs are named once, and whatever refers to a run names one of them.
fn check_names(experiment: &Experiment, runs: &[String], current: usize) -> Result<(), Mistake> {
    if let Some(index) = (0..runs.len()).find(|&index| runs[..index].contains(&runs[index])) {
        return Err(Mistake::at(
            format!("run.{index}.name"),
            "another run has this name",
        ));
    }
    for (index, finding) in experiment.findings.iter().enumerate() {
        finding
            .check(runs.len())
            .map_err(|(key, why)| Mistake::at(format!("finding.{index}.{key}"), why))?;
    }
    let is_unrecorded = |workload: &Workload| {
        workload
            .learn_from
            .as_ref()
            .is_some_and(|run| !runs[..current].contains(&run.0))
    };
    if let Some(index) = experiment.workloads.iter().position(is_unrecorded) {
        return Err(Mistake::at(
            format!("workload.{index}.learn_from"),
            "this must name an earlier run",
        ));
    }
    let of_causes = experiment
        .causes
        .iter()
        .enumerate()
        .flat_map(|(index, cause)| {
            let names = cause.runs.iter().flatten();
            names.map(move |name| (format!("cause.{index}.runs"), name.0.as_str()))
        });
    let of_findings = experiment
        .findings
        .iter()
        .enumerate()
        .flat_map(|(index, finding)| {
            let names = finding.measure.runs().into_iter();
            names.map(move |name| (format!("finding.{index}.measure"), name))
        });
    match of_causes
        .chain(of_findings)
        .find(|(_, name)| !runs.iter().any(|run| run == name))
    {
        Some((key, name)) => Err(Mistake::at(
            key,
            format!("no run is called {name}; there are {}", runs.join(", ")),
        )),
        None => Ok(()),
    }
}
