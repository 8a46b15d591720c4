//! The report of `narrows services`, and the same map and tables for a model's.

use narrows_analysis::services::{Call, Name, ServiceMap};
use narrows_data::format::{count, quantity};
use narrows_telemetry::cause::Cause;

use super::{
    answer,
    chart::{Arrow, Chart, GraphWords, Node},
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
};
use crate::text::services;

/// The map has the calls with the most time, and the tables the first rows.
const MOST_ARROWS: usize = 60;
const MOST_ROWS: usize = 1_000;

const WORDS: GraphWords = GraphWords {
    noun: "Service",
    all: "All services",
    sources: "Called by",
    targets: "Calls",
};

pub fn page(map: &ServiceMap, inputs: &[String]) -> Page {
    let plural = if map.services.len() == 1 { "" } else { "s" };
    let mut page = Page::new(
        "services",
        &format!("{} service{plural}", count(map.services.len() as f64)),
    );
    page.source = format!("From {}", answer::inputs(inputs));
    page.with(Section::new("Services").with_all(blocks(map)))
}

pub fn blocks(map: &ServiceMap) -> Vec<Block> {
    let table = Grid {
        title: "Services".to_owned(),
        heads: services::SERVICE_HEADS.into(),
        rows: map
            .services
            .iter()
            .take(MOST_ROWS)
            .map(|service| services::cells(service).into())
            .collect(),
    };
    let endpoints = Grid {
        title: "Endpoints".to_owned(),
        heads: services::ENDPOINT_HEADS.into(),
        rows: map
            .endpoints
            .iter()
            .take(MOST_ROWS)
            .map(|endpoint| services::endpoint_cells(endpoint).into())
            .collect(),
    };
    let calls = Grid {
        title: "Calls".to_owned(),
        heads: services::CALL_HEADS.into(),
        rows: map
            .calls
            .iter()
            .take(MOST_ROWS)
            .map(|call| services::call_cells(call).into())
            .collect(),
    };
    let caption = "An arrow points from a caller to what it calls, and is thicker if the caller waited longer. A service's colour is its leading cause's.";
    let figure = Figure::with_views(
        "Who calls whom",
        caption,
        graph(map).map(|chart| (String::new(), chart)),
    );
    let notes = services::notes(map).map(Block::Text);
    [table.into(), endpoints.into()]
        .into_iter()
        .chain(notes)
        .chain([figure.wide().into(), calls.into()])
        .collect()
}

fn graph(map: &ServiceMap) -> Option<Chart> {
    let longest_secs = map.calls.first()?.seconds.max(f64::MIN_POSITIVE);
    let mut names: Vec<Name> = Vec::new();
    let mut place = |name: Name| {
        names
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| {
                names.push(name);
                names.len() - 1
            })
    };
    let mut arrow = |call: &Call| {
        let serving = map
            .services
            .iter()
            .map(|service| &service.name)
            .find(|name| name.service == call.from && !call.is_to(name));
        Arrow {
            from: place(
                serving
                    .cloned()
                    .unwrap_or_else(|| Name::new(&call.from, None)),
            ),
            to: place(call.callee()),
            weight: (call.seconds / longest_secs) as f32,
            has_head: true,
            note: format!(
                "{} RPCs, {} waited",
                count(call.rpcs),
                quantity("_us", 1e6 * call.seconds)
            ),
        }
    };
    let arrows: Vec<Arrow> = map.calls.iter().take(MOST_ARROWS).map(&mut arrow).collect();
    let mut groups = vec![Cause::Upstream.name()];
    let node = |name: &Name| {
        let group = map
            .service(name)
            .map(|service| match service.totals.failed_share() >= 0.5 {
                true => "failing",
                false => service.totals.cause().name(),
            });
        groups.extend(group.filter(|group| !groups.contains(group)));
        let place = groups.iter().position(|&known| Some(known) == group);
        Node {
            label: name.to_string(),
            name: group.unwrap_or("only calls"),
            paint: place.map_or_else(Paint::grey, Paint::nth),
        }
    };
    Some(Chart::Graph {
        nodes: names.iter().map(node).collect(),
        places: Some(in_tiers(names.len(), &arrows)),
        arrows,
        focus: None,
        words: WORDS,
    })
}

/// Each node lies to the right of its callers, but for those that call each other.
fn in_tiers(nodes: usize, arrows: &[Arrow]) -> Vec<[f32; 2]> {
    let mut tiers = vec![0; nodes];
    for _ in 0..nodes {
        for arrow in arrows {
            tiers[arrow.to] = tiers[arrow.to].max(tiers[arrow.from] + 1).min(nodes - 1);
        }
    }
    let place = |node: usize| {
        let beside = |upto: usize| {
            tiers[..upto]
                .iter()
                .filter(|&&tier| tier == tiers[node])
                .count() as f32
        };
        // Every other tier is a little higher, so that an arrow that skips one clears its nodes.
        [
            tiers[node] as f32,
            (beside(nodes) - 1.0) / 2.0 - beside(node) + (tiers[node] % 2) as f32 / 4.0,
        ]
    };
    (0..nodes).map(place).collect()
}
