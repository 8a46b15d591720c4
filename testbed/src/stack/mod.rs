//! A real stack under the agent with default settings, judged by its client's clock and by nginx's log.
//!
//! `docs/stack.md` has the method, and the figures.

pub(crate) mod customers;
pub(crate) mod judge;
mod scenario;
pub(crate) mod services;
pub(crate) mod shop;
pub(crate) mod verdict;

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use self::{scenario::Scenario, verdict::Verdict};
use crate::scorecard::Options;

const ANSWERS: &str = "truth/client.csv";
const ACCESS_LOG: &str = "truth/nginx.csv";

pub fn run(options: &Options, out: &Path) -> Result<()> {
    let is_chosen = |scenario: &Scenario| {
        let only = options.only.as_deref();
        only.is_none_or(|word| scenario.name().contains(word))
    };
    let scenarios: Vec<Scenario> = Scenario::ALL.into_iter().filter(is_chosen).collect();
    ensure!(
        !scenarios.is_empty(),
        "--only matches none of {}",
        Scenario::ALL.map(Scenario::name).join(", ")
    );
    let mut verdict = Verdict::default();
    for scenario in scenarios {
        eprintln!("Running the stack: {}", scenario.name());
        let folder = out.join(scenario.name());
        let seconds = if options.short { 12 } else { 30 };
        record(scenario, seconds, options.seed, &folder)?;
        verdict.add(scenario.name(), &judge::claims(scenario, &folder)?)?;
    }
    verdict.finish(out, "the stack's claims")
}

/// The agents start once the services have opened their connections.
fn record(scenario: Scenario, seconds: u32, seed: u64, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("truth"))?;
    let stack = scenario.prepare()?;
    let agents = stack.watch(&folder.join("records"), &[])?;
    scenario.run(&stack, seconds, seed, &folder.join(ANSWERS))?;
    for agent in agents {
        agent.stop()?;
    }
    let log = fs::read_to_string(&stack.access_log)?;
    let header = "status,request_time,upstream_response_time\n";
    Ok(fs::write(
        folder.join(ACCESS_LOG),
        header.to_owned() + &log,
    )?)
}
