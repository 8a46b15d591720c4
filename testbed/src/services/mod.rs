//! Scores links, culprits and predictions on the stack, against what its programs log and what was planted.
//!
//! `docs/services.md` has the method, and the figures.

mod culprits;
mod fault;
mod links;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use self::{fault::Fault, links::Trial};
use crate::{experiment::findings::Judged, programs, scorecard::Options, stack::judge};

const FAULTS: usize = 10;
const LEAST_RIGHT: f64 = 0.9;

#[derive(Default)]
struct Verdict {
    text: String,
    claims: serde_json::Map<String, serde_json::Value>,
    failed: usize,
}

impl Verdict {
    fn add(&mut self, name: &str, claims: &[Judged]) -> Result<()> {
        let lines: String = claims.iter().map(judge::line).collect();
        let own = format!("\n{name}\n{lines}");
        programs::print(&own)?;
        self.text += &own;
        self.failed += claims.iter().filter(|claim| claim.has_failed()).count();
        self.claims
            .insert(name.to_owned(), serde_json::json!(claims));
        Ok(())
    }
}

pub fn run(options: &Options, out: &Path) -> Result<()> {
    let is_named = |name: &str| {
        let words = options.only.as_deref();
        words.is_none_or(|words| words.split(',').any(|word| name.contains(word)))
    };
    let mut verdict = Verdict::default();
    for trial in Trial::ALL {
        if is_named(trial.name) && (trial.is_short || !options.short) {
            let claims = trial.run(options.seed, &out.join(trial.name));
            verdict.add(
                trial.name,
                &claims.with_context(|| format!("cannot run {}", trial.name))?,
            )?;
        }
    }

    let mut faults = Fault::shuffled(options.seed);
    match options {
        Options { only: Some(_), .. } => faults.retain(|fault| is_named(&fault.name())),
        Options { short: true, .. } => faults.retain(Fault::is_short),
        _ => faults.truncate(FAULTS),
    }
    let mut named = 0;
    for fault in &faults {
        let name = fault.name();
        let score = culprits::score(fault, options.seed, &out.join(&name));
        let score = score.with_context(|| format!("cannot run {name}"))?;
        named += usize::from(score.is_named);
        verdict.add(&name, &score.claims)?;
    }
    if !faults.is_empty() {
        let share = named as f64 / faults.len() as f64;
        let found = format!("{named} of {}", faults.len());
        let claim = judge::claim(
            "culprits named, with their causes".to_owned(),
            found,
            share,
            share >= LEAST_RIGHT,
        );
        verdict.add("all faults", &[claim])?;
    }

    ensure!(
        !verdict.claims.is_empty(),
        "no run matches --only and --short"
    );
    fs::write(out.join("verdict.txt"), verdict.text.trim_start())?;
    fs::write(
        out.join("verdict.json"),
        serde_json::to_string_pretty(&verdict.claims)? + "\n",
    )?;
    ensure!(
        verdict.failed == 0,
        "{} of the claims failed",
        verdict.failed
    );
    Ok(())
}
