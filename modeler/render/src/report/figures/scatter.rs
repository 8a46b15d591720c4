//! Single rows as points: in linked plots (thesis, Figure 5.7), and by rate, volume and latency (Figure 6.7).

use narrows_data::columns::Kind;
use narrows_mixture::thin;

use crate::report::{
    cases,
    chart::{Chart, Cloud, Number},
    page::Figure,
    scene::{Part, Scale, Scene},
};

/// Few enough for a phone to redraw while a selection is dragged. Half are shared
/// equally among the blobs, so a small one stays visible, and half by size.
const POINTS: usize = 2_400;

pub fn figures(scene: &Scene<'_>) -> Vec<Figure> {
    let scales = axes(scene);
    let axes = |count: usize| scales.iter().take(count).map(Scale::axis).collect();
    let clouds = |count: usize| {
        let parts = scene.parts.iter();
        parts
            .map(|part| cloud(scene, part, &scales[..count]))
            .collect()
    };
    let pairs = match scales.len() {
        0 | 1 => return Vec::new(),
        2 => vec![[0, 1]],
        3 => vec![[0, 1], [0, 2], [2, 1]],
        _ => vec![[0, 1], [2, 1], [3, 0]],
    };
    let thinned = "Points are thinned, and small blobs keep more than their share.";
    let count = scales.len();
    let linked = Chart::Linked {
        axes: axes(count),
        pairs,
        clouds: clouds(count),
    };
    let mut figures = vec![Figure::new("Linked scatter plots", thinned, linked).wide()];
    if count >= 3 {
        let space = Chart::Space {
            axes: axes(3),
            clouds: clouds(3),
        };
        let caption = "Drag to turn it. A row that lacks one of the three metrics is left out.";
        figures.push(Figure::new("The blobs in three dimensions", caption, space).wide());
    }
    figures
}

/// A latency, a rate and a volume, and then any other leading metric: four at most.
fn axes<'a>(scene: &Scene<'a>) -> Vec<Scale<'a>> {
    let mut metrics = scene.leading_metrics();
    let mut chosen = Vec::new();
    for wanted in [Kind::Latency, Kind::Rate, Kind::Volume] {
        let leading = metrics.iter().position(|&(_, kind)| kind == wanted);
        let leading = leading.map(|index| metrics.remove(index).0);
        let mut others = scene
            .data
            .columns
            .metrics
            .iter()
            .filter(|(_, kind)| *kind == wanted);
        let scale = leading.and_then(|name| scene.scale(name));
        chosen.extend(scale.or_else(|| others.find_map(|(name, _)| scene.scale(name))));
    }
    chosen.extend(
        metrics
            .into_iter()
            .filter_map(|(name, _)| scene.scale(name))
            .take(4 - chosen.len()),
    );
    chosen
}

fn cloud(scene: &Scene<'_>, part: &Part<'_>, scales: &[Scale<'_>]) -> Cloud {
    let weigh = |rows: &[usize]| rows.iter().map(|&row| scene.data.weights[row]).sum::<f64>();
    let by_size = POINTS / 2 * part.rows.len() / scene.data.table.height();
    let rows = thin(&part.rows, POINTS / 2 / scene.parts.len() + by_size);
    let stretch = weigh(&part.rows) / weigh(&rows);
    let values = |scale: &Scale<'_>| {
        let cells = rows.iter().map(|&row| scale.cells.number(row));
        cells.map(|cell| Number(cell.unwrap_or(f64::NAN))).collect()
    };
    let ids = cases::ids(scene);
    Cloud {
        name: part.name.clone(),
        paint: part.paint.clone(),
        values: scales.iter().map(values).collect(),
        ids: rows
            .iter()
            .map(|&row| Some(ids?.text(row)?.to_owned()))
            .collect(),
        weights: rows
            .iter()
            .map(|&row| (stretch * scene.data.weights[row]) as f32)
            .collect(),
    }
}
