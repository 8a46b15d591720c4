//! The report of `narrows model`: the answer, the evidence, and then the method.

use narrows_analysis::{Model, diagnosis::Diagnosis};

use super::{
    answer::{self, Card},
    cases, contrasts,
    figures::{composition, delays, distribution, scatter, timeline},
    method,
    page::{Block, Page, Section},
    scene::Scene,
    services,
};
use crate::text::{diagnosis, summary};

pub fn page(scene: &Scene<'_>) -> Page {
    let model = scene.model;
    let mut page = Page::new("model", &headline(model));
    page.source = format!(
        "From {}{}",
        answer::inputs(&model.inputs),
        timeline::period(scene)
    );
    page.facts = answer::facts(model);
    let cards = scene.blobs().map(|(blob, part)| {
        let mut card = Card::of(model, blob, &part.paint);
        card.notes.extend(cases::notes(scene, part));
        card
    });
    let has_services = !model.diagnosis.is_empty();
    let blobs = Section::new(if has_services { "Blobs" } else { "Answer" })
        .with_all(summary::odd_ones(model).map(Block::Text))
        .with_all(Block::of_cards(cards.collect()))
        .with_all(summary::background(model).map(Block::Text))
        .with_all(method::pointer(model));
    if has_services {
        page = page.with(findings(&model.diagnosis));
    }
    with_evidence(page.with(blobs), scene)
}

fn findings(found: &Diagnosis) -> Section {
    let cards: Vec<Card> = found.findings.iter().map(Card::of_finding).collect();
    let [grave, slight] = diagnosis::failures(found)
        .map(|list| list.into_iter().map(|text| Block::Warning(text + ".")));
    Section::new("Answer")
        .with_all(grave)
        .with_all((!cards.is_empty()).then_some(Block::Cards(cards)))
        .with_all(slight)
        .with_all(diagnosis::blind_spot(found).map(Block::Text))
        .with_all(services::blocks(&found.map))
}

/// Adds the sections that any report of one model has.
pub fn with_evidence(mut page: Page, scene: &Scene<'_>) -> Page {
    page.blobs = scene.parts.iter().map(|part| part.name.clone()).collect();
    let evidence = Section::new("Evidence")
        .with_all(distribution::figures(scene))
        .with_all(delays::figures(scene))
        .with_all(scatter::figures(scene))
        .with(contrasts::table(scene));
    page.with(evidence)
        .with(Section::new("Who").with_all(composition::figures(scene)))
        .with(Section::new("When").with_all(timeline::figures(scene)))
        .with(method::section(scene))
}

fn headline(model: &Model) -> String {
    if model.diagnosis.is_empty() {
        let plural = if model.blobs.len() == 1 { "" } else { "s" };
        return format!("These rows form {} blob{plural}", model.blobs.len());
    }
    diagnosis::headline(model)
}
