//! A map's files: tables, and a graph for Graphviz.

use narrows_analysis::causal::{
    MetricGroup,
    findings::{Findings, rounded, transform},
};
use narrows_causal::{Coefficient, Correlation, Feature, Map};
use narrows_data::{DataFrame, polars::prelude::Column, table};
use narrows_telemetry::text::printable;

use crate::report::Paint;

pub const FILES: [&str; 5] = [
    "edges.csv",
    "causes.csv",
    "correlations.csv",
    "features.csv",
    "graph.dot",
];

/// In the order of [`FILES`]: the four tables, and the graph.
pub fn contents(map: &Map, findings: &Findings<'_>) -> ([DataFrame; 4], String) {
    (
        [
            edges(findings),
            causes(findings),
            correlations(map),
            features(map),
        ],
        dot(findings),
    )
}

/// Builds a table a column at a time.
struct Sheet<'a, T> {
    rows: &'a [T],
    table: DataFrame,
}

impl<'a, T> Sheet<'a, T> {
    fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            table: DataFrame::empty_with_height(rows.len()),
        }
    }

    fn with(mut self, column: Column) -> Self {
        table::set(&mut self.table, column);
        self
    }

    fn text<S: AsRef<str>>(self, name: &str, cell: impl Fn(&'a T) -> S) -> Self {
        let column = table::strings(name, self.rows.iter().map(cell).map(Some));
        self.with(column)
    }

    fn count(self, name: &str, cell: impl Fn(&T) -> usize) -> Self {
        let column = table::ints(name, self.rows.iter().map(|row| Some(cell(row) as i64)));
        self.with(column)
    }

    fn number<N: Into<Option<f64>>>(self, name: &str, cell: impl Fn(&T) -> N) -> Self {
        let column = table::floats(name, self.rows.iter().map(|row| cell(row).into()));
        self.with(column)
    }
}

fn edges(findings: &Findings<'_>) -> DataFrame {
    Sheet::of(&findings.edges)
        .text("cause", |edge| edge.cause)
        .text("effect", |edge| edge.effect)
        .text("direction", |edge| edge.direction)
        .text("evidence", |edge| edge.evidence.unwrap_or_default())
        .count("lag", |edge| edge.lag)
        .text("transform", |edge| &edge.transform)
        .text("effect_transform", |edge| &edge.effect_transform)
        .number("strength", |edge| edge.strength)
        .text("shape", |edge| edge.shape)
        .number("stability", |edge| edge.stability)
        .number("agreement", |edge| edge.agreement)
        .table
}

fn causes(findings: &Findings<'_>) -> DataFrame {
    Sheet::of(&findings.causes)
        .count("rank", |cause| cause.rank)
        .text("metric", |cause| cause.metric)
        .text("group", |cause| cause.group)
        .number("score", |cause| cause.score)
        .number("sign", |cause| f64::from(cause.sign))
        .text("through", |cause| cause.through.join(" > "))
        .text("direction", |cause| cause.direction)
        .text("on_map", |cause| cause.on_map.to_string())
        .table
}

fn correlations(map: &Map) -> DataFrame {
    type Pick = fn(&Correlation) -> Coefficient;
    let coefficients: [(&str, Pick); 3] = [
        ("pearson", |pair| pair.pearson),
        ("spearman", |pair| pair.spearman),
        ("kendall", |pair| pair.kendall),
    ];
    let mut sheet = Sheet::of(&map.correlations)
        .text("leader", |pair| &map.metrics[pair.leader].name)
        .text("follower", |pair| &map.metrics[pair.follower].name)
        .count("lag", |pair| pair.lag);
    for (name, pick) in coefficients {
        sheet = sheet
            .number(name, |pair| rounded(pick(pair).value))
            .text(&format!("{name}_p"), |pair| format!("{:.2e}", pick(pair).p));
    }
    sheet
        .text("significant", |pair| pair.is_significant.to_string())
        .table
}

fn features(map: &Map) -> DataFrame {
    let each = map.metrics.iter().zip(&map.features);
    let mut rows: Vec<(&str, &Feature)> = each
        .flat_map(|(metric, features)| {
            features
                .iter()
                .map(|feature| (metric.name.as_str(), feature))
        })
        .collect();
    rows.sort_by_key(|&(name, _)| name);
    Sheet::of(&rows)
        .text("metric", |(name, _)| name)
        .text("feature", |(_, feature)| &map.metrics[feature.metric].name)
        .count("lag", |(_, feature)| feature.variant.lag())
        .text("transform", |(_, feature)| {
            transform(&map.metrics[feature.metric], feature.variant)
        })
        .number("importance", |(_, feature)| rounded(feature.importance))
        .table
}

fn dot(findings: &Findings<'_>) -> String {
    let quoted = |name: &str| {
        format!(
            "\"{}\"",
            printable(name).replace('\\', "\\\\").replace('"', "\\\"")
        )
    };
    let mut text = "digraph causes {\n  rankdir=LR\n  node [shape=box, style=rounded, penwidth=2, fontname=Helvetica]\n".to_owned();
    for metric in findings.linked() {
        // Graphviz reads HTML's entities in a label.
        let label = metric
            .contains('&')
            .then(|| format!(", label={}", quoted(&metric.replace('&', "&amp;"))));
        let colour = Paint::group(MetricGroup::of(metric));
        text += &format!(
            "  {} [color=\"{}\"{}]\n",
            quoted(metric),
            colour.light(),
            label.unwrap_or_default()
        );
    }
    for edge in &findings.edges {
        let lag = if edge.lag > 0 {
            format!(", lag {}", edge.lag)
        } else {
            String::new()
        };
        let style = if edge.is_decided() {
            ""
        } else {
            ", dir=none, style=dashed"
        };
        text += &format!(
            "  {} -> {} [label=\"{:+.2}{lag}\"{style}]\n",
            quoted(edge.cause),
            quoted(edge.effect),
            edge.strength
        );
    }
    text + "}\n"
}
