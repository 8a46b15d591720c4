//! What sets each blob apart, as a table.

use narrows_analysis::describe::{Contrast, one_per_family};
use narrows_data::format::{number, quantity};
use narrows_mixture::thin;

use super::{
    page::Grid,
    scene::{Part, Scene},
};

const SHOWN: usize = 3;
const COMPARED_ROWS: usize = 20_000;

/// Two sets of rows may differ only in their tails. The first of these that differs is shown.
const STATISTICS: [(&str, f64); 7] = [
    ("p50", 0.5),
    ("p75", 0.75),
    ("p25", 0.25),
    ("p90", 0.9),
    ("p10", 0.1),
    ("p99", 0.99),
    ("p1", 0.01),
];

pub fn table(scene: &Scene<'_>) -> Grid {
    let mut rows = Vec::new();
    for (blob, part) in scene.blobs() {
        let sides = [thin(&part.rows, COMPARED_ROWS), others(scene, part)];
        let telling = blob
            .distinguishing
            .iter()
            .filter(|contrast| contrast.distance > 0.0);
        let said = one_per_family(telling).filter_map(|contrast| cells(scene, contrast, &sides));
        rows.extend(
            said.take(SHOWN)
                .map(|cells| [part.name.clone()].into_iter().chain(cells).collect()),
        );
    }
    Grid {
        title: "What sets each blob apart".to_owned(),
        heads: vec![
            "Blob",
            "Metric",
            "Percentile",
            "Here",
            "Elsewhere",
            "Distance, in deviations",
        ],
        rows,
    }
}

fn others(scene: &Scene<'_>, part: &Part<'_>) -> Vec<usize> {
    let parts = scene
        .parts
        .iter()
        .filter(|other| !std::ptr::eq(*other, part));
    thin(
        &Vec::from_iter(parts.flat_map(|other| other.rows.iter().copied())),
        COMPARED_ROWS,
    )
}

fn cells(
    scene: &Scene<'_>,
    contrast: &Contrast,
    [own, others]: &[Vec<usize>; 2],
) -> Option<[String; 5]> {
    let metric = &contrast.metric;
    let sides = [scene.values(metric, own)?, scene.values(metric, others)?];
    STATISTICS.into_iter().find_map(|(name, share)| {
        let [here, elsewhere] = sides
            .each_ref()
            .map(|values| quantity(metric, values.quantile(share)));
        (here != elsewhere).then(|| {
            [
                metric.clone(),
                name.to_owned(),
                here,
                elsewhere,
                number(contrast.distance),
            ]
        })
    })
}
