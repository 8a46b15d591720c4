//! A traffic model's score, as lines and as a page.

use narrows_data::format::{count, number, percent};
use narrows_traffic::score::{COMMON_PRACTICE, MODEL, ORDERS, Population, Score, percentile};

use super::{
    chart::{Axis, Chart, Mark, Series},
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
};

const CURVE_POINTS: u32 = 100;

pub fn lines(score: &Score) -> Vec<String> {
    let mut lines = vec![headline(score), source(score)];
    for grid in [populations(score), orderings(score)] {
        lines.extend([String::new(), grid.title]);
        let heads = grid.heads.into_iter().map(str::to_owned).collect();
        for cells in [heads].into_iter().chain(grid.rows) {
            let figures: String = cells[1..]
                .iter()
                .map(|cell| format!("{cell:>15}"))
                .collect();
            lines.push(format!("  {:<22}{figures}", cells[0]));
        }
    }
    lines.extend([String::new(), copying(score)]);
    lines
}

pub fn page(score: &Score) -> Page {
    let mut page = Page::new("traffic score", &headline(score));
    page.source = source(score);
    let curves = |of: fn(&Population) -> &Vec<f64>| -> Vec<Series> {
        let numbered = score.populations.iter().enumerate();
        numbered
            .map(|(index, population)| {
                cdf(population.generator, &Paint::nth(index), of(population))
            })
            .collect()
    };
    let figure = |title: &str, caption: &str, x: &str, series: Vec<Series>| {
        Figure::new(
            title,
            caption,
            Chart::Xy {
                x: Axis::new(x, None),
                y: Axis::share("Pairs"),
                series,
            },
        )
    };
    let distance = "Earth mover's distance (buckets)";
    let mut slowdowns = curves(|population| &population.log_slowdowns);
    slowdowns.push(cdf(
        "the held-out pairs",
        &Paint::ink(),
        &score.real_log_slowdowns,
    ));
    let series = score.orderings.iter().enumerate().map(|(index, ordering)| {
        // The third colour is the training pairs' in the other charts.
        let paint = Paint::nth(index + usize::from(index >= 2));
        Series::new(
            ordering.generator,
            &paint,
            Mark::Beads,
            ORDERS
                .map(|order| order as f64)
                .into_iter()
                .zip(ordering.divergences),
        )
    });
    let divergences = Chart::Xy {
        x: Axis::new("Flows in a row", None),
        y: Axis::new("Jensen-Shannon divergence (bits)", None),
        series: series.collect(),
    };
    let figures = [
        figure(
            "Coverage",
            "From each held-out pair to the nearest generated one. Further left is better.",
            distance,
            curves(|population| &population.coverage),
        ),
        figure(
            "Accuracy",
            "From each generated pair to the nearest held-out one. Further left is better.",
            distance,
            curves(|population| &population.accuracy),
        ),
        Figure::new(
            "Order",
            "How unlike a held-out pair's runs of sizes are to those made from its distribution. Lower is better.",
            divergences,
        ),
        figure(
            "Through a bottleneck",
            "Each pair's mean slowdown in a simulated queue. Nearer the held-out pairs is better.",
            "Mean slowdown (log10)",
            slowdowns,
        ),
    ];
    let tables = Section::new("Figures")
        .with_all([populations(score), orderings(score)])
        .with(Block::Text(copying(score)));
    page.with(Section::new("Answer").with_all(figures))
        .with(tables)
}

fn cdf(name: &str, paint: &Paint, sorted: &[f64]) -> Series {
    let shares = (0..=CURVE_POINTS).map(|step| f64::from(step) / f64::from(CURVE_POINTS));
    Series::new(
        name,
        paint,
        Mark::Line,
        shares.map(|share| (percentile(sorted, 100.0 * share), share)),
    )
}

fn headline(score: &Score) -> String {
    let gain = |of: fn(&Population) -> f64| {
        let figure = |name: &str| {
            score
                .populations
                .iter()
                .find(|population| population.generator == name)
                .map_or(f64::NAN, of)
        };
        match (figure(COMMON_PRACTICE), figure(MODEL)) {
            (theirs, ours) if ours > 0.0 => format!("{} times", number(theirs / ours)),
            (theirs, _) => format!("{} against 0 for", number(theirs)),
        }
    };
    format!(
        "The common practice has {} the model's coverage error, and {} its slowdown error.",
        gain(|population| percentile(&population.coverage, 95.0)),
        gain(|population| population.slowdown_distance)
    )
}

fn source(score: &Score) -> String {
    format!(
        "Fitted to {} pairs, and scored on {} others.",
        count(score.training_pairs as f64),
        count(score.held_out_pairs as f64)
    )
}

fn populations(score: &Score) -> Grid {
    let row = |population: &Population| {
        let errors = [&population.accuracy, &population.coverage]
            .map(|errors| [50.0, 95.0].map(|percent| percentile(errors, percent)));
        let figures = errors
            .into_iter()
            .flatten()
            .chain([population.slowdown_distance]);
        [population.generator.to_owned()]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.3}")))
            .collect()
    };
    Grid {
        title: "Errors of new pairs, as earth mover's distances".to_owned(),
        heads: vec![
            "",
            "accuracy p50",
            "accuracy p95",
            "coverage p50",
            "coverage p95",
            "log slowdown",
        ],
        rows: score.populations.iter().map(row).collect(),
    }
}

fn orderings(score: &Score) -> Grid {
    let rows = score.orderings.iter().map(|ordering| {
        [ordering.generator.to_owned()]
            .into_iter()
            .chain(ordering.divergences.map(|bits| format!("{bits:.3}")))
            .collect()
    });
    Grid {
        title: "Errors of order, as Jensen-Shannon divergences".to_owned(),
        heads: vec!["", "2-grams", "3-grams", "4-grams"],
        rows: rows.collect(),
    }
}

fn copying(score: &Score) -> String {
    format!(
        "{} of generated windows of 16 buckets copy a training window. So do {} of the held-out pairs' own.",
        percent(score.copied_windows),
        percent(score.held_out_copied_windows)
    )
}
