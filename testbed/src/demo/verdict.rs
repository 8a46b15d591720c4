//! Sets what was planted beside what the modeler found.

use std::{collections::BTreeMap, fmt, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{PLANTED_FILE, Plant};
use crate::programs;

/// A cause counts as found when this share of its RPCs is in blobs of its name.
const FOUND_SHARE: f64 = 0.9;

/// Healthy traffic may have this share of its RPCs blamed on its client.
const BLAMED_SHARE: f64 = 0.01;

const CLIENT_FAULT: &str = "remote-host";

#[derive(Deserialize)]
struct Model {
    blobs: Vec<Blob>,
}

#[derive(Deserialize)]
struct Blob {
    id: u32,
    constraint: String,
}

#[derive(Deserialize)]
struct Row {
    remote_addr: String,
    constraint: String,
    blob: Option<u32>,
}

pub struct Verdict {
    findings: Vec<Finding>,
}

struct Finding {
    plant: Plant,
    rpcs: usize,
    /// The constraint of the blobs that hold most of its RPCs, and their share.
    found: (String, f64),
    is_right: bool,
}

/// `records` is what [`record`](super::record) wrote, and `model` what `narrows model` made of it.
pub fn judge(records: &Path, model: &Path) -> Result<Verdict> {
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let plants: Vec<Plant> = serde_json::from_slice(&read(&records.join(PLANTED_FILE))?)?;
    let blobs = serde_json::from_slice::<Model>(&read(&model.join("model.json"))?)?.blobs;

    let scratch = tempfile::tempdir()?;
    let labels = scratch.path().join("labels.csv");
    let mut export = Command::new(programs::sibling("narrows")?);
    programs::output(
        export
            .arg("export")
            .arg(model.join("labels.parquet"))
            .arg("-o")
            .arg(&labels),
    )?;
    let rows: Vec<Row> = csv::Reader::from_path(labels)?
        .deserialize()
        .collect::<Result<_, _>>()?;

    let findings = plants
        .into_iter()
        .map(|plant| finding(plant, &rows, &blobs));
    Ok(Verdict {
        findings: findings.collect(),
    })
}

fn finding(plant: Plant, rows: &[Row], blobs: &[Blob]) -> Finding {
    let rows: Vec<&Row> = rows
        .iter()
        .filter(|row| row.remote_addr == plant.client_addr)
        .collect();
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut blamed = 0;
    for row in &rows {
        let blob = blobs.iter().find(|blob| Some(blob.id) == row.blob);
        let name = blob.map_or("background", |blob| &blob.constraint);
        *counts.entry(name).or_default() += 1;
        blamed += usize::from(name == CLIENT_FAULT || row.constraint == CLIENT_FAULT);
    }
    let share = |count: usize| count as f64 / rows.len() as f64;
    let (name, count) = counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .unwrap_or(("nothing", 0));
    let is_right = match &plant.constraint {
        Some(planted) => name == planted && share(count) >= FOUND_SHARE,
        None => share(blamed) <= BLAMED_SHARE,
    };
    Finding {
        rpcs: rows.len(),
        found: (name.to_owned(), share(count)),
        is_right,
        plant,
    }
}

impl Verdict {
    pub fn is_right(&self) -> bool {
        self.findings.iter().all(|finding| finding.is_right)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{:<32}{:<17}Found", "Planted", "Should be")?;
        for Finding {
            plant,
            rpcs,
            found: (name, share),
            is_right,
        } in &self.findings
        {
            let expected = plant
                .constraint
                .clone()
                .unwrap_or(format!("not {CLIENT_FAULT}"));
            let found = format!("{name} ({:.0}% of {rpcs} RPCs)", 100.0 * share);
            let mark = if *is_right { "right" } else { "WRONG" };
            writeln!(
                formatter,
                "{:<32}{expected:<17}{found:<35}{mark}",
                plant.what
            )?;
        }
        Ok(())
    }
}
