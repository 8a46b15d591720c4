//! Puts series that were read at different times on one grid.

use std::f64::consts::TAU;

use super::Series;

/// Its point `origin + slot × step` stands for the step that ends there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub origin: i64,
    pub step: i64,
}

impl Grid {
    /// That of the table that was read least often. `None` if no series has two times.
    pub fn of(tables: &[Vec<Series>]) -> Option<Self> {
        let of_table = |table: &Vec<Series>| {
            let own = |series: &Series| Some((usual_gap(&series.points)?, series.points[0].0));
            let (step, origin) = median(table.iter().filter_map(own).collect())?;
            Some(Self { origin, step })
        };
        tables
            .iter()
            .filter_map(of_table)
            .max_by_key(|grid| (grid.step, grid.origin))
    }

    pub fn time(self, slot: i64) -> i64 {
        self.origin + slot * self.step
    }

    /// The slot whose step holds this instant.
    pub fn slot(self, time: i64) -> i64 {
        (time - self.origin - 1).div_euclid(self.step) + 1
    }

    /// Each slot that has points, with their mean.
    ///
    /// Readings jitter about a beat of their own. They are moved half a beat
    /// from the slots' edges, or some slots would get two and their neighbours none.
    pub(super) fn bin(self, points: &[(i64, f64)]) -> Vec<(i64, f64)> {
        let beat = usual_gap(points).map_or(self.step, |gap| gap.min(self.step));
        let angle = |time: i64| TAU * (time - self.origin).rem_euclid(beat) as f64 / beat as f64;
        let sum = |part: fn(f64) -> f64| {
            points
                .iter()
                .map(|&(time, _)| part(angle(time)))
                .sum::<f64>()
        };
        let phase = sum(f64::sin).atan2(sum(f64::cos)) / TAU;
        let shift = ((phase + 0.5) * beat as f64) as i64;
        let slot = |&(time, _): &(i64, f64)| self.slot(time - shift);
        let mean = |group: &[(i64, f64)]| {
            let shares = group.iter().map(|(_, value)| value / group.len() as f64);
            (slot(&group[0]), shares.sum())
        };
        points
            .chunk_by(|one, other| slot(one) == slot(other))
            .map(mean)
            .collect()
    }
}

/// The mean of the gaps near the median, since a median alone would drift against jittery readings.
fn usual_gap(points: &[(i64, f64)]) -> Option<i64> {
    let gaps = || {
        points
            .windows(2)
            .map(|pair| pair[1].0 - pair[0].0)
            .filter(|&gap| gap > 0)
    };
    let middle = median(gaps().collect())?;
    let near: Vec<i64> = gaps()
        .filter(|gap| (gap - middle).abs() <= middle / 2)
        .collect();
    Some((near.iter().sum::<i64>() as f64 / near.len() as f64).round() as i64)
}

fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: Grid = Grid {
        origin: 0,
        step: 1_000,
    };

    #[test]
    fn jittery_readings_get_a_slot_each_at_any_phase() {
        for phase in (0..1_000).step_by(50) {
            let points: Vec<_> = (0..40)
                .map(|beat| (1_000 * beat + phase + beat * 37 % 90, 1.0))
                .collect();
            let slots = GRID.bin(&points);
            assert_eq!((slots.len(), slots[39].0 - slots[0].0), (40, 39), "{phase}");
        }
    }

    #[test]
    fn finer_readings_are_averaged_over_the_step_that_ends_at_each_point() {
        let points: Vec<_> = (1..=8)
            .map(|quarter| (250 * quarter, quarter as f64))
            .collect();
        assert_eq!(GRID.bin(&points), [(1, 2.5), (2, 6.5)]);
    }
}
