//! Knows a counter by how it moves, whatever its name or unit, and turns it into a rate.

/// So few rises could be a setting that was changed.
const FEWEST_RISES: usize = 4;

/// Shares of a counter's moves: falls to under half, which are resets, and other falls.
/// A counter that is reset soon after it started need not fall by half.
const MOST_RESETS: f64 = 0.1;
const MOST_SLIPS: f64 = 0.02;

/// The rate up to each point, if these are a counter's. There is none across a reset,
/// since what was counted before it is unknown.
pub fn rates(points: &[(i64, f64)]) -> Option<Vec<(i64, f64)>> {
    let moves = || points.windows(2).map(|pair| (pair[0], pair[1]));
    let count = |is: fn(f64, f64) -> bool| moves().filter(|(from, to)| is(from.1, to.1)).count();
    let (rises, falls) = (count(|from, to| to > from), count(|from, to| to < from));
    let resets = count(|from, to| (0.0..from / 2.0).contains(&to));
    let share = |count: usize| count as f64 / (rises + falls) as f64;
    let is_counter = rises >= FEWEST_RISES
        && share(resets) <= MOST_RESETS
        && share(falls - resets) <= MOST_SLIPS;
    is_counter.then(|| {
        moves()
            .filter(|(from, to)| to.1 >= from.1 && to.0 > from.0)
            .map(|(from, to)| (to.0, (to.1 - from.1) / (to.0 - from.0) as f64))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_other_tick(values: &[f64]) -> Vec<(i64, f64)> {
        (0..).step_by(2).zip(values.iter().copied()).collect()
    }

    #[test]
    fn a_reset_costs_one_rate() {
        let counter = every_other_tick(&[0., 2., 6., 8., 10., 12., 1., 3., 5., 5., 7., 9., 15.]);
        let (times, rates): (Vec<i64>, Vec<f64>) = rates(&counter).unwrap().into_iter().unzip();
        assert_eq!(rates, [1., 2., 1., 1., 1., 1., 1., 0., 1., 1., 3.]);
        assert!(!times.contains(&12));
    }

    #[test]
    fn a_gauge_and_a_changed_setting_are_no_counters() {
        assert_eq!(
            rates(&every_other_tick(&[5., 6., 7., 6., 7., 8., 9., 8., 9.])),
            None
        );
        assert_eq!(
            rates(&every_other_tick(&[5., 5., 5., 5., 8., 8., 8., 8., 8.])),
            None
        );
    }
}
