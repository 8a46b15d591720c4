//! The colours of a page.
//!
//! A blob takes its constraint's colour, so that one colour means one thing on a
//! page. Further blobs of that constraint take shades of it, and other markers. Where
//! one constraint has too many blobs for that, each blob takes a colour of its own.

use narrows_analysis::describe::Blob;
use narrows_telemetry::budget::{Colour, Constraint};
use serde::Serialize;

/// The constraints whose colours other series borrow, those easiest to tell apart first.
const PLAIN_ORDER: [Constraint; 8] = {
    use Constraint::*;
    [
        Bandwidth,
        RateLimiter,
        Application,
        RemoteHost,
        LocalHost,
        Loss,
        CongestionControl,
        Delay,
    ]
};

/// How far each shade is mixed toward white, or below zero toward black.
const SHADES: [f64; 5] = [0.0, -0.42, 0.5, -0.22, 0.26];

/// More shades of one colour than this cannot be told apart.
const MOST_ALIKE: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Paint {
    light: String,
    dark: String,
    /// Picks a marker, which tells shades apart without colour.
    shade: usize,
}

impl Paint {
    fn new(constraint: Constraint, shade: usize) -> Self {
        let mix = SHADES[shade % SHADES.len()];
        let hex = |colour: u32, mix: f64| {
            let [_, red, green, blue] = colour.to_be_bytes().map(|channel| {
                let target = if mix > 0.0 { 255.0 } else { 0.0 };
                (f64::from(channel) + (target - f64::from(channel)) * mix.abs()) as u8
            });
            format!("#{red:02x}{green:02x}{blue:02x}")
        };
        let Colour { light, dark, .. } = constraint.spec().colour;
        // Near-black has no darker shade, and near-white no lighter one.
        let (light_mix, dark_mix) = match constraint {
            Constraint::Delay => (mix.abs(), -mix.abs()),
            _ => (mix, mix),
        };
        Self {
            light: hex(light, light_mix),
            dark: hex(dark, dark_mix),
            shade,
        }
    }

    pub fn constraint(constraint: Constraint) -> Self {
        Self::new(constraint, 0)
    }

    /// For a constraint by name.
    pub fn named(constraint: &str) -> Self {
        Self::constraint(Constraint::from_name(constraint).unwrap_or(Constraint::Unknown))
    }

    /// For series that stand for no constraint.
    pub fn nth(index: usize) -> Self {
        Self::new(
            PLAIN_ORDER[index % PLAIN_ORDER.len()],
            index / PLAIN_ORDER.len(),
        )
    }

    #[cfg(feature = "causal")]
    pub fn group(group: narrows_analysis::causal::MetricGroup) -> Self {
        match group {
            narrows_analysis::causal::MetricGroup::Other => Self::grey(),
            _ => Self::nth(group as usize),
        }
    }

    /// As `#rrggbb`, for a white page.
    pub fn light(&self) -> &str {
        &self.light
    }

    pub fn grey() -> Self {
        Self::constraint(Constraint::Unknown)
    }

    pub fn ink() -> Self {
        Self::constraint(Constraint::Delay)
    }

    /// One for each of a model's blobs.
    pub fn of_blobs(blobs: &[Blob]) -> Vec<Self> {
        let alike = |blob: &Blob, among: &[Blob]| {
            among
                .iter()
                .filter(|other| other.constraint == blob.constraint)
                .count()
        };
        let has_shades = blobs.iter().all(|blob| alike(blob, blobs) <= MOST_ALIKE);
        let paint = |(index, blob): (usize, &Blob)| {
            let Some(constraint) =
                Constraint::from_name(&blob.constraint).filter(|_| blob.has_budget() && has_shades)
            else {
                return Self::nth(index);
            };
            Self::new(constraint, alike(blob, &blobs[..index]))
        };
        blobs.iter().enumerate().map(paint).collect()
    }
}
