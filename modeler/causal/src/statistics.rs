//! Small summaries of a list of numbers.

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// To a mean of zero and a variance of one. A constant becomes zeros.
pub fn standardise(values: &mut [f64]) {
    let centre = mean(values);
    let squares = values.iter().map(|value| (value - centre).powi(2));
    let spread = (squares.sum::<f64>() / values.len() as f64).sqrt();
    let scale = if spread > 1e-14 { spread.recip() } else { 0.0 };
    values
        .iter_mut()
        .for_each(|value| *value = (*value - centre) * scale);
}

/// Equal values share their mean rank.
pub fn ranks(values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_unstable_by(|&one, &other| values[one].total_cmp(&values[other]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tied in order.chunk_by(|&one, &other| values[one] == values[other]) {
        for &index in tied {
            ranks[index] = below as f64 + (tied.len() + 1) as f64 / 2.0;
        }
        below += tied.len();
    }
    ranks
}
