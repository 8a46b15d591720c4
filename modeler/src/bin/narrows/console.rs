//! All that the command prints: results on standard output, and the rest on standard error.

use std::{
    env,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use narrows_data::Progress;
use narrows_render::text::terminal;
use narrows_telemetry::text::{printable, printable_json};
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
pub struct PrintArguments {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Shorter work is over before its progress could be read.
const LONG_WORK: Duration = Duration::from_millis(700);
const REDRAW: Duration = Duration::from_millis(120);

/// indicatif draws only on a terminal.
static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let bar = ProgressBar::hidden();
    let shown = bar.clone();
    thread::spawn(move || {
        thread::sleep(LONG_WORK);
        if !shown.is_finished() {
            shown.set_draw_target(ProgressDrawTarget::stderr());
            shown.enable_steady_tick(REDRAW);
        }
    });
    bar
});

pub fn progress() -> Progress {
    let styles = [
        "{spinner} {elapsed:>3} {wide_msg}",
        "{spinner} {elapsed:>3} [{bar:20}] {percent:>3}% {wide_msg}",
    ]
    .map(|template| {
        ProgressStyle::with_template(template)
            .map(|style| style.progress_chars("=> "))
            .unwrap_or(ProgressStyle::default_bar())
    });
    Progress::new(move |step| {
        let (done, all) = step.parts.unwrap_or_default();
        BAR.set_style(styles[usize::from(step.parts.is_some())].clone());
        BAR.set_length(all as u64);
        BAR.set_position(done as u64);
        BAR.set_message(printable(step.doing));
    })
}

pub fn end_progress() {
    BAR.finish_and_clear();
}

/// Prints a command's result: as lines for people, or with `--json` as one document.
pub fn answer(print: PrintArguments, result: &impl Serialize, lines: &[String]) -> Result<()> {
    answer_in_colour(
        print,
        result,
        &Vec::from_iter(lines.iter().map(terminal::plain)),
    )
}

/// There is colour only on a terminal, and never with `NO_COLOR`.
pub fn answer_in_colour(
    print: PrintArguments,
    result: &impl Serialize,
    lines: &[terminal::Line],
) -> Result<()> {
    let has_colour = io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb");
    emit(match print.json {
        true => printable_json(&serde_json::to_string_pretty(result)?) + "\n",
        false => terminal::text(lines, has_colour),
    })
}

/// Prints bytes as they are. A reader that has gone away is no error.
pub fn emit(bytes: impl AsRef<[u8]>) -> Result<()> {
    end_progress();
    match io::stdout().write_all(bytes.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print")
        }
        _ => Ok(()),
    }
}

pub fn note(text: &str) {
    BAR.suspend(|| writeln!(io::stderr(), "{}", printable(text)).ok());
}

pub fn warn(warnings: &[String]) {
    warnings
        .iter()
        .for_each(|warning| note(&format!("warning: {warning}")));
}
