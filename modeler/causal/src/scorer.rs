//! Scores a metric's explanation from a set of causes, on some of the rows.
//!
//! The score is a likelihood in which each metric has a noise variance of its own,
//! so unlike DAGMA's it is the same in any units.

use ndarray::Array2;
use statrs::function::erf::erfc_inv;

use crate::{
    Metric,
    entropy::negentropy,
    regress::{Fit, Offer, Problem, covariance},
    terms::{Shape, Term, Terms},
};

/// The chance that unrelated metrics get any edge at all.
const FALSE_MAP: f64 = 0.01;

/// Rows that a fit uses up before it has any cause.
const SPENT_ROWS: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shapes {
    Straight,
    Any,
}

pub struct Scorer<'a> {
    pub metrics: &'a [Metric],
    pub terms: &'a Terms,
    pub rows: &'a [usize],
    /// What a term costs, if it has no gaps.
    pub cost: f64,
    covariance: Array2<f64>,
    offers: Vec<Vec<Offer>>,
    /// By effect and cause: the offers that hold the cause's present value.
    present_offers: Vec<Vec<Vec<Offer>>>,
}

impl<'a> Scorer<'a> {
    /// A term must be significant among all that are tried, and have a partial correlation of `least_strength`.
    pub fn new(
        metrics: &'a [Metric],
        terms: &'a Terms,
        rows: &'a [usize],
        least_strength: f64,
    ) -> Self {
        let tried: usize = terms.offered.iter().map(Vec::len).sum();
        let significant =
            2.0 * erfc_inv(FALSE_MAP / tried as f64).powi(2) / (rows.len() as f64 - SPENT_ROWS);
        let strong = -(1.0 - least_strength.powi(2)).ln();
        let offers_to = |(effect, offered): (usize, &Vec<usize>)| {
            let offer = |&term: &usize| {
                let Term { metric, .. } = terms.all[term];
                // Filled gaps repeat what chance put in the other rows.
                let known = (metrics[effect].known * metrics[metric].known).powi(2);
                // A metric's own past is no edge, and to omit it would make some.
                let cost = if metric == effect {
                    significant / 2.0
                } else {
                    strong.max(significant / known)
                };
                Offer { term, cost }
            };
            offered.iter().map(offer).collect()
        };
        let offers: Vec<Vec<Offer>> = terms.offered.iter().enumerate().map(offers_to).collect();
        let by_cause = |offers: &Vec<Offer>| {
            let mut lists = vec![Vec::new(); metrics.len()];
            for offer in offers {
                terms.all[offer.term]
                    .present_metrics()
                    .for_each(|cause| lists[cause].push(*offer));
            }
            lists
        };
        Self {
            metrics,
            terms,
            rows,
            cost: strong.max(significant),
            covariance: covariance(&terms.columns, rows),
            present_offers: offers.iter().map(by_cause).collect(),
            offers,
        }
    }

    pub fn problem(&self, effect: usize) -> Problem<'_> {
        Problem {
            covariance: &self.covariance,
            effect,
        }
    }

    pub fn term(&self, offer: &Offer) -> Term {
        self.terms.all[offer.term]
    }

    fn is_open(&self, offer: &Offer, shapes: Shapes, is_cause: impl Fn(usize) -> bool) -> bool {
        let term = self.term(offer);
        (shapes == Shapes::Any || term.shape == Shape::Straight)
            && term.present_metrics().all(is_cause)
    }

    /// The best fit from the past and from the present of these causes, starting with what of `start` is allowed.
    pub fn fit(
        &self,
        effect: usize,
        start: &[Offer],
        shapes: Shapes,
        is_cause: impl Fn(usize) -> bool,
    ) -> Fit {
        let open = |offers: &[Offer]| -> Vec<Offer> {
            offers
                .iter()
                .copied()
                .filter(|offer| self.is_open(offer, shapes, &is_cause))
                .collect()
        };
        self.problem(effect)
            .stepwise(&open(start), &open(&self.offers[effect]))
    }

    /// A new fit, now that `changed` has become a possible cause or has ceased to be. `None` if the old one stands.
    pub fn refit(
        &self,
        effect: usize,
        old: &Fit,
        changed: usize,
        shapes: Shapes,
        is_cause: impl Fn(usize) -> bool,
    ) -> Option<Fit> {
        if !is_cause(changed) {
            let was_used = self.present_causes(old).contains(&changed);
            return was_used.then(|| self.fit(effect, &old.taken, shapes, is_cause));
        }
        let offers = self.present_offers[effect][changed].iter();
        self.problem(effect).best(
            old,
            offers.filter(|offer| self.is_open(offer, shapes, &is_cause)),
        )?;
        Some(self.fit(effect, &old.taken, shapes, is_cause)).filter(|new| new.score() < old.score())
    }

    pub fn present_causes(&self, fit: &Fit) -> Vec<usize> {
        let mut causes: Vec<usize> = fit
            .taken
            .iter()
            .flat_map(|offer| self.term(offer).present_metrics())
            .collect();
        causes.sort_unstable();
        causes.dedup();
        causes
    }

    /// Centred, in the scorer's rows.
    pub fn residuals(&self, effect: usize, fit: &Fit) -> Vec<f64> {
        let mut residuals = vec![0.0; self.rows.len()];
        for (term, weight) in fit.weights().into_iter().chain([(effect, -1.0)]) {
            let column = &self.terms.columns[term];
            residuals
                .iter_mut()
                .zip(self.rows)
                .for_each(|(residual, &row)| *residual -= weight * column[row]);
        }
        let centre = crate::statistics::mean(&residuals);
        residuals
            .iter_mut()
            .for_each(|residual| *residual -= centre);
        residuals
    }

    /// The fit's score, if its noise may have any distribution.
    pub fn free_score(&self, effect: usize, fit: &Fit) -> f64 {
        match self.metrics[effect].is_lumpy {
            true => fit.score(),
            false => fit.score() - 2.0 * negentropy(self.residuals(effect, fit)),
        }
    }
}
