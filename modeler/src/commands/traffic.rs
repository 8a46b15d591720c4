//! `narrows traffic`.

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use narrows_traffic::{FEWEST_PAIRS, Load, Model, Options, Pair, Stage, Topology, score};
use rand::{SeedableRng, seq::SliceRandom};
use rand_xoshiro::Xoshiro256Plus;
use serde_json::json;

use crate::{
    cli::ReadOptions,
    input::Input,
    output,
    present::{self, count, number, quantity},
    report,
    traffic::{
        cli::{FitCommand, Format, GenerateCommand, LearnOptions, ScoreCommand, TrafficCommand},
        flows, saved, written,
    },
};

/// All are held in memory, to be put in order of time.
const MOST_FLOWS: u64 = 20_000_000;

/// Placing takes time in proportion to pairs times hosts.
const MOST_PLACEMENT_STEPS: u64 = 2_000_000_000;

const HELD_OUT_ONE_IN: usize = 5;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub fn run(command: &TrafficCommand) -> Result<ExitCode> {
    match command {
        TrafficCommand::Fit(options) => fit(options)?,
        TrafficCommand::Generate(options) => generate(options)?,
        TrafficCommand::Score(options) => score(options)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(paths: &[PathBuf], learn: &LearnOptions, read: &ReadOptions) -> Result<(Vec<Pair>, Input)> {
    super::naming(
        flows::read(paths, read, learn.direction),
        "learn from",
        paths,
    )
}

fn learn(pairs: &[Pair], options: &LearnOptions, paths: &[PathBuf]) -> Result<Model> {
    let mut said_at = Instant::now();
    let progress = |Stage {
                        name,
                        step,
                        steps,
                        loss,
                    }: Stage| {
        if step == steps || said_at.elapsed() > PROGRESS_EVERY {
            present::note(&format!(
                "... learning {name}: step {step} of {steps}, loss {loss:.3}"
            ));
            said_at = Instant::now();
        }
    };
    let options = Options {
        buckets: options.buckets.into(),
        effort: options.effort,
        seed: options.seed,
    };
    super::naming(
        Model::fit(pairs, options, progress).map_err(Into::into),
        "learn from",
        paths,
    )
}

fn fit(options: &FitCommand) -> Result<()> {
    let (pairs, input) = read(&options.inputs, &options.learn, &options.read)?;
    super::ensure_not_an_input(&options.out, &input)?;
    // Found now, and not after minutes of training.
    ensure!(
        !options.out.is_dir(),
        "{} is a folder, and a model is one file",
        options.out.display()
    );
    output::prepare_folder(output::parent(&options.out))?;
    let model = learn(&pairs, &options.learn, &options.inputs)?;
    saved::save(&options.out, &model)?;

    let buckets = &model.buckets;
    let mut lines = vec![
        format!(
            "Learnt {} flows of {} pairs, {} their times.",
            count(model.flows as f64),
            count(model.pairs as f64),
            if model.has_times() { "with" } else { "without" }
        ),
        format!(
            "Sizes are in {} buckets. From {} up, where most bytes are, each is right within a factor of {}.",
            buckets.count(),
            quantity("_bytes", buckets.elephant_bytes as f64),
            number(buckets.elephant_factor)
        ),
    ];
    let short = pairs.len() - model.pairs;
    lines.extend((short > 0).then(|| {
        format!(
            "Left out {} pairs with too few flows to show an order.",
            count(short as f64)
        )
    }));
    lines.push(format!("Wrote {}", options.out.display()));
    let result = json!({ "pairs": model.pairs, "flows": model.flows, "short_pairs": short, "buckets": buckets.count(), "has_times": model.has_times() });
    present::answer(options.print, &result, &lines)
}

fn generate(options: &GenerateCommand) -> Result<()> {
    let flows = u64::from(options.pairs) * u64::from(options.flows);
    ensure!(
        flows <= MOST_FLOWS,
        "that is {} flows, and the limit is {}",
        count(flows as f64),
        count(MOST_FLOWS as f64)
    );
    if options.format == Format::Table {
        output::Format::of(&options.out)?;
    }
    let model = saved::load(&options.model)?;
    super::ensure_not_an_input(
        &options.out,
        &Input {
            files: vec![options.model.clone()],
            ..Input::default()
        },
    )?;
    let topology = options
        .racks
        .zip(options.hosts_per_rack)
        .map(|(racks, hosts)| Topology {
            racks: racks as usize,
            hosts_per_rack: hosts as usize,
        });
    if let Some(hosts) = topology.map(|topology| (topology.racks * topology.hosts_per_rack) as u64)
    {
        ensure!(
            u64::from(options.pairs) <= hosts * (hosts - 1),
            "{hosts} hosts make only {} pairs",
            hosts * (hosts - 1)
        );
        ensure!(
            u64::from(options.pairs) * hosts <= MOST_PLACEMENT_STEPS,
            "pairs times hosts is at most {}",
            count(MOST_PLACEMENT_STEPS as f64)
        );
    }
    let load = options.load.map(|share| Load {
        share,
        link_bits_per_sec: 1e9 * options.link_gbit,
    });
    ensure!(
        options.format == Format::Table || load.is_some() || model.has_times(),
        "a flow file has times, and {} has none: give --load",
        options.model.display()
    );
    let lengths = vec![options.flows as usize; options.pairs as usize];
    let traces = model
        .generate(&lengths, topology, load, options.seed)
        .map_err(Into::into);
    let traces = super::naming(
        traces,
        "generate from",
        std::slice::from_ref(&options.model),
    )?;
    match options.format {
        Format::Table => written::table(&options.out, &traces, topology)?,
        Format::Hpcc => written::hpcc(&options.out, &traces)?,
    }
    let line = format!(
        "Wrote {} flows of {} pairs to {}",
        count(flows as f64),
        count(options.pairs.into()),
        options.out.display()
    );
    present::answer(
        options.print,
        &json!({ "pairs": options.pairs, "flows": flows }),
        &[line],
    )
}

fn score(options: &ScoreCommand) -> Result<()> {
    let (mut training, _) = read(&options.inputs, &options.learn, &options.read)?;
    let held_out = match &options.held_out {
        Some(path) => read(std::slice::from_ref(path), &options.learn, &options.read)?.0,
        None => super::naming(
            hold_out(&mut training, options.learn.seed),
            "score",
            &options.inputs,
        )?,
    };
    options
        .out
        .as_deref()
        .map(output::prepare_folder)
        .transpose()?;
    let model = match &options.model {
        Some(path) => saved::load(path)?,
        None => learn(&training, &options.learn, &options.inputs)?,
    };
    let score = score::score(&model, &training, &held_out, options.learn.seed).map_err(Into::into);
    let score = super::naming(score, "score", &options.inputs)?;
    let mut lines = report::traffic::lines(&score);
    if let Some(folder) = &options.out {
        super::write_json(&folder.join("score.json"), &score)?;
        lines.extend(super::wrote(
            &report::traffic::page(&score).write(folder)?,
            "score.json",
        ));
    }
    present::answer(options.print, &score, &lines)
}

fn hold_out(pairs: &mut Vec<Pair>, seed: u64) -> Result<Vec<Pair>> {
    pairs.retain(Pair::is_usable);
    let held = pairs.len() / HELD_OUT_ONE_IN;
    ensure!(
        pairs.len() - held >= FEWEST_PAIRS && held > 0,
        "too few pairs: {} have enough flows, and a model takes {FEWEST_PAIRS} once a fifth are held out",
        pairs.len()
    );
    pairs.shuffle(&mut Xoshiro256Plus::seed_from_u64(seed));
    Ok(pairs.split_off(pairs.len() - held))
}
