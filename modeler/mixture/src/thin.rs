//! Fewer rows, for work that need not see them all.

/// At most `most` of `rows`, spread over all of them. The golden ratio's steps
/// fall in with no period that the rows may have.
pub fn thin(rows: &[usize], most: usize) -> Vec<usize> {
    if rows.len() <= most {
        return rows.to_vec();
    }
    let stretch = rows.len() as f64 / most as f64;
    let pick = |index: usize| {
        (index as f64 + (index as f64 * std::f64::consts::GOLDEN_RATIO).fract()) * stretch
    };
    (0..most)
        .map(|index| rows[(pick(index) as usize).min(rows.len() - 1)])
        .collect()
}
