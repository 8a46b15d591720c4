//! Cuts up blobs of records whose rows plainly wait for different things.
//!
//! A search by likelihood alone cannot afford a Gaussian for a few dozen rows in
//! a dozen features, so it leaves small groups inside larger ones. Here the rows'
//! constraints propose where to cut. The parts are still Gaussians over the same
//! metrics, and a cut stands only if those metrics alone find its rows again.

use std::collections::BTreeMap;

use anyhow::Result;
use narrows_mixture::{Blobs, Gaussian, Options, Rule, Sample};
use narrows_telemetry::budget::Constraint;

use super::Group;
use crate::{
    describe::Dataset,
    rows::{self, Budgets},
};

const JUDGED_ROWS: usize = 100_000;

/// A row strays when its own constraint took this much longer than its blob's. Below
/// that, healthy RPCs change names by chance.
const STRAYS_BY_US: f64 = 1_000.0;

/// A part takes this many rows, and this share of its group.
const FEWEST_ROWS: usize = 4;
const LEAST_SHARE: f64 = 5e-4;

/// Strays come from several blobs, so they may need several Gaussians.
const MOST_GAUSSIANS: usize = 6;
const ROWS_PER_GAUSSIAN: usize = 8;

/// A cut moves the borders, which can show more strays.
const ROUNDS: usize = 2;

pub(super) struct Cutter<'a> {
    pub data: &'a Dataset<'a>,
    pub weights: &'a [f64],
    pub floors: &'a [f64],
    pub seed: u64,
}

/// A component, the blob that the search put it in, and its name. Strays were in no one blob.
#[derive(Clone)]
struct Part {
    gaussian: Gaussian,
    found_in: Option<usize>,
    name: Constraint,
}

impl Cutter<'_> {
    /// Leaves at most `most` blobs, or one for each constraint if that is more.
    pub fn cut(&self, group: &mut Group, rows: &[usize], most: usize) -> Result<()> {
        let rows = rows::thin(rows, JUDGED_ROWS);
        let assigned = group.assign(&group.blobs, self.data.table, rows.into_iter());
        let mut in_blobs = vec![Vec::new(); group.blobs.count()];
        for (row, assignment, _) in assigned
            .into_iter()
            .filter(|(_, assignment, _)| !assignment.is_background)
        {
            in_blobs[assignment.blob as usize].push(row);
        }
        let names: Vec<Constraint> = in_blobs.iter().map(|rows| self.name(rows)).collect();
        let owned = group.blobs.components.iter().zip(&group.blobs.blob_of);
        let (parts, background): (Vec<_>, Vec<_>) = owned.partition(|(_, blob)| blob.is_some());
        let part = |(gaussian, &found_in): (&Gaussian, &Option<usize>)| Part {
            gaussian: gaussian.clone(),
            name: names[found_in.unwrap_or_default()],
            found_in,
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
        let strays_from = |row: usize, name: Constraint| {
            let times = budgets.parts(row);
            let own = Constraint::leading(&times);
            (times[own as usize] - times[name as usize] > STRAYS_BY_US).then_some(own)
        };
        let members = self.members(group, parts, rows);
        let mut strays = BTreeMap::<Constraint, Vec<usize>>::new();
        for (part, members) in parts.iter_mut().zip(&members) {
            if 2 * members
                .iter()
                .filter(|&&row| strays_from(row, part.name).is_some())
                .count()
                > members.len()
            {
                (part.name, part.found_in) = (self.name(members), None);
            }
            for &row in members {
                strays_from(row, part.name).map(|own| strays.entry(own).or_default().push(row));
            }
        }
        let total: f64 = rows.iter().map(|&row| self.weights[row]).sum();
        let share = |rows: &[usize]| rows.iter().map(|&row| self.weights[row]).sum::<f64>() / total;
        strays.retain(|_, rows| rows.len() >= FEWEST_ROWS && share(rows) >= LEAST_SHARE);

        let mut proposed = Vec::new();
        for (part, members) in parts.iter().zip(&members) {
            let stays = |&row: &usize| {
                strays_from(row, part.name).is_none_or(|own| !strays.contains_key(&own))
            };
            let kept: Vec<usize> = members.iter().copied().filter(stays).collect();
            let gaussians = match kept.len() == members.len() {
                true => vec![part.gaussian.clone()],
                false => self.gaussians(group, &kept, share(&kept))?,
            };
            proposed.extend(gaussians.into_iter().map(|gaussian| Part {
                gaussian,
                ..part.clone()
            }));
        }
        let first_new = proposed.len();
        for (&name, rows) in &strays {
            let gaussians = self.gaussians(group, rows, share(rows))?;
            proposed.extend(gaussians.into_iter().map(|gaussian| Part {
                gaussian,
                found_in: None,
                name,
            }));
        }
        let members = self.members(group, &proposed, rows);
        let is_borne_out = |index: usize, part: &Part| {
            let alike = members[index]
                .iter()
                .filter(|&&row| Constraint::leading(&budgets.parts(row)) == part.name);
            index < first_new || 2 * alike.count() > members[index].len()
        };
        let kept: Vec<Part> = proposed
            .into_iter()
            .enumerate()
            .filter(|(index, part)| is_borne_out(*index, part))
            .map(|(_, part)| part)
            .collect();
        if kept.len() > first_new {
            *parts = kept;
        }
        Ok(())
    }

    fn name(&self, rows: &[usize]) -> Constraint {
        self.data
            .mean_shares(rows)
            .first()
            .map_or(Constraint::Unknown, |&(name, _)| name)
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

/// The search's blobs keep what is left of them, and each constraint's strays make one more.
fn into_blobs(mut parts: Vec<Part>, most: usize) -> Blobs {
    loop {
        let mut weights = BTreeMap::<(Constraint, Option<usize>), f64>::new();
        parts.iter().for_each(|part| {
            *weights.entry((part.name, part.found_in)).or_default() += part.gaussian.weight
        });
        let keys: Vec<_> = weights.keys().copied().collect();
        let namesakes = keys.array_windows().filter(|[one, other]| one.0 == other.0);
        let smallest = namesakes.min_by(|one, other| {
            weights[&one[0]]
                .min(weights[&one[1]])
                .total_cmp(&weights[&other[0]].min(weights[&other[1]]))
        });
        let Some([kept, merged]) = smallest.filter(|_| keys.len() > most) else {
            let blob_of = parts
                .iter()
                .map(|part| keys.binary_search(&(part.name, part.found_in)).ok())
                .collect();
            return Blobs {
                components: parts.into_iter().map(|part| part.gaussian).collect(),
                blob_of,
            };
        };
        parts
            .iter_mut()
            .filter(|part| (part.name, part.found_in) == *merged)
            .for_each(|part| part.found_in = kept.1);
    }
}
