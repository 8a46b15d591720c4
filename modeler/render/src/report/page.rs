//! The shell that every report shares. All text is escaped, so any of it may come from the data.

use std::io::Read;

use flate2::read::GzDecoder;
use minijinja::{Environment, Value, context, value::Serde};
use serde::Serialize;

use super::{answer::Card, chart::Chart};

const TEMPLATE: &str = include_str!("assets/page.html");
const STYLE: &str = include_str!("assets/page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("assets/axes.js"),
    include_str!("assets/charts.js"),
    include_str!("assets/graph.js"),
    include_str!("assets/figures.js"),
];
const PLOTLY: &[u8] = include_bytes!("assets/plotly/plotly.min.js.gz");
const PLOTLY_LICENCES: &str = include_str!("assets/plotly/LICENSES.txt");

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PageError {
    #[error("cannot fill in the page")]
    Template(#[from] minijinja::Error),
    #[error("cannot unpack the page's script")]
    Script(#[from] std::io::Error),
}

#[derive(Serialize)]
pub struct Page {
    command: &'static str,
    headline: String,
    /// What it was made from.
    pub source: String,
    /// A label and a figure, shown large.
    pub facts: Vec<(String, String)>,
    /// The series that a reader can show alone, in every figure at once.
    pub blobs: Vec<String>,
    sections: Vec<Section>,
}

#[derive(Serialize)]
pub struct Section {
    title: String,
    blocks: Vec<Block>,
}

#[derive(Serialize)]
#[serde(tag = "kind", content = "content", rename_all = "lowercase")]
pub enum Block {
    Text(String),
    Warning(String),
    Cards(Vec<Card>),
    Figure(Figure),
    Grid(Grid),
    /// Shut until the reader opens it.
    Folded(Section),
}

#[derive(Serialize)]
pub struct Figure {
    title: String,
    caption: String,
    is_wide: bool,
    /// Named charts, of which the reader sees one at a time.
    #[serde(serialize_with = "as_json")]
    views: Vec<(String, Chart)>,
}

/// A table of text.
#[derive(Serialize)]
pub struct Grid {
    pub title: String,
    pub heads: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Page {
    pub fn new(command: &'static str, headline: &str) -> Self {
        Self {
            command,
            headline: headline.to_owned(),
            source: String::new(),
            facts: Vec::new(),
            blobs: Vec::new(),
            sections: Vec::new(),
        }
    }

    /// A section with nothing in it is left out.
    pub fn with(mut self, section: Section) -> Self {
        self.sections
            .extend(Some(section).filter(|section| !section.blocks.is_empty()));
        self
    }

    pub fn html(&self) -> Result<String, PageError> {
        let mut plotly = String::new();
        GzDecoder::new(PLOTLY).read_to_string(&mut plotly)?;
        let mut environment = Environment::new();
        environment.add_filter("script_data", script_data);
        // The name turns on HTML escaping.
        environment.add_template("page.html", TEMPLATE)?;
        Ok(environment.get_template("page.html")?.render(context! {
            page => Serde(self),
            version => env!("CARGO_PKG_VERSION"),
            licences => PLOTLY_LICENCES,
            style => Value::from_safe_string(STYLE.to_owned()),
            plotly => Value::from_safe_string(plotly),
            script => Value::from_safe_string(SCRIPTS.concat()),
        })?)
    }
}

/// JSON that cannot end its `<script>` element, since it holds no `<`.
fn script_data(json: &str) -> Value {
    Value::from_safe_string(json.replace('<', "\\u003c"))
}

impl Section {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.to_owned(),
            blocks: Vec::new(),
        }
    }

    pub fn with(self, block: impl Into<Block>) -> Self {
        self.with_all([block])
    }

    /// A figure with no chart is left out, and so is a table with no rows.
    pub fn with_all(mut self, blocks: impl IntoIterator<Item = impl Into<Block>>) -> Self {
        let has_content = |block: &Block| match block {
            Block::Figure(figure) => !figure.views.is_empty(),
            Block::Grid(grid) => !grid.rows.is_empty(),
            _ => true,
        };
        self.blocks
            .extend(blocks.into_iter().map(Into::into).filter(has_content));
        self
    }
}

impl Block {
    /// Past the first few, cards are folded away, so that the evidence stays near.
    pub fn of_cards(mut cards: Vec<Card>) -> Vec<Self> {
        const OPEN: usize = 5;
        if cards.len() <= OPEN + 1 {
            return vec![Self::Cards(cards)];
        }
        let rest = cards.split_off(OPEN);
        let folded = Section::new(&format!("{} more blobs", rest.len())).with(Self::Cards(rest));
        vec![Self::Cards(cards), Self::Folded(folded)]
    }
}

impl Figure {
    pub fn new(title: &str, caption: &str, chart: Chart) -> Self {
        Self::with_views(title, caption, [(String::new(), chart)])
    }

    pub fn with_views(
        title: &str,
        caption: &str,
        views: impl IntoIterator<Item = (String, Chart)>,
    ) -> Self {
        Self {
            title: title.to_owned(),
            caption: caption.to_owned(),
            is_wide: false,
            views: views.into_iter().collect(),
        }
    }

    /// Takes the page's whole width.
    pub fn wide(self) -> Self {
        Self {
            is_wide: true,
            ..self
        }
    }
}

impl From<Figure> for Block {
    fn from(figure: Figure) -> Self {
        Self::Figure(figure)
    }
}

impl From<Grid> for Block {
    fn from(grid: Grid) -> Self {
        Self::Grid(grid)
    }
}

/// The template takes a figure's charts as JSON text.
fn as_json<S: serde::Serializer>(
    views: &[(String, Chart)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&serde_json::to_string(views).map_err(serde::ser::Error::custom)?)
}
