//! How a model was chosen, and what weakens its data.

use narrows_analysis::{
    Model,
    fit::{Candidate, Feature, Group},
};
use narrows_data::{
    format::{self, count, percent},
    rows::Sorts,
};
use narrows_telemetry::record::Flags;
use statrs::distribution::{ContinuousCDF, Normal};

use super::{
    chart::{Axis, Chart, Mark, Series},
    page::{Block, Figure, Grid, Section},
    paint::Paint,
    scene::Scene,
};
use crate::text::summary;

const QUANTILES: u32 = 39;

/// `model.json` has them all.
const WARNINGS_SHOWN: usize = 200;

/// For the first screen, so that no one acts on doubtful data unawares.
pub fn pointer(model: &Model) -> Option<Block> {
    let first = format::sentence(model.warnings.first()?);
    Some(Block::Warning(match model.warnings.len() - 1 {
        0 => format!("{first}."),
        more => format!("{first}. The last section has {more} more."),
    }))
}

pub fn section(scene: &Scene<'_>) -> Section {
    let groups = scene.model.groups.iter();
    Section::new("Method")
        .with(quality(scene))
        .with(Block::Text(
            "Each group of rows has a Gaussian mixture of its own. It sees only delays, rates and volumes. \
             The time budget and the categories then name its blobs."
                .to_owned(),
        ))
        .with_all(groups.map(|group| Block::Folded(choice(scene, group))))
}

fn quality(scene: &Scene<'_>) -> Grid {
    let (model, data) = (scene.model, scene.data);
    let totals = &model.totals;
    let mut sampling = match totals.weight == totals.rows as f64 {
        _ if model.from_digests => format!(
            "{} digests stand for {} {}. A blob is a set of whole digests, and the charts show each digest's mean or percentile.",
            count(totals.rows as f64),
            count(totals.weight),
            scene.noun()
        ),
        true => format!(
            "None: each of the {} rows stands for itself.",
            count(totals.weight)
        ),
        false => format!(
            "{} rows stand for {} {}, so counts are estimates.",
            count(totals.rows as f64),
            count(totals.weight),
            scene.noun()
        ),
    };
    if data.table.height() < totals.rows {
        sampling += &format!(
            " The first screen counts every row. The fit and the charts use a sample of {}.",
            count(data.table.height() as f64)
        );
    }
    let sorts = Sorts::of(data.table);
    let flagged = Flags::NAMES.into_iter().filter_map(|(flag, name)| {
        let rows = (0..data.table.height()).filter(|&row| sorts.flags(row).contains(flag));
        let weight: f64 = rows.map(|row| data.weights[row]).sum();
        (weight > 0.0).then(|| format!("{name} {}", percent(weight / totals.weight)))
    });
    let or_none = |text: String| {
        if text.is_empty() {
            "None.".to_owned()
        } else {
            text
        }
    };
    let mut rows = vec![("Sampling", sampling)];
    if data.columns.are_records {
        rows.push((
            "Flagged rows",
            or_none(flagged.collect::<Vec<_>>().join(", ")),
        ));
        let one_end = || "No RPC was recorded at both ends.".to_owned();
        rows.push((
            "Both ends",
            model.join.map_or_else(one_end, summary::joined),
        ));
    }
    rows.push((
        "Background removed",
        or_none(summary::background(model).unwrap_or_default()),
    ));
    rows.extend(
        model
            .warnings
            .iter()
            .take(WARNINGS_SHOWN)
            .map(|warning| ("Warning", format::sentence(warning))),
    );
    if model.warnings.is_empty() {
        rows.push(("Losses and damage", "None reported.".to_owned()));
    }
    Grid {
        title: "What weakens the data".to_owned(),
        heads: Vec::new(),
        rows: rows
            .into_iter()
            .map(|(what, text)| vec![what.to_owned(), text])
            .collect(),
    }
}

fn choice(scene: &Scene<'_>, group: &Group) -> Section {
    let title = format!(
        "{} (rows: {}; features: {}; Gaussians: {}; blobs: {})",
        format::sentence(&group.selector.to_string()),
        count(group.rows as f64),
        group.features.len(),
        group.blobs.components.len(),
        group.ids.len()
    );
    let mut decisions: Vec<_> = group.decisions.iter().collect();
    decisions.sort_by_key(|decision| !decision.kept);
    let features = Grid {
        title: "Features kept and dropped".to_owned(),
        heads: vec!["Metric", "Feature", "Why"],
        rows: decisions
            .into_iter()
            .map(|decision| {
                let verdict = if decision.kept { "kept" } else { "dropped" };
                vec![
                    decision.name.clone(),
                    verdict.to_owned(),
                    decision.reason.clone(),
                ]
            })
            .collect(),
    };
    let plots = group.features.iter();
    let quantiles = Figure::with_views(
        "Q-Q plots",
        "Each blob's values of a feature, as the mixture sees them, against a normal distribution. \
         A blob that strays from the line takes several Gaussians.",
        plots.map(|feature| (feature.name.clone(), quantile_plot(scene, group, feature))),
    );
    Section::new(&title)
        .with_all([criteria(group), quantiles])
        .with(features)
}

fn criteria(group: &Group) -> Figure {
    type Score = fn(&Candidate) -> Option<f64>;
    let scores: [(&str, &str, Score); 3] = [
        ("BIC", "BIC", |candidate| Some(candidate.bic)),
        ("Entropy", "Mean entropy (base 10)", |candidate| {
            Some(candidate.entropy)
        }),
        ("Gain", "Information gain (base 10)", |candidate| {
            candidate.information_gain
        }),
    ];
    let view = |(name, title, score): (&str, &str, Score)| {
        let points = group.candidates.iter();
        let points = points.filter_map(|own| Some((own.components as f64, score(own)?)));
        let elbow = points
            .clone()
            .filter(|&(size, _)| group.elbow == Some(size as usize));
        let curve = Series::new(name, &Paint::grey(), Mark::Beads, points);
        let chart = Chart::Xy {
            x: Axis::new("Gaussians", None),
            y: Axis::new(title, None),
            series: vec![
                curve.clone(),
                Series::new("BIC's elbow", &Paint::ink(), Mark::Rings, elbow),
            ],
        };
        (!curve.is_empty()).then(|| (name.to_owned(), chart))
    };
    Figure::with_views(
        "How many Gaussians",
        "A lower BIC is a better fit for its size. The elbow alone loses small groups, \
         so by default the search starts from the lowest BIC and merges what is one group.",
        scores.into_iter().filter_map(view),
    )
}

fn quantile_plot(scene: &Scene<'_>, group: &Group, feature: &Feature) -> Chart {
    let shares = || (1..=QUANTILES).map(|step| f64::from(step) / f64::from(QUANTILES + 1));
    let expected = || shares().map(|share| Normal::standard().inverse_cdf(share));
    let own_blobs = scene
        .blobs()
        .filter(|(blob, _)| group.ids.contains(&blob.id));
    let curves = own_blobs.filter_map(|(_, part)| {
        let values = scene.values(&feature.name, &part.rows)?;
        let places: ndarray::Array1<f64> = shares()
            .map(|share| feature.place(values.quantile(share)))
            .collect();
        // The same few quantiles of a normal distribution have a spread a little under one.
        let spread = places.std(0.0) / expected().collect::<ndarray::Array1<f64>>().std(0.0);
        let mean = places.mean().filter(|_| spread > 1e-9)?;
        let points = expected().zip(places.iter().map(|place| (place - mean) / spread));
        Some(Series::new(&part.name, &part.paint, Mark::Beads, points))
    });
    let line = Series::new(
        "Normal",
        &Paint::grey(),
        Mark::Dashes,
        [(-2.0, -2.0), (2.0, 2.0)],
    );
    Chart::Xy {
        x: Axis::new("Normal quantile (deviations)", None),
        y: Axis::new("Observed (deviations)", None),
        series: curves.chain([line]).collect(),
    }
}
