//! DAGMA alone, for the benchmark: `dagma linear|mlp` reads rows as JSON, and prints the edges' weights.

use std::{env, error::Error, io};

use narrows_causal::dagma::{self, Method, THRESHOLD};
use ndarray::Array2;

fn main() -> Result<(), Box<dyn Error>> {
    let method = match env::args().nth(1).as_deref() {
        Some("linear") => Method::Linear,
        Some("mlp") => Method::Mlp,
        _ => return Err("usage: dagma linear|mlp < rows.json".into()),
    };
    let rows: Vec<Vec<f64>> = serde_json::from_reader(io::stdin().lock())?;
    let nodes = rows.first().ok_or("there are no rows")?.len();
    let rows = Array2::from_shape_vec((rows.len(), nodes), rows.concat())?;
    let mut weights = dagma::fit(
        rows.view(),
        &Array2::from_elem((nodes, nodes), true),
        method,
        0,
    );
    weights.mapv_inplace(|weight| if weight < THRESHOLD { 0.0 } else { weight });
    let weights: Vec<Vec<f32>> = weights.outer_iter().map(|row| row.to_vec()).collect();
    Ok(serde_json::to_writer(io::stdout().lock(), &weights)?)
}
