//! The report of `narrows fleet`: the blobs of many models, and their tree (thesis, Figure 7.6).

use narrows_analysis::{
    Model,
    describe::Blob,
    fleet::{Fleet, Node},
    totals::Totals,
};
use narrows_data::format::{count, percent};

use super::{
    answer::{self, Card},
    chart::{Axis, Chart},
    figures::delays,
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
};
use crate::text::summary;

const CARDS: usize = 8;

/// Background that holds this share of its model's time is part of the answer.
const MUCH_TIME: f64 = 0.05;

struct Member<'a> {
    source: &'a str,
    model: &'a Model,
    blob: &'a Blob,
    paint: Paint,
}

impl Member<'_> {
    fn name(&self) -> String {
        let name = answer::name(self.blob).replacen("Blob", "blob", 1);
        format!("{}, {name}", self.source)
    }

    /// Its time, or else its rows.
    fn size(&self) -> f64 {
        self.blob.totals.seconds.unwrap_or(self.blob.totals.weight)
    }
}

pub fn page(models: &[(String, Model)], fleet: &Fleet) -> Page {
    let mut members = Vec::new();
    for (source, model) in models {
        let painted = model.blobs.iter().zip(Paint::of_blobs(&model.blobs));
        members.extend(painted.map(|(blob, paint)| Member {
            source,
            model,
            blob,
            paint,
        }));
    }
    members.sort_by(|one, other| other.size().total_cmp(&one.size()));

    let mut page = Page::new("fleet", &headline(models, members.len()));
    let names: Vec<String> = models.iter().map(|(name, _)| name.clone()).collect();
    page.source = format!(
        "From {}. The largest blobs come first, with shares of their own model.",
        answer::inputs(&names)
    );
    let facts = [
        ("models", models.len() as f64),
        ("blobs", members.len() as f64),
    ];
    page.facts = facts
        .map(|(label, value)| (label.to_owned(), count(value)))
        .to_vec();
    let sets = Vec::from_iter(models.iter().map(|(_, model)| &model.totals));
    page.facts
        .extend(answer::counts(&sets, |counts| count(counts.iter().sum())));

    let card = |member: &Member<'_>| Card {
        title: member.name(),
        ..Card::of(member.model, member.blob, &member.paint)
    };
    let totals: Vec<(String, &Totals)> = models
        .iter()
        .map(|(name, model)| (name.clone(), &model.totals))
        .collect();
    let evidence = Section::new("Evidence")
        .with(tree(fleet, &members).wide())
        .with(delays::budgets("Time by constraint, in each model", &totals).wide())
        .with(listing(&members));
    let scattered = models
        .iter()
        .filter(|(_, model)| model.background.time_share >= Some(MUCH_TIME));
    let scattered = scattered.filter_map(|(name, model)| {
        Some(Block::Text(format!(
            "{name}. {}",
            summary::background(model)?
        )))
    });
    let answer = Section::new("Answer")
        .with(Block::Cards(members.iter().take(CARDS).map(card).collect()))
        .with_all(scattered.take(CARDS));
    page.with(answer).with(evidence).with(method(models, fleet))
}

fn headline(models: &[(String, Model)], blobs: usize) -> String {
    let mut seconds = std::collections::BTreeMap::<&str, f64>::new();
    for totals in models.iter().map(|(_, model)| &model.totals) {
        for (name, share) in &totals.time_by_constraint {
            *seconds.entry(name).or_default() += share * totals.seconds.unwrap_or_default();
        }
    }
    let all: f64 = seconds.values().sum();
    match seconds
        .into_iter()
        .max_by(|one, other| one.1.total_cmp(&other.1))
    {
        Some((name, own)) if all > 0.0 => {
            format!("{} of the fleet's time went to {name}", percent(own / all))
        }
        _ => format!("The fleet has {blobs} blobs"),
    }
}

#[derive(Default)]
struct Layout {
    leaves: Vec<(String, Paint)>,
    forks: Vec<(f32, [[f32; 2]; 2])>,
}

impl Layout {
    /// Gives the node's distance, and its position among the leaves.
    fn place(&mut self, node: &Node, members: &[Member<'_>]) -> [f32; 2] {
        match node {
            Node::Leaf { model, blob, .. } => {
                let position = self.leaves.len() as f32;
                let member = members
                    .iter()
                    .find(|own| own.source == model && own.blob.id == *blob);
                self.leaves
                    .extend(member.map(|member| (member.name(), member.paint.clone())));
                [0.0, position]
            }
            Node::Branch { distance, children } => {
                let branches = children.each_ref().map(|child| self.place(child, members));
                self.forks.push((*distance as f32, branches));
                [*distance as f32, branches[0][1].midpoint(branches[1][1])]
            }
        }
    }
}

fn tree(fleet: &Fleet, members: &[Member<'_>]) -> Figure {
    let mut layout = Layout::default();
    layout.place(&fleet.tree, members);
    let chart = Chart::Tree {
        axis: Axis::new("Distance (deviations)", None),
        leaves: layout.leaves,
        forks: layout.forks,
    };
    Figure::new(
        "Which blobs are alike",
        "Blobs that join near the left behave alike, and may have one cause. One that joins far to the right is its model's own.",
        chart,
    )
}

fn listing(members: &[Member<'_>]) -> Grid {
    let row = |member: &Member<'_>| {
        let blob = member.blob;
        vec![
            member.name(),
            summary::shares(member.model, blob.share, blob.time_share),
            blob.totals.latency_in_words().unwrap_or_default(),
            blob.evidence.join(", "),
        ]
    };
    Grid {
        title: "Every blob".to_owned(),
        heads: vec!["Blob", "Share", "Latency", "Evidence"],
        rows: members.iter().map(row).collect(),
    }
}

fn method(models: &[(String, Model)], fleet: &Fleet) -> Section {
    let row = |(name, model): &(String, Model)| {
        vec![
            name.clone(),
            count(model.totals.rows as f64),
            count(model.totals.weight),
            percent(model.background.share),
            model.warnings.join("; "),
        ]
    };
    Section::new("Method")
        .with(Block::Text(format!(
            "Each blob is taken as one Gaussian over the logarithms of {}. The tree joins them by 2-Wasserstein \
             distance and average linkage. Each model's own report says how that model was chosen.",
            fleet.metrics.join(", ")
        )))
        .with(Grid {
            title: "What weakens the data".to_owned(),
            heads: vec!["Model", "Rows", "Standing for", "Background removed", "Warnings"],
            rows: models.iter().map(row).collect(),
        })
}
