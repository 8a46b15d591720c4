//! `narrows-agent top`: what RPCs are waiting for right now. It writes no files.

mod screen;
mod table;
mod tally;
mod view;

use std::{
    env,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use log::{info, warn};
use narrows_telemetry::budget::Constraint;
use serde_json::{Map, Value, json};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use self::{
    screen::{Screen, Wish},
    table::{Columns, Field},
    tally::{Line, Tally},
    view::View,
};
use crate::{
    cli::TopOptions,
    output, privileges,
    source::{Source, Stop},
};

/// The screen sums this many intervals, so that its figures hold still enough to read.
const SCREEN_INTERVALS: usize = 5;

/// Rows come at the source's ticks, so an interval ends at the tick nearest to its time.
const HALF_A_TICK: Duration = Duration::from_millis(250);

pub fn run(options: &TopOptions) -> Result<()> {
    // SIGHUP is left to end the process: there is then no terminal to restore.
    let stop = Stop::on(&[SIGINT, SIGTERM, SIGQUIT])?;
    let mut source = Source::load(&options.watch)?;
    source.attach()?;
    privileges::shed(None)?;
    let feed = |intervals: usize| Feed {
        source,
        tally: Tally::new(intervals),
        interval: options.interval,
        started: Instant::now(),
    };
    let has_screen =
        io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    if has_screen && !options.json && options.count.is_none() {
        show(feed(SCREEN_INTERVALS), options, &stop)
    } else {
        print(feed(1), options, &stop)
    }
}

struct Feed {
    source: Source,
    tally: Tally,
    interval: Duration,
    started: Instant,
}

impl Feed {
    /// Waits a moment, and says whether an interval has ended.
    fn poll(&mut self, is_shown: bool) -> Result<bool> {
        let has_ended = self.source.poll(&mut self.tally)?
            && self.started.elapsed() + HALF_A_TICK >= self.interval;
        if has_ended {
            let started = std::mem::replace(&mut self.started, Instant::now());
            self.tally
                .end_interval(self.started - started, is_shown, self.source.waiting());
        }
        Ok(has_ended)
    }
}

fn show(mut feed: Feed, options: &TopOptions, stop: &Stop) -> Result<()> {
    let mut screen = Screen::open(View::new(options), feed.source.watched())?;
    let mut wish = Wish::Redraw;
    while wish != Wish::Quit && !stop.is_asked() {
        if feed.poll(!screen.is_paused())? || wish == Wish::Redraw {
            screen.draw(&feed.tally, &feed.source.status()?)?;
        }
        wish = screen.listen()?;
    }
    Ok(())
}

fn print(mut feed: Feed, options: &TopOptions, stop: &Stop) -> Result<()> {
    info!("ready: watching {}", feed.source.watched());
    let view = View::new(options);
    let (mut left, mut lost) = (options.count.map_or(u64::MAX, u64::from), 0);
    while left > 0 && !stop.is_asked() {
        if !feed.poll(true)? {
            continue;
        }
        left -= 1;
        let status = feed.source.status()?;
        if std::mem::replace(&mut lost, status.lost()) < status.lost() {
            status
                .loss_phrases()
                .for_each(|lost| warn!("so far {lost}"));
        }
        let (time, lines) = (
            format!("{:.0}", jiff::Timestamp::now()),
            view.lines(&feed.tally),
        );
        let text = match options.json {
            true => lines
                .iter()
                .map(|line| format!("{}\n", as_json(&time, line)))
                .collect(),
            false => as_text(&time, &lines, &view),
        };
        if !output::print(text)? {
            break;
        }
    }
    Ok(())
}

/// Each line has the time, so that it stands alone after `grep`.
fn as_text(time: &str, lines: &[Line], view: &View) -> String {
    let sorted = Field::of(view.order);
    let columns = Columns::fit(lines, view.by, sorted, usize::MAX);
    let titles = format!("{:1$}  {2}", "TIME", time.len(), columns.titles(sorted, ""));
    let row = |line: &Line| {
        let cells: String = columns.cells(line).map(|(_, cell)| cell).collect();
        format!("{time}  {cells}")
    };
    let rows = [titles].into_iter().chain(lines.iter().map(row));
    rows.map(|row| row.trim_end().to_owned() + "\n").collect()
}

fn as_json(time: &str, line: &Line) -> Value {
    let rounded = |value: f64| (value * 1e4).round() / 1e4;
    let shares = Constraint::ALL.into_iter().zip(line.budget);
    let shares = shares.map(|(constraint, share)| (constraint.to_string(), rounded(share).into()));
    json!({
        "time": time,
        "process": line.process,
        "role": line.role.name(),
        "port": line.port,
        "peer": line.peer,
        "rpcs_per_sec": rounded(line.rpcs_per_sec),
        "failed_per_sec": rounded(line.failed_per_sec),
        "waiting": line.waiting,
        "rows": line.support.rows,
        "few_rows": line.support.is_thin(),
        "p50_us": line.p50_us.map(f64::round),
        "p99_us": line.p99_us.map(f64::round),
        "throughput_bps": line.throughput_bps.round(),
        "constraint": line.constraint().name(),
        "budget": shares.collect::<Map<_, _>>(),
    })
}
