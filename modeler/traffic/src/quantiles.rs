//! A distribution summarised by a few evenly spaced quantiles.

use serde::{Deserialize, Serialize};

/// From the least value to the greatest, joined by straight lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quantiles(pub Vec<f64>);

impl Quantiles {
    /// Of all the values, exactly.
    pub fn exact(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn summarise(values: Vec<f64>, steps: usize) -> Self {
        let exact = Self::exact(values);
        Self(
            (0..=steps)
                .map(|step| exact.at(step as f64 / steps as f64))
                .collect(),
        )
    }

    /// Zero if there are no values.
    pub fn at(&self, share: f64) -> f64 {
        let position = share.clamp(0.0, 1.0) * self.0.len().saturating_sub(1) as f64;
        let value = |index: f64| self.0.get(index as usize).copied().unwrap_or_default();
        value(position.floor())
            + position.fract() * (value(position.ceil()) - value(position.floor()))
    }
}
