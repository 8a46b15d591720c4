//! Each blob's density and CDF of the metrics that tell blobs apart (thesis, Figures 5.9 and 5.14).

use narrows_data::format;
use narrows_mixture::distance::Empirical;
use narrows_telemetry::schema;

use crate::report::{
    chart::{Axis, Chart, Mark, Series},
    page::Figure,
    scene::{Scale, Scene},
};

type Point = (f64, f64);

const METRICS_SHOWN: usize = 6;

const BINS: usize = 120;

/// The deviation of the smoothing kernel, and the room left for it at each end, in bins.
const SMOOTHING: f64 = 1.5;
const MARGIN: usize = 5;

pub fn figures(scene: &Scene<'_>) -> Vec<Figure> {
    let metrics = scene.leading_metrics().into_iter();
    let scales = metrics.filter_map(|(name, _)| scene.scale(name));
    let varied = scales.filter(|scale| scale.low < scale.high);
    varied
        .take(METRICS_SHOWN)
        .map(|scale| figure(scene, &scale))
        .collect()
}

fn figure(scene: &Scene<'_>, scale: &Scale<'_>) -> Figure {
    let (mut densities, mut shares) = (Vec::new(), Vec::new());
    for (_, part) in scene.blobs() {
        if let Some(values) = scene.values(scale.name, &part.rows) {
            let (curve, at_zero) = density(&values, scale);
            let both = [(Mark::Area, curve), (Mark::Rings, Vec::from_iter(at_zero))];
            let series =
                both.map(|(mark, points)| Series::new(&part.name, &part.paint, mark, points));
            densities.extend(series.into_iter().filter(|series| !series.is_empty()));
            shares.push(Series::new(
                &part.name,
                &part.paint,
                Mark::Line,
                cdf(&values),
            ));
        }
    }
    let chart = |y: Axis, series: Vec<Series>| Chart::Xy {
        x: scale.axis(),
        y,
        series,
    };
    let meaning = schema::column(scale.name).filter(|_| scene.data.columns.are_records);
    let meaning = meaning.map(|spec| format!("{}: {}", scale.name, spec.meaning.replace('`', "")));
    let of_digests = match scene.model.from_digests {
        true => " Each digest counts as one value, so the tails are longer than they look.",
        false => "",
    };
    Figure::with_views(
        &format::title(scale.name),
        &(meaning.unwrap_or_default() + of_digests),
        [
            (
                "Density".to_owned(),
                chart(Axis::share("Density, of its peak"), densities),
            ),
            (
                "CDF".to_owned(),
                chart(Axis::share("Share at or below"), shares),
            ),
        ],
    )
}

/// Steps are finer in the tails.
pub fn cdf(values: &Empirical) -> Vec<Point> {
    let middle = (1..50).map(|step| f64::from(step) / 50.0);
    let shares = [0.001, 0.01]
        .into_iter()
        .chain(middle)
        .chain([0.99, 0.995, 0.999]);
    shares
        .map(|share| (values.quantile(share), share))
        .collect()
}

/// Scaled to its own peak, so that a small or a wide blob shows as well as any.
/// On a logarithmic axis, zeros are a point of their own.
fn density(values: &Empirical, scale: &Scale<'_>) -> (Vec<Point>, Option<Point>) {
    let width = (scale.high - scale.low) / (BINS - 2 * MARGIN) as f64;
    let place = |bin: f64| scale.low + (bin - MARGIN as f64) * width;
    let below = |bin: usize| values.share_up_to(scale.value_at(place(bin as f64 - 0.5)));
    let zeros = if scale.is_log {
        values.share_up_to(0.0)
    } else {
        0.0
    };
    let shares: Vec<f64> = (0..=BINS).map(|bin| below(bin + 1) - below(bin)).collect();
    let smooth = |bin: usize| -> f64 {
        let kernel = |other: usize| (-0.5 * (bin.abs_diff(other) as f64 / SMOOTHING).powi(2)).exp();
        (0..=BINS).map(|other| shares[other] * kernel(other)).sum()
    };
    let heights: Vec<f64> = (0..=BINS).map(smooth).collect();
    let peak = heights.iter().copied().fold(zeros, f64::max);
    // Only the stretch that shows is drawn, or every blob would trace the axis.
    let shows = |height: &f64| *height > 0.003 * peak;
    let stretch = heights
        .iter()
        .position(shows)
        .zip(heights.iter().rposition(shows));
    let point = |bin: usize| (scale.value_at(place(bin as f64)), heights[bin] / peak);
    let curve = stretch.into_iter().flat_map(|(first, last)| first..=last);
    (
        curve.map(point).collect(),
        shows(&zeros).then_some((0.0, zeros / peak)),
    )
}
