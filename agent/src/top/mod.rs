//! `narrows-agent top`: what RPCs are waiting for right now. It writes no files.

mod screen;
mod table;
mod view;
mod window;

use std::{
    env,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use log::{info, warn};
use narrows_telemetry::{budget::Constraint, cause::Cause, text::printable_json};
use serde_json::{Map, Value, json};
use tokio::signal::unix::SignalKind;

use self::{
    screen::{Screen, Wish},
    table::{Columns, Field},
    view::View,
    window::{Line, Window},
};
use crate::{cli::TopOptions, output, privileges, runtime::Stop, source::Source};

/// The screen sums this many intervals, so that its figures hold still enough to read.
const SCREEN_INTERVALS: usize = 5;

/// Rows come at the source's ticks, so an interval ends at the tick nearest to its time.
const HALF_A_TICK: Duration = Duration::from_millis(250);

pub async fn run(options: &TopOptions) -> Result<()> {
    // SIGHUP is left to end the process: there is then no terminal to restore.
    let mut stop = Stop::on(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::quit(),
    ])?;
    let mut source = Source::load(&options.watch)?;
    source.attach()?;
    privileges::shed(None)?;
    let feed = |intervals: usize| Feed {
        source,
        window: Window::new(intervals),
        interval: options.interval,
        started: Instant::now(),
    };
    let has_screen =
        io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    let watch = async {
        if has_screen && !options.json && options.count.is_none() {
            show(feed(SCREEN_INTERVALS), options).await
        } else {
            print(feed(1), options).await
        }
    };
    tokio::select! {
        biased;
        () = stop.asked() => Ok(()),
        result = watch => result,
    }
}

struct Feed {
    source: Source,
    window: Window,
    interval: Duration,
    started: Instant,
}

impl Feed {
    /// Waits a moment, and says whether an interval has ended.
    async fn poll(&mut self, is_shown: bool) -> Result<bool> {
        let has_ended = self.source.poll(&mut self.window).await?
            && self.started.elapsed() + HALF_A_TICK >= self.interval;
        if has_ended {
            let started = std::mem::replace(&mut self.started, Instant::now());
            self.window
                .end_interval(self.started - started, is_shown, self.source.waiting());
        }
        Ok(has_ended)
    }
}

async fn show(mut feed: Feed, options: &TopOptions) -> Result<()> {
    let mut screen = Screen::open(View::new(options), feed.source.watched())?;
    let mut wish = Wish::Redraw;
    while wish != Wish::Quit {
        if feed.poll(!screen.is_paused()).await? || wish == Wish::Redraw {
            screen.draw(&feed.window, &feed.source.status()?)?;
        }
        wish = screen.listen()?;
    }
    Ok(())
}

async fn print(mut feed: Feed, options: &TopOptions) -> Result<()> {
    info!("ready: watching {}", feed.source.watched());
    let view = View::new(options);
    let (mut left, mut lost) = (options.count.map_or(u64::MAX, u64::from), 0);
    while left > 0 {
        if !feed.poll(true).await? {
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
            view.lines(&feed.window),
        );
        let text = match options.json {
            true => lines
                .iter()
                .map(|line| printable_json(&format!("{}\n", as_json(&time, line))))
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
    let causes = Cause::ALL
        .into_iter()
        .zip(line.causes)
        .filter(|&(_, share)| share > 0.0);
    let causes = causes.map(|(cause, share)| (cause.to_string(), rounded(share).into()));
    json!({
        "time": time,
        "process": line.process,
        "role": line.role.name(),
        "service": line.service,
        "port": line.port,
        "server_port": line.port,
        "peer": line.peer,
        "endpoint": line.endpoint,
        "rpcs_per_sec": rounded(line.rpcs_per_sec),
        "failed_per_sec": rounded(line.failed_per_sec),
        "errors_per_sec": line.errors_per_sec.map(rounded),
        "waiting": line.waiting,
        "rows": line.support.rows,
        "few_rows": line.support.is_thin(),
        "p50_us": line.p50_us.map(f64::round),
        "p99_us": line.p99_us.map(f64::round),
        "throughput_bps": line.throughput_bps.round(),
        "constraint": line.constraint().name(),
        "budget": shares.collect::<Map<_, _>>(),
        "cause": line.cause().name(),
        "causes": causes.collect::<Map<_, _>>(),
    })
}
