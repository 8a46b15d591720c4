//! `run --config`: a TOML file is another way to write options, so the two are
//! declared, checked and documented once.

use std::{error::Error, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, parser::ValueSource};
use toml::{Table, Value};

use super::Cli;

/// The options that the file named in `given` adds to it.
pub fn arguments(given: &[OsString]) -> Result<Vec<OsString>> {
    let lenient = Cli::command().ignore_errors(true);
    let matches = lenient.try_get_matches_from(given).ok();
    let run = matches
        .as_ref()
        .and_then(|all| all.subcommand_matches("run"));
    let Some((run, path)) = run.and_then(|run| Some((run, run.get_one::<PathBuf>("config")?)))
    else {
        return Ok(Vec::new());
    };
    let read = || from_text(&fs::read_to_string(path)?, run);
    read().with_context(|| format!("cannot use the settings in {}", path.display()))
}

fn from_text(text: &str, given: &ArgMatches) -> Result<Vec<OsString>> {
    let command = Cli::command();
    let run = command.find_subcommand("run").context("no such command")?;
    let mut arguments = Vec::new();
    for (key, value) in text.parse::<Table>()? {
        let is_named = |option: &&Arg| option.get_long() == Some(&key) && key != "config";
        let Some(option) = run.get_arguments().find(is_named) else {
            bail!(
                "there is no setting `{key}`: the keys are the options in `narrows-agent run --help`"
            );
        };
        let spelled = spell(&key, option, value).with_context(|| format!("`{key}`"))?;
        if given.value_source(option.get_id().as_str()) != Some(ValueSource::CommandLine) {
            arguments.extend(spelled.into_iter().map(OsString::from));
        }
    }
    Ok(arguments)
}

/// One setting as it would be typed.
fn spell(key: &str, option: &Arg, value: Value) -> Result<Vec<String>> {
    let values = match (option.get_action(), value) {
        (ArgAction::SetTrue, Value::Boolean(is_on)) => {
            return Ok(is_on.then(|| format!("--{key}")).into_iter().collect());
        }
        (ArgAction::SetTrue, _) => bail!("expected true or false"),
        (ArgAction::Append, Value::Array(values)) => {
            values.into_iter().map(text_of).collect::<Result<_>>()?
        }
        (ArgAction::Append, Value::Table(pairs)) => {
            let pair = |(name, value): (String, Value)| Ok(format!("{name}={}", text_of(value)?));
            pairs.into_iter().map(pair).collect::<Result<_>>()?
        }
        (_, value) => vec![text_of(value)?],
    };
    let spelled: Vec<String> = values
        .iter()
        .map(|text| format!("--{key}={text}"))
        .collect();
    let alone = clap::Command::new("run").no_binary_name(true).arg(option);
    alone.try_get_matches_from(&spelled).map_err(|error| {
        let cause = error.source().map(ToString::to_string);
        anyhow!(cause.unwrap_or_else(|| error.kind().to_string()))
    })?;
    Ok(spelled)
}

fn text_of(value: Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => bail!("expected text or a number, and found {}", other.type_str()),
    })
}
