//! A causal map, as lines and as a page.

use narrows_analysis::causal::{
    Clock, MetricGroup,
    findings::{ASSUMPTIONS, Cause, Edge, Findings, transform},
};
use narrows_causal::Map;
use narrows_data::format::{count, number, percent};

use super::{
    chart::{Arrow, Axis, Bar, Chart, GraphWords, Mark, Node, Series},
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
};

const SHOWN: usize = 10;
const SHOWN_CORRELATIONS: usize = 200;
const TIMELINE_POINTS: usize = 600;

/// Under this, a reader is told to trust only the stable edges.
const SHAKY: f64 = 0.7;

pub struct View<'a> {
    pub map: &'a Map,
    pub findings: &'a Findings<'a>,
    pub clock: Clock,
}

impl View<'_> {
    pub fn lines(&self) -> Vec<String> {
        let Findings {
            edges,
            causes,
            left_out,
            ..
        } = self.findings;
        let facts: Vec<String> = self
            .facts()
            .into_iter()
            .map(|(label, figure)| format!("{figure} {label}"))
            .collect();
        let mut lines = vec![self.headline(), facts.join(", ")];
        if !causes.is_empty() {
            lines.extend([String::new(), "Likely causes, by score".to_owned()]);
        }
        for cause in causes.iter().take(SHOWN) {
            lines.push(format!(
                "  {:>2}  {:.2}  {}  ({})",
                cause.rank,
                cause.score,
                cause.metric,
                path(cause)
            ));
        }
        if self.findings.target.is_none() && !edges.is_empty() {
            lines.extend([
                String::new(),
                "The strongest edges (-- has no decided direction)".to_owned(),
            ]);
            for edge in edges.iter().take(SHOWN) {
                let arrow = if edge.is_decided() { "->" } else { "--" };
                lines.push(format!(
                    "  {} {arrow} {}  ({})",
                    edge.cause,
                    edge.effect,
                    self.note(edge)
                ));
            }
        }
        lines.push(String::new());
        if !left_out.is_empty() {
            lines.push(format!(
                "Left out {} of the metrics: the report says why.",
                left_out.len()
            ));
        }
        lines.extend(self.doubt());
        lines.push(ASSUMPTIONS.to_owned());
        lines
    }

    pub fn page(&self, sources: &str, warnings: &[String]) -> Page {
        let mut page = Page::new("causal", &self.headline());
        page.source = sources.to_owned();
        page.facts = self.facts();
        let answer = Section::new("Map")
            .with_all(self.doubt().map(Block::Warning))
            .with_all(self.ranking())
            .with_all(self.timeline())
            .with_all(self.graph())
            .with(Block::Text(ASSUMPTIONS.to_owned()));
        let data = Section::new("Data")
            .with_all(warnings.iter().cloned().map(Block::Warning))
            .with(self.correlations())
            .with(self.metrics())
            .with(Grid {
                title: "Left out".to_owned(),
                heads: vec!["Metric", "Why"],
                rows: self
                    .findings
                    .left_out
                    .iter()
                    .map(|left| vec![left.metric.to_owned(), left.reason.clone()])
                    .collect(),
            });
        page.with(answer)
            .with(Section::new("Edges").with(self.causes()).with(self.edges()))
            .with(data)
    }

    fn headline(&self) -> String {
        let Findings {
            target,
            causes,
            edges,
            metrics,
            ..
        } = self.findings;
        match (target, causes.first(), edges.len()) {
            (Some(target), Some(cause), _) if !cause.is_decided() => {
                format!(
                    "{} is the most closely tied to {target}, but which drives which is undecided",
                    cause.metric
                )
            }
            (Some(target), Some(cause), _) => {
                format!("The likeliest cause of {target} is {}", cause.metric)
            }
            (Some(target), None, _) => format!("No metric was found to drive {target}"),
            (None, _, 0) => format!("No edges among {} metrics", metrics.len()),
            (None, _, 1) => format!("One edge among {} metrics", metrics.len()),
            (None, _, edges) => format!("{edges} edges among {} metrics", metrics.len()),
        }
    }

    fn facts(&self) -> Vec<(String, String)> {
        let Findings {
            rows,
            step_seconds,
            edges,
            stability,
            ..
        } = self.findings;
        let rows = (
            step_seconds.map_or("rows".to_owned(), |step| {
                format!("rows of {} s", number(step))
            }),
            count(*rows as f64),
        );
        let decided = edges.iter().filter(|edge| edge.is_decided()).count();
        let decided = (!edges.is_empty()).then(|| {
            (
                "directions decided".to_owned(),
                format!("{decided} of {}", edges.len()),
            )
        });
        let stability = stability.map(|share| ("stability".to_owned(), percent(share)));
        [rows].into_iter().chain(decided).chain(stability).collect()
    }

    fn doubt(&self) -> Option<String> {
        let share = self.findings.stability.filter(|&share| share < SHAKY)?;
        Some(format!(
            "Two halves of the rows agree on only {} of their edges. Trust the stable ones, or give more rows.",
            percent(share)
        ))
    }

    fn lag(&self, steps: usize) -> String {
        match (steps, self.findings.step_seconds) {
            (0, _) => "none".to_owned(),
            (_, Some(seconds)) => format!("{} s", number(steps as f64 * seconds)),
            (1, None) => "1 row".to_owned(),
            (_, None) => format!("{steps} rows"),
        }
    }

    fn note(&self, edge: &Edge<'_>) -> String {
        let lag = (edge.lag > 0).then(|| format!("{} later", self.lag(edge.lag)));
        let stability = edge
            .stability
            .map(|share| format!("{} stable", percent(share)));
        let parts: Vec<String> = [format!("{:+.2}", edge.strength)]
            .into_iter()
            .chain(lag)
            .chain(stability)
            .collect();
        parts.join(", ")
    }

    fn ranking(&self) -> Option<Figure> {
        let causes = &self.findings.causes[..self.findings.causes.len().min(SHOWN)];
        let mut groups: Vec<MetricGroup> = causes
            .iter()
            .map(|cause| MetricGroup::of(cause.metric))
            .collect();
        groups.sort_by_key(|&group| group as usize);
        groups.dedup();
        let part = |group: MetricGroup| {
            let scores = causes.iter().map(|cause| {
                if cause.group == group.name() {
                    cause.score
                } else {
                    0.0
                }
            });
            Bar::new(group.name(), &Paint::group(group), scores)
        };
        let chart = Chart::Bars {
            axis: Axis::new("Score", None),
            labels: causes
                .iter()
                .map(|cause| {
                    format!(
                        "{}{} {}",
                        if cause.sign < 0 { '↓' } else { '↑' },
                        if cause.is_decided() { "" } else { "?" },
                        cause.metric
                    )
                })
                .collect(),
            parts: groups.into_iter().filter_map(part).collect(),
        };
        let caption = "As a metric rises, the target rises (↑) or falls (↓). With ?, which drives which is undecided. A score is the product of the strengths on its best path \
            to the target, on which an undecided edge counts half.";
        (!causes.is_empty()).then(|| Figure::new("Likely causes", caption, chart).wide())
    }

    fn timeline(&self) -> Option<Figure> {
        let Map {
            metrics,
            rows,
            times,
            target,
            ..
        } = self.map;
        let origin = if self.clock == Clock::Calendar {
            times[0]
        } else {
            0
        };
        let line = |name: &str, paint: &Paint| {
            let values = &metrics.iter().find(|metric| metric.name == name)?.values;
            let mean = |rows: &[usize]| {
                let sum: f64 = rows.iter().map(|&row| values[row]).sum();
                (
                    (times[rows[0]] - origin) as f64 / 1e6,
                    sum / rows.len() as f64,
                )
            };
            Some(Series::new(
                name,
                paint,
                Mark::Line,
                rows.chunks(rows.len().div_ceil(TIMELINE_POINTS)).map(mean),
            ))
        };
        let target = line(&metrics[(*target)?].name, &Paint::ink())?;
        let view = |cause: &Cause<'_>| {
            let x = match self.clock {
                Clock::Calendar => Axis::clock(origin),
                Clock::Elapsed => Axis::new("Time", None),
                Clock::Rows => Axis::new("Row", None),
            };
            let series = vec![
                target.clone(),
                line(cause.metric, &Paint::group(MetricGroup::of(cause.metric)))?,
            ];
            Some((
                cause.metric.to_owned(),
                Chart::Xy {
                    x,
                    y: Axis::new("Standard deviations", None),
                    series,
                },
            ))
        };
        let views = self.findings.causes.iter().take(SHOWN).filter_map(view);
        Some(
            Figure::with_views(
                "Over time",
                "The target beside a cause, as cleaned. A counter is shown as its rate.",
                views,
            )
            .wide(),
        )
    }

    /// Of the metrics that have an edge, by name.
    fn graph(&self) -> Option<Figure> {
        let Findings { edges, target, .. } = self.findings;
        let names = self.findings.linked();
        let place = |name: &str| names.binary_search(&name).ok();
        let node = |&name: &&str| {
            let group = MetricGroup::of(name);
            Node {
                label: name.to_owned(),
                name: group.name(),
                paint: Paint::group(group),
            }
        };
        let arrow = |edge: &Edge<'_>| {
            Some(Arrow {
                from: place(edge.cause)?,
                to: place(edge.effect)?,
                weight: edge.strength.abs() as f32,
                has_head: edge.is_decided(),
                note: self.note(edge),
            })
        };
        let chart = Chart::Graph {
            nodes: names.iter().map(node).collect(),
            arrows: edges.iter().filter_map(arrow).collect(),
            focus: target.and_then(place),
            places: None,
            words: GraphWords {
                noun: "Metric",
                all: "All metrics",
                sources: "Driven by",
                targets: "Drives",
            },
        };
        let caption = "An arrow points from cause to effect, and is thicker if stronger. A dashed edge has no decided direction. \
            Pick a metric to follow its edges, and drag to zoom.";
        (!edges.is_empty()).then(|| Figure::new("Causal map", caption, chart).wide())
    }

    fn causes(&self) -> Grid {
        let row = |cause: &Cause<'_>| {
            vec![
                cause.rank.to_string(),
                cause.metric.to_owned(),
                format!("{:.2}", cause.score),
                path(cause),
            ]
        };
        Grid {
            title: "Paths to the target".to_owned(),
            heads: vec!["Rank", "Metric", "Score", "Path"],
            rows: self.findings.causes.iter().map(row).collect(),
        }
    }

    fn edges(&self) -> Grid {
        let row = |edge: &Edge<'_>| {
            vec![
                edge.cause.to_owned(),
                if edge.is_decided() {
                    "drives"
                } else {
                    "is tied to"
                }
                .to_owned(),
                edge.effect.to_owned(),
                format!("{:+.2}", edge.strength),
                edge.evidence.map_or(edge.direction.to_owned(), |evidence| {
                    format!("by {evidence}")
                }),
                self.lag(edge.lag),
                edge.transform.clone(),
                edge.shape.to_owned(),
                edge.stability.map(percent).unwrap_or_default(),
            ]
        };
        Grid {
            title: "Edges, the strongest first".to_owned(),
            heads: vec![
                "Metric",
                "Edge",
                "Other metric",
                "Strength",
                "Direction",
                "Lag",
                "Transform",
                "Shape",
                "Stability",
            ],
            rows: self.findings.edges.iter().map(row).collect(),
        }
    }

    fn correlations(&self) -> Grid {
        let significant = self
            .map
            .correlations
            .iter()
            .filter(|pair| pair.is_significant);
        let rows = significant.take(SHOWN_CORRELATIONS).map(|pair| {
            let names =
                [pair.leader, pair.follower].map(|metric| self.map.metrics[metric].name.clone());
            let values = [pair.pearson, pair.spearman, pair.kendall]
                .map(|coefficient| format!("{:+.2}", coefficient.value));
            names
                .into_iter()
                .chain([self.lag(pair.lag)])
                .chain(values)
                .collect()
        });
        Grid {
            title:
                "The strongest significant correlations, once each metric's own past is taken out"
                    .to_owned(),
            heads: vec![
                "Leader", "Follower", "Lag", "Pearson", "Spearman", "Kendall",
            ],
            rows: rows.collect(),
        }
    }

    fn metrics(&self) -> Grid {
        let rows = self.map.metrics.iter().map(|metric| {
            vec![
                metric.name.clone(),
                MetricGroup::of(&metric.name).name().to_owned(),
                transform(metric, narrows_causal::Variant::PRESENT),
                percent(1.0 - metric.known),
                percent(metric.memory),
            ]
        });
        let mut rows: Vec<Vec<String>> = rows.collect();
        rows.sort();
        Grid {
            title: "Metrics".to_owned(),
            heads: vec![
                "Metric",
                "Group",
                "Transform",
                "Gaps",
                "Explained by its past",
            ],
            rows,
        }
    }
}

fn path(cause: &Cause<'_>) -> String {
    let verb = match (cause.is_decided(), cause.sign < 0) {
        (true, true) => "lowers",
        (true, false) => "raises",
        (false, true) => "moves against",
        (false, false) => "moves with",
    };
    let way = match cause.through.is_empty() {
        true => format!("{verb} it directly"),
        false => format!("{verb} it through {}", cause.through.join(", ")),
    };
    match (cause.on_map, cause.is_decided()) {
        (false, _) => format!("{way}; only in resamples"),
        (_, false) => format!("{way}; direction undecided"),
        _ => way,
    }
}
