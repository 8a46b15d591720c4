//! A map's files: tables, and a graph for Graphviz.

use std::{io::Write, path::Path};

use anyhow::Result;
use narrows_causal::{Coefficient, Correlation, Feature, Map};
use narrows_telemetry::table::{Column, Table};

use super::{
    findings::{Findings, rounded, transform},
    groups::Group,
};
use crate::{output, present::printable, report::Paint};

pub const FILES: [&str; 5] = [
    "edges.csv",
    "causes.csv",
    "correlations.csv",
    "features.csv",
    "graph.dot",
];

pub fn write(folder: &Path, map: &Map, findings: &Findings<'_>) -> Result<()> {
    let [edges, causes, correlations, features, graph] = FILES.map(|name| folder.join(name));
    output::write_table(&edges, &self::edges(findings))?;
    output::write_table(&causes, &self::causes(findings))?;
    output::write_table(&correlations, &self::correlations(map))?;
    output::write_table(&features, &self::features(map))?;
    output::write_file(&graph, |file| dot(findings, file))
}

/// Builds a table a column at a time.
struct Sheet<'a, T> {
    rows: &'a [T],
    table: Table,
}

impl<'a, T> Sheet<'a, T> {
    fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            table: Table::with_rows(rows.len()),
        }
    }

    fn text<S: AsRef<str>>(mut self, name: &str, cell: impl Fn(&'a T) -> S) -> Self {
        let cells: Vec<S> = self.rows.iter().map(cell).collect();
        self.table.set(
            name,
            Column::Text(cells.iter().map(|cell| Some(cell.as_ref())).collect()),
        );
        self
    }

    fn count(mut self, name: &str, cell: impl Fn(&T) -> usize) -> Self {
        self.table.set(
            name,
            Column::Int(self.rows.iter().map(|row| Some(cell(row) as i64)).collect()),
        );
        self
    }

    fn number<N: Into<Option<f64>>>(mut self, name: &str, cell: impl Fn(&T) -> N) -> Self {
        self.table.set(
            name,
            Column::Float(
                self.rows
                    .iter()
                    .map(|row| cell(row).into().unwrap_or(f64::NAN))
                    .collect(),
            ),
        );
        self
    }
}

fn edges(findings: &Findings<'_>) -> Table {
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

fn causes(findings: &Findings<'_>) -> Table {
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

fn correlations(map: &Map) -> Table {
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

fn features(map: &Map) -> Table {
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

fn dot(findings: &Findings<'_>, file: &mut impl Write) -> Result<()> {
    let quoted = |name: &str| {
        format!(
            "\"{}\"",
            printable(name).replace('\\', "\\\\").replace('"', "\\\"")
        )
    };
    writeln!(
        file,
        "digraph causes {{\n  rankdir=LR\n  node [shape=box, style=rounded, penwidth=2, fontname=Helvetica]"
    )?;
    for &metric in &findings.metrics {
        if findings
            .edges
            .iter()
            .any(|edge| metric == edge.cause || metric == edge.effect)
        {
            // Graphviz reads HTML's entities in a label.
            let label = metric
                .contains('&')
                .then(|| format!(", label={}", quoted(&metric.replace('&', "&amp;"))));
            let colour = Paint::group(Group::of(metric));
            writeln!(
                file,
                "  {} [color=\"{}\"{}]",
                quoted(metric),
                colour.light(),
                label.unwrap_or_default()
            )?;
        }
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
        writeln!(
            file,
            "  {} -> {} [label=\"{:+.2}{lag}\"{style}]",
            quoted(edge.cause),
            quoted(edge.effect),
            edge.strength
        )?;
    }
    Ok(writeln!(file, "}}")?)
}
