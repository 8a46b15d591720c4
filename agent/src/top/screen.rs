//! The live view in a terminal.

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use clap::ValueEnum;
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    execute, queue,
    style::{Color, PrintStyledContent, StyledContent, Stylize},
    terminal::{self, Clear, ClearType},
};
use narrows_telemetry::budget::Constraint;
use unicode_width::UnicodeWidthStr;

use super::{
    table::{self, Columns, Field, LETTERS},
    tally::{Line, Tally},
    view::View,
};
use crate::{
    cli::{Grouping, Order},
    status::Status,
};

/// The nearest of 256 colours to Okabe and Ito's palette for colour-blind readers, with
/// a violet and a grey. They are in the order of [`Constraint::ALL`].
const COLOURS: [u8; Constraint::COUNT] = [32, 117, 175, 36, 214, 166, 221, 98, 245];

const KEYS: &str = "q quit  ←→ sort  r reverse  / filter  g group  ↑↓ scroll  space pause";

type Row = Vec<StyledContent<String>>;

/// Puts the terminal back when it is dropped.
pub struct Screen {
    view: View,
    watched: String,
    has_colour: bool,
    is_typing: bool,
    is_paused: bool,
    /// How many lines are above the first one shown, and how many fit.
    scroll: usize,
    page: usize,
    log_level: log::LevelFilter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Nothing,
    Redraw,
    Quit,
}

impl Screen {
    pub fn open(view: View, watched: String) -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self {
            view,
            watched,
            has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            is_typing: false,
            is_paused: false,
            scroll: 0,
            page: 0,
            log_level: log::max_level(),
        };
        log::set_max_level(log::LevelFilter::Off);
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Takes in keys and resizes, without waiting for any.
    pub fn listen(&mut self) -> Result<Wish> {
        let mut wish = Wish::Nothing;
        while wish != Wish::Quit && event::poll(Duration::ZERO)? {
            wish = match event::read()? {
                Event::Key(key) => self.press(key),
                _ => Wish::Redraw,
            };
        }
        Ok(wish)
    }

    fn press(&mut self, key: KeyEvent) -> Wish {
        let view = &mut self.view;
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Wish::Quit,
            KeyCode::Char(_) if key.modifiers.contains(KeyModifiers::CONTROL) => {}
            KeyCode::Char(letter) if self.is_typing => view.filter.push(letter),
            KeyCode::Backspace if self.is_typing => drop(view.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, view.filter) = (false, String::new()),
            KeyCode::Char('q') => return Wish::Quit,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char(' ') => self.is_paused ^= true,
            KeyCode::Char('r') => view.is_reversed ^= true,
            KeyCode::Char('g') => view.by = next(view.by, 1),
            KeyCode::Left | KeyCode::Right => {
                let step = if key.code == KeyCode::Left { -1 } else { 1 };
                view.order = next(view.order, step);
                if !Field::of(view.order).is_in(view.by) {
                    view.order = next::<Order>(view.order, step);
                }
                view.is_reversed = false;
            }
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Down => self.scroll += 1,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(self.page),
            KeyCode::PageDown => self.scroll += self.page,
            KeyCode::Home => self.scroll = 0,
            _ => {}
        }
        Wish::Redraw
    }

    pub fn draw(&mut self, tally: &Tally, status: &Status) -> Result<()> {
        let (width, height) = terminal::size()?;
        let (width, height) = (usize::from(width), usize::from(height));
        let lines = self.view.lines(tally);
        let sorted = Field::of(self.view.order);
        let columns = Columns::fit(&lines, self.view.by, sorted, width);

        let mut rows = vec![self.summary(&lines, tally, status)];
        rows.extend(status.loss_phrases().map(|lost| vec![lost.bold()]));
        if lines.iter().any(|line| line.support.is_thin()) {
            let note = format!(
                "{} marks figures that too few sampled RPCs stand behind",
                table::ROUGH
            );
            rows.push(vec![note.stylize()]);
        }
        let mark = if self.view.is_descending() {
            "▼"
        } else {
            "▲"
        };
        rows.push(vec![
            format!("{:width$}", columns.titles(sorted, mark)).reverse(),
        ]);
        let mut footer = self.legend(&lines, width);
        footer.push(self.prompt());

        self.page = height.saturating_sub(rows.len() + footer.len());
        self.scroll = self.scroll.min(lines.len().saturating_sub(self.page));
        let shown = lines.iter().skip(self.scroll).take(self.page);
        rows.extend(shown.map(|line| self.row(&columns, line)));
        if lines.is_empty() {
            let why = match self.view.filter.is_empty() {
                true => format!("Waiting for RPCs in {}", table::printable(&self.watched)),
                false => "Nothing matches the filter. Esc clears it.".to_owned(),
            };
            rows.push(vec![why.stylize()]);
        }
        rows.resize(
            rows.len().max(height.saturating_sub(footer.len())),
            Row::new(),
        );
        rows.extend(footer);
        paint(&rows[..height.min(rows.len())], width)
    }

    fn summary(&self, lines: &[Line], tally: &Tally, status: &Status) -> Row {
        let rpcs = table::rate(lines.iter().map(|line| line.rpcs_per_sec).sum());
        let failed = table::rate(lines.iter().map(|line| line.failed_per_sec).sum());
        let by = match self.view.by {
            Grouping::Both => "process+peer",
            Grouping::Process => "process",
            Grouping::Peer => "peer",
        };
        let sampling = match status.one_in {
            1 => "every RPC".to_owned(),
            one_in => format!("1 RPC in {one_in}"),
        };
        let (count, seconds) = (lines.len(), tally.span().as_secs_f64());
        let title = if self.is_paused { "paused " } else { "narrows" };
        let text = format!(
            "  {rpcs} RPC/s, {failed} failing · last {seconds:.0} s · {sampling} · {count} by {by}"
        );
        vec![title.to_owned().bold(), text.stylize()]
    }

    fn row(&self, columns: &Columns, line: &Line) -> Row {
        let mut row = Row::new();
        for (field, cell) in columns.cells(line) {
            match field {
                Field::Budget => row.extend(cell.chars().map(|letter| self.swatch(letter))),
                Field::Failed if line.failed_per_sec > 0.0 => row.push(cell.bold()),
                _ => row.push(cell.stylize()),
            }
        }
        row
    }

    /// One cell of a bar: a coloured block, or without colour the constraint's letter.
    fn swatch(&self, letter: char) -> StyledContent<String> {
        match LETTERS.iter().position(|&known| known == letter) {
            Some(index) if self.has_colour => "▇".to_owned().with(Color::AnsiValue(COLOURS[index])),
            _ => letter.to_string().stylize(),
        }
    }

    /// Names the constraints that could show in a bar, on as many rows as that takes.
    fn legend(&self, lines: &[Line], width: usize) -> Vec<Row> {
        let (mut rows, mut row, mut used) = (Vec::new(), Row::new(), 0);
        for (index, constraint) in Constraint::ALL.into_iter().enumerate() {
            if lines.iter().all(|line| line.budget[index] == 0.0) {
                continue;
            }
            let name = format!(" {constraint}  ");
            if used > 0 && used + name.len() > width {
                rows.push(std::mem::take(&mut row));
                used = 0;
            }
            used += 1 + name.len();
            row.extend([self.swatch(LETTERS[index]), name.stylize()]);
        }
        rows.push(row);
        rows
    }

    fn prompt(&self) -> Row {
        let filter = format!("filter: {}", table::printable(&self.view.filter)).bold();
        match (self.is_typing, self.view.filter.is_empty()) {
            (true, _) => vec![filter, "_  Enter keeps  Esc clears".to_owned().dim()],
            (false, false) => vec![filter, format!("  Esc clears  {KEYS}").dim()],
            (false, true) => vec![KEYS.to_owned().dim()],
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        )
        .ok();
        terminal::disable_raw_mode().ok();
        log::set_max_level(self.log_level);
    }
}

/// The value `step` places on, going round.
fn next<T: ValueEnum + PartialEq>(value: T, step: isize) -> T {
    let all = T::value_variants();
    let index = all
        .iter()
        .position(|known| *known == value)
        .unwrap_or_default();
    all[(index + all.len()).wrapping_add_signed(step) % all.len()].clone()
}

/// Overwrites the screen in one write, and clears only what is left, so nothing flickers.
fn paint(rows: &[Row], width: usize) -> Result<()> {
    let mut frame = Vec::new();
    for (number, row) in (0..).zip(rows) {
        queue!(frame, cursor::MoveTo(0, number))?;
        let mut room = width;
        for span in row {
            let text = table::clip(span.content(), room);
            room = room.saturating_sub(text.width());
            queue!(frame, PrintStyledContent(span.style().apply(text)))?;
        }
        if room > 0 {
            queue!(frame, Clear(ClearType::UntilNewLine))?;
        }
    }
    let mut out = io::stdout().lock();
    out.write_all(&frame)?;
    Ok(out.flush()?)
}
