//! A traffic model as a file: JSON, with its kind and format version.

use std::{fs, path::Path};

use narrows_data::output::PendingFile;
use narrows_traffic::Model;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ModelError, Result};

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
    Ok(PendingFile::with(path, |file| Ok(serde_json::to_writer(file, &saved)?))?.commit()?)
}

pub fn load(path: &Path) -> Result<Model> {
    let read = || -> Result<Model, ModelError> {
        let bytes = fs::read(path)?;
        let outline: Saved<serde::de::IgnoredAny> =
            serde_json::from_slice(&bytes).map_err(|source| ModelError::Foreign {
                kind: "traffic",
                source,
            })?;
        let version = outline.traffic_model_version;
        if version > FORMAT_VERSION {
            return Err(ModelError::Newer {
                version,
                newest: FORMAT_VERSION,
            });
        }
        Ok(serde_json::from_slice::<Saved<Model>>(&bytes)?.model)
    };
    read().map_err(|source| Error::Model {
        path: path.to_owned(),
        source,
    })
}
