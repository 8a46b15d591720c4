//! Feature selection (CloudScape's step 2): for each metric, what gradient-boosted trees use to predict it.

use forust_ml::{
    GradientBooster, Matrix, gradientbooster::ImportanceMethod, objective::ObjectiveType,
};
use narrows_mixture::thin;
use ndarray::Array2;
use rayon::prelude::*;

use crate::{Error, Variant, clean::Cleaned};

const MOST_ROWS: usize = 3_000;
const TREES: usize = 40;
const DEPTH: usize = 3;
const BINS: u16 = 32;
const LEAST_LEAF_ROWS: f32 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub metric: usize,
    pub variant: Variant,
    /// Its share of the trees' gain.
    pub importance: f64,
}

/// Each metric's `most` weightiest features, the first first. The trees are shown every
/// other metric as it is now, at its best lag, and smoothed.
pub fn select(
    cleaned: &Cleaned,
    by_lag: &[Array2<f64>],
    most: usize,
) -> Result<Vec<Vec<Feature>>, Error> {
    let (metrics, rows) = (&cleaned.metrics, thin(&cleaned.rows, MOST_ROWS));
    let column = |metric: usize, variant: Variant| {
        let surprises = &metrics[metric].surprises;
        rows.iter().map(move |&row| variant.of(surprises, row))
    };
    let features_of = |effect: usize| {
        let mut shown = Vec::new();
        for metric in (0..metrics.len())
            .filter(|&metric| metric != effect && metrics[metric].may_drive(&metrics[effect]))
        {
            let size = |&lag: &usize| by_lag[lag][(metric, effect)].abs();
            let best_lag = (1..by_lag.len()).max_by(|one, other| size(one).total_cmp(&size(other)));
            let past = best_lag
                .into_iter()
                .flat_map(|lag| [Variant::Level(lag), Variant::Smoothed]);
            shown.extend(
                past.chain([Variant::PRESENT])
                    .map(|variant| (metric, variant)),
            );
        }
        if shown.is_empty() {
            return Ok(Vec::new());
        }
        let cells: Vec<f64> = shown
            .iter()
            .flat_map(|&(metric, variant)| column(metric, variant))
            .collect();
        let truth: Vec<f64> = column(effect, Variant::PRESENT).collect();
        let importances = importances(&Matrix::new(&cells, rows.len(), shown.len()), &truth)?;
        let feature = |(index, importance): (usize, f32)| {
            let (metric, variant) = shown[index];
            Feature {
                metric,
                variant,
                importance: importance.into(),
            }
        };
        Ok(importances.into_iter().take(most).map(feature).collect())
    };
    (0..metrics.len())
        .into_par_iter()
        .map(features_of)
        .collect()
}

/// Of the columns that were used, the largest first.
fn importances(columns: &Matrix<'_, f64>, truth: &[f64]) -> Result<Vec<(usize, f32)>, Error> {
    let mut trees = GradientBooster::default()
        .set_objective_type(ObjectiveType::SquaredLoss)
        .set_iterations(TREES)
        .set_max_depth(DEPTH)
        .set_nbins(BINS)
        .set_min_leaf_weight(LEAST_LEAF_ROWS)
        .set_parallel(false);
    trees
        .fit_unweighted(columns, truth, None)
        .map_err(|error| Error::Trees(error.to_string()))?;
    let mut importances =
        Vec::from_iter(trees.calculate_feature_importance(ImportanceMethod::TotalGain, true));
    importances.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
    Ok(importances)
}
