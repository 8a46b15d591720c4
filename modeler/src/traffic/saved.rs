//! A traffic model as a file: JSON, with its kind and format version.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use narrows_traffic::Model;
use serde::{Deserialize, Serialize};

use crate::output;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<M> {
    traffic_model_version: u32,
    model: M,
}

pub fn save(path: &Path, model: &Model) -> Result<()> {
    let saved = Saved {
        traffic_model_version: FORMAT_VERSION,
        model,
    };
    output::write_file(path, |file| Ok(serde_json::to_writer(file, &saved)?))
}

pub fn load(path: &Path) -> Result<Model> {
    let read = || {
        let bytes = fs::read(path)?;
        let outline: Saved<serde::de::IgnoredAny> =
            serde_json::from_slice(&bytes).context("it is not a traffic model")?;
        let version = outline.traffic_model_version;
        ensure!(
            version <= FORMAT_VERSION,
            "it has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade Narrows"
        );
        Ok(serde_json::from_slice::<Saved<Model>>(&bytes)?.model)
    };
    read().with_context(|| format!("cannot read the model {}", path.display()))
}
