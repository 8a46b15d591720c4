//! Blob shares and metrics over time (thesis, Figure 6.10).

use std::ops::Range;

use narrows_data::{
    format,
    rows::Sorts,
    table::{self, Cells, Value},
};

use crate::report::{
    chart::{Axis, Chart, Mark, Series},
    page::Figure,
    scene::Scene,
};

/// Steps that a person would pick, in milliseconds.
const ROUND_STEPS: [i64; 20] = [
    1, 5, 10, 50, 100, 250, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, 120_000, 300_000,
    900_000, 1_800_000, 3_600_000, 10_800_000, 21_600_000,
];
const DAY_MS: i64 = 86_400_000;

const MOST_STEPS: i64 = 60;
const METRICS_SHOWN: usize = 6;

/// When the rows began, to follow the name of their source.
pub fn period(scene: &Scene<'_>) -> String {
    let Some((first, last)) = table::time_column(scene.data.table).and_then(|times| times.span())
    else {
        return String::new();
    };
    let [first, last] = [first, last]
        .map(|time| format!("{:.19}", Value::Time(time).to_string().replace('T', " ")));
    let day = first.split_inclusive(' ').next().unwrap_or_default();
    format!(", {first} to {} UTC", last.trim_start_matches(day))
}

pub fn figures(scene: &Scene<'_>) -> Vec<Figure> {
    let times = table::time_column(scene.data.table);
    let Some((times, (first, last))) = times.and_then(|times| Some((times, times.span()?))) else {
        return Vec::new();
    };
    let rough_ms = last.saturating_sub(first) / 1_000 / MOST_STEPS;
    let round_ms = ROUND_STEPS.into_iter().find(|&step| step > rough_ms);
    let step = 1_000 * round_ms.unwrap_or((rough_ms / DAY_MS + 1) * DAY_MS);
    let origin = first - first.rem_euclid(step);
    let steps = (last.saturating_sub(origin) / step + 1) as usize;
    if steps < 2 {
        return Vec::new();
    }
    let by_step = |rows: &[usize]| {
        let mut by_step = vec![Vec::new(); steps];
        for (row, time) in rows.iter().filter_map(|&row| Some((row, times.int(row)?))) {
            by_step[(time.saturating_sub(origin) / step) as usize].push(row);
        }
        by_step
    };
    let cut: Vec<Vec<Vec<usize>>> = scene.parts.iter().map(|part| by_step(&part.rows)).collect();
    let seconds = step as f64 / 1e6;
    let spans = recorded_spans(scene, times);
    let mut x = Axis::clock(origin);
    if let [_, (after, _)] = spans[..] {
        x = x.marked(after.saturating_sub(origin) as f64 / 1e6, "After");
    }
    let chart = |y: Axis, mark: Mark, values: &[Vec<f64>]| {
        let series = scene.parts.iter().zip(values).map(|(part, values)| {
            let middles = (0..steps).map(|index| (index as f64 + 0.5) * seconds);
            Series::new(
                &part.name,
                &part.paint,
                mark,
                middles.zip(values.iter().copied()),
            )
        });
        let series = series.filter(|series| !series.is_empty()).collect();
        Chart::Xy {
            x: x.clone(),
            y,
            series,
        }
    };
    let each = |measure: &dyn Fn(&[usize]) -> f64| -> Vec<Vec<f64>> {
        let of_part = |steps: &Vec<Vec<usize>>| steps.iter().map(|rows| measure(rows)).collect();
        cut.iter().map(of_part).collect()
    };

    let weights = &scene.data.weights;
    let noun = format::sentence(scene.noun());
    let counts = each(&|rows| rows.iter().map(|&row| weights[row]).sum());
    let rate = |(index, count): (i64, &f64)| {
        let from = origin + index * step;
        let recorded = overlap_us(&spans, (from, from.saturating_add(step)));
        if 2 * recorded >= step {
            1e6 * count / recorded as f64
        } else {
            f64::NAN
        }
    };
    let rates = Vec::from_iter(
        counts
            .iter()
            .map(|counts| (0..).zip(counts).map(rate).collect()),
    );
    let mut views = vec![
        (
            noun.clone(),
            chart(
                Axis::share(&format!("Share of {}", scene.noun())),
                Mark::Stack,
                &shares(&counts),
            ),
        ),
        (
            "Rate".to_owned(),
            chart(
                Axis::new(&format!("{noun} a second"), None),
                Mark::Stack,
                &rates,
            ),
        ),
    ];
    let sorts = Sorts::of(scene.data.table);
    if sorts.have_time() {
        let cost = |&row: &usize| weights[row] * sorts.time_us(row);
        let time = shares(&each(&|rows| rows.iter().map(cost).sum()));
        views.insert(
            1,
            (
                "Time".to_owned(),
                chart(Axis::share("Share of time"), Mark::Stack, &time),
            ),
        );
    }

    let metrics = scene.leading_metrics().into_iter();
    let medians = metrics
        .filter_map(|(name, _)| scene.scale(name))
        .take(METRICS_SHOWN)
        .map(|scale| {
            let median = |rows: &[usize]| {
                let values = scene.values(scale.name, rows);
                values.map_or(f64::NAN, |values| values.quantile(0.5))
            };
            (
                format::title(scale.name),
                chart(scale.axis(), Mark::Beads, &each(&median)),
            )
        });
    let length = jiff::SignedDuration::from_micros(step);
    vec![
        Figure::with_views(
            "Blobs over time",
            &format!(
                "By when each row began, in steps of {length:#}. A rate is over the part of its step that was recorded, if that is at least half."
            ),
            views,
        ),
        Figure::with_views(
            "Metrics over time",
            "Each blob's median in each step.",
            medians,
        ),
    ]
}

/// From the first row's time to the last's. A comparison has one for each side.
fn recorded_spans(scene: &Scene<'_>, times: Cells<'_>) -> Vec<(i64, i64)> {
    let (rows, cut) = (times.len(), scene.earlier_rows.unwrap_or_default());
    let span = |rows: Range<usize>| {
        let times = rows.filter_map(|row| times.int(row));
        times.clone().min().zip(times.max())
    };
    [0..cut, cut..rows].into_iter().filter_map(span).collect()
}

/// How much of a step lies within one span or two.
fn overlap_us(spans: &[(i64, i64)], step: (i64, i64)) -> i64 {
    let common = |one: (i64, i64), other: (i64, i64)| (one.0.max(other.0), one.1.min(other.1));
    let length = |span: (i64, i64)| {
        let (from, until) = common(span, step);
        until.saturating_sub(from).max(0)
    };
    let twice = match *spans {
        [one, other] => length(common(one, other)),
        _ => 0,
    };
    spans.iter().copied().map(length).sum::<i64>() - twice
}

/// Each part's share of each step.
fn shares(parts: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let share =
        |(step, value): (usize, &f64)| value / parts.iter().map(|part| part[step]).sum::<f64>();
    parts
        .iter()
        .map(|part| part.iter().enumerate().map(share).collect())
        .collect()
}
