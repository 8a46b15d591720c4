//! How to fit.

use std::num::NonZeroUsize;

use narrows_data::{Progress, columns::ColumnOptions};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default)]
pub struct FitOptions {
    /// Exactly this many blobs, of server rows and of unjoined client rows.
    pub blobs: Option<NonZeroUsize>,
    /// At most this many. By default, 10 in each group of rows.
    pub max_blobs: Option<NonZeroUsize>,
    pub columns: ColumnOptions,
    pub selection: Selection,
    /// Puts scattered rows in blobs too.
    pub keep_background: bool,
    pub seed: u64,
    pub progress: Progress,
}

/// How the number of blobs is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    /// The lowest BIC; then small groups are split off, and what is one group is merged.
    #[default]
    Separation,
    /// BIC's elbow, then entropy, then information gain.
    Thesis,
    /// The lowest BIC alone.
    Bic,
}
