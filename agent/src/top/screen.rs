//! The live view in a terminal.

use std::{env, time::Duration};

use anyhow::Result;
use clap::ValueEnum;
use narrows_telemetry::{budget::Constraint, text::printable};
use ratatui::{
    DefaultTerminal, Frame,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    layout::{Constraint as Size, Layout},
    style::{Color, Stylize},
    text::{Line as Row, Span},
    widgets::Paragraph,
};

use super::{
    table::{self, Columns, Field},
    view::View,
    window::{Line, Window},
};
use crate::{
    cli::{Grouping, Order},
    status::Status,
};

const KEYS: &str = "q quit  ←→ sort  r reverse  / filter  g group  ↑↓ scroll  space pause";

/// Puts the terminal back when it is dropped.
pub struct Screen {
    terminal: DefaultTerminal,
    page: Page,
    log_level: log::LevelFilter,
}

/// What is shown, and how the keys have changed it.
struct Page {
    view: View,
    watched: String,
    has_colour: bool,
    is_typing: bool,
    is_paused: bool,
    /// How many lines are above the first one shown, and how many fit.
    scroll: usize,
    room: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Nothing,
    Redraw,
    Quit,
}

impl Screen {
    pub fn open(view: View, watched: String) -> Result<Self> {
        let page = Page {
            view,
            watched,
            has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            is_typing: false,
            is_paused: false,
            scroll: 0,
            room: 0,
        };
        let screen = Self {
            terminal: ratatui::try_init()?,
            page,
            log_level: log::max_level(),
        };
        log::set_max_level(log::LevelFilter::Off);
        Ok(screen)
    }

    pub fn is_paused(&self) -> bool {
        self.page.is_paused
    }

    pub fn draw(&mut self, window: &Window, status: &Status) -> Result<()> {
        self.terminal
            .draw(|frame| self.page.draw(frame, window, status))?;
        Ok(())
    }

    /// Takes in keys and resizes, without waiting for any.
    pub fn listen(&mut self) -> Result<Wish> {
        let mut wish = Wish::Nothing;
        while wish != Wish::Quit && event::poll(Duration::ZERO)? {
            wish = match event::read()? {
                Event::Key(key) => self.page.press(key),
                _ => Wish::Redraw,
            };
        }
        Ok(wish)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        ratatui::try_restore().ok();
        log::set_max_level(self.log_level);
    }
}

impl Page {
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
            KeyCode::Char('g') => {
                view.by = next(view.by, 1);
                if view.by == Grouping::Endpoint && !view.has_names {
                    view.by = next(view.by, 1);
                }
            }
            KeyCode::Left | KeyCode::Right => {
                let step = if key.code == KeyCode::Left { -1 } else { 1 };
                view.order = next(view.order, step);
                if !Field::of(view.order).is_in(view.by)
                    || (view.order == Order::Errors && !view.has_names)
                {
                    view.order = next::<Order>(view.order, step);
                }
                view.is_reversed = false;
            }
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Down => self.scroll += 1,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(self.room),
            KeyCode::PageDown => self.scroll += self.room,
            KeyCode::Home => self.scroll = 0,
            _ => {}
        }
        Wish::Redraw
    }

    fn draw(&mut self, frame: &mut Frame<'_>, window: &Window, status: &Status) {
        let width = usize::from(frame.area().width);
        let lines = self.view.lines(window);
        let sorted = Field::of(self.view.order);
        let columns = Columns::fit(&lines, self.view.by, sorted, width);

        let mut header = vec![self.summary(&lines, window, status)];
        header.extend(status.loss_phrases().map(|lost| Row::from(lost).bold()));
        if lines.iter().any(|line| line.support.is_thin()) {
            header.push(
                format!(
                    "{} marks figures that too few sampled RPCs stand behind",
                    table::ROUGH
                )
                .into(),
            );
        }
        let mark = if self.view.is_descending() {
            "▼"
        } else {
            "▲"
        };
        header.push(
            format!("{:width$}", columns.titles(sorted, mark))
                .reversed()
                .into(),
        );
        let mut footer = self.legend(&lines, width);
        footer.push(self.prompt());
        // On a short screen, the footer gives way.
        let above = frame.area().height.min(header.len() as u16);
        let below = (frame.area().height - above).min(footer.len() as u16);
        let [above, below] = [above, below].map(Size::Length);
        let areas: [_; 3] = Layout::vertical([above, Size::Fill(1), below]).areas(frame.area());

        self.room = areas[1].height.into();
        self.scroll = self.scroll.min(lines.len().saturating_sub(self.room));
        let shown = lines.iter().skip(self.scroll).take(self.room);
        let mut body: Vec<Row<'_>> = shown.map(|line| self.row(&columns, line)).collect();
        if lines.is_empty() {
            body.push(match self.view.filter.is_empty() {
                true => format!("Waiting for RPCs in {}", printable(&self.watched)).into(),
                false => "Nothing matches the filter. Esc clears it.".into(),
            });
        }
        for (rows, area) in [header, body, footer].into_iter().zip(areas) {
            frame.render_widget(Paragraph::new(rows), area);
        }
    }

    fn summary(&self, lines: &[Line], window: &Window, status: &Status) -> Row<'static> {
        let rpcs = table::rate(lines.iter().map(|line| line.rpcs_per_sec).sum());
        let failed = table::rate(lines.iter().map(|line| line.failed_per_sec).sum());
        let by = match self.view.by {
            Grouping::Both => "process+peer",
            Grouping::Process => "process",
            Grouping::Peer => "peer",
            Grouping::Endpoint => "endpoint",
        };
        let sampling = match status.one_in {
            1 => "every RPC".to_owned(),
            one_in => format!("1 RPC in {one_in}"),
        };
        let (count, seconds) = (lines.len(), window.span().as_secs_f64());
        let title = if self.is_paused { "paused " } else { "narrows" };
        let text = format!(
            "  {rpcs} RPC/s, {failed} failing · last {seconds:.0} s · {sampling} · {count} by {by}"
        );
        Row::from_iter([title.bold(), text.into()])
    }

    fn row(&self, columns: &Columns, line: &Line) -> Row<'static> {
        let mut row = Row::default();
        for (field, cell) in columns.cells(line) {
            match field {
                Field::Budget => row.extend(cell.chars().map(|letter| self.swatch(letter))),
                Field::Failed if line.failed_per_sec > 0.0 => row.push_span(cell.bold()),
                _ => row.push_span(cell),
            }
        }
        row
    }

    /// One cell of a bar: a coloured block, or without colour the constraint's letter.
    fn swatch(&self, letter: char) -> Span<'static> {
        let mut specs = Constraint::ALL.into_iter().map(Constraint::spec);
        match specs.find(|spec| spec.letter == letter) {
            Some(spec) if self.has_colour => "▇".fg(Color::Indexed(spec.colour.terminal)),
            _ => letter.to_string().into(),
        }
    }

    /// Names the constraints that could show in a bar, on as many rows as that takes.
    fn legend(&self, lines: &[Line], width: usize) -> Vec<Row<'static>> {
        let (mut rows, mut row) = (Vec::new(), Row::default());
        for (index, constraint) in Constraint::ALL.into_iter().enumerate() {
            if lines.iter().all(|line| line.budget[index] == 0.0) {
                continue;
            }
            let name = format!(" {constraint}  ");
            if row.width() > 0 && row.width() + name.len() > width {
                rows.push(std::mem::take(&mut row));
            }
            row.extend([self.swatch(constraint.spec().letter), name.into()]);
        }
        rows.push(row);
        rows
    }

    fn prompt(&self) -> Row<'static> {
        let filter = format!("filter: {}", printable(&self.view.filter)).bold();
        match (self.is_typing, self.view.filter.is_empty()) {
            (true, _) => Row::from_iter([filter, "_  Enter keeps  Esc clears".dim()]),
            (false, false) => Row::from_iter([filter, format!("  Esc clears  {KEYS}").dim()]),
            (false, true) => KEYS.dim().into(),
        }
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
