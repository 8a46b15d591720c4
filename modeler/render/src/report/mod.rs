//! `report.html`: one file that opens offline.
//!
//! A report is a [`Page`] of [`Section`]s, whose [`Figure`]s hold [`Chart`]s. These
//! are plain data, and know nothing of blobs. `assets/charts.js` draws them with
//! Plotly, and is the only code that knows its interface.
//!
//! ```text
//! let chart = Chart::Xy { x: Axis::of("duration_us").log(), y: Axis::share("RPCs"), series };
//! let section = Section::new("Latency").with(Figure::new("CDF", "How to read it.", chart));
//! Page::new("traffic score", "The answer, in a line").with(section).html()?;
//! ```

mod answer;
mod cases;
#[cfg(feature = "causal")]
pub mod causal;
mod chart;
pub mod compare;
mod contrasts;
pub mod explain;
mod figures;
pub mod fleet;
mod method;
pub mod model;
mod page;
mod paint;
mod scene;
pub mod services;
#[cfg(feature = "traffic")]
pub mod traffic;

pub use self::{
    chart::{Arrow, Axis, Bar, Chart, Cloud, GraphWords, Mark, Node, Number, Series},
    page::{Block, Figure, Grid, Page, PageError, Section},
    paint::Paint,
    scene::Scene,
};

pub const FILE: &str = "report.html";
