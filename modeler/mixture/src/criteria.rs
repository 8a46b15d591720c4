//! The thesis's three scores of a model: fit, separation and interpretation (4.1.2).

use std::collections::BTreeMap;

/// Lower is better. `log_likelihood` is the mean over `rows`.
pub fn bic(log_likelihood: f64, rows: f64, components: usize, features: usize) -> f64 {
    let per_component = 1 + features + features * (features + 1) / 2;
    (components * per_component - 1) as f64 * rows.ln() - 2.0 * rows * log_likelihood
}

/// The index of the elbow of a falling curve (4.1.2.1).
///
/// Only points on the lower convex hull count, up to the lowest. The one that
/// bends it least goes, again and again, until one is left between the ends.
pub fn elbow(curve: &[f64]) -> usize {
    let bend = |[before, at, after]: [usize; 3]| {
        let slope = |to: usize| (curve[to] - curve[before]) / (to - before) as f64;
        (slope(after) - slope(at)) * ((at - before) * (after - before)) as f64
    };
    let mut hull: Vec<usize> = Vec::new();
    for point in 0..curve.len() {
        while let [.., before, at] = hull[..]
            && bend([before, at, point]) <= 0.0
        {
            hull.pop();
        }
        hull.push(point);
    }
    let lowest = hull
        .iter()
        .copied()
        .min_by(|&one, &other| curve[one].total_cmp(&curve[other]));
    while hull.len() > 3 {
        let bend_at = |middle: usize| bend([hull[middle - 1], hull[middle], hull[middle + 1]]);
        let flattest =
            (1..hull.len() - 1).min_by(|&one, &other| bend_at(one).total_cmp(&bend_at(other)));
        hull.remove(flattest.unwrap_or(1));
    }
    match hull[..] {
        [_, middle, _] => middle.min(lowest.unwrap_or(middle)),
        _ => lowest.unwrap_or_default(),
    }
}

/// The entropy of amounts that may have any sum, in base 10 as in the thesis's examples.
pub fn entropy(amounts: impl Iterator<Item = f64> + Clone) -> f64 {
    let total: f64 = amounts.clone().sum();
    let shares = amounts
        .filter(|&amount| amount > 0.0)
        .map(|amount| amount / total);
    shares
        .map(|share| -share * share.log10())
        .sum::<f64>()
        .max(0.0)
}

/// How much blobs purify a category, less how much they scatter its values
/// (Eq. 4.3 and 4.4). Each row is a blob, a value and a weight.
///
/// Eq. 4.4 as printed omits the weight of each value. The worked example has it, and so does this.
pub fn information_gain(rows: impl Iterator<Item = (u32, u32, f64)>) -> f64 {
    let mut cells = BTreeMap::<(u32, u32), f64>::new();
    let (mut blobs, mut values) = (BTreeMap::<u32, f64>::new(), BTreeMap::<u32, f64>::new());
    for (blob, value, weight) in rows {
        *cells.entry((blob, value)).or_default() += weight;
        *blobs.entry(blob).or_default() += weight;
        *values.entry(value).or_default() += weight;
    }
    let joint = entropy(cells.values().copied());
    let (of_blobs, of_values) = (
        entropy(blobs.values().copied()),
        entropy(values.values().copied()),
    );
    let purified = of_values - (joint - of_blobs);
    let scattered = joint - of_values;
    purified - scattered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn information_gain_matches_the_thesis_table_4_1() {
        let first = [(1, 1, 20.0), (2, 2, 30.0), (3, 3, 30.0), (4, 3, 20.0)];
        let second = [
            (1, 1, 20.0),
            (1, 2, 20.0),
            (2, 2, 10.0),
            (2, 3, 20.0),
            (3, 3, 30.0),
        ];
        assert!((information_gain(first.into_iter()) - 0.301).abs() < 5e-4);
        assert!((information_gain(second.into_iter()) - 0.015).abs() < 5e-4);
    }

    #[test]
    fn an_even_share_of_two_blobs_has_the_thesis_entropy_of_0_3() {
        assert!((entropy([0.0, 0.5, 0.5].into_iter()) - 0.301).abs() < 5e-4);
    }

    #[test]
    fn the_elbow_passes_over_bumps_and_never_lies_past_the_minimum() {
        assert_eq!(elbow(&[100.0, 70.0, 75.0, 20.0, 19.0, 23.0, 17.0, 16.5]), 3);
        assert_eq!(elbow(&[10.0, 11.0, 13.0, 20.0]), 0);
        assert_eq!(elbow(&[5.0]), 0);
    }
}
