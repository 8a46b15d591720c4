//! Times one EM pass of this crate and of linfa, for `cargo xtask bench model`.
//!
//! Arguments: a file of native `f64` rows, the number of features, the number of blobs.

use std::{env, error::Error, fs, hint::black_box, time::Instant};

use linfa::{DatasetBase, traits::Fit};
use linfa_clustering::{GaussianMixtureModel, GmmInitMethod};
use narrows_mixture::{Gaussian, Sample, em};
use ndarray::Array2;

/// The quickest of three runs, in seconds.
fn time(work: impl Fn()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..3).map(once).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, features, blobs] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: em_pass FILE FEATURES BLOBS".into());
    };
    let (features, blobs): (usize, usize) = (features.parse()?, blobs.parse()?);
    let values: Vec<f64> = fs::read(path)?
        .as_chunks()
        .0
        .iter()
        .map(|bytes| f64::from_ne_bytes(*bytes))
        .collect();
    let rows = Array2::from_shape_vec((values.len() / features, features), values)?;
    let per_row_ns = 1e9 / rows.nrows() as f64;

    let sample = Sample::from_fn(
        rows.nrows(),
        features,
        |row, feature| rows[(row, feature)],
        |_| 1.0,
    );
    let at_row = |row: usize| Gaussian {
        weight: 1.0 / blobs as f64,
        mean: rows.row(row).to_owned(),
        covariance: Array2::eye(features),
    };
    let start: Vec<Gaussian> = (0..blobs).map(at_row).collect();
    let ours = time(|| {
        (0..10).for_each(|_| drop(black_box(em::pass(&sample, &start, &vec![1e-6; features]))))
    }) / 10.0;

    // linfa has no single pass, so take two fits that differ only in their number.
    let dataset = DatasetBase::from(rows);
    let linfa = |passes: u64| {
        let parameters = GaussianMixtureModel::params(blobs)
            .init_method(GmmInitMethod::Random)
            .tolerance(1e-300);
        let parameters = parameters.max_n_iterations(passes);
        time(|| drop(black_box(parameters.fit(&dataset))))
    };
    let theirs = (linfa(6) - linfa(1)) / 5.0;
    println!(
        r#"{{"narrows_ns": {}, "linfa_ns": {}}}"#,
        ours * per_row_ns,
        theirs * per_row_ns
    );
    Ok(())
}
