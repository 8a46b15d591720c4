//! A recorded run's model, with the ground truth set beside its rows afterwards.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use narrows_telemetry::budget::Constraint;
use serde::Deserialize;
use serde_json::Value;

use super::{
    conduct::PLANTED_FILE,
    plan::{FIRST_PORT, Planted},
    rows::{Rows, narrows},
    spec::Experiment,
};
use crate::{counters, load::Answer, programs};

/// What `blob_constraint` says of a row that is in no blob.
const BACKGROUND: &str = "background";

/// The client's address and port, and the turn.
pub type RequestKey = (SocketAddr, u32);

pub struct Outcome {
    pub folder: PathBuf,
    pub summary: String,
    pub model: Value,
    /// With the columns `blob_constraint`, `workload` and `touched` added.
    pub rows: Rows,
}

impl Outcome {
    /// Models `inputs`, which are within `folder`, into its subfolder `name`.
    pub fn model(
        experiment: &Experiment,
        folder: &Path,
        inputs: &[PathBuf],
        name: &str,
    ) -> Result<Self> {
        let out = folder.join(name);
        let mut command = narrows()?;
        command.arg("model").args(inputs).arg("-o").arg(&out);
        let summary = programs::complaining(command.args(&experiment.model))?;
        fs::write(out.join("summary.txt"), &summary)?;
        let model: Value = serde_json::from_slice(&fs::read(out.join("model.json"))?)?;

        let mut rows = Rows::read(&out.join("labels.parquet"))?;
        rows.add("blob_constraint", |rows, row| {
            let mut blobs = model["blobs"].as_array().into_iter().flatten();
            let blob = blobs.find(|blob| blob["id"].as_f64() == rows.number(row, "blob"));
            blob.and_then(|blob| blob["constraint"].as_str())
                .unwrap_or(BACKGROUND)
                .to_owned()
        });
        rows.add("workload", |rows, row| {
            let index = rows
                .number(row, "local_port")
                .map(|port| port - f64::from(FIRST_PORT));
            let workload = index.and_then(|index| experiment.workloads.get(index as usize));
            workload
                .map(|workload| workload.name.0.clone())
                .unwrap_or_default()
        });
        let answers: HashMap<RequestKey, bool> = answers(folder)?
            .iter()
            .map(|answer| ((answer.client, answer.turn), answer.touched))
            .collect();
        rows.add("touched", |rows, row| {
            let touched = request_key(rows, row).and_then(|key| answers.get(&key));
            touched.map(bool::to_string).unwrap_or_default()
        });
        Ok(Self {
            folder: folder.to_owned(),
            summary,
            model,
            rows,
        })
    }

    /// For each cause, what the RPCs that it touched were found to wait for.
    pub fn planted_lines(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Truth {
            causes: Vec<Planted>,
        }
        let truth: Truth = serde_json::from_slice(&fs::read(self.folder.join(PLANTED_FILE))?)?;
        Ok(truth
            .causes
            .iter()
            .map(|cause| self.planted_line(cause))
            .collect())
    }

    fn planted_line(&self, cause: &Planted) -> String {
        let rows = &self.rows;
        let is_touched = |&row: &usize| {
            let is_route = |(server, client, port): &(String, String, u16)| {
                [rows.text(row, "host"), rows.text(row, "peer_host")] == [server, client]
                    && rows.number(row, "local_port") == Some(f64::from(*port))
            };
            cause.routes.iter().any(is_route)
                && (!cause.is_partial || rows.text(row, "touched") == "true")
        };
        let touched: Vec<usize> = (0..rows.len()).filter(is_touched).collect();
        let named = touched
            .iter()
            .filter(|&&row| rows.text(row, "constraint") == cause.constraint);
        let times = self.time_by_constraint(&touched);
        let place = match &cause.on[..] {
            [first, _, _, .., last] => format!("{first} to {last}"),
            few => few.join(", "),
        };
        format!(
            "{} on {place} should read as {}: so are {} of its {} RPCs, and {:.0}% of their time",
            cause.what,
            cause.constraint,
            named.count(),
            touched.len(),
            100.0 * times.get(cause.constraint.as_str()).unwrap_or(&0.0)
        )
    }

    /// As shares of these rows' time.
    pub fn time_by_constraint(&self, rows: &[usize]) -> BTreeMap<&'static str, f64> {
        let sum = |column: &str| {
            rows.iter()
                .filter_map(|&row| self.rows.number(row, column))
                .sum::<f64>()
        };
        let total = sum("duration_us").max(1.0);
        Constraint::ALL
            .into_iter()
            .map(|constraint| (constraint.name(), sum(&constraint.column()) / total))
            .collect()
    }
}

/// Of a server's row, or a joined one.
pub fn request_key(rows: &Rows, row: usize) -> Option<RequestKey> {
    let (address, port) = (
        rows.text(row, "remote_addr").parse().ok()?,
        rows.text(row, "remote_port").parse().ok()?,
    );
    Some((
        SocketAddr::new(address, port),
        rows.text(row, "turn").parse().ok()?,
    ))
}

/// Every request that the watched clients logged.
pub fn answers(folder: &Path) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for file in files(&folder.join("truth"), |name| {
        name.ends_with("-requests.csv")
    })? {
        answers.extend(counters::read::<Answer>(&file)?);
    }
    Ok(answers)
}

pub fn files(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let wanted = entries
        .flatten()
        .filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<PathBuf> = wanted.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
