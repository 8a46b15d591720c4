//! Who is in each blob (thesis, Figure 5.25), and who talks to whom (DataFrame 6.9).

use foldhash::HashMap;
use narrows_analysis::dataset::Category;
use narrows_data::{
    format::{self, Unit},
    rows::Sorts,
    table::{Cells, Texts},
};

use crate::report::{
    chart::{Axis, Bar, Chart},
    page::Figure,
    paint::Paint,
    scene::Scene,
};

const CATEGORIES_SHOWN: usize = 12;
const VALUES_SHOWN: usize = 10;

/// The matrix has a view for this many blobs.
const BLOBS_SHOWN: usize = 20;

/// The columns that may name each end, best first. The last are usual in analysts' tables.
const LOCAL: [&str; 4] = ["host", "local_addr", "dst", "destination"];
const REMOTE: [&str; 4] = ["peer_host", "remote_addr", "src", "source"];

pub fn figures(scene: &Scene<'_>) -> Vec<Figure> {
    // First comes the category that best tells the leading blob from the rest.
    let ranks = scene
        .model
        .blobs
        .first()
        .map_or(&[][..], |blob| &blob.composition);
    let mut categories: Vec<&Category> = scene.data.categories.who().collect();
    categories.sort_by_key(|category| ranks.iter().position(|own| own.category == category.name));
    let views = categories.into_iter().take(CATEGORIES_SHOWN);
    let composition = Figure::with_views(
        "Composition",
        "How each value's rows divide among the blobs. The values shown are those that lead some blob, then the busiest.",
        views.map(|category| (category.name.clone(), bars(scene, category))),
    );
    let traffic = Figure::with_views(
        "From source to destination",
        "Traffic between the busiest clients and servers.",
        matrices(scene),
    );
    vec![composition, traffic]
}

fn bars(scene: &Scene<'_>, category: &Category) -> Chart {
    let weigh = |rows: &[usize]| {
        let mut sums = vec![0.0; category.values.len()];
        rows.iter()
            .for_each(|&row| sums[category.codes[row] as usize] += scene.data.weights[row]);
        sums
    };
    let by_part: Vec<Vec<f64>> = scene.parts.iter().map(|part| weigh(&part.rows)).collect();
    let total = |code: usize| by_part.iter().map(|sums| sums[code]).sum::<f64>();
    let codes = || 0..category.values.len();
    let leaders: Vec<usize> = by_part
        .iter()
        .filter_map(|sums| codes().max_by(|&one, &other| sums[one].total_cmp(&sums[other])))
        .collect();
    let mut shown: Vec<usize> = codes().filter(|&code| total(code) > 0.0).collect();
    shown.sort_by(|&one, &other| total(other).total_cmp(&total(one)));
    shown.sort_by_key(|code| {
        leaders
            .iter()
            .position(|leader| leader == code)
            .unwrap_or(usize::MAX)
    });
    shown.truncate(VALUES_SHOWN);
    let parts = scene.parts.iter().zip(&by_part).filter_map(|(part, sums)| {
        Bar::new(
            &part.name,
            &part.paint,
            shown.iter().map(|&code| sums[code] / total(code)),
        )
    });
    Chart::Bars {
        axis: Axis::share(&format!("Share of its {}", scene.noun())),
        parts: parts.collect(),
        labels: shown
            .iter()
            .map(|&code| category.values[code].clone())
            .collect(),
    }
}

fn matrices(scene: &Scene<'_>) -> Vec<(String, Chart)> {
    let table = scene.data.table;
    let [local, remote] = [LOCAL, REMOTE].map(|names| -> Vec<Texts> {
        names
            .iter()
            .filter_map(|name| Some(Cells::of(table, name).present()?.to_texts()))
            .collect()
    });
    let sorts = Sorts::of(table);
    let sizes = ["request_bytes", "response_bytes"].map(|name| Cells::of(table, name));
    let has_sizes = sizes.iter().any(|cells| cells.is_present());
    let traffic = |rows: &mut dyn Iterator<Item = &usize>| {
        let mut pairs = HashMap::<[&str; 2], f64>::default();
        for &row in rows {
            let ends = [&remote, &local].map(|end| end.iter().find_map(|texts| texts.get(row)));
            let [Some(remote), Some(local)] = ends else {
                continue;
            };
            let pair = if sorts.is_client(row) {
                [local, remote]
            } else {
                [remote, local]
            };
            let bytes: f64 = sizes.iter().filter_map(|cells| cells.number(row)).sum();
            *pairs.entry(pair).or_default() +=
                scene.data.weights[row] * if has_sizes { bytes } else { 1.0 };
        }
        pairs
    };
    let value = match has_sizes {
        true => Axis::new("Bytes both ways", Some(Unit::Bytes)),
        false => Axis::new(&format::sentence(scene.noun()), None),
    };
    let all = traffic(&mut scene.parts.iter().flat_map(|part| &part.rows));
    let blobs = scene.blobs().take(BLOBS_SHOWN);
    let blobs = blobs.map(|(_, part)| {
        (
            part.name.clone(),
            traffic(&mut part.rows.iter()),
            part.paint.clone(),
        )
    });
    let views = [("All blobs".to_owned(), all, Paint::grey())]
        .into_iter()
        .chain(blobs);
    views
        .filter(|(_, pairs, _)| !pairs.is_empty())
        .map(|(name, pairs, paint)| (name, matrix(&pairs, value.clone(), paint)))
        .collect()
}

fn matrix(pairs: &HashMap<[&str; 2], f64>, value: Axis, paint: Paint) -> Chart {
    let [sources, destinations] = [0, 1].map(|end| {
        let mut sums = HashMap::<&str, f64>::default();
        pairs
            .iter()
            .for_each(|(pair, amount)| *sums.entry(pair[end]).or_default() += amount);
        let mut names: Vec<&str> = sums.keys().copied().collect();
        names.sort_by(|one, other| sums[other].total_cmp(&sums[one]).then(one.cmp(other)));
        names.truncate(VALUES_SHOWN);
        names
    });
    let row = |&source: &&str| {
        let cells = destinations
            .iter()
            .map(|&destination| pairs.get(&[source, destination]));
        cells
            .map(|cell| cell.map_or(f32::NAN, |&amount| amount as f32))
            .collect()
    };
    Chart::Matrix {
        titles: ["Client", "Server"].map(str::to_owned),
        cells: sources.iter().map(row).collect(),
        rows: sources.iter().map(|&name| name.to_owned()).collect(),
        columns: destinations.iter().map(|&name| name.to_owned()).collect(),
        value,
        paint,
    }
}
