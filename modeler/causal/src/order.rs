//! An order of the metrics in which causes come first.
//!
//! DAGMA gives the first one. On standardised columns it turns many edges round, and
//! adds others to make up for that. So each metric in turn then moves to the place
//! where the score is best, as in BOSS (Andrews et al., NeurIPS 2023).

use ndarray::Array2;

use crate::{
    regress::Fit,
    scorer::{Scorer, Shapes},
};

const MOST_SWEEPS: usize = 12;
const LEAST_GAIN: f64 = 1e-7;

/// Each metric's fit, in the best order that was found. `weights` are DAGMA's.
///
/// Curves fit the wrong direction of a straight edge better than the right one, if
/// its noise is skewed. So one search goes without them, and a score that knows the
/// noise's shape picks between the two.
pub fn search(scorer: &Scorer<'_>, weights: &Array2<f32>) -> Vec<Fit> {
    let start = of_weights(weights);
    let [straight, curved] = [Shapes::Straight, Shapes::Any].map(|shapes| {
        let mut search = Search::new(scorer, start.clone(), shapes);
        for _ in 0..MOST_SWEEPS {
            if start
                .iter()
                .filter(|&&metric| search.relocate(metric))
                .count()
                == 0
            {
                break;
            }
        }
        let fits = Search::new(scorer, search.order.clone(), Shapes::Any)
            .fits
            .into_iter()
            .enumerate();
        let better = |(effect, fresh): (usize, Fit)| {
            let grown = scorer.fit(effect, &search.fits[effect].taken, Shapes::Any, |cause| {
                search.places[cause] < search.places[effect]
            });
            if fresh.score() < grown.score() {
                fresh
            } else {
                grown
            }
        };
        let fits: Vec<Fit> = fits.map(better).collect();
        let scores = fits
            .iter()
            .enumerate()
            .map(|(effect, fit)| scorer.free_score(effect, fit));
        (scores.sum::<f64>(), fits)
    });
    if curved.0 < straight.0 {
        curved.1
    } else {
        straight.1
    }
}

/// Takes next whichever metric the rest point at least.
fn of_weights(weights: &Array2<f32>) -> Vec<usize> {
    let mut rest: Vec<usize> = (0..weights.nrows()).collect();
    let mut order = Vec::new();
    loop {
        let pointed_at = |&effect: &usize| {
            rest.iter()
                .map(|&cause| weights[(cause, effect)])
                .sum::<f32>()
        };
        let Some((place, _)) = rest
            .iter()
            .map(pointed_at)
            .enumerate()
            .min_by(|one, other| one.1.total_cmp(&other.1))
        else {
            return order;
        };
        order.push(rest.remove(place));
    }
}

struct Search<'a> {
    scorer: &'a Scorer<'a>,
    shapes: Shapes,
    order: Vec<usize>,
    places: Vec<usize>,
    fits: Vec<Fit>,
}

/// One metric's move to another place.
struct Move {
    place: usize,
    gain: f64,
    refitted: Vec<(usize, Fit)>,
}

impl<'a> Search<'a> {
    fn new(scorer: &'a Scorer<'a>, order: Vec<usize>, shapes: Shapes) -> Self {
        let places = places(&order);
        let fit =
            |effect: usize| scorer.fit(effect, &[], shapes, |cause| places[cause] < places[effect]);
        let fits = (0..order.len()).map(fit).collect();
        Self {
            scorer,
            shapes,
            order,
            places,
            fits,
        }
    }

    /// Whether there was a better place for it.
    fn relocate(&mut self, metric: usize) -> bool {
        let own = self.places[metric];
        let moves = [
            self.walk(metric, (0..own).rev()),
            self.walk(metric, own + 1..self.order.len()),
        ];
        let Some(best) = moves
            .into_iter()
            .flatten()
            .max_by(|one, other| one.gain.total_cmp(&other.gain))
        else {
            return false;
        };
        self.order.remove(own);
        self.order.insert(best.place, metric);
        self.places = places(&self.order);
        for (effect, fit) in best.refitted {
            self.fits[effect] = fit;
        }
        true
    }

    /// Swaps a metric past those at these places, and gives the best place on the way.
    fn walk(&self, metric: usize, way: impl Iterator<Item = usize>) -> Option<Move> {
        let (scorer, places) = (self.scorer, &self.places);
        let mut own = self.fits[metric].clone();
        let (mut gain, mut refitted, mut best) = (0.0, Vec::new(), None::<Move>);
        for place in way {
            let (passed, goes_first) = (self.order[place], place < places[metric]);
            let precedes_passed = |cause: usize| {
                if cause == metric {
                    goes_first
                } else {
                    places[cause] < place
                }
            };
            if let Some(fit) = scorer.refit(
                passed,
                &self.fits[passed],
                metric,
                self.shapes,
                precedes_passed,
            ) {
                gain += self.fits[passed].score() - fit.score();
                refitted.push((passed, fit));
            }
            let precedes_own =
                |cause: usize| cause != metric && places[cause] < place + usize::from(!goes_first);
            if let Some(fit) = scorer.refit(metric, &own, passed, self.shapes, precedes_own) {
                gain += own.score() - fit.score();
                own = fit;
            }
            if gain > LEAST_GAIN + best.as_ref().map_or(0.0, |best| best.gain) {
                let refitted = refitted
                    .iter()
                    .cloned()
                    .chain([(metric, own.clone())])
                    .collect();
                best = Some(Move {
                    place,
                    gain,
                    refitted,
                });
            }
        }
        best
    }
}

fn places(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(place, &metric)| places[metric] = place);
    places
}
