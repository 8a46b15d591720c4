//! The claims of an experiment's runs, printed as they come and kept in its folder.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use super::judge;
use crate::{experiment::findings::Judged, programs};

#[derive(Default)]
pub struct Verdict {
    text: String,
    claims: serde_json::Map<String, serde_json::Value>,
    failed: usize,
}

impl Verdict {
    pub fn add(&mut self, name: &str, claims: &[Judged]) -> Result<()> {
        let lines: String = claims.iter().map(judge::line).collect();
        let own = format!("\n{name}\n{lines}");
        programs::print(&own)?;
        self.text += &own;
        self.failed += claims.iter().filter(|claim| claim.has_failed()).count();
        self.claims
            .insert(name.to_owned(), serde_json::json!(claims));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    /// Writes `verdict.txt` and `verdict.json`, and fails if a required claim did. `what` names the claims in that error.
    pub fn finish(self, out: &Path, what: &str) -> Result<()> {
        fs::write(out.join("verdict.txt"), self.text.trim_start())?;
        fs::write(
            out.join("verdict.json"),
            serde_json::to_string_pretty(&self.claims)? + "\n",
        )?;
        ensure!(self.failed == 0, "{} of {what} failed", self.failed);
        Ok(())
    }
}
