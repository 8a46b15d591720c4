//! The whole method: fit candidates, remove background, choose, and group into blobs.

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;

use crate::{
    Blobs, Error, Gaussian, Sample, background, criteria,
    em::{self, Fit},
    search::Search,
};

/// The model is chosen on at most this many rows, which gives a 0.1% group 40
/// of them. All rows then refine it.
const SEARCH_ROWS: usize = 40_000;
const REFINING_PASSES: usize = 3;

/// Skewed blobs take several components each.
const SPARE_COMPONENTS: usize = 4;

/// The search stops when BIC has not improved for this many sizes.
const PATIENCE: usize = 2;

/// The thesis keeps this many well-separated models for its last step.
const FINALISTS: usize = 3;

/// How the number of blobs is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The lowest BIC, then split off small groups and merge what is one group.
    Separation,
    /// Up to BIC's elbow, the lowest entropies; of those, the best information gain.
    Thesis,
    /// The lowest BIC, and nothing more.
    Bic,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Added to each feature's variance. A difference well inside a floor makes no blob.
    pub floors: Vec<f64>,
    pub fewest_blobs: usize,
    pub most_blobs: usize,
    pub rule: Rule,
    pub remove_background: bool,
    pub seed: u64,
}

impl Options {
    pub fn new(floors: Vec<f64>) -> Self {
        Self {
            floors,
            fewest_blobs: 1,
            most_blobs: 10,
            rule: Rule::Separation,
            remove_background: true,
            seed: 0,
        }
    }
}

/// The scores of the best mixture of one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub components: usize,
    pub log_likelihood: f64,
    pub bic: f64,
    pub entropy: f64,
    /// The mean over the categories, if there are any.
    pub information_gain: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub blobs: Blobs,
    pub candidates: Vec<Candidate>,
    /// The number of components at BIC's elbow, and the number that the thesis's rule picks.
    pub elbow: usize,
    pub thesis_choice: usize,
}

/// `categories` holds, for each category, every row's value as a number. They
/// only score candidates, and never shape a fit.
pub fn find_blobs(
    sample: &Sample,
    categories: &[Vec<u32>],
    options: &Options,
) -> Result<Found, Error> {
    if options.floors.len() != sample.features() || sample.features() == 0 {
        return Err(Error::Floors {
            features: sample.features(),
            floors: options.floors.len(),
        });
    }
    let mut rows = sample.choose(
        SEARCH_ROWS,
        &mut Xoshiro256Plus::seed_from_u64(options.seed),
    );
    rows.retain(|&row| sample.weight(row) > 0.0);
    if rows.is_empty() {
        return Err(Error::NoRows);
    }

    let mut round = Round::new(sample, &rows, categories, options);
    let mut scattered = Vec::new();
    if options.remove_background {
        let (kept, found) = round.without_background(&rows);
        if kept.len() < rows.len() {
            scattered = found;
            round = Round::new(sample, &kept, categories, options);
        }
    }
    let mut blobs = with_background(round.choose(options), scattered);
    if sample.rows() > SEARCH_ROWS {
        refine(&mut blobs, sample, &options.floors);
    }
    Ok(Found {
        blobs,
        elbow: round.elbow() + 1,
        thesis_choice: round.thesis_choice() + 1,
        candidates: round.candidates,
    })
}

/// Mixtures of every size on one set of rows.
struct Round {
    sample: Sample,
    fits: Vec<Fit>,
    candidates: Vec<Candidate>,
    /// The fit with the lowest BIC, with small groups split off.
    finest: Fit,
}

impl Round {
    fn new(all: &Sample, rows: &[usize], categories: &[Vec<u32>], options: &Options) -> Self {
        let sample = all.select(rows);
        let search = Search {
            sample: &sample,
            floors: &options.floors,
            seed: options.seed,
        };
        let spare = if options.rule == Rule::Separation {
            SPARE_COMPONENTS
        } else {
            0
        };
        let (mut fits, mut candidates) = (Vec::new(), Vec::new());
        let mut next = Some(em::whole(&sample, &options.floors));
        while let Some(fit) = next {
            candidates.push(score(&fit, &sample, rows, categories));
            let count = candidates.len();
            // The elbow depends on where the curve ends, so the thesis's rule gets all of it.
            let has_turned =
                options.rule != Rule::Thesis && lowest_bic(&candidates) + PATIENCE < count;
            let is_last = count >= options.most_blobs + spare
                || (has_turned && count >= options.fewest_blobs);
            next = if is_last { None } else { search.grow(&fit) };
            fits.push(fit);
        }
        let start = lowest_bic(&candidates).max(options.fewest_blobs.min(fits.len()) - 1);
        let finest = search.split_off_separated(fits[start].clone());
        Self {
            sample,
            fits,
            candidates,
            finest,
        }
    }

    /// The rows that are not background, and the components that are.
    fn without_background(&self, rows: &[usize]) -> (Vec<usize>, Vec<Gaussian>) {
        let components = &self.finest.components;
        let is_background = background::find(components);
        let blob_of = is_background
            .iter()
            .map(|&is_background| (!is_background).then_some(0))
            .collect();
        let assignments = Blobs {
            components: components.clone(),
            blob_of,
        }
        .assign(&self.sample);
        let kept = rows
            .iter()
            .zip(assignments)
            .filter(|(_, assignment)| !assignment.is_background);
        let scattered = components
            .iter()
            .zip(is_background)
            .filter(|(_, is_background)| *is_background);
        (
            kept.map(|(&row, _)| row).collect(),
            scattered.map(|(gaussian, _)| gaussian.clone()).collect(),
        )
    }

    fn elbow(&self) -> usize {
        criteria::elbow(
            &self
                .candidates
                .iter()
                .map(|candidate| candidate.bic)
                .collect::<Vec<_>>(),
        )
    }

    /// One blob has no entropy at all, so it competes only when it is the elbow.
    fn thesis_choice(&self) -> usize {
        let elbow = self.elbow();
        let mut finalists: Vec<usize> = (elbow.min(1)..=elbow).collect();
        finalists.sort_by(|&one, &other| {
            self.candidates[one]
                .entropy
                .total_cmp(&self.candidates[other].entropy)
        });
        finalists.truncate(FINALISTS);
        // Without categories there is nothing to interpret, and the best fit wins.
        let merit = |&index: &usize| {
            self.candidates[index]
                .information_gain
                .unwrap_or(-self.candidates[index].bic)
        };
        finalists
            .into_iter()
            .max_by(|one, other| merit(one).total_cmp(&merit(other)))
            .unwrap_or(elbow)
    }

    fn choose(&self, options: &Options) -> Blobs {
        let index = match options.rule {
            Rule::Separation => {
                let mut blobs = Blobs::one_each(self.finest.components.clone());
                blobs.merge_unseparated(options.fewest_blobs, options.most_blobs);
                return blobs;
            }
            Rule::Thesis => self.thesis_choice(),
            Rule::Bic => lowest_bic(&self.candidates),
        };
        let index = index.max(options.fewest_blobs - 1).min(self.fits.len() - 1);
        Blobs::one_each(self.fits[index].components.clone())
    }
}

fn lowest_bic(candidates: &[Candidate]) -> usize {
    (0..candidates.len())
        .min_by(|&one, &other| candidates[one].bic.total_cmp(&candidates[other].bic))
        .unwrap_or_default()
}

/// `sample` is the given `rows` of the rows that `categories` describes.
fn score(fit: &Fit, sample: &Sample, rows: &[usize], categories: &[Vec<u32>]) -> Candidate {
    let blobs = Blobs::one_each(fit.components.clone());
    let information_gain = (!categories.is_empty()).then(|| {
        let assignments = blobs.assign(sample);
        let gain = |values: &Vec<u32>| {
            let labelled = assignments.iter().zip(rows).enumerate();
            criteria::information_gain(labelled.map(|(index, (assignment, &row))| {
                (assignment.blob, values[row], sample.weight(index))
            }))
        };
        categories.iter().map(gain).sum::<f64>() / categories.len() as f64
    });
    let components = fit.components.len();
    Candidate {
        components,
        log_likelihood: fit.log_likelihood,
        bic: criteria::bic(
            fit.log_likelihood,
            sample.effective_rows(),
            components,
            sample.features(),
        ),
        entropy: blobs.mean_entropy(sample),
        information_gain,
    }
}

/// Background stays in the model, so that new rows are removed by the same rule.
fn with_background(mut blobs: Blobs, scattered: Vec<Gaussian>) -> Blobs {
    let real_share = 1.0
        - scattered
            .iter()
            .map(|gaussian| gaussian.weight)
            .sum::<f64>();
    blobs
        .components
        .iter_mut()
        .for_each(|gaussian| gaussian.weight *= real_share);
    blobs.components.extend(scattered);
    blobs.blob_of.resize(blobs.components.len(), None);
    blobs
}

fn refine(blobs: &mut Blobs, sample: &Sample, floors: &[f64]) {
    let fit = em::fit(sample, blobs.components.clone(), floors, REFINING_PASSES);
    if fit.components.len() == blobs.components.len() {
        blobs.components = fit.components;
    }
}
