//! Experiments: a file names a topology, workloads and planted causes, and its
//! result is a folder of records, ground truth, models and a verdict.
//!
//! ```text
//! file ─ spec ─ plan ─ conduct (a lab, or an inventory) ─ outcome ─ findings ─ verdict
//! ```

mod clustering;
pub(crate) mod conduct;
mod file;
pub(crate) mod findings;
mod inventory;
mod learn;
pub(crate) mod outcome;
mod plan;
pub(crate) mod plant;
pub(crate) mod rows;
pub(crate) mod spec;
mod tables;
pub(crate) mod values;
pub(crate) mod verdict;
mod wiring;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

pub(crate) use self::file::Source;
use self::{findings::Judged, inventory::Inventory};
use crate::{incidents, programs, scorecard, services, stack};

macro_rules! built_in {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../experiments/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    "cache" "gso" "keep-alive" "fan-out" "odd-server" "simpson" "qos" "congestion-control" "upgrade" "hotspot"
    "rebalance" "fleet" "rare" "replay" "noisy-neighbour"
);

/// An experiment that is a program and not a file: its name, what it does, and the program.
type Suite = (
    &'static str,
    &'static str,
    fn(&scorecard::Options, &Path) -> Result<()>,
);

const SUITES: [Suite; 5] = [
    (
        "scorecard",
        "Plants every constraint in several ways, and scores the names.",
        scorecard::run,
    ),
    (
        "stack",
        "Runs nginx, gunicorn, PostgreSQL and Redis, and checks the figures against the client's clock.",
        stack::run,
    ),
    (
        "services",
        "Checks the stack's links against request ids, and compare and whatif against planted faults.",
        services::run,
    ),
    (
        "incidents",
        "Plants every cause in real programs, follows the advice, and checks that it worked.",
        incidents::run,
    ),
    (
        "more-incidents",
        "The same with other programs and strengths, which no rule was tuned on.",
        incidents::run_held_out,
    ),
];

#[derive(Args)]
#[command(after_help = "Examples:
  cargo xtask experiment cache
  cargo xtask experiment mine.toml --repeat 3 --sweep topology.mbit=50,100,200
  cargo xtask experiment keep-alive --inventory cloudlab.toml
  cargo xtask experiment scorecard --short
  cargo xtask experiment stack --only healthy
  cargo xtask experiment incidents --only nagle")]
pub struct Options {
    /// An experiment's name, or a TOML file of your own [default: list the names]
    pub name: Option<String>,
    /// A new folder for the results [default: NAME-TIME in target/experiments]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Change one value, such as seconds=60 or workload.0.connections=5
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
    /// Run once for each value
    #[arg(long, value_name = "KEY=A,B", value_parser = setting)]
    pub sweep: Option<(String, String)>,
    /// Run this many times, each with the next seed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1_000))]
    pub repeat: u64,
    /// Run on the machines that this file lists, over SSH, instead of in namespaces
    #[arg(long, value_name = "FILE")]
    pub inventory: Option<PathBuf>,
    /// Only read the file, and report its mistakes
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub scorecard: scorecard::Options,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(crate) fn source(name: &str) -> Result<Source> {
    match BUILT_IN.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => Ok(Source::new(
            Path::new(&format!("testbed/experiments/{name}.toml")),
            text,
        )),
        None => {
            let text = fs::read_to_string(name);
            let unknown = || {
                format!(
                    "{name} is neither a file nor an experiment; `cargo xtask experiment` lists those"
                )
            };
            Ok(Source::new(Path::new(name), &text.with_context(unknown)?))
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let Some(name) = &options.name else {
        return list();
    };
    let suite = SUITES.into_iter().find(|suite| suite.0 == name);
    let has_file_options = options.inventory.is_some()
        || options.sweep.is_some()
        || options.repeat > 1
        || options.check
        || !options.settings.is_empty();
    ensure!(
        !(suite.is_some() && has_file_options),
        "the {name} takes only --out, --short, --only, --seed and --flood"
    );
    ensure!(
        !options.scorecard.flood || name == "services" || name.ends_with("incidents"),
        "--flood is for the services and the incidents"
    );
    ensure!(
        suite.is_some() || options.scorecard == scorecard::Options::default(),
        "--short, --only and --seed are for the scorecard, the stack, the services and the incidents"
    );

    let inventory = options
        .inventory
        .as_deref()
        .map(Inventory::read)
        .transpose()?;
    let variants = if suite.is_some() {
        Vec::new()
    } else {
        variants(source(name)?, options, inventory.as_ref())?
    };
    if options.check {
        return programs::print(&format!("{name} has no mistakes.\n"));
    }
    let out = new_folder(name, options.out.as_deref())?;
    let result = match suite {
        Some((.., run)) => run(&options.scorecard, &out),
        None => run_variants(&variants, inventory.as_ref(), &out),
    };
    hand_over(&out)?;
    eprintln!("The results are in {}", out.display());
    result
}

fn list() -> Result<()> {
    let mut text = String::new();
    for (name, _) in BUILT_IN {
        let runs = verdict::check(&source(name)?, None)?;
        text += &format!(
            "{name:<20}{}\n",
            runs[0].1.about.lines().next().unwrap_or_default()
        );
    }
    for (name, about, _) in SUITES {
        text += &format!("{name:<20}{about}\n");
    }
    programs::print(&text)
}

/// Each combination of swept value and repeat, checked, with its subfolder.
fn variants(
    source: Source,
    options: &Options,
    inventory: Option<&Inventory>,
) -> Result<Vec<(PathBuf, Source)>> {
    let source = options
        .settings
        .iter()
        .fold(source, |source, (key, value)| source.with(key, value));
    let swept = match &options.sweep {
        Some((key, values)) => {
            let variant = |value: &str| {
                (
                    format!("{key}={value}").replace('/', "_").into(),
                    source.clone().with(key, value),
                )
            };
            values.split(',').map(variant).collect()
        }
        None => vec![(PathBuf::new(), source)],
    };
    let mut variants = Vec::new();
    for (folder, source) in swept {
        let first_seed = verdict::check(&source, inventory)?[0].1.seed;
        match options.repeat {
            1 => variants.push((folder, source)),
            count => variants.extend((first_seed..first_seed + count).map(|seed| {
                (
                    folder.join(format!("seed={seed}")),
                    source.clone().with("seed", &seed.to_string()),
                )
            })),
        }
    }
    Ok(variants)
}

fn run_variants(
    variants: &[(PathBuf, Source)],
    inventory: Option<&Inventory>,
    out: &Path,
) -> Result<()> {
    let mut findings: Vec<(String, Judged)> = Vec::new();
    for (folder, source) in variants {
        let verdict = verdict::reach(source, inventory, &out.join(folder))?;
        programs::print(&format!("\n{}\n", verdict.text))?;
        findings.extend(
            verdict
                .findings
                .into_iter()
                .map(|finding| (folder.display().to_string(), finding)),
        );
    }
    if variants.len() > 1 && !findings.is_empty() {
        tabulate(&findings, findings.len() / variants.len(), out)?;
    }
    match findings
        .iter()
        .filter(|(_, finding)| finding.has_failed())
        .count()
    {
        0 => Ok(()),
        failed => bail!("{failed} of the required findings failed"),
    }
}

/// Each finding's value in each variant.
fn tabulate(findings: &[(String, Judged)], per_variant: usize, out: &Path) -> Result<()> {
    let mut file = csv::Writer::from_path(out.join("findings.csv"))?;
    file.write_record(["finding", "variant", "value", "agrees"])?;
    let mut text = String::new();
    for index in 0..per_variant {
        text += &format!("{}. {}\n", index + 1, findings[index].1.claim.trim());
        for (variant, Judged { value, agrees, .. }) in
            findings.iter().skip(index).step_by(per_variant)
        {
            file.serialize((index + 1, variant, value, agrees))?;
            text += &format!(
                "   {variant:<40}{value:>8.2}  {}\n",
                if *agrees { "agrees" } else { "differs" }
            );
        }
    }
    file.flush()?;
    programs::print(&text)
}

fn new_folder(name: &str, chosen: Option<&Path>) -> Result<PathBuf> {
    let folder = match chosen {
        Some(folder) => folder.to_owned(),
        None => {
            let stem = Path::new(name).file_stem().unwrap_or_default().display();
            let target = env::current_exe()?
                .ancestors()
                .nth(2)
                .map(Path::to_owned)
                .unwrap_or_default();
            let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
            target.join(format!("experiments/{stem}-{time}"))
        }
    };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        fs::read_dir(&folder)?.next().is_none(),
        "{} is not empty: choose another --out",
        folder.display()
    );
    Ok(std::path::absolute(folder)?)
}

/// Gives the results to the user who ran `sudo`.
fn hand_over(out: &Path) -> Result<()> {
    if let Ok((user, group)) =
        env::var("SUDO_UID").and_then(|user| Ok((user, env::var("SUDO_GID")?)))
    {
        programs::output(
            Command::new("chown")
                .arg("-hR")
                .arg(format!("{user}:{group}"))
                .arg(out),
        )?;
    }
    Ok(())
}
