//! Colour and small plots in a terminal.

use narrows_telemetry::{budget::Constraint, text::printable};

/// Pieces of text, each in a constraint's colour or in none.
pub type Line = Vec<(Option<Constraint>, String)>;

pub fn plain(text: impl Into<String>) -> Line {
    vec![(None, text.into())]
}

/// The lines as they may be printed: no name in them can move the cursor or change the colour.
pub fn text(lines: &[Line], has_colour: bool) -> String {
    let piece = |(colour, text): &(Option<Constraint>, String)| match colour.filter(|_| has_colour)
    {
        Some(constraint) => format!(
            "\x1b[38;5;{}m{}\x1b[0m",
            constraint.spec().colour.terminal,
            printable(text)
        ),
        None => printable(text),
    };
    let line = |line: &Line| {
        line.iter()
            .map(piece)
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    lines.iter().map(line).collect()
}

/// A plot in Braille characters, each of which is two dots wide and four high.
pub struct Canvas {
    /// The values at the right edge and at the top. The others are zero.
    limits: (f64, f64),
    /// From the top row down: each character's dots, and the colour of the last one drawn.
    cells: Vec<Vec<(u8, Option<Constraint>)>>,
}

impl Canvas {
    pub fn new(width: usize, height: usize, limits: (f64, f64)) -> Self {
        Self {
            limits,
            cells: vec![vec![(0, None); width]; height],
        }
    }

    /// Leaves out points past the limits.
    pub fn draw(&mut self, points: &[(f64, f64)], colour: Option<Constraint>) {
        // Unicode numbers the dots down the left, down the right, and then along the bottom.
        const BITS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
        let (across, down) = (2 * self.cells[0].len() - 1, 4 * self.cells.len() - 1);
        for &(x, y) in points
            .iter()
            .filter(|(x, y)| *x <= self.limits.0 && *y <= self.limits.1)
        {
            let column = (x / self.limits.0 * across as f64).round() as usize;
            let row = down - (y / self.limits.1 * down as f64).round() as usize;
            let cell = &mut self.cells[row / 4][column / 2];
            *cell = (cell.0 | BITS[row % 4][column % 2], colour);
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = Line> {
        let letter = |&(dots, colour): &(u8, Option<Constraint>)| match char::from_u32(
            0x2800 + u32::from(dots),
        ) {
            Some(letter) if dots > 0 => (colour, letter.to_string()),
            _ => (None, " ".to_owned()),
        };
        self.cells
            .iter()
            .map(move |row| row.iter().map(letter).collect())
    }
}
