//! The single-precision kernel against linfa and against plain `f64` arithmetic.

#![allow(clippy::unwrap_used)]

mod planted;

use linfa::{DatasetBase, traits::Fit};
use linfa_clustering::GaussianMixtureModel;
use linfa_linalg::cholesky::{Cholesky, InverseC};
use narrows_mixture::{Gaussian, Sample, em};
use ndarray::Array2;
use planted::Planted;

/// Three blobs, of which one is 300 times as tight as the rest and far from the origin.
fn table() -> Planted {
    let mut table = Planted::new(1, 6);
    for (group, (centre, spread)) in [(0.0, 1.0), (2.5, 1.0), (30.0, 0.003)]
        .into_iter()
        .enumerate()
    {
        let shape = table.shape();
        table.add(group, 1_500, |table| {
            shape.dot(&table.skewed(0.0)) * spread + centre
        });
    }
    table
}

fn linfa_fit(table: &Planted) -> Vec<Gaussian> {
    let rows = Array2::from_shape_fn((table.rows.len(), 6), |(row, feature)| {
        table.rows[row][feature]
    });
    let model = GaussianMixtureModel::params(3)
        .reg_covariance(1e-9)
        .tolerance(1e-10)
        .fit(&DatasetBase::from(rows))
        .unwrap();
    let component = |index| Gaussian {
        weight: model.weights()[index],
        mean: model.means().row(index).to_owned(),
        covariance: model
            .covariances()
            .outer_iter()
            .nth(index)
            .unwrap()
            .to_owned(),
    };
    (0..3).map(component).collect()
}

fn assert_same(ours: &[Gaussian], theirs: &[Gaussian]) {
    for (ours, theirs) in ours.iter().zip(theirs) {
        let variance = theirs.covariance[(0, 0)];
        assert!((ours.weight - theirs.weight).abs() < 1e-4);
        assert!(
            (&ours.mean - &theirs.mean)
                .iter()
                .all(|error| error.abs() < 1e-3 * variance.sqrt())
        );
        assert!(
            (&ours.covariance - &theirs.covariance)
                .iter()
                .all(|error| error.abs() < 1e-3 * variance)
        );
    }
}

#[test]
fn linfas_optimum_is_a_fixed_point_with_the_f64_log_likelihood() {
    let table = table();
    let optimum = linfa_fit(&table);
    let fit = em::pass(&table.sample(), &optimum, &[1e-9; 6]);
    assert_same(&fit.components, &optimum);

    let mut densities = vec![0.0; table.rows.len()];
    for gaussian in &optimum {
        let precision = gaussian.covariance.invc().unwrap();
        let scale = gaussian.weight
            / gaussian.covariance.cholesky().unwrap().diag().product()
            / std::f64::consts::TAU.powi(3);
        for (density, row) in densities.iter_mut().zip(&table.rows) {
            let offset = row - &gaussian.mean;
            *density += scale * (-0.5 * offset.dot(&precision.dot(&offset))).exp();
        }
    }
    let exact = densities.iter().map(|density| density.ln()).sum::<f64>() / densities.len() as f64;
    assert!(
        (fit.log_likelihood / exact - 1.0).abs() < 1e-4,
        "{} against {exact}",
        fit.log_likelihood
    );
}

#[test]
fn a_weight_counts_like_that_many_copies() {
    let mut table = table();
    let start = linfa_fit(&table);
    let weighted = Sample::from_fn(
        4_500,
        6,
        |row, feature| table.rows[row][feature],
        |row| if row < 700 { 2.0 } else { 1.0 },
    );
    table.rows.extend_from_within(..700);
    assert_same(
        &em::pass(&weighted, &start, &[1e-9; 6]).components,
        &em::pass(&table.sample(), &start, &[1e-9; 6]).components,
    );
}
