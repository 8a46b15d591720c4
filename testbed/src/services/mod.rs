//! Scores links, culprits and predictions on the stack, against what its programs log and what was planted.
//!
//! `docs/services.md` has the method, and the figures.

mod culprits;
mod fault;
mod links;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::{fault::Fault, links::Trial};
use crate::{
    scorecard::Options,
    stack::{judge, verdict::Verdict},
};

const FAULTS: usize = 10;
const LEAST_RIGHT: f64 = 0.9;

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
        let score = culprits::score(fault, options, &out.join(&name));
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

    ensure!(!verdict.is_empty(), "no run matches --only and --short");
    verdict.finish(out, "the claims")
}
