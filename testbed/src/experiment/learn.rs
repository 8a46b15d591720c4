//! A workload that replays what a traffic model learnt from an earlier run.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{plan::FIRST_PORT, rows::narrows, spec::Experiment};
use crate::programs;

/// Fits and generates into `folder`, and gives the experiment with those flows as traces.
pub fn learnt(experiment: &Experiment, folder: &Path) -> Result<Experiment> {
    let mut experiment = experiment.clone();
    for (workload, port) in experiment.workloads.iter_mut().zip(FIRST_PORT..) {
        let Some(run) = &workload.learn_from else {
            continue;
        };
        eprintln!(
            "Learning the workload {} from the run {}",
            workload.name.0, run.0
        );
        fs::create_dir_all(folder)?;
        let [model, flows] =
            ["traffic", "csv"].map(|kind| folder.join(format!("{}.{kind}", workload.name.0)));
        let mut fit = narrows()?;
        fit.args([
            "traffic",
            "fit",
            "--json",
            "--where",
            &format!("local_port={port}"),
        ]);
        fit.arg(folder.with_file_name(&run.0).join("records"))
            .arg("-o")
            .arg(&model);
        let fitted: Value = serde_json::from_str(&programs::complaining(&mut fit)?)?;
        let (pairs, all) = fitted["pairs"]
            .as_u64()
            .zip(fitted["flows"].as_u64())
            .context("the fit gave no counts")?;

        let mut generate = narrows()?;
        generate
            .args(["traffic", "generate"])
            .arg(&model)
            .arg("-o")
            .arg(&flows);
        generate.args(
            [
                ("pairs", pairs),
                ("flows", all / pairs),
                ("seed", experiment.seed),
            ]
            .map(|(name, value)| format!("--{name}={value}")),
        );
        programs::complaining(&mut generate)?;
        (workload.sizes, workload.cdf, workload.trace) = (None, None, Some(flows));
        workload.scale.0 = 1.0;
    }
    Ok(experiment)
}
