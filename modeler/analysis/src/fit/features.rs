//! Chooses the metrics that a mixture sees, and says why of every metric (thesis, 4.1.1).

use narrows_data::{
    DataFrame,
    columns::{Columns, Kind},
    digests,
    table::Cells,
};
use narrows_mixture::{distance::Empirical, thin};
use narrows_telemetry::schema;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::shape::{self, Shape};

/// Features are judged on at most this many rows.
const JUDGED_ROWS: usize = 10_000;

const MAX_FEATURES: usize = 16;

/// Each feature needs this many rows, or its covariances are guesses.
const ROWS_PER_FEATURE: usize = 10;

/// A feature must be measured in this share of the rows, and all of them together in half.
const COVERAGE: f64 = 0.7;
const JOINT_COVERAGE: f64 = 0.5;

const CORRELATED: f64 = 0.95;

/// In records, differences under about 20% never make a blob: the same RPC
/// varies that much from one run to the next.
const RECORD_FLOOR: f64 = 0.2;

/// A wait far shorter than the RPCs themselves is as good as none. Latencies are
/// logged after adding this share of a fast RPC's duration, and at least this many microseconds.
const KNEE_SHARE: f64 = 0.05;
const MIN_KNEE_US: f64 = 50.0;

/// In other tables the floor is this share of a feature's spread, or this much
/// of the step between its values, which keeps neighbouring steps in one blob.
const MIN_FLOOR: f64 = 1e-3;
const STEP_FLOOR: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Transform {
    Linear,
    /// `ln(max(value, least) + offset)`. The floor keeps a zero from becoming a far-off blob.
    Log {
        least: f64,
        offset: f64,
    },
}

impl Transform {
    pub fn apply(self, value: f64) -> f64 {
        match self {
            Self::Linear => value,
            Self::Log { least, offset } => (value.max(least) + offset).ln(),
        }
    }

    pub fn undo(self, place: f64) -> f64 {
        match self {
            Self::Linear => place,
            Self::Log { offset, .. } => (place.exp() - offset).max(0.0),
        }
    }

    /// The transform for a metric with these values. `knee` is given for records.
    pub fn choose(kind: Kind, values: &Empirical, knee: Option<f64>) -> Self {
        if let Some(knee) = knee {
            return Self::Log {
                least: 0.0,
                offset: if kind == Kind::Latency { knee } else { 1.0 },
            };
        }
        // A few values below zero are sentinels. Many are a scale that has no logarithm.
        let not_positive = values.share_up_to(0.0);
        let is_signed = values.share_up_to(-f64::MIN_POSITIVE) > 0.005 || not_positive >= 1.0;
        let least = values.quantile(not_positive + 1e-9);
        let [low, middle, high] = [0.02, 0.5, 0.98].map(|share| values.quantile(share).max(least));
        let is_multiplicative = high > 20.0 * low && high - middle > 4.0 * (middle - low);
        if !is_signed && (kind == Kind::Latency || is_multiplicative) {
            // Values under the smallest one seen stay apart from it, by up to a half.
            Self::Log {
                least: least / 2.0,
                offset: 0.0,
            }
        } else {
            Self::Linear
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub kind: Kind,
    pub transform: Transform,
    pub centre: f64,
    pub scale: f64,
    /// The smallest standard deviation of a component, after scaling.
    pub floor: f64,
}

impl Feature {
    /// Where a value lies in the mixture's space.
    pub fn place(&self, value: f64) -> f64 {
        (self.transform.apply(value) - self.centre) / self.scale
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub name: String,
    pub kind: Kind,
    pub kept: bool,
    pub reason: String,
}

struct Profile {
    feature: Feature,
    /// For each judged row, its place, or NaN.
    places: Vec<f64>,
    shape: Shape,
}

/// What is added to the latencies of records before their logarithm is taken.
pub fn knee(table: &DataFrame, rows: &[usize]) -> f64 {
    let duration = Cells::of(table, "duration_us");
    let durations = Empirical::new(
        rows.iter()
            .filter_map(|&row| Some((duration.number(row)?, 1.0))),
    );
    durations
        .map_or(0.0, |durations| KNEE_SHARE * durations.quantile(0.1))
        .max(MIN_KNEE_US)
}

pub fn choose(
    table: &DataFrame,
    rows: &[usize],
    weights: &[f64],
    columns: &Columns,
) -> (Vec<Feature>, Vec<Decision>) {
    let judged = thin(rows, JUDGED_ROWS);
    let knee = columns.are_records.then(|| knee(table, &judged));
    let is_forced = !columns.features.is_empty();
    let preference = |name: &str| {
        let rank = match columns.are_digests {
            true => digests::percentile_of(name)
                .and_then(|(spec, percentile)| spec.digest_feature_rank(percentile)),
            false => schema::column(name)?.feature_rank(),
        };
        rank.filter(|_| columns.are_records)
    };
    let mut metrics: Vec<&(String, Kind)> = columns.metrics.iter().collect();
    metrics.sort_by_key(|(name, kind)| (preference(name).unwrap_or(u8::MAX), *kind == Kind::Other));

    let profile = |&(name, kind): &&(String, Kind)| -> Result<Profile, String> {
        let percentile = digests::percentile_of(name).filter(|_| columns.are_digests);
        let declared = schema::column(name)
            .or(percentile.map(|(metric, _)| metric))
            .filter(|_| columns.are_records);
        match declared {
            _ if is_forced && !columns.features.contains(name) => {
                Err("not among --features".to_owned())
            }
            _ if !kind.may_be_feature() => Err(
                "a size, a count or a share: it describes blobs, and never shapes them".to_owned(),
            ),
            Some(spec) if !is_forced && preference(name).is_none() => {
                Err(match spec.family.contains('*') || columns.are_digests {
                    true => format!("other statistics stand for {}", spec.family),
                    false => "it describes the connection more than this RPC".to_owned(),
                })
            }
            _ => profile(
                table,
                &judged,
                weights,
                (name, *kind),
                knee.filter(|_| declared.is_some()),
                is_forced,
            ),
        }
    };
    let profiles: Vec<Result<Profile, String>> = metrics.par_iter().map(profile).collect();
    // A table of nothing but flat or irregular metrics is still modelled.
    // A record's waits are mostly nothing with a rare long tail, which is just what blobs are for.
    let is_suited = |profile: &Profile| {
        knee.is_some() || !matches!(profile.shape, Shape::Uniform | Shape::Irregular)
    };
    let any_suited = profiles.iter().flatten().any(is_suited);
    let room = (rows.len() / ROWS_PER_FEATURE).clamp(1, MAX_FEATURES);

    let mut kept: Vec<&Profile> = Vec::new();
    let mut decisions = Vec::new();
    for (index, ((name, kind), profile)) in metrics.iter().zip(&profiles).enumerate() {
        let later_kinds = profiles[index + 1..]
            .iter()
            .flatten()
            .filter(|later| is_suited(later))
            .map(|later| later.feature.kind);
        let reserved = unrepresented(&kept, later_kinds)
            .iter()
            .filter(|&other| other != kind)
            .count();
        let outcome = profile
            .as_ref()
            .map_err(String::clone)
            .and_then(|profile| match is_forced {
                true => Ok((profile, "named in --features".to_owned())),
                false if any_suited && !is_suited(profile) => Err(describe(profile)),
                false => admit(
                    profile,
                    &kept,
                    kept.len() + reserved < room || kept.is_empty(),
                )
                .map(|reason| (profile, reason)),
            });
        let (is_kept, reason) = match outcome {
            Ok((profile, reason)) => {
                kept.push(profile);
                (true, reason)
            }
            Err(reason) => (false, reason),
        };
        decisions.push(Decision {
            name: name.clone(),
            kind: *kind,
            kept: is_kept,
            reason,
        });
    }
    (
        kept.into_iter()
            .map(|profile| profile.feature.clone())
            .collect(),
        decisions,
    )
}

/// Those of delay, rate and volume that are among `kinds` and not yet among the features.
fn unrepresented(kept: &[&Profile], kinds: impl Iterator<Item = Kind> + Clone) -> Vec<Kind> {
    let is_wanted = |kind: &Kind| {
        kinds.clone().any(|own| own == *kind) && kept.iter().all(|kept| kept.feature.kind != *kind)
    };
    [Kind::Latency, Kind::Rate, Kind::Volume]
        .into_iter()
        .filter(is_wanted)
        .collect()
}

/// Why a well-shaped metric joins the features, or why not.
fn admit(profile: &Profile, kept: &[&Profile], has_room: bool) -> Result<String, String> {
    let is_complete = |row: &usize| {
        kept.iter()
            .chain([&profile])
            .all(|other| !other.places[*row].is_nan())
    };
    if ((0..profile.places.len()).filter(is_complete).count() as f64)
        < JOINT_COVERAGE * profile.places.len() as f64
    {
        return Err("too few rows have both it and the other features".to_owned());
    }
    if !has_room {
        return Err("there are as many features already as these rows can support".to_owned());
    }
    let stands_for_its_kind = !unrepresented(kept, [profile.feature.kind].into_iter()).is_empty();
    for other in kept.iter().filter(|_| !stands_for_its_kind) {
        let correlation = shape::correlation(
            profile
                .places
                .iter()
                .copied()
                .zip(other.places.iter().copied()),
        );
        if correlation.abs() >= CORRELATED {
            return Err(format!(
                "correlated with {} (r = {correlation:.2})",
                other.feature.name
            ));
        }
    }
    Ok(describe(profile))
}

fn describe(profile: &Profile) -> String {
    let is_logged = profile.feature.transform != Transform::Linear;
    match profile.shape {
        Shape::Normal if is_logged => "log-normal",
        Shape::Normal => "normal",
        Shape::Multimodal => "multimodal",
        Shape::Skewed => "one skewed mode, which a few Gaussians cover",
        Shape::Uniform => "spread evenly, like a counter or an id",
        Shape::Irregular => "neither normal, log-normal nor multimodal",
    }
    .to_owned()
}

fn profile(
    table: &DataFrame,
    rows: &[usize],
    weights: &[f64],
    (name, kind): (&str, Kind),
    knee: Option<f64>,
    is_forced: bool,
) -> Result<Profile, String> {
    let cells = Cells::of(table, name);
    let present = || {
        rows.iter()
            .filter_map(|&row| Some((cells.number(row)?, weights[row])))
    };
    let values = Empirical::new(present()).ok_or("never measured in these rows")?;
    let coverage = present().count() as f64 / rows.len() as f64;
    if coverage < COVERAGE && !is_forced {
        return Err(format!(
            "measured in only {:.0}% of these rows",
            100.0 * coverage
        ));
    }
    let transform = Transform::choose(kind, &values, knee);
    let at = |share: f64| transform.apply(values.quantile(share));
    // The spread of the bulk, which outliers cannot inflate.
    let spreads = [
        (at(0.9) - at(0.1)) / 2.56,
        (at(0.995) - at(0.005)) / 5.15,
        at(1.0) - at(0.0),
    ];
    let spread = spreads
        .into_iter()
        .find(|&spread| spread > 0.0 && spread.is_finite())
        .ok_or("constant")?;
    if knee.is_some() && !is_forced && at(0.998) - at(0.002) < RECORD_FLOOR {
        return Err("nearly constant".to_owned());
    }

    let scale = if knee.is_some() { 1.0 } else { spread };
    let mut feature = Feature {
        name: name.to_owned(),
        kind,
        transform,
        centre: at(0.5),
        scale,
        floor: RECORD_FLOOR,
    };
    let places: Vec<f64> = rows
        .iter()
        .map(|&row| {
            cells
                .number(row)
                .map_or(f64::NAN, |value| feature.place(value))
        })
        .collect();
    let known: Vec<f64> = places
        .iter()
        .copied()
        .filter(|place| !place.is_nan())
        .collect();
    if knee.is_none() {
        feature.floor = (STEP_FLOOR * step(&known)).max(MIN_FLOOR);
    }
    Ok(Profile {
        shape: shape::of(&known, feature.floor),
        feature,
        places,
    })
}

/// The resolution of a metric: the usual gap between its distinct values. A few
/// values show no resolution, and are levels that may well be blobs.
fn step(places: &[f64]) -> f64 {
    const FEWEST_GAPS: usize = 4;
    let mut sorted = places.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let mut gaps: Vec<f64> = sorted
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .filter(|&gap| gap > 0.0)
        .collect();
    gaps.sort_unstable_by(f64::total_cmp);
    match gaps.len() {
        0 => 0.0,
        1..FEWEST_GAPS => gaps[0] / 4.0,
        count => gaps[count / 2],
    }
}
