//! What was planted against what was named.

use std::{collections::BTreeMap, fmt};

use narrows_telemetry::budget::Constraint;
use serde::Serialize;

/// The planted name of the healthy lane.
pub const NOTHING: &str = "(nothing)";

/// Counts of RPCs by what was planted, and then by what was named.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Matrix(BTreeMap<String, BTreeMap<String, usize>>);

impl Matrix {
    pub fn add(&mut self, planted: &str, named: &str) {
        *self
            .0
            .entry(planted.to_owned())
            .or_default()
            .entry(named.to_owned())
            .or_default() += 1;
    }

    pub fn total(&self, planted: &str) -> usize {
        self.0.get(planted).map_or(0, |named| named.values().sum())
    }

    /// Zero if nothing of the kind was scored.
    pub fn share(&self, planted: &str, named: &str) -> f64 {
        let count = self.0.get(planted).and_then(|counts| counts.get(named));
        count.map_or(0.0, |&count| count as f64 / self.total(planted) as f64)
    }
}

/// In percent. `other` is background, or an RPC with no row.
impl fmt::Display for Matrix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEADINGS: [&str; Constraint::COUNT] = [
            "app", "local", "limit", "cc", "bw", "loss", "remote", "delay", "unknown",
        ];
        let headings: String = HEADINGS
            .iter()
            .chain(&["other"])
            .map(|name| format!("{name:>8}"))
            .collect();
        writeln!(formatter, "{:<19}{:>6}{headings}", "planted", "RPCs")?;
        for planted in Constraint::ALL
            .map(Constraint::name)
            .into_iter()
            .chain([NOTHING])
        {
            if self.total(planted) == 0 {
                continue;
            }
            let shares = Constraint::ALL.map(|named| self.share(planted, named.name()));
            write!(formatter, "{planted:<19}{:>6}", self.total(planted))?;
            for share in shares.into_iter().chain([1.0 - shares.iter().sum::<f64>()]) {
                let cell = if share < 1e-9 {
                    ".".to_owned()
                } else {
                    format!("{:.1}", 100.0 * share)
                };
                write!(formatter, "{cell:>8}")?;
            }
            writeln!(formatter)?;
        }
        Ok(())
    }
}
