//! What is said of each blob, as `model.json` has it.

use narrows_telemetry::cause::Cause;
use serde::{Deserialize, Serialize};

use super::metrics::{Contrast, Moments};
use crate::{dataset::Composition, totals::Totals};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blob {
    pub id: u32,
    /// Of the weight of all rows, background included.
    pub share: f64,
    pub time_share: Option<f64>,
    /// The largest mean share of its rows' budgets, that share, and the next.
    pub constraint: String,
    pub constraint_share: Option<f64>,
    pub runner_up: Option<(String, f64)>,
    /// The cause that holds most of its time.
    #[serde(default = "unknown")]
    pub cause: String,
    /// `server` or `client`: which host "local" is.
    pub side: String,
    pub group: String,
    #[serde(flatten)]
    pub totals: Totals,
    /// In words.
    pub meaning: String,
    pub evidence: Vec<String>,
    pub who: Vec<String>,
    pub advice: Option<String>,
    #[serde(default)]
    pub most_saved: Option<Saving>,
    /// Metrics by how far they set it apart from the other rows, and then by family.
    pub distinguishing: Vec<Contrast>,
    pub distinguishing_families: Vec<(String, f64)>,
    pub composition: Vec<Composition>,
    /// For comparing blobs across models.
    pub moments: Moments,
}

fn unknown() -> String {
    Cause::Unknown.name().to_owned()
}

impl Blob {
    /// Otherwise its constraint is `unknown` for want of one, and is not worth showing.
    pub fn has_budget(&self) -> bool {
        self.advice.is_some()
    }
}

/// What would be saved if a blob never waited for its constraint, and nothing else took that place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saving {
    /// Of the time of all rows.
    pub time_share: f64,
    pub p50_us: Option<f64>,
}

/// The rows that are in no blob. They keep their own constraints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Background {
    pub share: f64,
    pub time_share: Option<f64>,
    #[serde(flatten)]
    pub totals: Totals,
}
