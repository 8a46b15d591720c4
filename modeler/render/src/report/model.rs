//! The report of `narrows model`: the answer, the evidence, and then the method.

use narrows_analysis::{
    Model,
    describe::{Blob, Contrast, one_per_family},
};
use narrows_data::format::{number, percent, quantity};
use narrows_telemetry::budget::Constraint;

use super::{
    answer::{self, Card},
    figures::{composition, delays, distribution, scatter, timeline},
    method,
    page::{Block, Grid, Page, Section},
    scene::Scene,
};
use crate::text::summary;

const CONTRASTS_SHOWN: usize = 3;

pub fn page(scene: &Scene<'_>) -> Page {
    let model = scene.model;
    let mut page = Page::new("model", &headline(model));
    page.source = format!(
        "From {}{}",
        answer::inputs(&model.inputs),
        timeline::period(scene)
    );
    page.facts = answer::facts(model);
    let cards = scene
        .blobs()
        .map(|(blob, part)| Card::of(model, blob, &part.paint));
    let answer = Section::new("Answer")
        .with_all(summary::odd_ones(model).map(Block::Text))
        .with(Block::Cards(cards.collect()))
        .with_all(summary::background(model).map(Block::Text))
        .with_all(method::pointer(model));
    with_evidence(page.with(answer), scene)
}

/// Adds the sections that any report of one model has.
pub fn with_evidence(page: Page, scene: &Scene<'_>) -> Page {
    let evidence = Section::new("Evidence")
        .with_all(distribution::figures(scene))
        .with_all(delays::figures(scene))
        .with_all(scatter::figures(scene))
        .with(contrasts(scene));
    page.with(evidence)
        .with(Section::new("Who").with_all(composition::figures(scene)))
        .with(Section::new("When").with_all(timeline::figures(scene)))
        .with(method::section(scene))
}

fn headline(model: &Model) -> String {
    let shares = model.totals.time_by_constraint.iter();
    let leader = shares.max_by(|one, other| one.1.total_cmp(other.1));
    let leader = leader.and_then(|(name, &share)| Some((Constraint::from_name(name)?, share)));
    let Some((constraint, share)) = leader else {
        let plural = if model.blobs.len() == 1 { "" } else { "s" };
        return format!("These rows form {} blob{plural}", model.blobs.len());
    };
    let holds_most = |blob: &&Blob| {
        let own = blob.totals.time_by_constraint.get(constraint.name());
        own.unwrap_or(&0.0) * blob.time_share.unwrap_or_default()
    };
    let blobs = model.blobs.iter();
    let largest = blobs.max_by(|one, other| holds_most(one).total_cmp(&holds_most(other)));
    let is_client = largest.is_some_and(|blob| blob.side == "client");
    let meaning = constraint.meaning(is_client);
    format!("{} of the time was spent {meaning}", percent(share))
}

fn contrasts(scene: &Scene<'_>) -> Grid {
    let say = |contrast: &Contrast| {
        let show = |value: f64| quantity(&contrast.metric, value);
        let elsewhere = contrast.median_elsewhere.map(show).unwrap_or_default();
        [
            contrast.metric.clone(),
            show(contrast.median),
            elsewhere,
            number(contrast.distance),
        ]
    };
    let mut rows = Vec::new();
    for (blob, part) in scene.blobs() {
        let telling = blob
            .distinguishing
            .iter()
            .filter(|contrast| contrast.distance > 0.0);
        for (rank, contrast) in one_per_family(telling).take(CONTRASTS_SHOWN).enumerate() {
            let name = if rank == 0 { &part.name } else { "" };
            rows.push([name.to_owned()].into_iter().chain(say(contrast)).collect());
        }
    }
    Grid {
        title: "What sets each blob apart".to_owned(),
        heads: vec![
            "Blob",
            "Metric",
            "Median",
            "Elsewhere",
            "Distance, in deviations",
        ],
        rows,
    }
}
