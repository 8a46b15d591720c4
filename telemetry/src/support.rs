//! Whether enough sampled rows stand behind a figure. Every output judges that here.

use std::ops::AddAssign;

use crate::record::Flags;

/// With fewer, a count's standard error passes 10%, and a 99th percentile is only the largest row.
pub const ENOUGH_ROWS: f64 = 100.0;

/// Some rows, and the RPCs that they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Support {
    pub rows: f64,
    weight: f64,
    /// Of the estimated count.
    variance: f64,
}

impl Support {
    /// Adds rows that stand for `weight` RPCs together, each for as many as the next.
    pub fn add(&mut self, rows: f64, weight: f64) {
        if rows > 0.0 {
            self.rows += rows;
            self.weight += weight;
            self.variance += weight * (weight / rows - 1.0).max(0.0);
        }
    }

    /// Adds a row. A pooled one's weight is a count, and has no error.
    pub fn add_row(&mut self, weight: f64, flags: Flags) {
        match flags.contains(Flags::POOLED) {
            true => (self.rows, self.weight) = (self.rows + 1.0, self.weight + weight),
            false => self.add(f64::from(weight > 0.0), weight),
        }
    }

    /// The standard error of the count, as a share of it.
    pub fn error(&self) -> f64 {
        self.variance.sqrt() / self.weight.max(1.0)
    }

    /// Rows that are all the RPCs there were are never too few. A few heavy rows
    /// among many light ones are, since most of the estimate is theirs.
    pub fn is_thin(&self) -> bool {
        self.variance > 0.0
            && (self.rows < ENOUGH_ROWS || self.error() > ENOUGH_ROWS.sqrt().recip())
    }
}

impl AddAssign for Support {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.weight += other.weight;
        self.variance += other.variance;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_or_lopsided_sample_is_thin() {
        let is_thin = |groups: &[(f64, f64)]| {
            let mut support = Support::default();
            groups
                .iter()
                .for_each(|&(rows, one_in)| support.add(rows, rows * one_in));
            support.is_thin()
        };
        assert!(!is_thin(&[(5.0, 1.0)]));
        assert!(!is_thin(&[(500.0, 700.0)]));
        assert!(is_thin(&[(86.0, 150.0)]));
        assert!(is_thin(&[(2_000.0, 1.0), (10.0, 700.0)]));
    }
}
