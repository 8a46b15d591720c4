//! Colours, from Okabe and Ito's palette for colour-blind readers.
//!
//! A blob takes its constraint's colour, so that one colour means one thing on a
//! page. Further blobs of that constraint take shades of it, and other markers.

use narrows_telemetry::budget::Constraint;
use serde::Serialize;

use crate::{causal::groups::Group, describe::Blob};

/// For the light theme and the dark, in the order of [`Constraint::ALL`].
const PALETTE: [[u32; 2]; Constraint::COUNT] = [
    [0x009e73, 0x1db88e],
    [0x56b4e9, 0x8fd3fa],
    [0xe69f00, 0xf0ae1f],
    [0xcdbf1f, 0xf0e442],
    [0x0072b2, 0x2f8fd6],
    [0xd55e00, 0xec7420],
    [0xcc79a7, 0xdb8cb8],
    [0x2b3038, 0xe6e9ed],
    [0x8c959f, 0x7d8792],
];

/// The palette's entries, those easiest to tell apart first.
const PLAIN_ORDER: [usize; 8] = [4, 2, 0, 6, 1, 5, 3, 7];

/// How far each shade is mixed toward white, or below zero toward black.
const SHADES: [f64; 5] = [0.0, -0.42, 0.5, -0.22, 0.26];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Paint {
    light: String,
    dark: String,
    /// Picks a marker, which tells shades apart without colour.
    shade: usize,
}

impl Paint {
    fn new(entry: usize, shade: usize) -> Self {
        let mix = SHADES[shade % SHADES.len()];
        let hex = |colour: u32, mix: f64| {
            let [_, red, green, blue] = colour.to_be_bytes().map(|channel| {
                let target = if mix > 0.0 { 255.0 } else { 0.0 };
                (f64::from(channel) + (target - f64::from(channel)) * mix.abs()) as u8
            });
            format!("#{red:02x}{green:02x}{blue:02x}")
        };
        let [light, dark] = PALETTE[entry];
        // Near-black has no darker shade, and near-white no lighter one.
        let (light_mix, dark_mix) = match Constraint::ALL[entry] {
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
        Self::new(constraint as usize, 0)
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

    pub fn group(group: Group) -> Self {
        match group {
            Group::Other => Self::grey(),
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
        let paint = |(index, blob): (usize, &Blob)| {
            let Some(constraint) =
                Constraint::from_name(&blob.constraint).filter(|_| blob.has_budget())
            else {
                return Self::nth(index);
            };
            let earlier = blobs[..index].iter();
            let alike = earlier.filter(|other| other.constraint == blob.constraint);
            Self::new(constraint as usize, alike.count())
        };
        blobs.iter().enumerate().map(paint).collect()
    }
}
