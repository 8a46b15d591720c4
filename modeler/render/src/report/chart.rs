//! What a chart shows, as data. Every value is the data's own, and NaN is a gap: it is the page that finds zero a place on a logarithmic axis.

use narrows_data::format::{self, Unit};
use serde::{Serialize, Serializer};

use super::paint::Paint;

/// A whole number is written exactly. Any other has single precision, which keeps a page small.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// From here up, single precision has no fraction.
        const COARSE: f64 = (1 << (f32::MANTISSA_DIGITS - 1)) as f64;
        match self.0 {
            value if !value.is_finite() => serializer.serialize_none(),
            value if value.abs() >= i64::MAX as f64 => serializer.serialize_f64(value),
            value if value.fract() == 0.0 || value.abs() >= COARSE => {
                serializer.serialize_i64(value.round() as i64)
            }
            value => serializer.serialize_f32(value as f32),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Chart {
    /// Lines, areas or points against two axes.
    Xy {
        x: Axis,
        y: Axis,
        series: Vec<Series>,
    },
    /// For each label, a bar of stacked parts. On a logarithmic axis the parts are dots.
    Bars {
        axis: Axis,
        labels: Vec<String>,
        parts: Vec<Bar>,
    },
    /// `cells[row][column]`, shaded from nothing to `paint`.
    Matrix {
        titles: [String; 2],
        rows: Vec<String>,
        columns: Vec<String>,
        cells: Vec<Vec<f32>>,
        value: Axis,
        paint: Paint,
    },
    /// Points in the space of three axes.
    Space { axes: Vec<Axis>, clouds: Vec<Cloud> },
    /// A scatter plot of each pair of axes. A selection in one shows in all.
    Linked {
        axes: Vec<Axis>,
        pairs: Vec<[usize; 2]>,
        clouds: Vec<Cloud>,
    },
    /// For each label, a bar that has a start and a length.
    Spans {
        axis: Axis,
        spans: Vec<(String, Paint, [f32; 2])>,
    },
    /// A dendrogram. A fork is its distance, then the distance and position of each branch.
    Tree {
        axis: Axis,
        leaves: Vec<(String, Paint)>,
        forks: Vec<(f32, [[f32; 2]; 2])>,
    },
    /// Nodes and arrows, which the page lays out unless they have `places`. It opens with the node `focus` chosen.
    Graph {
        nodes: Vec<Node>,
        arrows: Vec<Arrow>,
        focus: Option<usize>,
        places: Option<Vec<[f32; 2]>>,
        words: GraphWords,
    },
}

/// What a graph calls a node, all of them, and those at the two ends of a node's arrows.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct GraphWords {
    pub noun: &'static str,
    pub all: &'static str,
    pub sources: &'static str,
    pub targets: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct Node {
    pub label: String,
    /// Its group's, for the legend.
    pub name: &'static str,
    pub paint: Paint,
}

#[derive(Clone, Debug, Serialize)]
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    /// From zero to one.
    pub weight: f32,
    pub has_head: bool,
    pub note: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Axis {
    title: String,
    /// Ticks and tooltips carry it.
    unit: Option<Unit>,
    log: bool,
    /// Values are seconds after this many milliseconds since 1970.
    origin_ms: Option<i64>,
    /// Values at which a line is drawn across the chart, with what it is called.
    marks: Vec<(Number, String)>,
}

impl Axis {
    pub fn new(title: &str, unit: Option<Unit>) -> Self {
        Self {
            title: title.to_owned(),
            unit,
            log: false,
            origin_ms: None,
            marks: Vec::new(),
        }
    }

    /// For a column, whose name gives its unit.
    pub fn of(column: &str) -> Self {
        Self::new(&format::title(column), Unit::of(column))
    }

    pub fn share(title: &str) -> Self {
        Self::new(title, Some(Unit::Share))
    }

    /// For seconds since a time in microseconds.
    pub fn clock(origin_us: i64) -> Self {
        Self {
            origin_ms: Some(origin_us / 1_000),
            ..Self::new("Time (UTC)", None)
        }
    }

    pub fn marked(mut self, at: f64, label: &str) -> Self {
        self.marks.push((Number(at), label.to_owned()));
        self
    }

    pub fn log(self) -> Self {
        Self { log: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Line,
    Dashes,
    /// A line that holds each value until the next.
    Steps,
    /// A line, shaded beneath.
    Area,
    /// Columns, each on top of the last series'.
    Stack,
    Dots,
    /// A line with a dot at each value.
    Beads,
    /// Large rings, to point something out.
    Rings,
    /// The same for many points.
    Crosses,
}

#[derive(Clone, Debug, Serialize)]
pub struct Series {
    name: String,
    paint: Paint,
    mark: Mark,
    /// Follows its name in a hover.
    note: Option<&'static str>,
    x: Vec<Number>,
    y: Vec<Number>,
}

impl Series {
    pub fn new(
        name: &str,
        paint: &Paint,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = points.into_iter().map(|(x, y)| (Number(x), Number(y)));
        let (x, y) = points.unzip();
        Self {
            name: name.to_owned(),
            paint: paint.clone(),
            mark,
            note: None,
            x,
            y,
        }
    }

    pub fn noted(self, note: &'static str) -> Self {
        Self {
            note: Some(note),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.y.iter().all(|value| value.0.is_nan())
    }
}

/// One part of every bar.
#[derive(Clone, Debug, Serialize)]
pub struct Bar {
    name: String,
    paint: Paint,
    values: Vec<f32>,
}

impl Bar {
    /// `None` if it is nothing in every bar.
    pub fn new(name: &str, paint: &Paint, values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f32> = values.into_iter().map(|value| value as f32).collect();
        values.iter().any(|&value| value > 0.0).then(|| Self {
            name: name.to_owned(),
            paint: paint.clone(),
            values,
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Cloud {
    pub name: String,
    pub paint: Paint,
    /// For each axis, every point's value.
    pub values: Vec<Vec<Number>>,
    /// How many rows each point stands for.
    pub weights: Vec<f32>,
    /// Each point's, as `narrows explain --id` takes it.
    pub ids: Vec<Option<String>>,
}
