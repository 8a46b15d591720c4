//! Cuts up blobs of records whose rows plainly wait for different things.
//!
//! A search by likelihood alone cannot afford a Gaussian for a few dozen rows in
//! a dozen features, so it leaves small groups inside larger ones. Here the rows'
//! constraints propose where to cut. The parts are still Gaussians over the same
//! metrics, and a cut stands only if those metrics alone find its rows again.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use narrows_data::{
    rows::{self, Budgets},
    table::Cells,
};
use narrows_mixture::{Blobs, Gaussian, Options, Rule, Sample, thin};
use narrows_telemetry::budget::Constraint;

use super::group::Group;
use crate::{dataset::Dataset, error::Result};

const JUDGED_ROWS: usize = 100_000;

/// A row strays when its own constraint took this much longer than its blob's. Below
/// that, healthy RPCs change names by chance.
const STRAYS_BY_US: f64 = 1_000.0;

/// It strays too when it waited for the same thing, this many times as long as its blob's median.
const FAR_SLOWER: f64 = 8.0;

/// Strays of one name are two blobs where their durations jump by this factor.
const GAP: f64 = 2.5;

/// A new blob takes this many rows, and this share of its group's time.
const FEWEST_ROWS: usize = 4;
const LEAST_TIME: f64 = 0.005;

/// Strays come from several blobs, so they may need several Gaussians.
const MOST_GAUSSIANS: usize = 6;
const ROWS_PER_GAUSSIAN: usize = 8;

/// A cut moves the borders, which can show more strays.
const ROUNDS: usize = 2;

pub(super) struct Cutter<'a> {
    pub data: &'a Dataset<'a>,
    pub durations: Cells<'a>,
    pub weights: &'a [f64],
    pub floors: &'a [f64],
    pub seed: u64,
}

/// A component, and what its blob is like.
#[derive(Clone)]
struct Part {
    gaussian: Gaussian,
    blob: Sketch,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sketch {
    name: Constraint,
    median_us: u64,
    /// Which of the search's blobs it is, unless it is strays.
    found_as: Option<usize>,
}

impl Cutter<'_> {
    /// Leaves at most `most` blobs, or one for each constraint if that is more.
    pub fn cut(&self, group: &mut Group, rows: &[usize], most: usize) -> Result<()> {
        let rows = thin(rows, JUDGED_ROWS);
        let assigned = group.assign(&group.blobs, self.data.table, rows.into_iter());
        let mut in_blobs = vec![Vec::new(); group.blobs.count()];
        for (row, assignment, _) in assigned
            .into_iter()
            .filter(|(_, assignment, _)| !assignment.is_background)
        {
            in_blobs[assignment.blob as usize].push(row);
        }
        let sketches: Vec<Sketch> = in_blobs
            .iter()
            .zip(0..)
            .map(|(rows, blob)| self.sketch(rows, Some(blob)))
            .collect();
        let owned = group.blobs.components.iter().zip(&group.blobs.blob_of);
        let (parts, background): (Vec<_>, Vec<_>) = owned.partition(|(_, blob)| blob.is_some());
        let part = |(gaussian, &found_in): (&Gaussian, &Option<usize>)| Part {
            gaussian: gaussian.clone(),
            blob: sketches[found_in.unwrap_or_default()],
        };
        let mut parts: Vec<Part> = parts.into_iter().map(part).collect();
        let background: Vec<Gaussian> = background
            .into_iter()
            .map(|(gaussian, _)| gaussian.clone())
            .collect();

        let rows = in_blobs.concat();
        for _ in 0..ROUNDS {
            self.cut_once(group, &mut parts, &rows)?;
        }
        group.blobs = into_blobs(parts, most);
        group.blobs.components.extend(background);
        group
            .blobs
            .blob_of
            .resize(group.blobs.components.len(), None);
        Ok(())
    }

    fn cut_once(&self, group: &Group, parts: &mut Vec<Part>, rows: &[usize]) -> Result<()> {
        let budgets = Budgets::of(self.data.table);
        let strays_from = |row: usize, blob: Sketch| {
            let times = budgets.for_naming(row);
            let own = Constraint::leading(&times);
            let usual = if own == blob.name {
                FAR_SLOWER * blob.median_us as f64
            } else {
                times[blob.name as usize]
            };
            (times[own as usize] - usual > STRAYS_BY_US).then_some(own)
        };
        let members = self.members(group, parts, rows);
        let mut strays = BTreeMap::<Constraint, Vec<usize>>::new();
        for (part, members) in parts.iter().zip(&members) {
            for &row in members {
                if let Some(own) = strays_from(row, part.blob) {
                    strays.entry(own).or_default().push(row);
                }
            }
        }
        let weight = |rows: &[usize]| rows.iter().map(|&row| self.weights[row]).sum::<f64>();
        let time = |rows: &[usize]| {
            rows.iter()
                .map(|&row| self.weights[row] * self.duration(row))
                .sum::<f64>()
        };
        let (all_weight, all_time) = (weight(rows), time(rows));
        let mut bands: Vec<Vec<usize>> = strays
            .into_values()
            .flat_map(|rows| self.bands(rows))
            .collect();
        bands.retain(|rows| rows.len() >= FEWEST_ROWS && time(rows) >= LEAST_TIME * all_time);
        let leaving: HashSet<usize> = bands.iter().flatten().copied().collect();

        let mut proposed = Vec::new();
        for (part, members) in parts.iter().zip(&members) {
            let kept: Vec<usize> = members
                .iter()
                .copied()
                .filter(|row| !leaving.contains(row))
                .collect();
            let gaussians = match kept.len() == members.len() {
                true => vec![part.gaussian.clone()],
                false => self.gaussians(group, &kept, weight(&kept) / all_weight)?,
            };
            proposed.extend(gaussians.into_iter().map(|gaussian| Part {
                gaussian,
                blob: part.blob,
            }));
        }
        let first_new = proposed.len();
        for rows in &bands {
            let (gaussians, blob) = (
                self.gaussians(group, rows, weight(rows) / all_weight)?,
                self.sketch(rows, None),
            );
            proposed.extend(
                gaussians
                    .into_iter()
                    .map(|gaussian| Part { gaussian, blob }),
            );
        }
        let members = self.members(group, &proposed, rows);
        let is_borne_out = |&(index, ref part): &(usize, Part)| {
            let is_alike =
                |row: &&usize| Constraint::leading(&budgets.for_naming(**row)) == part.blob.name;
            index < first_new
                || 2 * members[index].iter().filter(is_alike).count() > members[index].len()
        };
        let kept: Vec<Part> = proposed
            .into_iter()
            .enumerate()
            .filter(is_borne_out)
            .map(|(_, part)| part)
            .collect();
        if kept.len() > first_new {
            *parts = kept;
        }
        Ok(())
    }

    fn duration(&self, row: usize) -> f64 {
        self.durations.number(row).unwrap_or_default()
    }

    /// Cuts rows wherever their durations jump.
    fn bands(&self, mut rows: Vec<usize>) -> Vec<Vec<usize>> {
        rows.sort_by(|&one, &other| self.duration(one).total_cmp(&self.duration(other)));
        let bands = rows.chunk_by(|&one, &next| self.duration(next) < GAP * self.duration(one));
        bands.map(<[usize]>::to_vec).collect()
    }

    fn sketch(&self, rows: &[usize], found_as: Option<usize>) -> Sketch {
        Sketch {
            name: self
                .data
                .mean_shares(rows)
                .first()
                .map_or(Constraint::Unknown, |&(name, _)| name),
            median_us: self
                .data
                .values(rows::latency_column(self.data.table), rows)
                .map_or(0, |values| values.quantile(0.5) as u64),
            found_as,
        }
    }

    /// The rows that each part explains best.
    fn members(&self, group: &Group, parts: &[Part], rows: &[usize]) -> Vec<Vec<usize>> {
        let apart = Blobs::one_each(parts.iter().map(|part| part.gaussian.clone()).collect());
        let mut members = vec![Vec::new(); parts.len()];
        for (row, assignment, _) in group.assign(&apart, self.data.table, rows.iter().copied()) {
            members[assignment.blob as usize].push(row);
        }
        members
    }

    /// A mixture of some rows, whose weights sum to `share`. A feature that a row lacks is taken at their mean.
    fn gaussians(&self, group: &Group, rows: &[usize], share: f64) -> Result<Vec<Gaussian>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let cells = group.cells(self.data.table);
        let place = |row: usize, feature: usize| {
            cells[feature]
                .number(row)
                .map(|value| group.features[feature].place(value))
        };
        let mean = |feature: usize| {
            let known: Vec<f64> = rows.iter().filter_map(|&row| place(row, feature)).collect();
            known.iter().sum::<f64>() / known.len().max(1) as f64
        };
        let means: Vec<f64> = (0..cells.len()).map(mean).collect();
        let value =
            |index: usize, feature: usize| place(rows[index], feature).unwrap_or(means[feature]);
        let sample = Sample::from_fn(rows.len(), cells.len(), value, |index| {
            self.weights[rows[index]]
        });
        let options = Options {
            most_blobs: (rows.len() / ROWS_PER_GAUSSIAN).clamp(1, MOST_GAUSSIANS),
            rule: Rule::Bic,
            remove_background: false,
            seed: self.seed,
            ..Options::new(self.floors.to_vec())
        };
        let mut gaussians = narrows_mixture::find_blobs(&sample, &[], &options)?
            .blobs
            .components;
        gaussians
            .iter_mut()
            .for_each(|gaussian| gaussian.weight *= share);
        Ok(gaussians)
    }
}

/// While there are too many blobs, the namesakes that are nearest in duration become one. So do
/// strays and a namesake within a [`GAP`] of them, since nothing but the search set those apart.
fn into_blobs(mut parts: Vec<Part>, most: usize) -> Blobs {
    loop {
        let sketches: BTreeSet<Sketch> = parts.iter().map(|part| part.blob).collect();
        let sketches: Vec<Sketch> = sketches.into_iter().collect();
        let gap = |[faster, slower]: &[Sketch; 2]| {
            slower.median_us as f64 / faster.median_us.max(1) as f64
        };
        let may_merge = |pair: &&[Sketch; 2]| {
            let has_strays = pair.iter().any(|sketch| sketch.found_as.is_none());
            pair[0].name == pair[1].name
                && (sketches.len() > most || (has_strays && gap(pair) < GAP))
        };
        let nearest = sketches
            .array_windows()
            .filter(may_merge)
            .min_by(|one, other| gap(one).total_cmp(&gap(other)));
        let Some(&[one, other]) = nearest else {
            let blob_of = parts
                .iter()
                .map(|part| sketches.binary_search(&part.blob).ok())
                .collect();
            return Blobs {
                components: parts.into_iter().map(|part| part.gaussian).collect(),
                blob_of,
            };
        };
        let (kept, merged) = if one.found_as.is_some() {
            (one, other)
        } else {
            (other, one)
        };
        parts
            .iter_mut()
            .filter(|part| part.blob == merged)
            .for_each(|part| part.blob = kept);
    }
}
