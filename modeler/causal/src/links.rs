//! One graph, from one set of rows.

use ndarray::Array2;

use crate::{
    Evidence, Variant, order,
    orient::orient,
    regress::{Fit, Offer},
    scorer::{Scorer, Shapes},
    terms::Shape,
};

/// An edge's support, summed over rows, must be this many of its own standard errors.
/// Two spikes that meet by chance make one, however high they are.
const LEAST_SPREAD_OF_SUPPORT: f64 = 2.5;

/// A cause that acts at once also shows at a lag, where it cancels its own memory.
/// So a lag is reported only if it explains this many times more.
const LAG_ADVANTAGE: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub cause: usize,
    pub effect: usize,
    /// The cause's variant that explains most.
    pub variant: Variant,
    /// The partial correlation, given the effect's past and its other causes. It is
    /// negative if the effect falls as the cause rises.
    pub strength: f64,
    /// A curve or a product explains more than a straight line.
    pub is_curved: bool,
    /// `None` if the direction is a guess.
    pub evidence: Option<Evidence>,
}

/// `weights` are DAGMA's.
pub fn find(scorer: &Scorer<'_>, weights: &Array2<f32>) -> Vec<Link> {
    let fits = order::search(scorer, weights).into_iter().enumerate();
    let fits: Vec<Fit> = fits
        .map(|(effect, fit)| without_flukes(scorer, effect, fit))
        .collect();
    let causes: Vec<Vec<usize>> = fits.iter().map(|fit| scorer.present_causes(fit)).collect();
    let arrows = orient(scorer, &causes);

    let mut links = Vec::new();
    for (effect, fit) in fits.iter().enumerate() {
        let fit = scorer.fit(effect, &fit.taken, Shapes::Any, |cause| {
            arrows.contains_key(&(cause, effect))
        });
        let fit = without_flukes(scorer, effect, fit);
        for cause in all_causes(scorer, effect, &fit) {
            let mut link = describe(scorer, cause, effect, &fit);
            if link.variant.lag() == 0 {
                link.evidence = arrows[&(cause, effect)];
            }
            links.push(link);
        }
    }
    links
}

fn all_causes(scorer: &Scorer<'_>, effect: usize, fit: &Fit) -> Vec<usize> {
    let is_used = |cause: usize| fit.taken.iter().any(|offer| holds(scorer, offer, cause));
    (0..scorer.metrics.len())
        .filter(|&cause| cause != effect && is_used(cause))
        .collect()
}

fn holds(scorer: &Scorer<'_>, offer: &Offer, cause: usize) -> bool {
    scorer.term(offer).metrics().any(|metric| metric == cause)
}

fn without(
    scorer: &Scorer<'_>,
    effect: usize,
    fit: &Fit,
    is_dropped: impl Fn(&Offer) -> bool,
) -> Fit {
    scorer
        .problem(effect)
        .fit(fit.taken.iter().copied().filter(|offer| !is_dropped(offer)))
}

/// Drops the causes whose support comes from a few rows, the worst first.
fn without_flukes(scorer: &Scorer<'_>, effect: usize, mut fit: Fit) -> Fit {
    loop {
        let errors = scorer.residuals(effect, &fit);
        let judge = |cause: usize| {
            let smaller = without(scorer, effect, &fit, |offer| holds(scorer, offer, cause));
            let unexplained = scorer.residuals(effect, &smaller);
            let support = unexplained
                .iter()
                .zip(&errors)
                .map(|(before, after)| before * (before - after));
            let (sum, squares) = support.fold((0.0, 0.0), |(sum, squares), row| {
                (sum + row, squares + row * row)
            });
            (sum / f64::sqrt(squares).max(f64::MIN_POSITIVE), smaller)
        };
        match all_causes(scorer, effect, &fit)
            .into_iter()
            .map(judge)
            .min_by(|one, other| one.0.total_cmp(&other.0))
        {
            Some((spread, smaller)) if spread < LEAST_SPREAD_OF_SUPPORT => fit = smaller,
            _ => return fit,
        }
    }
}

fn describe(scorer: &Scorer<'_>, cause: usize, effect: usize, fit: &Fit) -> Link {
    let own: Vec<&Offer> = fit
        .taken
        .iter()
        .filter(|offer| holds(scorer, offer, cause))
        .collect();
    let worth = |is_meant: &dyn Fn(&Offer) -> bool| {
        without(scorer, effect, fit, |offer| {
            holds(scorer, offer, cause) && is_meant(offer)
        })
        .variance
            - fit.variance
    };
    let weigh = |variant: Variant| {
        let worth = worth(&|offer| scorer.term(offer).variant == variant);
        (
            if variant.lag() == 0 {
                LAG_ADVANTAGE * worth
            } else {
                worth
            },
            variant,
        )
    };
    let variants = own.iter().map(|offer| weigh(scorer.term(offer).variant));
    let variant = variants
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map_or(Variant::PRESENT, |best| best.1);

    let is_line = |offer: &Offer| scorer.term(offer).shape == Shape::Straight;
    let falls = fit
        .taken
        .iter()
        .zip(fit.weights())
        .any(|(offer, (_, weight))| {
            holds(scorer, offer, cause)
                && is_line(offer)
                && scorer.term(offer).variant == variant
                && weight < 0.0
        });
    let explained = worth(&|_| true);
    let strength = (explained / (explained + fit.variance)).sqrt();
    Link {
        cause,
        effect,
        variant,
        strength: if falls { -strength } else { strength },
        is_curved: worth(&|offer| !is_line(offer)) > worth(&is_line),
        evidence: Some(Evidence::Lag),
    }
}
