//! The measure of cycles: `d log s - log det(sI - A)`, where `A` holds the squared weights.

use multiversion::multiversion;

const LANES: usize = 16;
type Lanes = [f32; LANES];

/// Added to every square. It keeps the products along paths from being subnormal, which is slow.
const LEAST_SQUARE: f32 = 1e-12;

pub struct Barrier {
    nodes: usize,
    units: usize,
    /// A row for each cause, padded to whole vectors.
    matrix: Vec<Lanes>,
}

impl Barrier {
    pub fn new(nodes: usize, units: usize) -> Self {
        Self {
            nodes,
            units,
            matrix: vec![[0.0; LANES]; nodes * nodes.div_ceil(LANES)],
        }
    }

    /// Adds its gradient, and gives its value. `None` if cycles are so strong that it has none.
    pub fn add_to(&mut self, gradient: &mut [f32], parameters: &[f32], bound: f32) -> Option<f32> {
        let (nodes, width) = (self.nodes, self.nodes.next_multiple_of(LANES));
        let per_effect = nodes * self.units;
        let cells = self.matrix.as_flattened_mut();
        for (effect, squares) in squares(parameters, nodes, self.units)
            .chunks(nodes)
            .enumerate()
        {
            for (cause, square) in squares.iter().enumerate() {
                cells[cause * width + effect] = -square - LEAST_SQUARE;
            }
            cells[effect * width + effect] += bound;
        }
        let value = nodes as f32 * bound.ln() - invert(&mut self.matrix, nodes)?;

        let effects = gradient
            .chunks_mut(per_effect)
            .zip(parameters.chunks(per_effect));
        for ((gradient, weights), paths_back) in
            effects.zip(self.matrix.as_flattened().chunks(width))
        {
            for (gradient, weights) in gradient.chunks_mut(nodes).zip(weights.chunks(nodes)) {
                for ((slope, weight), back) in gradient.iter_mut().zip(weights).zip(paths_back) {
                    *slope += 2.0 * weight * back;
                }
            }
        }
        Some(value)
    }
}

/// By effect and cause, summed over the effect's units.
pub fn squares(parameters: &[f32], nodes: usize, units: usize) -> Vec<f32> {
    let mut squares = vec![0.0; nodes * nodes];
    for (sums, weights) in squares
        .chunks_mut(nodes)
        .zip(parameters.chunks(nodes * units))
    {
        for weights in weights.chunks(nodes) {
            for (sum, weight) in sums.iter_mut().zip(weights) {
                *sum += weight * weight;
            }
        }
    }
    squares
}

/// Gauss-Jordan elimination in place, which gives the determinant's logarithm too.
///
/// The barrier's domain is the M-matrices. These need no pivoting, and are just
/// those whose pivots are all positive.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn invert(matrix: &mut [Lanes], nodes: usize) -> Option<f32> {
    let vectors = nodes.div_ceil(LANES);
    let mut log_determinant = 0.0;
    let mut leading = vec![[0.0; LANES]; vectors];
    for step in 0..nodes {
        let (vector, lane) = (step / LANES, step % LANES);
        leading.copy_from_slice(&matrix[step * vectors..][..vectors]);
        let pivot = Some(leading[vector][lane]).filter(|&pivot| pivot > 0.0)?;
        log_determinant += pivot.ln();
        leading[vector][lane] = 1.0;
        leading
            .as_flattened_mut()
            .iter_mut()
            .for_each(|cell| *cell /= pivot);
        for row in matrix.chunks_exact_mut(vectors) {
            let factor = row[vector][lane];
            for (cells, leading) in row.iter_mut().zip(&leading) {
                *cells = std::array::from_fn(|lane| cells[lane] - factor * leading[lane]);
            }
            row[vector][lane] = -factor / pivot;
        }
        matrix[step * vectors..][..vectors].copy_from_slice(&leading);
    }
    Some(log_determinant)
}
